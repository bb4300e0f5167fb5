//! Runs `mlx4sim run` in a scratch directory.

use std::{
    ffi::OsStr,
    fs::{self, File},
    os::unix::process::ExitStatusExt,
    path::PathBuf,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use serde_json::Value;
use tempfile::TempDir;

use crate::{data, program};

/// Only a hang takes this long, even on a heavily loaded machine.
const TIME_LIMIT: Duration = Duration::from_secs(180);
/// A loaded machine must not make a reply look lost.
const MAD_TIMEOUT_MS: &str = "20000";

const DEBUG_LOG: &str = "debug.log";
const WIRE: &str = "wire.pcap";

/// What every script can use.
const PRELUDE: &str = r#"
retry() { tries=0; until "$@"; do tries=$((tries + 1)); [ $tries -lt 2400 ] || exit 99; sleep 0.05; done; }
start_opensm() { SIM_HOST=$1 opensm -d2 -f "$1.log" >/dev/null & retry grep -qs 'SUBNET UP' "$1.log"; }
"#;

/// One `mlx4sim run`, with its debug log and wire capture going to files.
#[must_use]
pub struct Run {
    command: Command,
    directory: TempDir,
}

impl Default for Run {
    fn default() -> Self {
        Self::new()
    }
}

impl Run {
    /// With no options yet.
    pub fn new() -> Self {
        let mut command = Command::new(program("mlx4sim"));
        command.args(["run", "--debug-log", DEBUG_LOG, "--wire", WIRE]);
        command.env("DATA", data(""));
        Self {
            command,
            directory: tempfile::tempdir().expect("a scratch directory"),
        }
    }

    /// Adds options, split at spaces.
    pub fn options(mut self, options: &str) -> Self {
        self.command.args(options.split_whitespace());
        self
    }

    /// Adds one option with a value, such as a path.
    pub fn option(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.arg(name).arg(value);
        self
    }

    /// Puts a file in the scratch directory, where the run starts.
    pub fn file(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        fs::write(self.directory.path().join(name), contents).expect("a scratch file");
        self
    }

    /// Runs without a command.
    pub fn idle(self) -> Outcome {
        finish_in(self.command, self.directory)
    }

    /// Runs a script under `sh -e`.
    ///
    /// In it, `$DATA` is `tests/data`; `retry COMMAND` repeats a command until it succeeds; and
    /// `start_opensm NODE` leaves OpenSM running there once `NODE.log` says SUBNET UP. Unless
    /// `--mad-timeout` is given, an unanswered libibumad request waits 20 seconds a try.
    pub fn script(mut self, script: &str) -> Outcome {
        if !self.command.get_args().any(|word| word == "--mad-timeout") {
            self.command.args(["--mad-timeout", MAD_TIMEOUT_MS]);
        }
        self.command
            .args(["--", "sh", "-ec", &format!("{PRELUDE}{script}")]);
        self.idle()
    }
}

/// How a program ended, and the scratch directory that it ran in.
#[must_use]
pub struct Outcome {
    /// The exit status, or 128 plus the signal.
    pub status: i32,
    /// Standard output.
    pub stdout: String,
    /// Standard error.
    pub stderr: String,
    directory: TempDir,
}

impl Outcome {
    /// Asserts that the exit status is 0.
    #[track_caller]
    pub fn success(self) -> Self {
        self.exits(0)
    }

    /// Asserts the exit status.
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        if self.status != status {
            let log = fs::read_to_string(self.path(DEBUG_LOG)).unwrap_or_default();
            let mut last_lines: Vec<&str> = log.lines().rev().take(30).collect();
            last_lines.reverse();
            panic!(
                "exit status {}, not {status}\n--- stdout\n{}--- stderr\n{}--- end of the debug log\n{}",
                self.status,
                self.stdout,
                self.stderr,
                last_lines.join("\n")
            );
        }
        self
    }

    /// A file in the scratch directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// The text of such a file.
    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        match fs::read(self.path(name)) {
            Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            Err(error) => panic!("{name}: {error}\n{}", self.stderr),
        }
    }

    /// Such a file, or standard output for `-`, as one JSON value.
    #[track_caller]
    pub fn json(&self, name: &str) -> Value {
        let text = match name {
            "-" => self.stdout.clone(),
            _ => self.read(name),
        };
        match serde_json::from_str(&text) {
            Ok(value) => value,
            Err(error) => panic!("{name}: {error}\n{text}"),
        }
    }

    /// A file with one JSON value on each line.
    #[track_caller]
    pub fn json_lines(&self, name: &str) -> Vec<Value> {
        let parse = |line: &str| {
            serde_json::from_str(line).unwrap_or_else(|error| panic!("{name}: {error}\n{line}"))
        };
        self.read(name).lines().map(parse).collect()
    }

    /// What DbgView would have shown.
    #[track_caller]
    pub fn debug_log(&self) -> String {
        self.read(DEBUG_LOG)
    }

    /// The `--wire` capture.
    pub fn wire(&self) -> PathBuf {
        self.path(WIRE)
    }
}

/// Runs any program to its end in a new scratch directory, with a time limit.
pub fn finish(command: Command) -> Outcome {
    finish_in(command, tempfile::tempdir().expect("a scratch directory"))
}

fn finish_in(mut command: Command, directory: TempDir) -> Outcome {
    let capture = |name| File::create(directory.path().join(name)).expect("a scratch file");
    let mut child = command
        .current_dir(&directory)
        .stdin(Stdio::null())
        .stdout(capture(".stdout"))
        .stderr(capture(".stderr"))
        .spawn()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    if !holds_in_time(|| !matches!(child.try_wait(), Ok(None))) {
        let _ = child.kill();
    }
    let status = child.wait().expect("the child's status");
    let mut outcome = Outcome {
        status: status.code().unwrap_or(128 + status.signal().unwrap_or(0)),
        stdout: String::new(),
        stderr: String::new(),
        directory,
    };
    outcome.stdout = outcome.read(".stdout");
    outcome.stderr = outcome.read(".stderr");
    outcome
}

fn holds_in_time(mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + TIME_LIMIT;
    while !condition() {
        if Instant::now() > deadline {
            return false;
        }
        thread::sleep(Duration::from_millis(10));
    }
    true
}
