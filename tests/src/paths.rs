//! Where the build leaves things.

use std::path::{Path, PathBuf};

/// A path from the top of the checkout.
pub fn checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

/// A file in `tests/data`.
pub fn data(name: &str) -> PathBuf {
    checkout("tests/data").join(name)
}

/// `mlx4sim` or `mlx4ctl`, as last built.
pub fn program(name: &str) -> PathBuf {
    built(checkout("target/bin").join(name))
}

/// An unpacked program, such as `tshark`.
pub fn tool(name: &str) -> PathBuf {
    built(checkout("target/tools/bin").join(name))
}

fn built(path: PathBuf) -> PathBuf {
    let missing = path.display();
    assert!(
        path.exists(),
        "{missing} is missing; run `cargo xtask test`"
    );
    path
}
