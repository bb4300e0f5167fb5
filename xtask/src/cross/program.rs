//! Links `mlx4ctl.exe` without Visual Studio, against mingw-w64's start-up code and import
//! libraries. The program needs only DLLs that are part of Windows 10.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::kit;
use crate::setup::{self, Toolset};
use crate::{files, paths};

/// The libraries that Rust's standard library asks for under Microsoft's names.
const SYSTEM_LIBRARIES: [&str; 7] = [
    "advapi32", "dbghelp", "kernel32", "ntdll", "user32", "userenv", "ws2_32",
];

/// `cargo build` for programs and DLLs.
pub fn user_mode_build() -> Result<Command> {
    setup::ensure(&[Toolset::Compiler])?;
    let mingw = setup::find("usr/x86_64-w64-mingw32/lib/crt2.o")?.with_file_name("");
    let folder = paths::target().join("windows-runtime");
    prepare_libraries(&mingw, &folder)?;

    let mut flags = vec![format!("-Lnative={}", folder.display())];
    let mut link = |argument: &dyn std::fmt::Display| flags.push(format!("-Clink-arg={argument}"));
    for option in [
        "-lldmingw",
        "/ENTRY:mainCRTStartup",
        "/alternatename:__image_base__=__ImageBase",
        "/ignore:4099",
        "runtime.lib",
        "guard.lib",
    ] {
        link(&option);
    }
    for file in ["crt2.o", "libmingw32.a", "libmingwex.a"] {
        link(&mingw.join(file).display());
    }
    super::cargo("build", &flags)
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
    kit::compile(
        &kit::sources().join("program/runtime.c"),
        &folder.join("runtime.lib"),
    )?;
    kit::compile(
        &kit::sources().join("src/BufferOverflowFastFailK.c"),
        &folder.join("guard.lib"),
    )
}
