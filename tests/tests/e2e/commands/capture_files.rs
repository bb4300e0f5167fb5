//! What `mlx4ctl capture` does with old files, series of files, its command, and adapters that leave.

use std::fs;
use std::path::PathBuf;

use mlx4_tests::{Outcome, Run, tshark};
use serde_json::json;

/// `query N` makes adapter N ask the switch once. `$!` is the capture.
const HELPERS: &str = r#"
query() { mlx4ctl smp NodeInfo 0,1 -a ${1:-0} -t 20000 >/dev/null; }
listen() { mlx4ctl capture "$@" >summary 2>messages & retry grep -qs Listening messages; }
"#;

fn script(run: Run, script: &str) -> Outcome {
    run.script(&format!("{HELPERS}{script}")).success()
}

/// The MADs that Wireshark finds, by TID and method.
fn mads(capture: &std::path::Path) -> Vec<String> {
    let rows = tshark::read(capture, &["mad.transactionid", "mad.method"]).into_iter();
    let mads = rows.filter(|row| !row.text("mad.method").is_empty());
    mads.map(|row| {
        format!(
            "{} {}",
            row.text("mad.transactionid"),
            row.text("mad.method")
        )
    })
    .collect()
}

/// The files of the scratch directory whose names start with `prefix`, in order.
fn files(run: &Outcome, prefix: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(run.path("")).unwrap().map(Result::unwrap);
    let chosen = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    let mut paths: Vec<_> = chosen.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

#[test]
fn an_old_file_stays_until_there_is_something_to_replace_it() {
    let run = script(
        Run::new()
            .file("old", "evidence")
            .file("replaced", "evidence"),
        "mlx4ctl capture -w old -- opensmm 2>typo || echo $? >>typo
        mlx4ctl capture -w new -- opensmm 2>/dev/null || :
        mlx4ctl capture -w old --ring --json >ring 2>ring-warning
        mlx4ctl capture -w old -- false 2>idle
        mlx4ctl capture -w empty --ring 2>/dev/null
        mlx4ctl capture -w replaced -- mlx4ctl smp NodeInfo 0,1 -t 20000 2>/dev/null
        # A limit of one block for each file stands in for a full disk.
        (trap '' XFSZ; ulimit -f 1; mlx4ctl dump all -w old) 2>full || echo $? >>full
        mlx4ctl flags quiet,recv >/dev/null; query; query
        (trap '' XFSZ; ulimit -f 1; mlx4ctl capture --ring -w old) 2>>full || echo $? >>full",
    );
    assert_eq!(run.read("old"), "evidence");
    assert!(run.read("typo").contains("cannot run opensmm") && run.read("typo").ends_with("\n1\n"));
    assert_eq!(
        run.json("ring"),
        json!({ "packets": 0, "lost": 0, "kept_old_file": true })
    );
    assert!(run.read("ring-warning").contains("has recorded nothing"));
    assert!(run.read("idle").contains("old is left as it was"));
    let full = run.read("full");
    assert!(
        full.matches("cannot write old").count() == 2 && full.matches("\n1\n").count() == 2,
        "{full}"
    );
    assert_eq!((files(&run, "new"), files(&run, ".new")), (vec![], vec![]));
    assert_eq!(
        (
            mads(&run.path("empty")).len(),
            mads(&run.path("replaced")).len()
        ),
        (0, 2)
    );
}

#[test]
fn a_command_is_ended_with_the_capture_and_so_are_its_children() {
    // The pipe to `cat` closes only when every process that the capture started has ended.
    let run = script(
        Run::new(),
        r#"work='sleep 1000 & mlx4ctl smp NodeInfo 0,1 -t 20000 >/dev/null; touch started; wait'
        mlx4ctl capture --count 2 -w counted -- sh -c "$work" 2>&1 | cat >counted.txt
        mlx4ctl trace --count 2 -- sh -c "trap '' TERM; $work" 2>&1 | cat >stubborn.txt
        rm -f started; mkfifo pipe
        mlx4ctl capture -w stopped -- sh -c "$work" 2>pipe & capture=$!
        cat pipe >stopped.txt &
        retry test -e started; kill -INT $capture; wait $capture; wait"#,
    );
    for name in ["counted.txt", "stopped.txt"] {
        assert_eq!(run.read(name), "Packets captured: 2. Records lost: 0.\n");
    }
    assert_eq!(run.read("stubborn.txt").matches("NodeInfo").count(), 2);
}

#[test]
fn a_series_of_files_holds_every_packet_once_and_keeps_the_newest() {
    let run = script(
        Run::new()
            .options("--set StatFlags=0x2400")
            .file("last_00001_20200101000000.pcapng", "another capture's"),
        "mlx4ctl capture -w size.pcapng -b filesize:10 --json -- opensm -o >sized 2>/dev/null
        mlx4ctl capture --ring -w whole.pcapng
        mlx4ctl capture --ring -w last.pcapng -b packets:7 --ring-buffer files:2
        for file in last_*; do mlx4ctl decode -s --json $file >>summaries 2>/dev/null || :; done",
    );
    let whole = mads(&run.path("whole.pcapng"));
    let sized = files(&run, "size_");
    assert!(sized.len() >= 3 && whole.len() > 60, "{sized:?}");
    assert_eq!(
        sized.iter().flat_map(|path| mads(path)).collect::<Vec<_>>(),
        whole
    );
    let listed = sized
        .iter()
        .map(|path| path.file_name().unwrap().to_str().unwrap());
    assert_eq!(
        run.json("sized")["files"],
        json!(listed.collect::<Vec<_>>())
    );
    for path in &sized[..sized.len() - 1] {
        assert!((10_000..11_000).contains(&fs::metadata(path).unwrap().len()));
    }

    let [foreign, older, newer] = &files(&run, "last_")[..] else {
        panic!("{:?}", files(&run, "last_"));
    };
    assert_eq!(fs::read(foreign).unwrap(), b"another capture's");
    let last_two = (whole.len().div_ceil(7) - 2) * 7;
    assert_eq!(
        [mads(older), mads(newer)],
        [&whole[last_two..][..7], &whole[last_two + 7..]]
    );
    // A file of seven ends with a request whose reply is in the next.
    for summary in run.read("summaries").lines() {
        assert!(summary.contains(r#""unanswered_count":0"#), "{summary}");
    }
}

#[test]
fn idle_time_starts_no_files() {
    let run = script(
        Run::new(),
        "listen -w night.pcapng -b duration:600 -b files:3
        query; mlx4sim event advance 3000; query; query
        kill -INT $!; wait $!",
    );
    let counts: Vec<_> = files(&run, "night_")
        .iter()
        .map(|path| mads(path).len())
        .collect();
    assert_eq!(counts, [counts[0], 2 * counts[0]]);
    assert_ne!(counts[0], 0);
}

#[test]
fn a_wrong_series_is_refused_by_name() {
    let machine = mlx4sim::Machine::builder().start().unwrap();
    let mlx4ctl = mlx4_tests::Mlx4ctl::on(&machine);
    for (options, cause) in [
        ("-w file -b files:3", "when a file ends"),
        ("-w file -b size:3", "filesize:KB"),
        ("-w file -b filesize:10MB", "whole number"),
        ("-w file -b duration:0", "seconds"),
        ("-w - -b packets:3", "needs a file"),
    ] {
        let refused = mlx4ctl.run(&format!("capture {options}")).exits(2);
        assert!(refused.stderr.contains(cause), "{}", refused.stderr);
    }
}

/// The packets of each adapter in a capture.
fn packets_by_adapter(run: &Outcome, name: &str) -> [usize; 2] {
    let (mut reader, mut counts) = (ib_capture::Reader::open(run.path(name)).unwrap(), [0; 2]);
    while let Some(packet) = reader.next_packet().unwrap() {
        counts[packet.origin.unwrap().adapter as usize] += 1;
    }
    counts
}

#[test]
fn an_adapter_that_windows_starts_again_is_followed_and_its_absence_is_told() {
    let run = script(
        Run::new().options("--node dut --node peer"),
        r#"back() { [ $(grep -c 'Adapter 1 is back' messages) = $1 ]; }
        written() { [ $(mlx4ctl decode both.pcapng 2>/dev/null | grep -c ' 1:1 .*GetResp') -ge $1 ]; }
        listen -w both.pcapng --json
        query 0; query 1; retry written 1
        mlx4sim event disable --adapter 1; query 0; mlx4sim event enable --adapter 1
        retry back 1; query 1; retry written 2
        mlx4sim event surprise-remove --adapter 1; mlx4sim event enable --adapter 1
        retry back 2; query 1; query 0
        kill -INT $!; wait $!"#,
    );
    let [steady, interrupted] = packets_by_adapter(&run, "both.pcapng");
    assert!(
        steady >= 6 && interrupted == steady,
        "{steady} and {interrupted}"
    );
    assert_eq!(run.json("summary")["interruptions"], 2);
    let capture = run.read("both.pcapng");
    assert!(
        capture.contains("The adapter has been removed") && capture.contains("The adapter is back")
    );
}

#[test]
fn the_only_adapter_is_waited_for_though_the_driver_unloads() {
    let run = script(
        Run::new(),
        "listen -w alone.pcapng --wait 1000
        mlx4sim event disable; mlx4sim event enable
        retry grep -q 'is back' messages; query
        kill -INT $!; wait $!",
    );
    assert!(packets_by_adapter(&run, "alone.pcapng")[0] >= 2);
}
