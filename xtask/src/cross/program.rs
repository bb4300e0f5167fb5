//! Links programs and DLLs without Visual Studio, against mingw-w64's start-up code and import
//! libraries. They need only DLLs that are part of Windows 10.

use std::path::Path;

use anyhow::Result;

use super::kit;
use crate::process::Run;
use crate::setup::{self, Toolset};
use crate::{files, paths};

/// The libraries that Rust's standard library asks for under Microsoft's names.
const SYSTEM_LIBRARIES: [&str; 7] = [
    "advapi32", "dbghelp", "kernel32", "ntdll", "user32", "userenv", "ws2_32",
];

/// Builds the package's program of the same name.
pub fn program(package: &str, profile: &str) -> Result<()> {
    let target = format!("--bin={package}");
    build(package, [profile, &target], "crt2.o", "mainCRTStartup")
}

/// Builds the package's DLL.
pub fn dll(package: &str, profile: &str) -> Result<()> {
    build(
        package,
        [profile, "--lib"],
        "dllcrt2.o",
        "DllMainCRTStartup",
    )
}

fn build(package: &str, options: [&str; 2], start_up: &str, entry: &str) -> Result<()> {
    setup::ensure(&[Toolset::Compiler])?;
    let mingw = setup::find("usr/x86_64-w64-mingw32/lib/crt2.o")?.with_file_name("");
    let folder = paths::target().join("windows-runtime");
    prepare_libraries(&mingw, &folder)?;

    let mut cargo = super::cargo("rustc", &[])?;
    cargo.args(["--package", package]).args(options).arg("--");
    cargo.arg(format!("-Lnative={}", folder.display()));
    for option in [
        "-lldmingw",
        &format!("/ENTRY:{entry}"),
        "/alternatename:__image_base__=__ImageBase",
        "/ignore:4099",
        "runtime.lib",
        // As a library, it would lose to the import in Rust's own.
        "random.obj",
        "advapi32.lib",
        "guard.lib",
    ] {
        cargo.arg(format!("-Clink-arg={option}"));
    }
    for file in [start_up, "libmingw32.a", "libmingwex.a"] {
        cargo.arg(format!("-Clink-arg={}", mingw.join(file).display()));
    }
    cargo.run()
}

fn prepare_libraries(mingw: &Path, folder: &Path) -> Result<()> {
    for name in SYSTEM_LIBRARIES {
        files::link(
            &mingw.join(format!("lib{name}.a")),
            &folder.join(format!("{name}.lib")),
        )?;
    }
    files::link(&mingw.join("libucrt.a"), &folder.join("libcmt.lib"))?;
    files::update(
        &folder.join("legacy_stdio_definitions.lib"),
        kit::EMPTY_LIBRARY,
    )?;
    for name in ["runtime", "random"] {
        kit::compile(
            &kit::sources().join(format!("program/{name}.c")),
            &folder.join(format!("{name}.lib")),
        )?;
    }
    kit::compile(
        &kit::sources().join("src/BufferOverflowFastFailK.c"),
        &folder.join("guard.lib"),
    )
}
