//! `mlx4ctl capture`, judged by tshark and by the card model's own record of the wire.

use std::path::Path;
use std::process::Command;
use std::time::SystemTime;

use ib_mad::{Mad, attribute, class};
use mlx4_card::Event;
use mlx4_tests::{Mlx4ctl, Run, active, finish, tool};
use mlx4sim::Machine;

const INBOUND: &str = "0x00000001";
const OUTBOUND: &str = "0x00000002";

/// tshark's reading of `fields`, for each packet.
fn read<const N: usize>(capture: &Path, fields: [&str; N]) -> Vec<[String; N]> {
    let mut tshark = Command::new(tool("tshark"));
    tshark
        .args(["-n", "-Y", "infiniband", "-T", "fields", "-r"])
        .arg(capture);
    tshark.args(fields.iter().flat_map(|field| ["-e", field]));
    let row = |line: &str| {
        line.split('\t')
            .map(String::from)
            .collect::<Vec<_>>()
            .try_into()
            .unwrap()
    };
    finish(tshark).success().stdout.lines().map(row).collect()
}

/// Each packet from its LRH through its ICRC, and whether the file marks it as received.
fn packets(capture: &Path) -> Vec<(Vec<u8>, bool)> {
    let mut reader = ib_capture::Reader::open(capture).unwrap();
    let mut packets = Vec::new();
    while let Some(packet) = reader.next_packet().unwrap() {
        let words = usize::from(u16::from_be_bytes([packet.data[4], packet.data[5]]) & 0x7ff);
        packets.push((
            packet.data[..4 * words].to_vec(),
            packet.direction == Some(ib_capture::Direction::Received),
        ));
    }
    packets
}

fn unix_seconds() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

#[test]
fn a_captured_sweep_is_what_the_card_sent() {
    let started = unix_seconds();
    let run = Run::new()
        .script("mlx4ctl capture -w - -- sh -c 'opensm -o && perfquery 1 1' >sweep.pcapng")
        .success();
    let capture = run.path("sweep.pcapng");

    // The model computes its own ICRC.
    let (received, sent): (Vec<_>, Vec<_>) = packets(&capture)
        .into_iter()
        .partition(|&(_, received)| received);
    assert!(
        sent.len() > 30 && received.len() > 30,
        "{} and {}",
        sent.len(),
        received.len()
    );
    assert_eq!(sent, packets(&run.wire()));

    let fields = [
        "frame.packet_flags_direction",
        "infiniband.mad.method",
        "frame.interface_name",
        "frame.time_epoch",
        "frame.drop_count",
    ];
    let rows = read(&capture, fields);
    assert_eq!(rows.len(), sent.len() + received.len());
    assert_eq!(
        rows.iter().filter(|row| row[0] == OUTBOUND).count(),
        sent.len()
    );
    assert_eq!(
        [&rows[0][..2], &rows[rows.len() - 1][..2]],
        [[OUTBOUND, "0x01"], [INBOUND, "0x81"]]
    );
    assert!(
        rows.iter()
            .all(|row| !row[1].is_empty() && row[2] == rows[0][2] && row[4] == "0")
    );

    // The simulated clock skips the waits of the card's start, so it may be ahead by those.
    let times: Vec<f64> = rows.iter().map(|row| row[3].parse().unwrap()).collect();
    assert!(
        times[0] >= started - 1.0 && times[times.len() - 1] <= unix_seconds() + 60.0,
        "{started} {times:?}"
    );
    assert!(times[0] < times[times.len() - 1]);
}

#[test]
fn packets_carry_their_adapter_port_and_time() {
    let machine = active(Machine::builder().adapters(2).set("StatFlags", 0x2400));
    machine.adapter(1).activate(2, 9).unwrap();
    let mut times = Vec::new();
    for (adapter, port) in [(0, 1), (1, 1), (1, 2)] {
        let adapter = machine.adapter(adapter);
        adapter
            .open_port(port)
            .unwrap()
            .send(
                7,
                &Mad::get(class::PERFORMANCE, attribute::PORT_COUNTERS, 0, 1),
            )
            .unwrap();
        times.push(adapter.take_sent()[0].time.as_secs_f64());
        adapter.settle().unwrap();
    }
    let mlx4ctl = Mlx4ctl::on(&machine);
    let run = mlx4ctl
        .run("capture --ring -w ring.pcapng --json")
        .success();
    assert_eq!(
        run.json("-"),
        serde_json::json!({ "packets": 3, "lost": 0 })
    );
    let mut rows = read(
        &run.path("ring.pcapng"),
        [
            "frame.interface_name",
            "infiniband.lrh.slid",
            "frame.time_epoch",
        ],
    );
    rows.sort();
    let origins: Vec<_> = rows
        .iter()
        .map(|row| format!("{} LID {}", row[0], row[1]))
        .collect();
    assert_eq!(
        origins,
        [
            "mlx4_bus[0] port 1 LID 3",
            "mlx4_bus[1] port 1 LID 4",
            "mlx4_bus[1] port 2 LID 9"
        ]
    );
    let boot_times: Vec<f64> = rows
        .iter()
        .zip(times)
        .map(|(row, time)| row[2].parse::<f64>().unwrap() - time)
        .collect();
    assert!(
        boot_times
            .iter()
            .all(|time| (time - boot_times[0]).abs() < 0.001),
        "{boot_times:?}"
    );

    let one_port = mlx4ctl
        .run("capture --ring -w ring.pcapng --json --adapter 1 --port 2")
        .success();
    assert_eq!(one_port.json("-")["packets"], 1);
}

#[test]
fn a_capture_that_falls_behind_accounts_for_every_packet() {
    let run = Run::new().options("--set TraceRecords=256").script(
        r#"mlx4ctl capture -w slow.pcapng 2>summary & retry grep -qs Listening summary
        mlx4ctl status --json >before; kill -STOP $!
        for lap in 1 2 3 4 5 6; do mlx4sim post "$DATA/linux-mlx4-tx.pcap" >/dev/null; done
        mlx4sim event sleep; mlx4ctl status --json >status
        kill -CONT $!; kill -INT $!; wait $!; mlx4ctl decode slow.pcapng"#,
    );
    let run = run.success();
    let rows = read(&run.path("slow.pcapng"), ["frame.drop_count"]);
    let dropped: u64 = rows.iter().map(|row| row[0].parse::<u64>().unwrap()).sum();
    let count = |name| run.json(name)["adapters"][0]["recorded"].as_u64().unwrap();
    let recorded = count("status") - count("before");
    let events = run.stdout.matches(" changed: ").count();
    assert!(dropped > 0 && recorded >= 6 * 74);
    // The sleep keeps a late reply from adding to the count.
    assert_eq!((rows.len() + events) as u64 + dropped, recorded);
    assert!(run.read("summary").contains(&format!(
        "captured: {}. Records lost: {dropped}.",
        rows.len()
    )));
}

#[test]
fn no_output_holds_a_key_unless_asked() {
    const KEY: u64 = 0x5ec2_e7c0_ffee_1234;
    let machine = active(Machine::builder().real_time().set("StatFlags", 0x2400));
    let adapter = machine.adapter(0);
    adapter.inject(Event::SetMKey {
        port: 1,
        key: KEY,
        protection: 1,
    });
    let mut request = Mad::get(class::SUBN_LID_ROUTED, attribute::PORT_INFO, 1, 1);
    request.set_m_key(KEY);
    adapter.receive_mad(1, 1, &request);
    adapter.settle().unwrap();

    let holds_key = |bytes: &[u8]| {
        let forms = [
            KEY.to_be_bytes().to_vec(),
            format!("{KEY:x}").into(),
            KEY.to_string().into(),
        ];
        forms
            .iter()
            .any(|form| bytes.windows(form.len()).any(|window| window == form))
    };
    let mlx4ctl = Mlx4ctl::on(&machine);
    for arguments in [
        "trace --ring --json",
        "trace --ring --show mad,data,raw",
        "capture --ring -w -",
        "dump all",
        &format!("smp PortInfo 0 --m-key {KEY} -t 20000"),
        &format!("smp PortInfo 0 --m-key {KEY} -t 20000 --json"),
    ] {
        for (option, expected) in [("", false), ("--show-keys", true)] {
            let run = mlx4ctl.run(&format!("{arguments} {option}")).success();
            assert_eq!(
                holds_key(&std::fs::read(run.path(".stdout")).unwrap()),
                expected,
                "{arguments} {option}"
            );
        }
    }

    // The driver masks them too, whatever program asks.
    let program = adapter.open().unwrap();
    assert!(!holds_key(&program.local_mad(1, &request).unwrap().0));
    program
        .call(&mlx4_abi::ioctl::trace::Attach {
            options: mlx4_abi::ioctl::trace::Attach::BACKLOG,
        })
        .unwrap();
    let (_, records) = program
        .list(&mlx4_abi::ioctl::trace::Read::default(), 8)
        .unwrap();
    assert!(records.len() >= 2 && !records.iter().any(|record| holds_key(record.payload())));
}

#[test]
fn a_file_that_cannot_be_written_is_named() {
    let machine = active(Machine::builder());
    let mlx4ctl = Mlx4ctl::on(&machine);
    for arguments in ["capture --ring -w missing/file", "dump all -w missing/file"] {
        let failed = mlx4ctl.run(arguments).exits(1);
        assert!(
            failed.stderr.contains("cannot create missing/file"),
            "{}",
            failed.stderr
        );
    }
}

#[test]
fn the_wire_file_holds_a_key_only_if_asked() {
    for (option, key) in [
        ("", "0x2a2a2a2a2a2a2a2a"),
        ("--show-keys", "0x00000000005ec2e7"),
    ] {
        let run = Run::new().options(option);
        let run = run
            .script("mlx4ctl smp NodeInfo 0,1 --m-key 0x5ec2e7 -t 20000")
            .success();
        let keys = read(&run.wire(), ["infiniband.smplid.mkey"]);
        assert_eq!(keys, [[key]]);
    }
}

#[test]
fn an_old_wire_file_stays_until_a_packet_is_sent() {
    let run = |script| Run::new().file("wire.pcap", "old").script(script).success();
    let idle = run(":");
    assert_eq!(idle.read("wire.pcap"), "old");
    assert!(idle.stderr.contains("left as it was"), "{}", idle.stderr);
    let busy = run("mlx4ctl smp NodeInfo 0,1 -t 20000");
    assert_eq!(packets(&busy.wire()).len(), 1);
}
