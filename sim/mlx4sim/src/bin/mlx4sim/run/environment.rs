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
use mlx4_fabric::Tools;
use mlx4sim::Network;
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
        let tools = Tools::find();
        if let Ok(opensm) = tools.program("opensm") {
            // Inside another run, the PATH leads to that run's launcher.
            let opensm = env::var_os("MLX4SIM_OPENSM").unwrap_or(opensm.into());
            this.variables.push(("MLX4SIM_OPENSM", opensm));
            fs::write(bin.join("opensm"), OPENSM_LAUNCHER)?;
            fs::set_permissions(bin.join("opensm"), fs::Permissions::from_mode(0o755))?;
        }
        let path = env::join_paths([bin].into_iter().chain(tools.search_path()))?;
        this.variables.extend([
            ("PATH", path),
            (
                mlx4_client::frame::PATH_VARIABLE,
                this.ioctl_socket().into(),
            ),
            (control::PATH_VARIABLE, this.control_socket().into()),
        ]);
        Ok(this)
    }

    pub fn ioctl_socket(&self) -> PathBuf {
        self.directory.path().join("ioctl")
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
