//! Where things are in the checkout.

use std::env;
use std::path::PathBuf;

/// The top of the checkout.
pub fn root() -> PathBuf {
    // Cargo's run-time value stays right when the checkout has moved since xtask was compiled.
    let mut folder = env::var_os("CARGO_MANIFEST_DIR")
        .map_or_else(|| env!("CARGO_MANIFEST_DIR").into(), PathBuf::from);
    folder.pop();
    folder
}

/// Everything that a build leaves behind.
pub fn target() -> PathBuf {
    root().join("target")
}

/// The Windows package.
pub fn package() -> PathBuf {
    target().join("package")
}

/// The Linux `mlx4sim` and `mlx4ctl`.
pub fn bin() -> PathBuf {
    target().join("bin")
}

/// The fetched tools. `MLX4_TOOLS_DIR` lets checkouts share them.
pub fn tools() -> PathBuf {
    match env::var_os("MLX4_TOOLS_DIR") {
        Some(shared) if !shared.is_empty() => root().join(shared),
        _ => {
            let local = target().join("tools");
            local.read_link().unwrap_or(local)
        }
    }
}

/// One launcher for each fetched program.
pub fn launchers() -> PathBuf {
    tools().join("bin")
}
