//! The package's `include` folder, compiled as a driver's or a program's author would.

use std::fs;
use std::process::Output;

use crate::support::{all_text, built, files_in, packaged, tool};

const C: [&str; 3] = ["-x", "c", "-std=c11"];
const CPP: [&str; 3] = ["-x", "c++", "-std=c++14"];

/// What follows an include of all the headers: the two GUIDs initialise Windows' own type, and each
/// code is what Windows' own macro makes of a buffered request that needs read and write access.
const USE: &str = "
GUID interfaces[] = {MLX4_INTERFACE_GUID, MLX4_DEVICE_INTERFACE_GUID};
const WCHAR *hardware_id = MLX4_HARDWARE_ID;
#define HOLDS(name, condition) typedef char name[(condition) ? 1 : -1]
HOLDS(code, MLX4_IOCTL_GetStatus ==
    CTL_CODE(0x8c4du, 0x800, METHOD_BUFFERED, FILE_READ_ACCESS | FILE_WRITE_ACCESS));
";

/// `WdfFdoQueryForInterface` casts the interface to an `INTERFACE`.
const IN_A_DRIVER: &str = "
#define SAME(ours, windows) HOLDS(at_##ours, \\
    __builtin_offsetof(MLX4_PortInterface, ours) == __builtin_offsetof(INTERFACE, windows))
SAME(size, Size);
SAME(version, Version);
SAME(context, Context);
SAME(reference, InterfaceReference);
SAME(dereference, InterfaceDereference);
";

fn includes() -> Vec<String> {
    let headers = files_in(&packaged("include"));
    let names = headers.iter().map(|file| file.file_name().unwrap());
    names
        .map(|name| format!("#include <{}>\n", name.display()))
        .collect()
}

/// Compiles with no headers but the package's and those that `options` add.
fn compile(code: &str, language: [&str; 3], options: &[String]) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, code).unwrap();
    tool("clang")
        .args([
            "-fsyntax-only",
            "-nostdinc",
            "-Wall",
            "-Wextra",
            "-Werror",
            "-I",
        ])
        .arg(packaged("include"))
        .args(options)
        .args(language)
        .arg(file.path())
        .output()
        .unwrap()
}

#[track_caller]
fn assert_compiles(code: &str, languages: &[[&str; 3]], options: &[String]) {
    for &language in languages {
        let output = compile(code, language, options);
        assert!(
            output.status.success(),
            "{language:?}\n{code}\n{}",
            all_text(&output)
        );
    }
}

/// The WDK has no C library for kernel code, and warns of extensions such as arrays of no size.
#[test]
fn each_header_is_standard_c_and_needs_no_other() {
    let bare = ["--target=x86_64-pc-windows-msvc", "-pedantic"].map(String::from);
    let includes = includes();
    assert_eq!(includes.len(), 3, "{includes:?}");
    for include in includes {
        assert_compiles(&include.repeat(2), &[C, CPP], &bare);
    }
    assert!(!compile("#include <stdint.h>\n", C, &bare).status.success());
}

#[test]
fn the_headers_agree_with_the_kernels_and_with_windows_own() {
    let ours = includes().concat();
    let kit = [
        format!("@{}", built("staging/kit/clang-flags").display()),
        "-D_AMD64_".into(),
        // mingw-w64's intrin.h includes a header that clang 19 calls deprecated.
        "-Wno-#warnings".into(),
    ];
    // mingw-w64's `ntddk.h` is not valid C++.
    assert_compiles(
        &format!("#include <ntddk.h>\n{ours}{USE}{IN_A_DRIVER}"),
        &[C],
        &kit,
    );
    assert_compiles(
        &format!("#include <windows.h>\n#include <winioctl.h>\n{ours}{USE}"),
        &[C, CPP],
        &kit,
    );
}
