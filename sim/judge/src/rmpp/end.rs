//! A shell with the InfiniBand programs: on our driver, or in the guest.

use std::{
    fmt,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use mlx4_fabric::Tools;
use mlx4sim::Network;
use tempfile::TempDir;

use super::TIMEOUT;
use crate::linux::Guest;

const AWAIT_SUBNET: &str = "tries=0; until grep -qs 'SUBNET UP' opensm.log; do \
    tries=$((tries + 1)); test $tries -lt 1500 || { cat opensm.log; exit 1; }; sleep 0.2; done";

pub enum End<'a> {
    Ours(&'a Network, TempDir),
    Linux(&'a mut Guest),
}

impl<'a> End<'a> {
    pub fn ours(network: &'a Network) -> Result<Self> {
        Ok(Self::Ours(network, tempfile::tempdir()?))
    }

    /// Runs a shell command that must succeed, and gives its output.
    pub fn run(&mut self, line: &str) -> Result<String> {
        let output = match self {
            Self::Linux(guest) => return guest.run(line),
            Self::Ours(network, folder) => shell(network, folder, line)?.output()?,
        };
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        ensure!(
            output.status.success(),
            "`{line}`: {}\n{text}",
            output.status
        );
        Ok(text)
    }

    /// Runs `work` once an OpenSM at this end has brought the subnet up.
    pub fn with_opensm<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        // A periodic sweep would change the tables between two fetches.
        let opensm = format!(
            "exec opensm -d2 --sweep 0 --timeout {TIMEOUT} --retries 15 --log_file opensm.log"
        );
        self.run("rm -f opensm.log")?;
        let child = match self {
            Self::Linux(guest) => guest
                .run(&format!("{opensm} >/dev/null 2>&1 &"))
                .map(|_| None)?,
            Self::Ours(network, folder) => Some(
                shell(network, folder, &opensm)?
                    .stdout(Stdio::null())
                    .spawn()?,
            ),
        };
        let outcome = self.run(AWAIT_SUBNET).and_then(|_| work(self));
        match child {
            Some(mut child) => child.kill().and_then(|()| child.wait()).map(drop)?,
            None => _ = self.run("killall -9 opensm; while pidof opensm; do sleep 0.1; done")?,
        }
        outcome.with_context(|| self.run("tail -n 20 opensm.log").unwrap_or_default())
    }
}

/// The shell ends with this thread, however that ends.
fn shell(network: &Network, folder: &TempDir, line: &str) -> Result<Command> {
    let mut command = Command::new("setpriv");
    command
        .args(["--pdeathsig", "KILL", "sh", "-c", line])
        .env("PATH", std::env::join_paths(Tools::find().search_path())?)
        .envs(network.environment())
        .envs(["OSM_CACHE_DIR", "OSM_TMP_DIR"].map(|name| (name, folder.path())))
        .current_dir(folder)
        .stdin(Stdio::null());
    Ok(command)
}

impl fmt::Display for End<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ours(..) => "our driver",
            Self::Linux(_) => "Linux",
        })
    }
}
