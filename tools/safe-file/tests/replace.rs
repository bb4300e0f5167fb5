//! What is at the path, and beside it, at each step.

#![cfg(unix)]

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use safe_file::{NewFile, save};

/// The contents of every file in `folder`.
fn contents(folder: impl AsRef<Path>) -> Vec<String> {
    let files = fs::read_dir(folder).unwrap();
    files
        .map(|file| fs::read_to_string(file.unwrap().path()).unwrap())
        .collect()
}

#[test]
fn the_old_file_stays_until_the_commit_and_writing_goes_on_after_it() -> io::Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("file");
    fs::write(&path, "old and long")?;
    let mut file = NewFile::create(&path)?;
    file.write_all(b"new")?;
    file.flush()?;
    assert!(file.would_replace());
    assert_eq!(fs::read_to_string(&path)?, "old and long");
    file.commit()?;
    file.write_all(b"er")?;
    drop(file);
    assert_eq!(contents(&folder), ["newer"]);
    Ok(())
}

#[test]
fn a_failure_leaves_the_folder_as_it_was() -> io::Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("file");
    let fail = |out: &mut dyn Write| {
        out.write_all(&[b'x'; 100_000])?;
        Err(io::Error::from(io::ErrorKind::StorageFull))
    };
    assert!(save(&path, fail).is_err());
    assert!(contents(&folder).is_empty());
    fs::write(&path, "old")?;
    assert!(save(&path, fail).is_err());
    assert_eq!(contents(&folder), ["old"]);
    Ok(())
}

#[test]
fn a_link_and_the_permissions_survive() -> io::Result<()> {
    let folder = tempfile::tempdir()?;
    let (path, link) = (folder.path().join("file"), folder.path().join("link"));
    fs::write(&path, "old")?;
    fs::set_permissions(&path, fs::Permissions::from_mode(0o640))?;
    symlink("file", &link)?;
    save(&link, |out| out.write_all(b"new"))?;
    assert!(link.is_symlink());
    assert_eq!(fs::read_to_string(&path)?, "new");
    assert_eq!(fs::metadata(&path)?.permissions().mode() & 0o777, 0o640);
    Ok(())
}

#[test]
fn a_device_is_written_directly_and_a_missing_folder_is_refused_at_once() {
    let error = save(Path::new("/dev/full"), |out| out.write_all(b"new")).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::StorageFull);
    assert!(NewFile::create(Path::new("/no/such/folder/file")).is_err());
}
