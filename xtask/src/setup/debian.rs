//! Unpacks Debian packages into a folder. apt chooses, downloads and verifies them, with lists
//! and a cache of its own, so the machine's package state is only read.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};

use super::Release;
use crate::process::{Run, status};
use crate::{files, paths};

/// Stands for the current kernel image, without the boot tools that it depends on.
const KERNEL: &str = "linux-image-amd64";

/// Packages to unpack, together with those of their dependencies that the machine lacks.
pub struct Request {
    /// Their names, with spaces between.
    pub packages: String,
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
pub fn unpack(request: &Request, release: Release) -> Result<()> {
    let names = &request.packages;
    let log = root().join(".unpacked");
    let done = files::read_text(&log).unwrap_or_default();
    if done.lines().any(|line| line == names) {
        return Ok(());
    }
    status(
        "Unpacking",
        format_args!("Debian's {names} into {}", root().display()),
    );
    let archives = state().join("archives");
    files::remove(&archives)?;
    files::create_folder(archives.join("partial"))?;
    update_lists()?;
    let is_older = release != Release::Bookworm && names.contains("/bookworm");
    let mut options = Vec::new();
    if is_older {
        options.push(add_bookworm()?);
    }
    download(request, &options, &archives)?;
    let tree = if is_older {
        archives.join("tree")
    } else {
        root()
    };
    for archive in files::with_extension(&archives, "deb")? {
        Command::new("dpkg-deb")
            .arg("--extract")
            .arg(archive)
            .arg(&tree)
            .run()?;
    }
    if is_older {
        // Debian 12's libraries must not replace the newer ones that other programs here need.
        Command::new("cp")
            .args(["--archive", "--update=none", "--no-target-directory"])
            .args([tree, root()])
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
        files::create_folder(state().join("lists/partial"))?;
        apt("apt-get").arg("update").read()?;
    }
    Ok(())
}

/// Fetches Debian 12's lists from the machine's own mirror, and returns the option with which
/// apt sees them beside the machine's.
fn add_bookworm() -> Result<String> {
    let mirrors = apt("apt-get")
        .args(["indextargets", "--format=$(REPO_URI)", "Label: Debian"])
        .read()?;
    let mirror = mirrors.lines().next().context("apt has no Debian mirror")?;
    let keys = "signed-by=/usr/share/keyrings/debian-archive-keyring.gpg";
    let own = files::read_text("/etc/apt/sources.list").unwrap_or_default();
    let list = state().join("sources.list");
    files::update(
        &list,
        format!("{own}\ndeb [{keys}] {mirror} bookworm main\n"),
    )?;
    let option = format!("-oDir::Etc::SourceList={}", list.display());
    apt("apt-get").args([&option, "update"]).read()?;
    Ok(option)
}

fn download(request: &Request, options: &[String], archives: &Path) -> Result<()> {
    let mut install = apt("apt-get");
    install.args(options).args([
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
        .args(request.packages.split(' ').filter(|&name| name != KERNEL))
        .read()?;

    if request.packages.contains(KERNEL) {
        // The judge's record of Linux's behaviour is that of Debian 12's kernel.
        let depends = apt("apt-cache")
            .args(options)
            .args(["depends", &format!("{KERNEL}/bookworm")])
            .read()?;
        let image = depends
            .lines()
            .find_map(|line| line.trim().strip_prefix("Depends: "))
            .with_context(|| format!("apt names no kernel image for {KERNEL}"))?;
        apt("apt-get")
            .args(options)
            .args(["download", image])
            .current_dir(archives)
            .read()?;
    }
    Ok(())
}
