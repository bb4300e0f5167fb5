//! Shell scripts in `target/tools/bin` that start an unpacked program with the environment in
//! which it finds its libraries and data.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::debian::{find, library_path, root};
use super::{Release, Toolset, wine};
use crate::process::{Run, command};
use crate::{files, paths};

const LLVM_TOOLS: [&str; 9] = [
    "clang",
    "llvm-dlltool",
    "llvm-lib",
    "llvm-objcopy",
    "llvm-objdump",
    "llvm-nm",
    "llvm-pdbutil",
    "llvm-rc",
    "llvm-readobj",
];

/// Writes the launchers of a toolset that has been unpacked.
pub fn write_all(toolset: Toolset) -> Result<()> {
    let libraries = Launcher::default().with("LD_LIBRARY_PATH", library_path());
    let each = |launcher: &Launcher, folder: &str, programs: &[&str]| {
        programs
            .iter()
            .try_for_each(|name| launcher.write(&find(&format!("{folder}/{name}"))?))
    };
    match toolset {
        Toolset::Compiler => {
            let folder = format!("usr/lib/llvm-{}/bin", Release::running()?.llvm());
            each(&libraries, &folder, &LLVM_TOOLS)?;
            link_clang_headers()
        }
        Toolset::Signing => each(&libraries, "usr/bin", &["openssl", "osslsigncode"]),
        Toolset::Tshark => {
            let data = find("usr/share/wireshark")?;
            let launcher = libraries.with("WIRESHARK_DATA_DIR", data.display());
            each(
                &launcher,
                "usr/bin",
                &["tshark", "capinfos", "editcap", "mergecap"],
            )
        }
        Toolset::Fabric => {
            each(&libraries, "usr/bin", &["ibsim"])?;
            for program in files::list(&root().join("usr/sbin"))? {
                let contents = files::read(&program)?;
                if contents.starts_with(b"\x7fELF") {
                    libraries.write(&program)?;
                } else {
                    write_for_script(&program, &contents)?;
                }
            }
            Ok(())
        }
        Toolset::Wine => {
            wine::finish_unpacking()?;
            libraries.write(&find("usr/lib/wine/wineserver")?)?;
            libraries.write_as("wine", &find("usr/lib/wine/wine64")?)
        }
        // Its launcher also names the packages that pip fetches, and is written with them.
        Toolset::Python => Ok(()),
        // Nothing of these runs on this machine.
        Toolset::GuestNetwork | Toolset::UmadHeaders => Ok(()),
        Toolset::Valgrind => libraries
            .with("VALGRIND_LIB", find("usr/libexec/valgrind")?.display())
            .write_as("valgrind", &find("usr/bin/valgrind.bin")?),
        Toolset::Guest => {
            let folder = root();
            let modules = folder.join("usr/lib/x86_64-linux-gnu/qemu");
            let mut qemu = libraries.with("QEMU_MODULE_DIR", modules.display());
            for firmware in ["usr/share/seabios", "usr/share/qemu"] {
                qemu = qemu
                    .argument("-L")
                    .argument(folder.join(firmware).display());
            }
            each(&qemu, "usr/bin", &["qemu-system-x86_64"])?;
            if Release::running()? == Release::Trixie {
                // The judge looks for it where Debian 12 has it.
                files::link(Path::new("../usr/bin/busybox"), &folder.join("bin/busybox"))?;
            }
            each(&Launcher::default(), "bin", &["busybox"])
        }
    }
}

/// The scripts of infiniband-diags expect its programs in /usr/sbin, and a cache under /var.
fn write_for_script(script: &Path, contents: &[u8]) -> Result<()> {
    const WITH_CACHE: &str = r#"$IBswcountlimits::cache_dir = $ENV{OSM_CACHE_DIR} // ".";
        $0 = shift; do $0; die $@ if $@"#;
    let name = script.file_name().context("a script has no name")?;
    let launcher = Launcher::default().with("IBPATH", paths::launchers().display());
    let dump_fts = paths::launchers().join("dump_fts");
    match name.to_str() {
        Some("dump_lfts") => launcher.write_as(name, &dump_fts),
        Some("dump_mfts") => launcher.argument("-M").write_as(name, &dump_fts),
        _ if contents.starts_with(b"#!/usr/bin/perl") => {
            // Perl's own modules are unpacked too, unless this machine has them.
            let own = files::list(&root().join("usr/share/perl")).unwrap_or_default();
            let modules = std::env::join_paths(own.into_iter().chain([find("usr/share/perl5")?]))?;
            launcher
                .with("PERL5LIB", modules.display())
                .argument("-MIBswcountlimits")
                .argument("-e")
                .argument(WITH_CACHE)
                .argument(script.display())
                .write_as(name, Path::new("perl"))
        }
        _ => launcher.write(script),
    }
}

/// An unpacked clang lacks its own headers if the machine had their package installed already.
fn link_clang_headers() -> Result<()> {
    let wanted = clang_headers()?;
    match wanted.strip_prefix(root()) {
        Ok(installed) if !wanted.exists() => files::link(&Path::new("/").join(installed), &wanted),
        _ => Ok(()),
    }
}

/// The headers that come with clang itself, such as `stddef.h`.
pub fn clang_headers() -> Result<PathBuf> {
    let resources = command("clang").arg("-print-resource-dir").read()?;
    Ok(Path::new(&resources).join("include"))
}

/// The environment and first arguments that a program is started with.
#[derive(Default)]
pub struct Launcher {
    exports: String,
    arguments: String,
}

impl Launcher {
    pub fn with(mut self, variable: &str, value: impl ToString) -> Self {
        let _ = writeln!(self.exports, "export {variable}={}", quote(value));
        self
    }

    pub fn argument(mut self, argument: impl ToString) -> Self {
        let _ = write!(self.arguments, " {}", quote(argument));
        self
    }

    /// Writes the launcher for `program`, under the same name.
    pub fn write(&self, program: &Path) -> Result<()> {
        let name = program.file_name().context("a program has no name")?;
        self.write_as(name, program)
    }

    pub fn write_as(&self, name: impl AsRef<Path>, program: &Path) -> Result<()> {
        let Self { exports, arguments } = self;
        let program = quote(program.display());
        let script = format!("#!/bin/sh\n{exports}exec {program}{arguments} \"$@\"\n");
        files::update_program(&paths::launchers().join(name), script).map(drop)
    }
}

/// Quotes a word for the shell.
pub fn quote(word: impl ToString) -> String {
    let word = word.to_string();
    shlex::try_quote(&word)
        .expect("no path has a NUL")
        .into_owned()
}
