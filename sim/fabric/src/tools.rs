//! Finds OpenSM, the diagnostic programs and the libibumad that they run on.

use std::{
    env,
    path::{Path, PathBuf},
};

use crate::Error;

/// The file name of our libibumad.
pub const LIBIBUMAD: &str = "libibumad.so.3";

/// Where the InfiniBand programs are: unpacked by `cargo xtask`, or else installed.
#[derive(Clone, Debug)]
pub struct Tools {
    unpacked: Option<PathBuf>,
    libibumad: Option<PathBuf>,
}

impl Tools {
    /// Looks in `$MLX4SIM_TOOLS`, beside this program's directory, then in the checkout.
    pub fn find() -> Self {
        Self::find_near(None)
    }

    /// Also looks beside the directory of `driver`, a file in some `target/package`.
    pub fn find_near(driver: Option<&Path>) -> Self {
        let chosen = env::var_os("MLX4SIM_TOOLS").and_then(|path| std::path::absolute(path).ok());
        let program = env::current_exe().ok();
        let driver = driver.and_then(|path| path.canonicalize().ok());
        let files = program.iter().chain(&driver);
        let targets: Vec<PathBuf> = (files.filter_map(|file| file.ancestors().nth(2)))
            .chain(chosen.as_deref().and_then(Path::parent))
            .map(Path::to_owned)
            .chain([Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target")])
            .collect();
        let inside = |path| targets.iter().map(move |target| target.join(path));
        let beside_program = program.map(|program| program.with_file_name(LIBIBUMAD));
        Self {
            unpacked: chosen.or(inside("tools").find(|tools| tools.join("bin/opensm").is_file())),
            libibumad: (beside_program.into_iter())
                .chain(inside("bin").map(|bin| bin.join(LIBIBUMAD)))
                .find(|library| library.is_file()),
        }
    }

    /// This process's `PATH`, with the unpacked programs first.
    pub fn search_path(&self) -> Vec<PathBuf> {
        let unpacked = self.unpacked.iter().map(|directory| directory.join("bin"));
        let inherited = env::var_os("PATH").unwrap_or_default();
        unpacked.chain(env::split_paths(&inherited)).collect()
    }

    /// The full path of a program.
    pub fn program(&self, name: &'static str) -> Result<PathBuf, Error> {
        self.search_path()
            .into_iter()
            .map(|directory| directory.join(name))
            .find(|path| path.is_file())
            .ok_or(Error::MissingTool(name))
    }

    /// The full path of our libibumad.
    pub fn libibumad(&self) -> Result<&Path, Error> {
        self.libibumad
            .as_deref()
            .ok_or(Error::MissingTool(LIBIBUMAD))
    }
}
