//! File operations that name the path when they fail, and leave unchanged files untouched so
//! that cargo does not rebuild.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

fn cannot(verb: &str, path: &Path) -> impl FnOnce() -> String {
    move || format!("cannot {verb} {}", path.display())
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(cannot("read", path))
}

pub fn read_text(path: &Path) -> Result<String> {
    fs::read_to_string(path).with_context(cannot("read", path))
}

pub fn create_folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path).with_context(cannot("create", path))
}

fn create_parent(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), create_folder)
}

/// Whether `path` holds exactly `contents`.
pub fn holds(path: &Path, contents: impl AsRef<[u8]>) -> bool {
    fs::read(path).is_ok_and(|old| old == contents.as_ref())
}

/// Makes `path` hold `contents`, and says whether that changed it.
pub fn update(path: &Path, contents: impl AsRef<[u8]>) -> Result<bool> {
    replace(path, contents.as_ref(), 0o644)
}

/// [`update`] for a program.
pub fn update_program(path: &Path, contents: impl AsRef<[u8]>) -> Result<bool> {
    replace(path, contents.as_ref(), 0o755)
}

/// Renames the new file into place, so that a running program keeps the old one whole.
fn replace(path: &Path, contents: &[u8], mode: u32) -> Result<bool> {
    if holds(path, contents) {
        return Ok(false);
    }
    create_parent(path)?;
    let draft = path.with_added_extension("part");
    fs::write(&draft, contents)
        .and_then(|()| fs::set_permissions(&draft, fs::Permissions::from_mode(mode)))
        .and_then(|()| fs::rename(&draft, path))
        .with_context(cannot("write", path))?;
    Ok(true)
}

/// [`update`] from another file.
pub fn copy(from: &Path, to: &Path) -> Result<bool> {
    update(to, read(from)?)
}

/// [`copy`] for every file below a folder.
pub fn copy_tree(from: &Path, to: &Path) -> Result<bool> {
    let mut changed = false;
    for file in walk(from)? {
        changed |= copy(&file, &to.join(file.strip_prefix(from)?))?;
    }
    Ok(changed)
}

/// Makes `path` a symbolic link to `destination`.
pub fn link(destination: &Path, path: &Path) -> Result<()> {
    if path.read_link().is_ok_and(|old| old == destination) {
        return Ok(());
    }
    remove(path)?;
    create_parent(path)?;
    symlink(destination, path).with_context(cannot("link", path))
}

/// Removes a file, link or folder, if there is one.
pub fn remove(path: &Path) -> Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
    .with_context(cannot("remove", path))
}

/// The entries of a folder, sorted.
pub fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut entries = fs::read_dir(folder)
        .and_then(|entries| {
            entries
                .map(|entry| Ok(entry?.path()))
                .collect::<Result<Vec<_>, _>>()
        })
        .with_context(cannot("list", folder))?;
    entries.sort();
    Ok(entries)
}

/// The files of a folder that have this extension, sorted.
pub fn with_extension(folder: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let mut files = list(folder)?;
    files.retain(|file| file.extension().is_some_and(|found| found == extension));
    Ok(files)
}

/// Every file below a folder, sorted.
pub fn walk(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in list(folder)? {
        if entry.is_dir() {
            files.extend(walk(&entry)?);
        } else {
            files.push(entry);
        }
    }
    Ok(files)
}

/// Keeps other runs of xtask out of `folder` until the result is dropped.
pub fn lock(folder: &Path) -> Result<File> {
    create_folder(folder)?;
    File::create(folder.join(".lock"))
        .and_then(|file| file.lock().map(|()| file))
        .with_context(cannot("lock", folder))
}

/// Runs `fill` on an empty `folder`, unless it last succeeded there with the same `recipe`.
/// Says whether it ran.
pub fn fill_once(folder: &Path, recipe: &str, fill: impl FnOnce() -> Result<()>) -> Result<bool> {
    let stamp = folder.join(".recipe");
    if holds(&stamp, recipe) {
        return Ok(false);
    }
    remove(folder)?;
    create_folder(folder)?;
    fill()?;
    update(&stamp, recipe)
}
