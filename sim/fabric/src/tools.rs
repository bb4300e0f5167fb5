//! Finds ibsim, OpenSM and the diagnostic programs.

use std::{
    env,
    ffi::OsString,
    path::{Path, PathBuf},
};

use crate::Error;

const LIBRARIES: &str = "usr/lib/x86_64-linux-gnu";
const PRELOAD: &str = "umad2sim/libumad2sim.so";

/// Where the InfiniBand programs are: unpacked by `cargo xtask`, or else installed.
#[derive(Clone, Debug)]
pub struct Tools {
    unpacked: Option<PathBuf>,
}

impl Tools {
    /// Looks in `$MLX4SIM_TOOLS`, beside this program's directory, then in the checkout.
    pub fn find() -> Self {
        let beside_program = env::current_exe()
            .ok()
            .and_then(|program| Some(program.parent()?.parent()?.join("tools")));
        let in_checkout = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/tools");
        let unpacked = match env::var_os("MLX4SIM_TOOLS") {
            Some(chosen) => std::path::absolute(chosen).ok(),
            None => beside_program
                .into_iter()
                .chain([in_checkout])
                .find(|directory| directory.join("bin/opensm").is_file()),
        };
        Self { unpacked }
    }

    /// This process's `PATH`, with the unpacked programs first.
    pub fn search_path(&self) -> Vec<PathBuf> {
        let unpacked = self.unpacked.iter().map(|directory| directory.join("bin"));
        unpacked.chain(inherited("PATH")).collect()
    }

    /// The full path of a program.
    pub fn program(&self, name: &'static str) -> Result<PathBuf, Error> {
        self.search_path()
            .into_iter()
            .map(|directory| directory.join(name))
            .find(|path| path.is_file())
            .ok_or(Error::MissingTool(name))
    }

    /// The loader variables that put `libumad2sim.so` under a program's libibumad.
    pub(crate) fn preload(&self, scratch: &Path) -> Result<Vec<(&'static str, OsString)>, Error> {
        let unpacked = self
            .unpacked
            .as_ref()
            .map(|directory| directory.join("root").join(LIBRARIES));
        let library = unpacked
            .iter()
            .chain([&Path::new("/").join(LIBRARIES)])
            .map(|directory| directory.join(PRELOAD))
            .find(|path| path.is_file())
            .ok_or(Error::MissingTool("libumad2sim.so"))?;
        // LD_PRELOAD cannot hold a path with a space in it, as a checkout's may have.
        let alias = scratch.join("libumad2sim.so");
        std::os::unix::fs::symlink(library, &alias)?;
        let search = unpacked.into_iter().chain(inherited("LD_LIBRARY_PATH"));
        Ok(vec![
            ("LD_PRELOAD", alias.into()),
            (
                "LD_LIBRARY_PATH",
                env::join_paths(search).map_err(std::io::Error::other)?,
            ),
        ])
    }
}

fn inherited(variable: &str) -> Vec<PathBuf> {
    env::var_os(variable).map_or_else(Vec::new, |list| env::split_paths(&list).collect())
}
