//! Gives the Linux library rdma-core's soname and the names of its symbol versions.

use std::{env, fs, io, path::PathBuf};

/// rustc's own version script lists the exports, and `symbol_version!` attaches these names to them.
const VERSIONS: &str = "IBUMAD_1.0 {}; IBUMAD_1.1 {}; IBUMAD_1.2 {}; IBUMAD_1.3 {}; IBUMAD_1.4 {};";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var_os("CARGO_CFG_UNIX").is_some() {
        let script = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default()).join("versions");
        fs::write(&script, VERSIONS)?;
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libibumad.so.3");
        println!(
            "cargo::rustc-cdylib-link-arg=-Wl,--version-script={}",
            script.display()
        );
    }
    Ok(())
}
