//! The driver that `cargo xtask build` left in the checkout.

use std::{
    path::{Path, PathBuf},
    sync::OnceLock,
};

use mlx4_kernel::{Error, Image, Result};

/// `target/package/mlx4_bus.sys` of the checkout that this was compiled in.
pub fn built_driver_path() -> PathBuf {
    let manifest = Path::new(env!("CARGO_MANIFEST_DIR"));
    let checkout = manifest.ancestors().nth(2).unwrap_or(manifest);
    checkout.join("target/package/mlx4_bus.sys")
}

/// That file, parsed once for the whole process.
pub fn built_driver() -> Result<Image> {
    static IMAGE: OnceLock<Result<Image>> = OnceLock::new();
    IMAGE.get_or_init(|| open(&built_driver_path())).clone()
}

/// `mlx4_ipoib.sys` beside it, likewise.
pub fn built_ipoib() -> Result<Image> {
    static IMAGE: OnceLock<Result<Image>> = OnceLock::new();
    let path = built_driver_path().with_file_name("mlx4_ipoib.sys");
    IMAGE.get_or_init(|| open(&path)).clone()
}

fn open(path: &Path) -> Result<Image> {
    if !path.exists() {
        let advice = format!("{} is missing; run `cargo xtask build`", path.display());
        return Err(Error::Image(advice));
    }
    Image::open(path)
}
