//! A Wine prefix, and its server.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::support::{read_text, tool};

/// A Windows of its own.
pub struct Wine {
    folder: TempDir,
}

impl Wine {
    pub fn start() -> Self {
        let wine = Self {
            folder: tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap(),
        };
        fs::create_dir(wine.path("prefix")).unwrap();
        wine.run_detached(wine.launcher("wineserver").arg("--persistent"));
        wine.run_detached(&mut wine.command("wineboot"));
        wine
    }

    /// Runs a command that leaves a process behind, which would hold a pipe open.
    pub fn run_detached(&self, command: &mut Command) {
        let log = fs::File::create(self.path("log")).unwrap();
        command.stdout(log.try_clone().unwrap()).stderr(log);
        let status = command.status().unwrap();
        assert!(
            status.success(),
            "{command:?}: {}",
            read_text(&self.path("log"))
        );
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Makes the Wine that `command` starts use this prefix.
    pub fn configure(&self, command: &mut Command) {
        command
            .env("HOME", self.folder.path())
            .env("WINEPREFIX", self.path("prefix"))
            .env("WINEDEBUG", "-all")
            .env(
                "WINEDLLOVERRIDES",
                "mscoree,mshtml,winemenubuilder.exe=;cfgmgr32=n,b",
            )
            .env_remove("DISPLAY");
    }

    fn launcher(&self, name: &str) -> Command {
        let mut command = tool(name);
        self.configure(command.current_dir(&self.folder));
        command
    }

    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut wine = self.launcher("wine");
        wine.arg(program.as_ref());
        wine
    }
}

impl Drop for Wine {
    fn drop(&mut self) {
        for option in ["--kill", "--wait"] {
            let _ = self.launcher("wineserver").arg(option).output();
        }
    }
}

pub fn windows_path(path: &Path) -> String {
    format!("Z:{}", path.display()).replace('/', r"\")
}
