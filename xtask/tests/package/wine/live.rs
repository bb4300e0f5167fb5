//! `mlx4ctl.exe` against the real driver.

use super::stand_ins::Connected;
use crate::simulator::System;

pub fn commands_print_what_they_do_on_linux(windows: &Connected) {
    let output = windows.run(
        &["--adapters=2"],
        r#"start_opensm sm
           same() {
               mlx4ctl.exe "$@" >windows; mlx4ctl "$@" >linux; test -s linux
               sed -i 's/tid 0x[0-9a-f]*//' windows linux; diff windows linux >&2
           }
           same status
           same smp NodeInfo 0,1 -t 20000
           same sa NodeRecord -t 20000
           same route 1 3 -t 20000
           same fabric --links -t 20000
           mlx4ctl.exe perf 1 --json -t 20000 | grep -q symbol_errors
           same port 0,1 1 enable -t 20000
           same flags quiet,recv
           same filter --qp 0
           mlx4ctl.exe counters --json | grep -q mads
           mlx4ctl.exe dump all -w dump.json; grep -q qp dump.json
           mlx4ctl.exe doctor --adapter 0
           mlx4ctl.exe smp NodeDescription 0,1 -t 20000
           mlx4ctl.exe capture --ring -w ring.pcapng
           mlx4ctl.exe capture -w live.pcapng -- "$(printf 'Z:%s/mlx4ctl.exe' "$PROGRAMS")" smp SwitchInfo 0,1 -t 20000
           echo captured; mlx4ctl decode ring.pcapng; mlx4ctl decode live.pcapng"#,
    );
    let captured = output.split_once("captured\n").unwrap().1;
    for line in ["GetResp NodeDescription", "GetResp SwitchInfo"] {
        assert!(captured.contains(line), "{output}");
    }
}

/// A trace waits in the driver until Ctrl-C, after which the driver has no reader left.
pub fn waits_are_cancelled(windows: &Connected) {
    let output = windows.run(
        &[],
        r#"readers() { mlx4ctl status --json | tr -d ' ' | grep -q "\"readers\":$1"; }
           mlx4ctl.exe trace & retry readers 1
           mlx4ctl.exe smp NodeInfo 0,1,7 -t 100 2>&1 && exit 1
           kill -INT $!; wait $!; retry readers 0"#,
    );
    assert!(
        output.contains("Get NodeInfo") && output.contains("no answer"),
        "{output}"
    );
}

/// Windows asks programs before it disables a device, and an open handle would prevent that.
pub fn a_removal_ends_a_trace(windows: &Connected) {
    for removal in ["touch query-remove", "mlx4sim event surprise-remove"] {
        let script = format!(
            r#"is_read() {{ mlx4ctl status --json | tr -d ' ' | grep -q '"readers":1'; }}
               mlx4ctl.exe trace --wait 0 2>&1 & retry is_read
               {removal}; wait $! || echo "status $?""#
        );
        let output = windows.run(&[], &script);
        assert!(
            output.contains("removed") && output.contains("status 1"),
            "{output}"
        );
    }
}
