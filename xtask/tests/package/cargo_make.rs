//! `Makefile.toml`, run by cargo-make on Linux.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::{Succeed, read_text, source, tool};

#[test]
fn tasks_call_xtask() {
    // A real xtask would rebuild the package under the other tests, so cargo only takes notes.
    let folder = tempfile::tempdir().unwrap();
    let (cargo, notes) = (folder.path().join("cargo"), folder.path().join("notes"));
    let script = format!(
        "#!/bin/sh\n[ \"$1\" = xtask ] || exec '{}' \"$@\"\necho \"$PWD: $*\" >>'{}'\n",
        env!("CARGO"),
        notes.display()
    );
    fs::write(&cargo, script).unwrap();
    fs::set_permissions(&cargo, fs::Permissions::from_mode(0o755)).unwrap();
    let path = format!(
        "{}:{}",
        folder.path().display(),
        std::env::var("PATH").unwrap()
    );

    let root = source("Makefile.toml")
        .parent()
        .unwrap()
        .canonicalize()
        .unwrap();
    for (arguments, expected) in [
        ("", "build"),
        ("build --dev", "build --dev"),
        ("test", "test"),
        ("demo", "demo"),
        ("judge", "judge"),
        ("bench", "bench"),
    ] {
        fs::write(&notes, "").unwrap();
        tool("cargo-make")
            .args(["make", "--disable-check-for-updates"])
            .args(arguments.split_whitespace())
            .current_dir(&root)
            .env("PATH", &path)
            .succeed();
        assert_eq!(
            read_text(&notes),
            format!("{}: xtask {expected}\n", root.display())
        );
    }
}
