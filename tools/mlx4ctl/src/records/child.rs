//! The command that runs while the rings are read.

use std::ffi::{OsStr, OsString};
use std::io;
use std::process::{self, Command};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::output;

/// How long a command gets to end by itself, once it has been asked to.
const GRACE: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Dropped while it still runs, it is ended, together with what it has started.
pub struct Child {
    process: process::Child,
    name: String,
    has_ended: bool,
}

impl Child {
    /// Its output goes to standard error, since standard output may carry the capture.
    pub fn spawn(program: &OsStr, arguments: &[OsString]) -> Result<Self> {
        let name = program.display().to_string();
        let mut command = Command::new(program);
        command.args(arguments).stdout(io::stderr());
        // Only the foreground process group may read from a terminal.
        #[cfg(unix)]
        if !io::IsTerminal::is_terminal(&io::stdin()) {
            std::os::unix::process::CommandExt::process_group(&mut command, 0);
        }
        let process = command
            .spawn()
            .with_context(|| format!("cannot run {name}"))?;
        Ok(Self {
            process,
            name,
            has_ended: false,
        })
    }

    /// Whether it has ended by itself. A failure is reported once.
    pub fn has_ended(&mut self) -> bool {
        if !self.has_ended
            && let Ok(Some(status)) = self.process.try_wait()
        {
            self.has_ended = true;
            if !status.success() {
                output::warn(format_args!("{} failed ({status})", self.name));
            }
        }
        self.has_ended
    }

    #[cfg(unix)]
    fn terminate(&self, by_force: bool) {
        use rustix::process::{Pid, Signal, kill_process, kill_process_group};
        let (pid, signal) = (
            Pid::from_child(&self.process),
            if by_force { Signal::KILL } else { Signal::TERM },
        );
        let _ = kill_process_group(pid, signal).or_else(|_| kill_process(pid, signal));
    }

    #[cfg(windows)]
    fn terminate(&self, by_force: bool) {
        let mut taskkill = Command::new("taskkill");
        taskkill.args(by_force.then_some("/F")).args(["/T", "/PID"]);
        let _ = taskkill.arg(self.process.id().to_string()).output();
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        for by_force in [false, true] {
            let deadline = Instant::now() + GRACE;
            if matches!(self.process.try_wait(), Ok(None)) {
                self.terminate(by_force);
            }
            while matches!(self.process.try_wait(), Ok(None)) && Instant::now() < deadline {
                thread::sleep(POLL_INTERVAL);
            }
        }
    }
}
