//! Unpacks Debian packages into a folder. apt chooses, downloads and verifies them, with lists
//! and a cache of its own, so the machine's package state is only read.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};

use crate::process::{Run, on_path, status};
use crate::{files, paths};

/// Stands for the current kernel image, without the boot tools that it depends on.
pub const KERNEL: &str = "linux-image-amd64";

/// Packages to unpack, together with those of their dependencies that the machine lacks.
pub struct Request {
    pub packages: &'static [&'static str],
    /// Otherwise an installed package is used where it is.
    pub even_if_installed: bool,
}

/// The tree that all packages are unpacked into.
pub fn root() -> PathBuf {
    paths::tools().join("root")
}

/// Finds a packaged file, in that tree or among what the machine has installed.
pub fn find(file: &str) -> Result<PathBuf> {
    [root().join(file), Path::new("/").join(file)]
        .into_iter()
        .find(|candidate| candidate.exists())
        .with_context(|| {
            format!(
                "/{file} is missing: delete {} to fetch it",
                root().display()
            )
        })
}

/// The value of `LD_LIBRARY_PATH` that unpacked programs need.
pub fn library_path() -> String {
    format!(
        "{0}/usr/lib/x86_64-linux-gnu:{0}/lib/x86_64-linux-gnu",
        root().display()
    )
}

/// Unpacks the packages, unless that was done before.
pub fn unpack(request: &Request) -> Result<()> {
    let names = request.packages.join(" ");
    let log = root().join(".unpacked");
    let done = files::read_text(&log).unwrap_or_default();
    if done.lines().any(|line| line == names) {
        return Ok(());
    }
    ensure!(
        on_path("apt-get").is_some(),
        "apt-get is missing: set-up needs Debian 12"
    );
    status(
        "Unpacking",
        format_args!("Debian's {names} into {}", root().display()),
    );
    let archives = state().join("archives");
    files::remove(&archives)?;
    files::create_folder(&archives.join("partial"))?;
    update_lists()?;
    download(request, &archives)?;
    for archive in files::with_extension(&archives, "deb")? {
        Command::new("dpkg-deb")
            .arg("--extract")
            .arg(archive)
            .arg(root())
            .run()?;
    }
    files::remove(&archives)?;
    files::update(&log, format!("{done}{names}\n")).map(drop)
}

fn state() -> PathBuf {
    paths::tools().join("apt")
}

fn apt(program: &str) -> Command {
    let mut apt = Command::new(program);
    let state = state();
    for option in [
        format!("Dir::State::Lists={}/lists", state.display()),
        format!("Dir::Cache={}", state.display()),
        "Debug::NoLocking=true".to_owned(),
        "Acquire::Retries=3".to_owned(),
    ] {
        apt.arg("-o").arg(option);
    }
    apt.env("LC_ALL", "C");
    apt
}

fn update_lists() -> Result<()> {
    static UPDATED: AtomicBool = AtomicBool::new(false);
    if !UPDATED.swap(true, Ordering::Relaxed) {
        files::create_folder(&state().join("lists/partial"))?;
        apt("apt-get").arg("update").read()?;
    }
    Ok(())
}

fn download(request: &Request, archives: &Path) -> Result<()> {
    let mut install = apt("apt-get");
    install.args([
        "install",
        "--download-only",
        "--yes",
        "--no-install-recommends",
    ]);
    if request.even_if_installed {
        install.args(["--reinstall", "--allow-downgrades"]);
    } else {
        install.arg("--no-upgrade");
    }
    install
        .args(request.packages.iter().filter(|&&name| name != KERNEL))
        .read()?;

    if request.packages.contains(&KERNEL) {
        let depends = apt("apt-cache").args(["depends", KERNEL]).read()?;
        let image = depends
            .lines()
            .find_map(|line| line.trim().strip_prefix("Depends: "))
            .with_context(|| format!("apt names no kernel image for {KERNEL}"))?;
        apt("apt-get")
            .args(["download", image])
            .current_dir(archives)
            .read()?;
    }
    Ok(())
}
