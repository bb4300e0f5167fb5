//! The `mlx4sim` program itself: its options, errors, exit statuses and clean-up.

use std::{fs, path::Path, process::Command};

use ib_mad::{Mad, attribute, class};
use ib_wire::{GlobalRoute, UdAddress};
use mlx4_tests::{Outcome, Run, checkout, data, finish, program, trace_text, tshark};
use mlx4sim::packet;

const PARAMETERS: &str =
    r"[HKEY_LOCAL_MACHINE\SYSTEM\CurrentControlSet\Services\mlx4_bus\Parameters]";

fn mlx4sim(arguments: &str) -> Outcome {
    let mut command = Command::new(program("mlx4sim"));
    command.args(arguments.split_whitespace());
    finish(command)
}

fn is_running(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{}/stat", pid.trim()))
        .is_ok_and(|stat| !stat.contains(") Z "))
}

#[track_caller]
fn assert_says(outcome: &Outcome, cause: &str) {
    assert!(
        outcome.stderr.contains(cause),
        "no {cause:?} in {:?}",
        outcome.stderr
    );
}

#[test]
fn the_exit_status_is_the_commands() {
    let quiet = mlx4sim("run").success();
    assert_eq!(quiet.stderr, "");
    let _ = Run::new().script("exit 42").exits(42);
    let _ = Run::new().script("kill -KILL $$").exits(137);
    let missing = mlx4sim("run -- no-such-program").exits(127);
    assert_says(&missing, "cannot run no-such-program");
}

#[test]
fn a_bad_option_or_file_is_named_and_nothing_runs() {
    let topology = fs::read_to_string(data("three-hosts.net")).unwrap();
    let driver = fs::read(checkout("target/package/mlx4_bus.sys")).unwrap();
    for (options, cause) in [
        ("--card cx9", "expected cx1, cx2, cx2bar2, cx3 or cx3pro"),
        ("--adapters 17", "0..=16"),
        ("--set StatFlags", "expected NAME=VALUE"),
        ("--set StatFlags=7f", "StatFlags:sz=TEXT"),
        ("--fault cmd=NO_SUCH:hang", "NO_SUCH"),
        ("--fault cmd=NOP:explode", "unknown effect"),
        ("--fault alloc=0", "counted from 1"),
        ("--debugger-baud 0", "--debugger-baud"),
        ("--ports 1 --ethernet 2", "do not have"),
        ("--reg absent.reg", "--reg absent.reg: No such file"),
        ("--reg /dev/zero", "over the limit"),
        (
            "--reg bad.reg",
            "--reg bad.reg: line 3: \"StatFlags\": a dword is",
        ),
        ("--fabric absent.net", "--fabric absent.net: No such file"),
        ("--fabric no-dut.net", "no node named \"dut\""),
        ("--fabric bad.reg", "describes no node"),
        (
            "--node nobody",
            "--node \"nobody\": the fabric has no such node",
        ),
        ("--tap longer-than-linux-takes", "at most 15 bytes"),
        ("--node sw", "is a switch or a router"),
        ("--node dut --node dut", "twice"),
        ("--node dut --node sm --adapters 1", "too few"),
        (
            "--fabric bad-command.net",
            "\"pear\": the fabric has no such node",
        ),
        (
            "--fabric both.net --ports 1",
            "port 2 of \"dut\" has a cable",
        ),
        ("--driver absent.sys", "--driver absent.sys"),
        ("--driver bad.reg", "cannot load the driver"),
        ("--driver half.sys", "cannot load the driver"),
    ] {
        let run = Run::new()
            .file(
                "bad.reg",
                format!("REGEDIT4\n{PARAMETERS}\n\"StatFlags\"=dword:0x7f"),
            )
            .file("no-dut.net", topology.replace("dut", "host"))
            .file(
                "bad-command.net",
                format!("{topology}do Error \"pear\" 100"),
            )
            .file("both.net", fs::read(data("faults/both-ports.net")).unwrap())
            .file("half.sys", &driver[..driver.len() / 2])
            .options(options)
            .script("touch ran")
            .exits(2);
        assert_says(&run, cause);
        assert!(!run.path("ran").exists(), "{options}");
    }
    assert_says(
        &mlx4sim("run --wire absent/wire.pcap").exits(2),
        "--wire absent/wire.pcap",
    );
    assert_says(&mlx4sim("event sleep").exits(1), "only inside a run");
    assert_says(&mlx4sim("event advance -1").exits(2), "expected 0 to");
}

#[test]
fn a_log_that_cannot_be_written_fails_the_run() {
    let sweep = data("opensm-sweep.pcap");
    let arguments = format!(
        "run --set StatFlags=1 --debug-log /dev/full -- mlx4sim post {}",
        sweep.display()
    );
    assert_says(&mlx4sim(&arguments).exits(2), "writing the debug log");
}

/// The built driver, with an illegal instruction at its entry point.
#[test]
fn a_driver_that_crashes_gives_status_70() {
    let mut driver = fs::read(checkout("target/package/mlx4_bus.sys")).unwrap();
    let dword = |at: usize| u32::from_le_bytes(driver[at..at + 4].try_into().unwrap()) as usize;
    let pe = dword(0x3c);
    let entry = dword(pe + 0x28);
    let sections = (pe + 0x18 + (dword(pe + 0x14) & 0xffff)..).step_by(40);
    let mut sections =
        sections.map(|header| (dword(header + 12), dword(header + 8), dword(header + 20)));
    let (address, _, file_offset) = sections
        .find(|(address, size, _)| entry < address + size)
        .unwrap();
    driver[entry - address + file_offset..][..2].copy_from_slice(&[0x0f, 0x0b]);

    let run = Run::new()
        .file("broken.sys", driver)
        .options("--driver broken.sys");
    let run = run.script("touch ran").exits(70);
    assert_says(&run, "rule Exception broken");
    assert!(!run.path("ran").exists());
}

#[test]
fn an_adapter_that_fails_to_start_is_not_an_error_of_the_run() {
    for fault in [
        "cmd=INIT_HCA:status=3",
        "cmd=QUERY_FW:hang",
        "cmd=MAP_ICM:vanish",
        "alloc=40",
    ] {
        let run = Run::new()
            .option("--fault", fault)
            .script("mlx4ctl status --json > before.json || true; mlx4sim event enable; mlx4ctl status --json")
            .success();
        assert_says(&run, "adapter 0 did not start");
        assert!(!run.read("before.json").contains("slot"), "{fault}");
        assert_eq!(run.json("-")["adapters"][0]["slot"], 0, "{fault}");
    }
}

#[test]
fn set_overrides_a_reg_file_that_regedit_saved() {
    let text = format!(
        "\u{feff}Windows Registry Editor Version 5.00\r\n\r\n{PARAMETERS}\r\n\"StatFlags\"=dword:00000041\r\n"
    );
    let file: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (options, flags) in [("", 0x41), ("--set statflags:sz=0x12", 0x12)] {
        let run = Run::new()
            .file("on.reg", &file)
            .options(options)
            .options("--reg on.reg --adapters 2");
        let status = run.script("mlx4ctl status --json").success().json("-");
        assert_eq!(status["adapters"][1]["stat_flags"], flags);
    }
}

#[test]
fn post_sends_each_mad_of_a_capture_unchanged() {
    let fields = [
        "lrh.vl",
        "lrh.sl",
        "lrh.dlid",
        "lrh.pktlen",
        "bth.destqp",
        "deth.srcqp",
        "mad.mgmtclass",
        "mad.method",
        "mad.transactionid",
        "mad.attributeid",
        "smpdirected.hoppointer",
        "smpdirected.initialpath",
    ];
    let read = |path: &Path| -> Vec<_> {
        let rows = tshark::read(path, &fields);
        rows.iter()
            .map(|row| fields.map(|field| row.text(field).to_owned()))
            .collect()
    };
    for (name, count) in [("opensm-sweep.pcap", 206), ("linux-mlx4-tx.pcap", 74)] {
        let script = format!(r#"mlx4sim event link-down; mlx4sim post - < "$DATA/{name}""#);
        let run = Run::new()
            .options("--set StatFlags=0x40")
            .script(&script)
            .success();
        assert_eq!(trace_text::packets(&run.debug_log()).len(), count);
        assert_eq!(read(&run.wire()), read(&data(name)), "{name}");
    }
}

#[test]
fn post_keeps_the_service_level_the_grh_and_the_payload() {
    let mut mad = Mad::get(class::SUBN_ADM, attribute::CLASS_PORT_INFO, 0, 0x1234);
    mad.0[24..].fill(0xa5);
    let address = UdAddress {
        service_level: 4,
        global: Some(GlobalRoute {
            traffic_class: 0x43,
            flow_label: 0xf4ca1,
            hop_limit: 0x83,
            source_gid: [0x11; 16],
            destination_gid: [0x22; 16],
        }),
        ..packet::address(&mad, 0, 5)
    };
    // A bare ERF record: time, type 21, flags, and the lengths of the record and the packet.
    let erf = b"\0\0\0\0\0\0\0\x60\x15\x04\x01\x58\0\0\x01\x48";
    let capture = [erf.as_slice(), &packet::build(&address, &mad.0)].concat();
    let run = Run::new().options("--show-keys").file("grh.erf", capture);
    let run = run.script("mlx4sim post grh.erf").success();

    let expected = [
        ("lrh.sl", 4),
        ("lrh.dlid", 5),
        ("grh.tclass", 0x43),
        ("grh.flowlabel", 0xf4ca1),
        ("grh.hoplmt", 0x83),
    ];
    let fields = [
        &expected.map(|(field, _)| field)[..],
        &["grh.sgid", "grh.dgid"],
    ]
    .concat();
    let sent = &tshark::read(&run.wire(), &fields)[0];
    for (field, value) in expected {
        assert_eq!(sent.number(field), value, "{field}");
    }
    assert_eq!(sent.text("grh.sgid"), ["1111"; 8].join(":"));
    assert_eq!(sent.text("grh.dgid"), ["2222"; 8].join(":"));
    let wire = fs::read(run.wire()).unwrap();
    assert!(wire.windows(256).any(|bytes| bytes == mad.0));
}

#[test]
fn post_explains_a_bad_capture_and_a_missing_adapter() {
    let run = Run::new()
        .script(
            r#"head -c 1000 "$DATA/opensm-sweep.pcap" > cut.pcap
            mlx4sim post cut.pcap
            if mlx4sim post "$DATA/three-hosts.net"; then exit 3; fi
            mlx4sim event disable
            if mlx4sim post cut.pcap; then exit 4; fi"#,
        )
        .success();
    assert_says(&run, "cut off");
    assert_says(&run, "not a pcap");
    assert_says(&run, "adapter 0 cannot send");
    assert_eq!(tshark::read(&run.wire(), &["lrh.vl"]).len(), 3);
}

#[test]
fn a_serial_debugger_stops_the_machine_for_each_print() {
    // Under `sync`, the ten packets are printed as they are posted.
    let run = Run::new().options("--set StatFlags=0x1001 --debugger-baud 19200");
    let run = run.script(r#"head -c 3300 "$DATA/opensm-sweep.pcap" | mlx4sim post -"#);
    let log = run.success().debug_log();
    let packets = trace_text::packets(&log);
    let seconds = packets[9].seconds - packets[0].seconds;
    // A byte takes ten bits on the line.
    let bytes = log.len() as f64;
    assert!(
        seconds > 0.8 * bytes * 10.0 / 19200.0,
        "{bytes} bytes in {seconds} s"
    );
}

#[test]
fn an_unknown_sim_host_is_named() {
    let run = Run::new()
        .script("! SIM_HOST=nobody smpquery -D nodeinfo 0")
        .success();
    assert_says(&run, "SIM_HOST=\"nobody\": the fabric has no such node");
}

#[test]
fn a_request_that_gets_no_answer_is_handed_back_to_opensm() {
    let topology = fs::read_to_string(data("three-hosts.net")).unwrap();
    let run = Run::new()
        .file("mute.net", format!("{topology}\ndo Error \"peer\" 100\n"))
        .options("--fabric mute.net --mad-timeout 100")
        .script("opensm -d2 -f sm.log > /dev/null & retry grep -qs 'TIMEOUT.*NodeInfo\\|NodeInfo.*TIMEOUT' sm.log")
        .success();
    let wire = tshark::read(
        &run.wire(),
        &["smpdirected.initialpath", "mad.transactionid"],
    );
    let to_peer = wire
        .iter()
        .filter(|row| row.text("smpdirected.initialpath").starts_with("000103"));
    let tids: Vec<&str> = to_peer.map(|row| row.text("mad.transactionid")).collect();
    assert_eq!(tids[..4], [tids[0]; 4], "one request, tried four times");
}

/// Notes the run's children and a process left in the background.
const NOTE_PROCESSES: &str = r#"
    sleep 1000 & echo $! > pids
    grep -ls "^PPid:.$PPID\$" /proc/[0-9]*/status | cut -d/ -f3 >> pids
    echo "$MLX4SIM_SOCKET" > socket"#;

#[test]
fn nothing_is_left_behind_however_a_run_ends() {
    for (ending, status) in [
        ("", 0),
        ("kill -INT $PPID; exec sleep 1000", 130),
        ("kill $PPID; wait", 143),
    ] {
        let run = Run::new()
            .script(&format!("{NOTE_PROCESSES}\n{ending}"))
            .exits(status);
        let pids = run.read("pids");
        assert_eq!(pids.lines().count(), 2, "sleep and sh");
        assert!(!pids.lines().any(is_running), "after {ending:?}");
        assert!(!Path::new(run.read("socket").trim()).exists());
    }
}

/// As after `cargo install`: the programs are alone in a folder, far from the package.
#[test]
fn an_installed_copy_runs_a_package_that_is_named() {
    let folder = tempfile::tempdir_in(checkout("target")).unwrap();
    let bin = folder.path().join("cargo/bin");
    fs::create_dir_all(&bin).unwrap();
    for name in ["mlx4sim", "mlx4ctl"] {
        fs::hard_link(program(name), bin.join(name)).unwrap();
    }
    let mut command = Command::new(bin.join("mlx4sim"));
    command.args([
        "run",
        "--mad-timeout",
        "20000",
        "--debug-log",
        "/dev/null",
        "--driver",
    ]);
    command.arg(checkout("target/package"));
    command.args([
        "--",
        "sh",
        "-ec",
        "opensm -o >/dev/null; mlx4ctl status --json",
    ]);
    let status = finish(command).success().json("-");
    assert_eq!(status["adapters"][0]["ports"][0]["state"], "Active");
}
