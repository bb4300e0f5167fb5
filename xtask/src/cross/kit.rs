//! Lays out a stand-in for the Windows Driver Kit from the sources in `xtask/kit`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::KMDF_VERSION;
use super::wdk_headers::{WdkHeaders, case_insensitive_overlay};
use crate::process::{Run, command};
use crate::setup::{self, Release, quote};
use crate::{files, paths};

/// The kit of Windows 10 2004, the first with KMDF 1.31. Here it only names folders.
const VERSION: &str = "10.0.19041.0";

/// A folder that `wdk-build` accepts as `WDKContentRoot`.
pub struct Kit {
    pub root: PathBuf,
    /// What clang needs to read the headers, quoted for a shell.
    pub clang_flags: String,
    /// The folders in which a C driver finds its headers.
    pub c_headers: Vec<PathBuf>,
    pub headers_changed: bool,
    pub libraries_changed: bool,
}

/// An archive with no members.
pub const EMPTY_LIBRARY: &str = "!<arch>\n";

/// The committed part of the kit.
pub fn sources() -> PathBuf {
    paths::root().join("xtask/kit")
}

/// Where the kit at `root` keeps its libraries.
pub fn libraries(root: &Path) -> PathBuf {
    root.join("Lib").join(VERSION).join("km/x64")
}

impl Kit {
    /// Our WDF header over mingw-w64's NT headers.
    pub fn stand_in(root: PathBuf) -> Result<Self> {
        let nt = root.join("Include").join(VERSION);
        for empty in ["km/crt", "km/ufx/1.1", "shared"] {
            files::create_folder(nt.join(empty))?;
        }
        let include = sources().join("include");
        let headers_changed = files::copy_tree(&include.join("km"), &nt.join("km"))?
            | files::copy_tree(
                &include.join("wdf"),
                &root.join("Include/wdf/kmdf").join(KMDF_VERSION),
            )?;
        let c_headers = vec![sources().join("c"), include.join("km"), include.join("wdf")];
        Self::finish(root, &mingw_flags()?, c_headers, headers_changed)
    }

    /// Microsoft's headers, with our libraries.
    pub fn with_headers(root: PathBuf, headers: &WdkHeaders) -> Result<Self> {
        let nt = root.join("Include").join(VERSION);
        let wdf = root.join("Include/wdf/kmdf").join(KMDF_VERSION);
        files::link(&headers.nt, &nt)?;
        files::link(&headers.wdf, &wdf)?;
        let overlay = root.join("overlay.json");
        let c_headers = vec![nt.join("km"), nt.join("shared"), wdf];
        let names = case_insensitive_overlay(&c_headers)?;
        let headers_changed = files::update(&overlay, names)?;
        let flags = [
            format!("-ivfsoverlay{}", overlay.display()),
            // Cargo watches these flags, so naming the kit here makes it notice another one.
            format!("-I{}", headers.nt.join("km/crt").display()),
        ];
        Self::finish(root, &flags, c_headers, headers_changed)
    }

    fn finish(
        root: PathBuf,
        flags: &[String],
        c_headers: Vec<PathBuf>,
        headers_changed: bool,
    ) -> Result<Self> {
        let clang_flags = flags.iter().map(quote).collect::<Vec<_>>().join(" ");
        // For `clang @FILE`: the tests compile against the headers as bindgen saw them.
        files::update(&root.join("clang-flags"), &clang_flags)?;
        Ok(Self {
            clang_flags,
            c_headers,
            headers_changed,
            libraries_changed: build_libraries(&root)?,
            root,
        })
    }
}

fn mingw_flags() -> Result<Vec<String>> {
    let mut flags = [
        "--target=x86_64-w64-mingw32",
        "-fno-ms-compatibility",
        // Leaves out a header of clang's, with a type that is both packed and aligned.
        "-D__AMXINTRIN_H",
    ]
    .map(String::from)
    .to_vec();
    if Release::running()? == Release::Trixie {
        flags.push("-D__AMX_COMPLEXINTRIN_H".into());
    }
    for folder in [
        "usr/share/mingw-w64/include/ddk",
        "usr/share/mingw-w64/include",
    ] {
        flags.push(format!("-isystem{}", setup::find(folder)?.display()));
    }
    flags.push(format!("-isystem{}", setup::clang_headers()?.display()));
    Ok(flags)
}

/// Builds the libraries that `wdk-sys` links with, and says whether they changed.
fn build_libraries(root: &Path) -> Result<bool> {
    let definitions = files::with_extension(&sources().join("imports"), "def")?;
    let code = files::with_extension(&sources().join("src"), "c")?;
    let recipe: Result<String, _> = definitions
        .iter()
        .chain(&code)
        .map(files::read_text)
        .collect();
    files::fill_once(&root.join("Lib"), &recipe?, || {
        // The linker searches both folders, so one can hold everything.
        files::create_folder(root.join("Lib/wdf/kmdf/x64").join(KMDF_VERSION))?;
        let folder = libraries(root);
        let output = |source: &Path, extension| -> Result<PathBuf> {
            Ok(folder
                .join(source.file_name().context("no file name")?)
                .with_extension(extension))
        };
        files::update(&folder.join("wmilib.lib"), EMPTY_LIBRARY)?;
        for definition in &definitions {
            command("llvm-dlltool")
                .args(["-m", "i386:x86-64", "-d"])
                .arg(definition)
                .arg("-l")
                .arg(output(definition, "lib")?)
                .run()?;
        }
        for source in &code {
            compile(source, &output(source, "lib")?)?;
        }
        Ok(())
    })
}

/// Compiles one C file, which includes nothing, into a library for Windows.
pub fn compile(source: &Path, library: &Path) -> Result<()> {
    let object = library.with_extension("obj");
    command("clang")
        .args([
            "--target=x86_64-pc-windows-msvc",
            "-c",
            "-O2",
            "-ffreestanding",
        ])
        .args([
            "-funwind-tables",
            "-mno-incremental-linker-compatible",
            "-Wall",
            "-Wextra",
            "-Werror",
        ])
        .args(["-Xclang", "-cfguard"])
        .arg(source)
        .arg("-o")
        .arg(&object)
        .run()?;
    command("llvm-lib")
        .arg(format!("/out:{}", library.display()))
        .arg(object)
        .run()
}
