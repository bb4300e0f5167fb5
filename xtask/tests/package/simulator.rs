//! Shell scripts inside `mlx4sim run`.

use std::process::Command;

use crate::support::{Succeed, built, limited};

/// `retry` repeats a command until it succeeds, `start_opensm NODE [OPTION]...` brings the subnet
/// up, and `fail_and_restart` kills the firmware and waits for the driver to start it again.
const PRELUDE: &str = r#"
retry() {
    set +x; deadline=$(($(date +%s) + 120))
    until "$@"; do [ $(date +%s) -lt $deadline ] || { echo "never: $*" >&2; exit 99; }; sleep 0.1; done
    set -x
}
start_opensm() {
    node=$1; shift
    MLX4SIM_MAD_TIMEOUT=20000 SIM_HOST=$node opensm -d2 -f sm.log "$@" >/dev/null &
    retry grep -qs 'SUBNET UP' sm.log
}
has_restarted() {
    mlx4ctl counters --json | tr -d ' ' | grep -q '"restarts":1' && mlx4ctl status | grep -q Running
}
fail_and_restart() { mlx4sim event fatal; mlx4sim event advance 10; retry has_restarted; }
"#;

/// The system that a script's programs are built for.
pub trait System {
    /// Sets the run's environment, and returns the shell commands that come before a script.
    fn prepare(&self, run: &mut Command) -> String;

    /// Runs a script under `sh -ex` in an empty folder, and returns its output.
    #[track_caller]
    fn run(&self, options: &[&str], script: &str) -> String {
        let folder = tempfile::tempdir().unwrap();
        let mut run = limited(&built("bin/mlx4sim"));
        let script = format!("{PRELUDE}{}\n{script}", self.prepare(&mut run));
        run.args(["run", "--debug-log", "debug.log"]).args(options);
        run.args(["--", "sh", "-exc", &script]);
        run.current_dir(&folder).succeed()
    }
}
