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
    let open = || match built_driver_path() {
        path if path.exists() => Image::open(&path),
        path => Err(Error::Image(format!(
            "{} is missing; run `cargo xtask build`",
            path.display()
        ))),
    };
    IMAGE.get_or_init(open).clone()
}
