//! The stand-in kit against Microsoft's numbers and Windows' exports.

use std::collections::BTreeSet;
use std::fs;
use std::process::Output;

use crate::support::{Succeed, all_text, built, files_in, read_text, source, tool, unpacked};

/// Exports that mingw-w64 10's import libraries lack, each with the evidence for it.
const NEWER_EXPORTS: [(&str, &str); 8] = [
    // Listed under this module in libMappings.rsp of microsoft/wdkmetadata.
    ("ntoskrnl.exe", "EtwSetInformation"),
    ("ntoskrnl.exe", "ExAllocatePool2"),
    ("ntoskrnl.exe", "KeQueryInterruptTimePrecise"),
    ("ntoskrnl.exe", "KeQuerySystemTimePrecise"),
    ("ntoskrnl.exe", "MmMapIoSpaceEx"),
    // The compiler's stack probe: in the export list of Wine's ntoskrnl.exe.
    ("ntoskrnl.exe", "__chkstk"),
    // Declared as the loader's interface in fxldr.h of microsoft/Windows-Driver-Frameworks.
    ("WDFLDR.SYS", "WdfVersionBind"),
    ("WDFLDR.SYS", "WdfVersionUnbind"),
];

/// The names that a kernel module of x64 Windows exports.
pub fn real_exports(module: &str) -> BTreeSet<String> {
    let newer = NEWER_EXPORTS.iter().filter(|(owner, _)| *owner == module);
    let mut names: BTreeSet<String> = newer.map(|(_, name)| (*name).to_owned()).collect();
    let library = match module {
        "ntoskrnl.exe" => "usr/x86_64-w64-mingw32/lib/libntoskrnl.a",
        "HAL.dll" => "usr/x86_64-w64-mingw32/lib/libhal.a",
        "NDIS.SYS" => "usr/x86_64-w64-mingw32/lib/libndis.a",
        _ => return names,
    };
    let symbols = tool("llvm-nm").arg(unpacked(library)).succeed();
    names.extend(
        symbols
            .lines()
            .filter_map(|line| Some(line.split_once(" __imp_")?.1.to_owned())),
    );
    names
}

#[test]
fn import_libraries_list_only_real_exports() {
    assert!(
        !real_exports("ntoskrnl.exe").contains("READ_REGISTER_ULONG"),
        "inline on x64"
    );
    for file in files_in(&source("xtask/kit/imports")) {
        let text = read_text(&file);
        let mut words = text
            .lines()
            .flat_map(|line| line.split(';').next().unwrap().split_whitespace());
        let [_, module, _] = ["LIBRARY", "", "EXPORTS"].map(|_| words.next().unwrap());
        let exports = real_exports(module);
        for name in words {
            assert!(exports.contains(name), "{module} does not export {name}");
        }
    }
}

/// Rows of kind, name and value, measured from Microsoft's KMDF 1.31 headers for x64.
fn microsoft_rows() -> Vec<[String; 3]> {
    let table = read_text(&source("xtask/tests/data/kmdf-1.31-x64.tsv"));
    let fields = |row: &str| row.split('\t').map(String::from).collect::<Vec<_>>();
    table
        .lines()
        .skip(1)
        .map(|row| fields(row).try_into().unwrap())
        .collect()
}

/// Has clang assert the rows about the kit's headers.
fn compile_assertions(rows: &[[String; 3]]) -> Output {
    let mut code = String::from("#include <ntifs.h>\n#include <wdf.h>\n");
    for [kind, name, value] in rows {
        let expression = match (kind.as_str(), name.split_once("::")) {
            ("index", _) => name.clone(),
            ("enum", Some((_, constant))) => constant.to_owned(),
            ("size", _) => format!("sizeof(struct {name})"),
            ("offset", Some((record, field))) => {
                format!("__builtin_offsetof(struct {record}, {field})")
            }
            _ => panic!("malformed row: {kind} {name}"),
        };
        code += &format!("_Static_assert({expression} == {value}, \"{name}\");\n");
    }
    let file = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
    fs::write(&file, code).unwrap();
    tool("clang")
        .args(["-fsyntax-only", "-fms-extensions", "-w", "-D_AMD64_"])
        .args(
            ["km", "wdf"]
                .map(|folder| format!("-I{}", source("xtask/kit/include").join(folder).display())),
        )
        .arg(format!("@{}", built("staging/kit/clang-flags").display()))
        .arg(file.path())
        .output()
        .unwrap()
}

#[test]
fn indices_sizes_and_offsets_equal_microsofts() {
    let output = compile_assertions(&microsoft_rows());
    assert!(output.status.success(), "{}", all_text(&output));

    let wrong = compile_assertions(&[["size", "_WDF_DRIVER_CONFIG", "24"].map(String::from)]);
    assert!(
        all_text(&wrong).contains("failed due to requirement"),
        "{}",
        all_text(&wrong)
    );
}

#[test]
fn every_number_in_the_wdf_headers_has_a_row() {
    let rows = microsoft_rows();
    let known: BTreeSet<&str> = rows
        .iter()
        .map(|[_, name, _]| name.rsplit("::").next().unwrap())
        .collect();
    let mut checked = 0;
    for header in files_in(&source("xtask/kit/include/wdf")) {
        for line in read_text(&header).lines() {
            let name = match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["typedef", "struct", name, "{"] | ["struct", name, "{"] | [name, "=", _] => name,
                _ => continue,
            };
            assert!(known.contains(name), "{name} is not in kmdf-1.31-x64.tsv");
            checked += 1;
        }
    }
    assert!(checked > 100, "the headers were not understood");
}

#[test]
fn committed_manifests_use_the_stock_crates() {
    let manifest: toml::Table = read_text(&source("Cargo.toml")).parse().unwrap();
    assert!(!manifest.contains_key("patch"));
    let lock: toml::Table = read_text(&source("Cargo.lock")).parse().unwrap();
    let packages = lock["package"].as_array().unwrap();
    for name in ["wdk", "wdk-alloc", "wdk-build", "wdk-panic", "wdk-sys"] {
        let package = packages
            .iter()
            .find(|package| package["name"].as_str() == Some(name));
        assert!(
            package.unwrap()["source"]
                .as_str()
                .unwrap()
                .starts_with("registry+"),
            "{name}"
        );
    }
}
