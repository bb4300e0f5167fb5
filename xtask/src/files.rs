//! File operations that leave unchanged files untouched, so that cargo does not rebuild.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use fs_err::{self as fs, File};
pub use fs_err::{create_dir_all as create_folder, read, read_to_string as read_text};
use walkdir::WalkDir;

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
    if read(path).is_ok_and(|old| old == contents) {
        return Ok(false);
    }
    path.parent().map(create_folder).transpose()?;
    let draft = path.with_added_extension("part");
    fs::write(&draft, contents)?;
    fs::set_permissions(&draft, Permissions::from_mode(mode))?;
    fs::rename(&draft, path)?;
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
    path.parent().map(create_folder).transpose()?;
    Ok(fs::os::unix::fs::symlink(destination, path)?)
}

/// Removes a file, link or folder, if there is one.
pub fn remove(path: &Path) -> Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => Ok(fs::remove_dir_all(path)?),
        Ok(_) => Ok(fs::remove_file(path)?),
        Err(_) => Ok(()),
    }
}

/// The entries of a folder, sorted.
pub fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    paths(WalkDir::new(folder).min_depth(1).max_depth(1))
}

/// The files of a folder that have this extension, sorted.
pub fn with_extension(folder: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let mut files = list(folder)?;
    files.retain(|file| file.extension().is_some_and(|found| found == extension));
    Ok(files)
}

/// Every file below a folder, sorted.
pub fn walk(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = paths(WalkDir::new(folder).follow_links(true))?;
    files.retain(|file| file.is_file());
    Ok(files)
}

fn paths(walk: WalkDir) -> Result<Vec<PathBuf>> {
    let entries = walk.sort_by_file_name().into_iter();
    entries.map(|entry| Ok(entry?.into_path())).collect()
}

/// Keeps other runs of xtask out of `folder` until the result is dropped.
pub fn lock(folder: &Path) -> Result<std::fs::File> {
    create_folder(folder)?;
    let file = File::create(folder.join(".lock"))?;
    file.lock()?;
    Ok(file.into())
}

/// Runs `fill` on an empty `folder`, unless it last succeeded there with the same `recipe`.
/// Says whether it ran.
pub fn fill_once(folder: &Path, recipe: &str, fill: impl FnOnce() -> Result<()>) -> Result<bool> {
    let stamp = folder.join(".recipe");
    if read_text(&stamp).is_ok_and(|old| old == recipe) {
        return Ok(false);
    }
    remove(folder)?;
    create_folder(folder)?;
    fill()?;
    update(&stamp, recipe)
}
