//! Compiles and links the sample driver, which is C.

use std::path::Path;

use anyhow::Result;

use super::kit::{self, Kit};
use crate::process::{Run, command};
use crate::setup::rust;
use crate::{files, paths};

pub const NAME: &str = "mlx4_sample";

/// Leaves the image and its symbols in `folder`.
pub fn build(kit: &Kit, folder: &Path) -> Result<()> {
    let output = |extension| folder.join(NAME).with_extension(extension);
    files::create_folder(folder)?;
    let mut clang = command("clang");
    clang
        .args([
            "--target=x86_64-pc-windows-msvc",
            "-c",
            "-O2",
            "-g",
            "-gcodeview",
        ])
        .args([
            "-fms-extensions",
            "-funwind-tables",
            "-mno-incremental-linker-compatible",
        ])
        .args(["-Xclang", "-cfguard", "-Wall", "-Wextra", "-Werror"])
        // mingw-w64's intrin.h includes a header that clang 19 calls deprecated.
        .arg("-Wno-#warnings")
        .args(["-Wno-invalid-token-paste", "-D_AMD64_", "-D_KERNEL_MODE"])
        .arg("-I")
        .arg(paths::root().join("crates/mlx4-abi/include"));
    for headers in &kit.c_headers {
        clang.arg("-isystem").arg(headers);
    }
    clang
        .arg(format!("@{}", kit.root.join("clang-flags").display()))
        .arg(paths::root().join("samples").join(NAME).with_extension("c"))
        .arg("-o")
        .arg(output("obj"))
        .run()?;
    command(rust::linker()?)
        .args([
            "-flavor",
            "link",
            "/DLL",
            "/DRIVER",
            "/SUBSYSTEM:NATIVE",
            "/ENTRY:FxDriverEntry",
        ])
        .args([
            "/NODEFAULTLIB",
            "/INTEGRITYCHECK",
            "/GUARD:CF",
            "/Brepro",
            "/OPT:REF",
        ])
        .args(["/DEBUG", "/PDBALTPATH:%_PDB%"])
        .arg(format!("/OUT:{}", output("dll").display()))
        .arg(output("obj"))
        .args(files::with_extension(&kit::libraries(&kit.root), "lib")?)
        .run()
}
