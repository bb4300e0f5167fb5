//! `Makefile.toml`, run by cargo-make on Linux.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::support::{Succeed, built, limited, packaged, read_text, source, tool};

/// Stands for windows-drivers-rs' makefile, which loads only on Windows.
const STOCK_FLOW: &str = r#"
[env]
CARGO_MAKE_EXTEND_WORKSPACE_MAKEFILE = true

[tasks.package-driver-flow]
dependencies = ["copy-inx-to-output"]
script = '''
cd "$WDK_BUILD_OUTPUT_DIRECTORY"; name=$CARGO_MAKE_CRATE_FS_NAME
mkdir ${name}_package; mv $name.inf ${name}_package
cd ${name}_package; touch $name.sys $name.cat $name.pdb
'''
"#;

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

/// The part of the Windows flow that is ours, in a workspace where the stock tasks and cargo only
/// leave empty files.
#[test]
fn the_windows_flow_gathers_what_the_linux_package_has() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    };
    write(
        "Cargo.toml",
        "workspace.members = ['mlx4_bus', 'mlx4_ipoib']",
    );
    for driver in ["mlx4_bus", "mlx4_ipoib"] {
        write(
            &format!("{driver}/Cargo.toml"),
            &format!("package = {{ name = '{driver}', version = '0.1.0' }}"),
        );
        write(&format!("{driver}/src/lib.rs"), "");
    }
    write("target/rust-driver-makefile.toml", STOCK_FLOW);
    write("target/release/mlx4ctl.exe", "");
    write("target/release/ibumad.dll", "");
    write(
        "bin/cargo",
        &format!(
            "#!/bin/sh\n[ $1 = build ] || exec '{}' \"$@\"\n",
            env!("CARGO")
        ),
    );
    let mut copy = limited("cp".as_ref());
    copy.args([
        "-r",
        "--parents",
        "Makefile.toml",
        "inf",
        "registry",
        "crates/mlx4-abi/include",
    ]);
    copy.args(["samples", "LICENSE-APACHE", "LICENSE-MIT"]);
    copy.arg(folder.path()).current_dir(source("")).succeed();

    let output = folder.path().join("target/driver");
    let path = [folder.path().join("bin"), built("tools/bin")].map(|it| it.display().to_string());
    tool("cargo-make")
        .args(["make", "--disable-check-for-updates", "windows-package"])
        .current_dir(&folder)
        .env(
            "PATH",
            format!("{}:{}", path.join(":"), std::env::var("PATH").unwrap()),
        )
        .env("WDK_BUILD_OUTPUT_DIRECTORY", &output)
        .succeed();
    let names = |folder: &Path| {
        let mut find = limited("find".as_ref());
        find.args([".", "-type", "f", "!", "-name", "*.cer"]);
        // Of the sample driver, the Windows flow packages only the source.
        find.args(["!", "-name", "mlx4_sample.???"]);
        let listing = find.current_dir(folder).succeed();
        listing.lines().map(String::from).collect::<BTreeSet<_>>()
    };
    assert_eq!(
        names(&output.join("mlx4_bus_package")),
        names(&packaged(""))
    );
}
