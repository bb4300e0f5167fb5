//! Finds the source tree.

use std::path::{Path, PathBuf};

/// Under `cargo xtask` the variable names xtask's folder, which lies less deep than ours.
pub fn checkout() -> PathBuf {
    let manifest =
        std::env::var_os("CARGO_MANIFEST_DIR").unwrap_or_else(|| env!("CARGO_MANIFEST_DIR").into());
    let mut folders = Path::new(&manifest).ancestors();
    let top = folders.find(|folder| folder.join("Cargo.lock").is_file());
    top.unwrap_or(Path::new(".")).into()
}
