//! What Debian's Wine needs in order to run where it was unpacked.

use std::path::Path;

use anyhow::{Context, Result};

use super::Release;
use super::debian::{find, root};
use crate::files;

/// Marks a DLL as one of Wine's own, in place of its DOS stub.
const BUILT_IN: &[u8] = b"Wine builtin DLL\0";
const DOS_STUB: usize = 0x40;

/// Does the work of the packages' installation scripts.
pub fn finish_unpacking() -> Result<()> {
    // Wine starts its server through this script, which knows only the installed path.
    files::link(
        Path::new("wineserver64"),
        &root().join("usr/lib/wine/wineserver"),
    )?;

    if Release::running()? == Release::Trixie {
        // Its server looks for the locale data in share/wine/wine, or else at the installed path.
        files::link(Path::new("."), &root().join("usr/share/wine/wine"))?;
    }

    // user32.dll imports zlib, which comes in a package of its own.
    let mut zlib = files::read(&find("usr/x86_64-w64-mingw32/lib/zlib1.dll")?)?;
    let stub = zlib.get_mut(DOS_STUB..DOS_STUB + BUILT_IN.len());
    stub.context("zlib1.dll is too short")?
        .copy_from_slice(BUILT_IN);
    let libraries = root().join("usr/lib/x86_64-linux-gnu/wine/x86_64-windows");
    files::update(&libraries.join("zlib1.dll"), zlib).map(drop)
}
