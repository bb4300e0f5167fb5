//! Captures as people have them. Those that Wireshark's tools cannot make are in `ib-capture`'s tests.

use std::fs;

use ib_mad::{Mad, class};
use mlx4_tests::{Outcome, data};
use tempfile::NamedTempFile;

use super::support::{capture, decode, erf, objects, packet, scratch, shell};

/// Each line without its frame number, which a form's own records may shift, and its time.
fn mads(outcome: &Outcome) -> Vec<String> {
    let line = |line: &str| {
        line.split_whitespace()
            .skip(2)
            .collect::<Vec<_>>()
            .join(" ")
    };
    outcome.stdout.lines().map(line).collect()
}

fn sweep() -> Vec<String> {
    let sweep = mads(&decode("", data("opensm-sweep.pcap")).success());
    assert_eq!(sweep.len(), 206);
    sweep
}

/// The sweep without its pcap headers, each record padded to eight bytes. editcap 4.0 cannot write ERF.
fn bare_erf() -> NamedTempFile {
    let pcap = fs::read(data("opensm-sweep.pcap")).unwrap();
    let padded = |record: &[u8]| {
        let mut erf = record[16..].to_vec();
        let length = erf.len().next_multiple_of(8);
        erf.resize(length, 0xff);
        erf[10..12].copy_from_slice(&(length as u16).to_be_bytes());
        erf
    };
    scratch(
        &pcap[24..]
            .chunks(RECORD_SIZE)
            .flat_map(padded)
            .collect::<Vec<_>>(),
    )
}

/// Of each record of the sweep: pcap's header, ERF's, and a MAD in its headers and checksums.
const RECORD_SIZE: usize = 16 + 16 + 290;

const ETHERNET: &str = r#"editcap -T ether -F pcap -r "$SWEEP" ethernet.pcap 1-20"#;

#[test]
fn every_form_gives_the_same_mads_with_tsharks_frame_numbers_and_times() {
    let mixed = format!(r#"{ETHERNET}; mergecap -w form ethernet.pcap "$SWEEP""#);
    let recipes = [
        r#"editcap -F pcap "$SWEEP" form"#,
        r#"editcap -F nsecpcap "$SWEEP" form"#,
        r#"editcap -F modpcap "$SWEEP" form"#,
        r#"editcap -F pcapng -a 3:remark --capture-comment remark "$SWEEP" form"#,
        r#"cp "$1" form"#,
        r#"gzip <"$SWEEP" >form"#,
        r#"gzip <"$1" >form"#,
        r#"editcap -F pcapng -r "$SWEEP" a 1-99; editcap -F pcapng "$SWEEP" b 1-99; cat a b >form"#,
        &mixed,
    ];
    let sweep = sweep();
    for recipe in recipes {
        let script = format!(
            "{recipe}; tshark -r form -Y infiniband.mad -T fields -e frame.number -e frame.time_epoch >times
            mlx4ctl decode form >from-file; cat form | mlx4ctl decode - | tee from-pipe; cmp from-file from-pipe"
        );
        let outcome = shell(&script, bare_erf()).success();
        assert_eq!(mads(&outcome), sweep, "{recipe}");
        let times = objects("", outcome.path("form")).into_iter().map(|mad| {
            let time = mad["unix_time_ns"].as_u64().unwrap();
            format!(
                "{}\t{}.{:09}\n",
                mad["frame"],
                time / 1_000_000_000,
                time % 1_000_000_000
            )
        });
        assert_eq!(times.collect::<String>(), outcome.read("times"), "{recipe}");
    }
}

#[test]
fn packets_that_are_not_mads_are_passed_over() {
    let mad = packet(&Mad::get(class::PERFORMANCE, 0x12, 0, 1));
    let changed = |changes: &[(usize, u8)]| {
        let mut packet = mad.clone();
        changes.iter().for_each(|&(at, byte)| packet[at] = byte);
        packet
    };
    let (reliable_send, other_qps, raw) = (
        changed(&[(8, 4)]),
        changed(&[(15, 9), (27, 9)]),
        changed(&[(1, 0)]),
    );
    let file = erf((0..).zip([
        reliable_send,
        mad.clone(),
        other_qps,
        raw,
        vec![1, 2, 3],
        mad,
    ]));
    let frames: Vec<_> = objects("", &file)
        .iter()
        .map(|mad| mad["frame"].clone())
        .collect();
    assert_eq!(frames, [2, 6]);
}

#[test]
fn a_cut_off_file_gives_its_whole_records_and_a_warning() {
    let sweep = sweep();
    for form in ["cat", "gzip", "editcap -F pcapng - -", r#"cat "$1""#] {
        let script = format!(
            r#"{form} <"$SWEEP" >whole; head -c $(($(stat -c %s whole) / 2 + 9)) whole >cut
            tshark -r cut -Y infiniband.mad >expected || true; mlx4ctl decode cut"#
        );
        let outcome = shell(&script, bare_erf()).success();
        let (mads, whole) = (mads(&outcome), outcome.read("expected").lines().count());
        assert!(
            whole > 50 && mads.len() >= whole && sweep.starts_with(&mads),
            "{form}: {} of {whole}",
            mads.len()
        );
        assert!(
            outcome.stderr.contains("warning: the capture is cut off"),
            "{form}: {}",
            outcome.stderr
        );
    }
}

#[test]
fn a_damaged_file_gives_the_records_before_the_damage_and_fails() {
    let mut bytes = fs::read(data("opensm-sweep.pcap")).unwrap();
    bytes[24 + 10 * RECORD_SIZE + 11] = 0xff;
    let outcome = decode("", scratch(&bytes)).exits(1);
    assert_eq!(mads(&outcome), sweep()[..10]);
    assert!(
        outcome
            .stderr
            .contains(&format!("damaged at byte {}", 24 + 10 * RECORD_SIZE))
    );
}

#[test]
fn a_snapshot_length_invents_no_fields() {
    let outcome = shell(
        r#"editcap -s 104 "$SWEEP" short; mlx4ctl decode -v short"#,
        "",
    )
    .success();
    assert!(outcome.stdout.contains("GetResp NodeInfo") && outcome.stdout.contains("NumPorts 1"));
    assert!(!outcome.stdout.contains("NodeGUID") && !outcome.stdout.contains("route"));
    assert!(
        outcome
            .stderr
            .contains("206 MADs have fewer than 256 bytes"),
        "{}",
        outcome.stderr
    );
}

#[test]
fn what_cannot_be_read_is_named() {
    let ethernet_pcapng = format!("{ETHERNET}; editcap -F pcapng ethernet.pcap input");
    let cases = [
        (
            r#"editcap -T ether -F pcap "$SWEEP" input"#,
            "link type 1 (Ethernet)",
        ),
        (&ethernet_pcapng, "link type 1 (Ethernet)"),
        (
            "echo 'Some notes on the fabric' >input",
            "not a pcap, pcapng or ERF capture, nor a saved trace ring",
        ),
        (": >input", "the input is empty"),
        ("mkdir input", "it is a directory"),
        (":", "No such file"),
    ];
    for (recipe, words) in cases {
        let outcome = shell(&format!("{recipe}; mlx4ctl decode --summary input"), "").exits(1);
        assert!(
            outcome.stderr.contains("cannot read input") && outcome.stderr.contains(words),
            "{}",
            outcome.stderr
        );
        assert_eq!(outcome.stdout, "");
    }
}

/// 200,000 MADs are 61 MiB of capture; the limit is on the program's whole data segment.
#[test]
fn memory_does_not_grow_with_the_file() {
    let script = r#"tail -c +25 "$SWEEP" >records
        { head -c 24 "$SWEEP"; cat $(yes records | head -971); } | (ulimit -d 12000; exec mlx4ctl decode --summary --json -)"#;
    assert_eq!(shell(script, "").success().json("-")["mads"], 971 * 206);
}

#[test]
fn a_closed_pipe_is_a_clean_stop() {
    let script = r#"tail -c +25 "$SWEEP" >records
        { head -c 24 "$SWEEP"; while cat records; do :; done; } 2>/dev/null | mlx4ctl decode - | head -3"#;
    let outcome = shell(script, "").success();
    assert_eq!(
        (outcome.stdout.lines().count(), outcome.stderr.as_str()),
        (3, "")
    );
}

/// The writer holds the pipe open until it has seen the last line.
#[test]
fn a_live_pipe_is_decoded_as_it_arrives() {
    let script = r#": >lines; { cat "$SWEEP"; until [ $(wc -l <lines) = 206 ]; do sleep 0.05; done; } | mlx4ctl decode - >lines"#;
    assert_eq!(
        shell(script, "").success().read("lines").lines().count(),
        206
    );
}

/// With job control, a job in the background does not ignore SIGINT. The pipe stays open throughout.
#[test]
fn ctrl_c_ends_a_wait_and_completes_the_report() {
    let script = r#"set -m; mkfifo pipe; : >lines; mlx4ctl decode --pair - <pipe >lines & exec 3>pipe; cat "$1" >&3
        until [ -s lines ]; do sleep 0.05; done; kill -INT $!; wait $!"#;
    let outcome = shell(script, capture([&Mad::get(class::PERFORMANCE, 0x12, 0, 1)])).success();
    assert!(outcome.stderr.contains("1 request is undecided"));
    assert!(
        outcome.stderr.contains("interrupted after frame 1"),
        "{}",
        outcome.stderr
    );
}

/// The shell's own opening of the FIFO returns only once the program has it open, and so catches Ctrl-C.
#[test]
fn ctrl_c_on_an_idle_fifo_gives_the_summary() {
    // The pipe holds less than this, so the program has read some of it when `cat` ends.
    for (feed, has_mads) in [
        (
            r#"{ cat "$SWEEP"; for _ in {1..20}; do tail -c +25 "$SWEEP"; done; } >&3"#,
            true,
        ),
        (":", false),
    ] {
        let script = format!(
            "set -m; mkfifo pipe; mlx4ctl decode -s --json pipe & exec 3>pipe; {feed}; kill -INT $!; wait $!"
        );
        let summary = shell(&script, "").success().json("-");
        assert_eq!(summary["mads"] != 0, has_mads);
        assert_eq!(summary["unanswered_count"], 0);
    }
}
