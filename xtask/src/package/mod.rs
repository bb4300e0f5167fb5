//! Assembles `target/package`, the folder that a user copies to a Windows machine.

pub mod archive;
mod catalog;
mod inf;
mod signer;

use std::ffi::OsStr;
use std::path::Path;

use anyhow::{Context, Result};
use jiff::Timestamp;
use sha2::{Digest, Sha256};

use self::catalog::Member;
use self::signer::Signer;
use crate::cross::Linked;
use crate::process::status;
use crate::setup::{self, Toolset};
use crate::{files, paths};

const CERTIFICATE: &str = "mlx4_bus.cer";

/// Puts the signed drivers, their INFs and catalogs, the scripts and the presets in the package.
pub fn assemble(drivers: &[Linked]) -> Result<()> {
    setup::ensure(&[Toolset::Signing])?;
    let (root, package) = (paths::root(), paths::package());

    // Signing makes a new certificate, so it is repeated only when there is something new to sign.
    let signed = paths::target().join("signed");
    let mut inputs = Sha256::new();
    for driver in drivers {
        inputs.update(files::read(&driver.image)?);
        inputs.update(files::read(&driver.inf)?);
    }
    files::fill_once(&signed, &format!("{:x}", inputs.finalize()), || {
        let now = Timestamp::now();
        let signer = Signer::create(&signed.join(CERTIFICATE), now)?;
        (drivers.iter())
            .try_for_each(|driver| sign(driver, &signer, now, &signed.join(driver.folder)))
    })?;
    for driver in drivers {
        for extension in ["sys", "pdb", "inf", "cat"] {
            let file = Path::new(driver.folder)
                .join(name(driver)?)
                .with_extension(extension);
            files::copy(&signed.join(&file), &package.join(&file))?;
        }
    }
    files::copy(&signed.join(CERTIFICATE), &package.join(CERTIFICATE))?;

    for (source, extension, destination) in [
        ("inf", "ps1", ""),
        ("inf/setup", "ps1", "setup"),
        ("samples", "c", "samples"),
        ("registry", "reg", "registry"),
    ] {
        let source = root.join(source);
        for file in files::with_extension(&source, extension)? {
            let copy = package.join(destination).join(file.strip_prefix(&source)?);
            files::update(&copy, windows_lines(&files::read_text(&file)?))?;
        }
    }
    files::copy_tree(
        &root.join("crates/mlx4-abi/include"),
        &package.join("include"),
    )?;
    for licence in ["LICENSE-APACHE", "LICENSE-MIT"] {
        files::copy(&root.join(licence), &package.join(licence))?;
    }
    status("Packaged", package.display());
    Ok(())
}

/// What a driver's files are called, before their extensions.
fn name(driver: &Linked) -> Result<&str> {
    let stem = driver.image.file_stem().and_then(OsStr::to_str);
    stem.context("a driver's image has no name")
}

fn sign(driver: &Linked, signer: &Signer, now: Timestamp, folder: &Path) -> Result<()> {
    let name = name(driver)?;
    let [image, symbols, inf, catalog] =
        ["sys", "pdb", "inf", "cat"].map(|extension| format!("{name}.{extension}"));
    let text = windows_lines(&inf::stamp(&files::read_text(&driver.inf)?, now)?);
    files::update(&folder.join(&inf), &text)?;
    files::copy(&driver.symbols, &folder.join(&symbols))?;

    signer.sign(&files::read(&driver.image)?, &folder.join(&image))?;
    let members = [
        Member::image(&image, &files::read(folder.join(&image))?)?,
        Member::flat(&inf, text.as_bytes()),
        Member::flat(&symbols, &files::read(&driver.symbols)?),
    ];
    signer.sign(
        &catalog::encode(&members, &inf::hardware_ids(&text), now),
        &folder.join(catalog),
    )
}

fn windows_lines(text: &str) -> String {
    text.lines().flat_map(|line| [line, "\r\n"]).collect()
}
