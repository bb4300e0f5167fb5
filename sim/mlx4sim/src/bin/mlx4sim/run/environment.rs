//! The PATH and the variables through which a command reaches the run.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::PathBuf,
    process::Command,
};

use anyhow::Result;
use mlx4sim::{Network, note};
use tempfile::TempDir;

use crate::control;

/// OpenSM logs to /var/log unless told otherwise, and stops if it may not. A later `-f` wins.
const OPENSM_LAUNCHER: &str = r#"#!/bin/sh
exec "$MLX4SIM_OPENSM" -f "$OSM_TMP_DIR/opensm-$$.log" "$@"
"#;

pub struct Environment {
    directory: TempDir,
    variables: Vec<(&'static str, OsString)>,
}

impl Environment {
    pub fn prepare(network: &Network) -> Result<Self> {
        let mut this = Self {
            directory: tempfile::Builder::new()
                .prefix("mlx4sim-")
                .permissions(fs::Permissions::from_mode(0o700))
                .tempdir()?,
            variables: network.environment(),
        };
        let bin = this.directory.path().join("bin");
        fs::create_dir(&bin)?;
        let mlx4sim = env::current_exe()?;
        symlink(&mlx4sim, bin.join("mlx4sim"))?;
        let mlx4ctl = mlx4sim.with_file_name("mlx4ctl");
        if mlx4ctl.exists() {
            symlink(mlx4ctl, bin.join("mlx4ctl"))?;
        }
        let tools = network.tools();
        if let Ok(opensm) = tools.libibumad().and(tools.program("opensm")) {
            // Inside another run, the PATH leads to that run's launcher.
            let opensm = env::var_os("MLX4SIM_OPENSM").unwrap_or(opensm.into());
            this.variables.push(("MLX4SIM_OPENSM", opensm));
            fs::write(bin.join("opensm"), OPENSM_LAUNCHER)?;
            fs::set_permissions(bin.join("opensm"), fs::Permissions::from_mode(0o755))?;
        }
        let search_path = match tools.libibumad() {
            Ok(_) => tools.search_path(),
            // The unpacked programs would find Debian's library.
            Err(error) => {
                note(format_args!(
                    "OpenSM and infiniband-diags cannot run: {error}"
                ));
                env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect()
            }
        };
        this.variables.extend([
            (
                "PATH",
                env::join_paths([bin].into_iter().chain(search_path))?,
            ),
            (control::PATH_VARIABLE, this.control_socket().into()),
        ]);
        Ok(this)
    }

    pub fn control_socket(&self) -> PathBuf {
        self.directory.path().join("control")
    }

    pub fn command(&self, program: &OsStr) -> Command {
        let mut command = Command::new(program);
        command.envs(self.variables.iter().cloned());
        command
    }
}
