//! Runs cargo on the driver crate, in the environment that windows-drivers-rs expects.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::kit::Kit;
use super::staging;
use super::wdk_headers::WdkHeaders;
use crate::process::Run;
use crate::setup::rust::WINDOWS;
use crate::setup::{self, Toolset};
use crate::{files, paths};

/// A staging workspace and a kit, ready for cargo.
pub struct DriverBuild {
    folder: PathBuf,
    kit: Kit,
    _lock: File,
}

/// What the linker left.
pub struct Linked {
    pub image: PathBuf,
    pub symbols: PathBuf,
}

impl DriverBuild {
    /// Fetches the compiler and brings the staging folder up to date.
    pub fn prepare(wdk: Option<&Path>) -> Result<Self> {
        let wdk = wdk.map(WdkHeaders::find).transpose()?;
        setup::ensure(&[Toolset::Compiler])?;
        let folder = paths::target().join(if wdk.is_some() {
            "staging-wdk"
        } else {
            "staging"
        });
        let lock = files::lock(&folder)?;
        staging::prepare(&folder)?;
        let kit = match wdk {
            Some(headers) => Kit::with_headers(folder.join("kit"), &headers)?,
            None => Kit::stand_in(folder.join("kit"))?,
        };
        let build = Self {
            folder,
            kit,
            _lock: lock,
        };
        build.forget_stale_results()?;
        Ok(build)
    }

    /// Compiles and links the driver.
    pub fn link(&self) -> Result<Linked> {
        self.cargo("build")?.run()?;
        Ok(Linked {
            image: self.output().join("mlx4_bus.dll"),
            symbols: self.output().join("mlx4_bus.pdb"),
        })
    }

    /// Lints the driver, with warnings denied.
    pub fn clippy(&self) -> Result<()> {
        self.cargo("clippy")?.args(["--", "-Dwarnings"]).run()
    }

    fn output(&self) -> PathBuf {
        self.folder.join("target").join(WINDOWS).join("driver")
    }

    fn cargo(&self, subcommand: &str) -> Result<Command> {
        // /Brepro leaves out the time, so that the same source gives the same image.
        let flags = ["-Clink-arg=/Brepro".to_owned()];
        let mut cargo = super::cargo(subcommand, &flags)?;
        cargo
            .args(["--package", "mlx4_bus", "--profile", "driver"])
            .current_dir(&self.folder)
            .env("CARGO_TARGET_DIR", self.folder.join("target"))
            .env("WDKContentRoot", &self.kit.root)
            .env("LIBCLANG_PATH", setup::libclang()?)
            .env("LD_LIBRARY_PATH", setup::library_path())
            .env("BINDGEN_EXTRA_CLANG_ARGS", &self.kit.clang_flags)
            .env("CC_SHELL_ESCAPED_FLAGS", "1")
            .env(
                "CFLAGS_x86_64_pc_windows_msvc",
                format!("{} -fms-extensions -w", self.kit.clang_flags),
            )
            .env("CC_x86_64_pc_windows_msvc", "clang")
            .env("AR_x86_64_pc_windows_msvc", "llvm-lib");
        Ok(cargo)
    }

    /// Removes the results that depend on the kit without cargo knowing it.
    fn forget_stale_results(&self) -> Result<()> {
        let entries = |folder: PathBuf, prefix: &'static str| {
            let entries = files::list(&folder).unwrap_or_default().into_iter();
            entries.filter(move |entry| {
                entry
                    .file_name()
                    .is_some_and(|name| name.to_string_lossy().starts_with(prefix))
            })
        };
        if self.kit.headers_changed {
            // Its build script names the headers by their full paths, which a moved folder has lost.
            for fingerprint in entries(self.output().join(".fingerprint"), "wdk-sys-") {
                files::remove(&fingerprint)?;
            }
            // wdk-macros keeps the WDF function signatures here for ever.
            for scratch in entries(self.folder.join("target/driver/build"), "scratch-") {
                files::remove(&scratch.join("out/wdk_macros_ast_fragments"))?;
            }
        }
        if self.kit.libraries_changed {
            for fingerprint in entries(self.output().join(".fingerprint"), "mlx4_bus-") {
                files::remove(&fingerprint)?;
            }
        }
        Ok(())
    }
}
