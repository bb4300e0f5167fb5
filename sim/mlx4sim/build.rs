//! Puts the driver that `MLX4SIM_DRIVER` names, the miniport beside it, and their symbols, inside the program.

use std::{env, fs, io, path::PathBuf};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-env-changed=MLX4SIM_DRIVER");
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?);
    let driver = env::var_os("MLX4SIM_DRIVER").map(PathBuf::from);
    for name in [
        "mlx4_bus.sys",
        "mlx4_bus.pdb",
        "mlx4_ipoib.sys",
        "mlx4_ipoib.pdb",
    ] {
        let contents = match driver.as_ref().map(|path| path.with_file_name(name)) {
            Some(path) => {
                println!("cargo::rerun-if-changed={}", path.display());
                fs::read(path)?
            }
            None => Vec::new(),
        };
        fs::write(out.join(name), contents)?;
    }
    Ok(())
}
