//! OpenSM, on a node of its own.

use std::{
    fs,
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result};
use mlx4sim::Network;
use tempfile::TempDir;

/// Dropping it ends OpenSM.
pub struct Manager {
    opensm: Child,
    _folder: TempDir,
}

impl Manager {
    /// `lids` are the port GUIDs that are to get a particular LID.
    pub fn start(network: &Network, lids: &[(u64, u16)]) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let cache = lids
            .iter()
            .map(|(guid, lid)| format!("{guid:#018x} {lid:#06x} {lid:#06x}\n\n"));
        fs::write(folder.path().join("guid2lid"), cache.collect::<String>())?;
        // OpenSM ends with this thread, however that ends.
        let opensm = Command::new("setpriv")
            .args(["--pdeathsig", "KILL"])
            .arg(network.command("opensm")?.get_program())
            .args(["--sweep", "2", "--timeout", "5000", "--log_file"])
            .arg(folder.path().join("log"))
            .envs(network.environment())
            .env("SIM_HOST", "sm")
            .env("OSM_CACHE_DIR", folder.path())
            .env("OSM_TMP_DIR", folder.path())
            .current_dir(folder.path())
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .context("starting OpenSM through setpriv")?;
        Ok(Self {
            opensm,
            _folder: folder,
        })
    }
}

impl Drop for Manager {
    fn drop(&mut self) {
        // Either fails only if it has ended already.
        let _ = self.opensm.kill();
        let _ = self.opensm.wait();
    }
}
