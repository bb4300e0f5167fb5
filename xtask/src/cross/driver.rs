//! Runs cargo on the driver crates, in the environment that windows-drivers-rs expects.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::kit::Kit;
use super::staging::{self, DRIVERS, TEST_DRIVER};
use super::wdk_headers::WdkHeaders;
use super::{compile_fail, sample};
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
    /// The template of its INF.
    pub inf: PathBuf,
    /// Its place in the package.
    pub folder: &'static str,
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

    /// Compiles and links the drivers, and returns those that belong in the package.
    pub fn link(&self) -> Result<Vec<Linked>> {
        self.cargo("build")?.arg("--workspace").run()?;
        sample::build(&self.kit, &self.output())?;
        let built = |name: &str, extension| self.output().join(name).with_extension(extension);
        for (from, to) in [("dll", "sys"), ("pdb", "pdb")] {
            let copy = paths::target().join("test-drivers").join(TEST_DRIVER);
            files::copy(&built(TEST_DRIVER, from), &copy.with_extension(to))?;
        }
        let linked = |name, inf_folder, folder| Linked {
            image: built(name, "dll"),
            symbols: built(name, "pdb"),
            inf: paths::root()
                .join(inf_folder)
                .join(name)
                .with_extension("inx"),
            folder,
        };
        let drivers = DRIVERS.into_iter().map(|name| linked(name, "inf", ""));
        Ok(drivers
            .chain([linked(sample::NAME, "samples", "samples")])
            .collect())
    }

    /// Lints the drivers, with warnings denied.
    pub fn clippy(&self) -> Result<()> {
        self.cargo("clippy")?
            .args(["--workspace", "--", "-Dwarnings"])
            .run()
    }

    /// Checks that the compiler refuses each misuse of the `kmdf` crate, for the right reason.
    pub fn compile_fail(&self) -> Result<()> {
        const NAME: &str = "compile_fail.rs";
        let options = [
            "--workspace",
            "--features=compile-fail",
            "--message-format=short",
            "--color=never",
        ];
        let output = self.cargo("build")?.args(options).output()?;
        let source = paths::root().join(format!("tests/{TEST_DRIVER}/src/{NAME}"));
        compile_fail::compare(
            NAME,
            &files::read_text(source)?,
            &String::from_utf8_lossy(&output.stderr),
        )
    }

    fn output(&self) -> PathBuf {
        self.folder.join("target").join(WINDOWS).join("driver")
    }

    fn cargo(&self, subcommand: &str) -> Result<Command> {
        // /Brepro leaves out the time, so that the same source gives the same image.
        let flags = ["-Clink-arg=/Brepro".to_owned()];
        let mut cargo = super::cargo(subcommand, &flags)?;
        cargo
            .args(["--profile", "driver"])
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
            for driver in DRIVERS.into_iter().chain([TEST_DRIVER]) {
                for fingerprint in entries(self.output().join(".fingerprint"), driver) {
                    files::remove(&fingerprint)?;
                }
            }
        }
        Ok(())
    }
}
