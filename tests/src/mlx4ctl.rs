//! Runs `mlx4ctl` against a machine in the test's own process.

use std::process::Command;

use mlx4_client::frame::PATH_VARIABLE;
use mlx4sim::{Machine, Server};
use tempfile::TempDir;

use crate::{Outcome, finish, program};

const SOCKET: &str = "socket";

/// Serves one machine to `mlx4ctl`. A command that blocks, such as `trace`, needs a real-time clock.
pub struct Mlx4ctl {
    _server: Server,
    directory: TempDir,
}

impl Mlx4ctl {
    /// Starts serving.
    pub fn on(machine: &Machine) -> Self {
        let directory = tempfile::tempdir().expect("a scratch directory");
        Self {
            _server: Server::for_ioctls(&directory.path().join(SOCKET), machine).expect("a socket"),
            directory,
        }
    }

    /// The command with these arguments, split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(program("mlx4ctl"));
        command
            .args(arguments.split_whitespace())
            .env(PATH_VARIABLE, self.directory.path().join(SOCKET));
        command
    }

    /// Runs it to its end.
    pub fn run(&self, arguments: &str) -> Outcome {
        finish(self.command(arguments))
    }
}
