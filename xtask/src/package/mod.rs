//! Assembles `target/package`, the folder that a user copies to a Windows machine.

pub mod archive;
mod catalog;
mod inf;
mod signer;

use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;
use sha2::{Digest, Sha256};

use self::catalog::Member;
use self::signer::Signer;
use crate::cross::Linked;
use crate::process::status;
use crate::setup::{self, Toolset};
use crate::{files, paths};

const IMAGE: &str = "mlx4_bus.sys";
const SYMBOLS: &str = "mlx4_bus.pdb";
const INF: &str = "mlx4_bus.inf";
const CATALOG: &str = "mlx4_bus.cat";
const CERTIFICATE: &str = "mlx4_bus.cer";

/// Puts the signed driver, its INF and catalog, the scripts and the presets in the package.
pub fn assemble(driver: &Linked) -> Result<()> {
    setup::ensure(&[Toolset::Signing])?;
    let (root, package) = (paths::root(), paths::package());
    let template = files::read_text(root.join("inf/mlx4_bus.inx"))?;

    // Signing makes a new certificate, so it is repeated only when there is something new to sign.
    let signed = paths::target().join("signed");
    let image = Sha256::digest(files::read(&driver.image)?);
    files::fill_once(&signed, &format!("{image:?}\n{template}"), || {
        sign(driver, &template, &signed)
    })?;
    for name in [IMAGE, SYMBOLS, INF, CATALOG, CERTIFICATE] {
        files::copy(&signed.join(name), &package.join(name))?;
    }

    for (source, extension, destination) in [
        ("inf", "ps1", ""),
        ("inf/setup", "ps1", "setup"),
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
    status("Packaged", package.join(IMAGE).display());
    Ok(())
}

fn sign(driver: &Linked, template: &str, folder: &Path) -> Result<()> {
    let now = Timestamp::now();
    let inf = windows_lines(&inf::stamp(template, now)?);
    files::update(&folder.join(INF), &inf)?;
    files::copy(&driver.symbols, &folder.join(SYMBOLS))?;

    let signer = Signer::create(&folder.join(CERTIFICATE), now)?;
    signer.sign(&files::read(&driver.image)?, &folder.join(IMAGE))?;
    let members = [
        Member::image(IMAGE, &files::read(folder.join(IMAGE))?)?,
        Member::flat(INF, inf.as_bytes()),
        Member::flat(SYMBOLS, &files::read(&driver.symbols)?),
    ];
    signer.sign(
        &catalog::encode(&members, &inf::hardware_ids(&inf), now),
        &folder.join(CATALOG),
    )
}

fn windows_lines(text: &str) -> String {
    text.lines().flat_map(|line| [line, "\r\n"]).collect()
}
