//! Captures on which a careless matcher gives the wrong verdict, and generated ones with known outcomes.

#[path = "../../../../crates/ib-mad/tests/exchange/generator.rs"]
mod generator;

use std::path::PathBuf;

use ib_mad::{Mad, attribute, class, method};
use mlx4_tests::data;
use serde_json::{Value, json};

use super::support::{
    decode, erf, erf_in_nanoseconds, objects, packet, packet_between, scratch, summary,
};
use generator::Traffic;

fn fault(name: &str) -> PathBuf {
    data("faults").join(name)
}

fn pick<const N: usize>(object: &Value, keys: [&str; N]) -> Value {
    keys.iter().map(|&key| object[key].clone()).collect()
}

const COUNTS: [&str; 7] = [
    "retries",
    "answered",
    "late",
    "errors",
    "incomplete",
    "unanswered_count",
    "undecided",
];

#[test]
fn each_capture_has_the_counts_that_it_was_made_for() {
    let cases = [
        ("late.pcap", [0, 1, 1, 0, 0, 0, 0]),
        ("slowretry.pcap", [1, 1, 0, 0, 0, 0, 0]),
        ("cm-no-reply.pcap", [3, 0, 0, 0, 0, 1, 0]),
        // A ConnectReply is answered in its turn, by ReadyToUse.
        ("cm-retry.pcap", [1, 2, 0, 0, 0, 0, 0]),
        ("cm-reject.pcap", [0, 2, 0, 2, 0, 0, 0]),
        ("rmpp-abort.pcap", [0, 0, 0, 1, 0, 0, 0]),
        ("rmpp-stalls.pcap", [0, 0, 0, 0, 1, 0, 0]),
        ("rmpp-gap.pcap", [0, 0, 0, 0, 1, 0, 0]),
        ("nodes.pcap", [0, 1, 0, 0, 0, 0, 0]),
        ("sametid.pcap", [0, 1, 0, 0, 0, 1, 0]),
        ("dupreply.pcap", [1, 1, 0, 0, 0, 1, 0]),
        ("getmulti.pcap", [0, 1, 0, 0, 0, 0, 0]),
        ("twosided-2if.pcapng", [0, 10, 0, 0, 0, 0, 0]),
        ("acks.pcap", [0; 7]),
    ];
    for (name, expected) in cases {
        assert_eq!(
            pick(&summary("", fault(name)), COUNTS),
            json!(expected),
            "{name}"
        );
    }
}

#[test]
fn the_text_names_each_exchange_that_went_wrong() {
    let cases = [
        (
            "-s",
            "late.pcap",
            "Answered late: 1\n  frame 1 from LID 2 to LID 1, 1 try, after 2500000.0 us:",
        ),
        ("--pair", "late.pcap", "answers 1 in 2500000.0 us late\n"),
        (
            "-s",
            "cm-no-reply.pcap",
            "Unanswered requests: 1\n  frame 1 from LID 7 to LID 9, 4 tries",
        ),
        ("-s", "rmpp-abort.pcap", "Refused or aborted: 1"),
        ("--errors", "rmpp-abort.pcap", "rmpp Abort TooManyRetries\n"),
        (
            "-s",
            "rmpp-stalls.pcap",
            "1 try, at segment 2 of 18: SubnAdm GetTable PortInfoRecord",
        ),
        (
            "--pair",
            "rmpp-gap.pcap",
            "incomplete: frame 1 from LID 4 to LID 1, 1 try, at segment 6 of 394, with segment 4 missing",
        ),
        ("-s", "sametid.pcap", "frame 2 from LID 2 to LID 4, 1 try:"),
        ("-s", "dupreply.pcap", "frame 2 from LID 3 to LID 1, 1 try:"),
    ];
    for (options, name, words) in cases {
        let text = decode(options, fault(name)).success().stdout;
        assert!(text.contains(words), "{name}:\n{text}");
    }
    for (options, name) in [
        ("", "late.pcap"),
        ("", "slowretry.pcap"),
        ("--attribute MultiPathRecord", "getmulti.pcap"),
    ] {
        let text = decode(&format!("--pair {options}"), fault(name))
            .success()
            .stdout;
        assert!(
            !text.is_empty() && !text.contains("unanswered"),
            "{name}:\n{text}"
        );
    }
    assert_eq!(
        summary("--attribute MultiPathRecord", fault("getmulti.pcap"))["answered"],
        1
    );
    let stalled = &summary("", fault("rmpp-gap.pcap"))["incomplete_transfers"][0];
    assert_eq!(
        pick(stalled, ["frame", "segment", "segments", "missing_segment"]),
        json!([1, 6, 394, 4])
    );
}

#[test]
fn errors_are_both_rejects_with_their_reasons() {
    let text = decode("--errors", fault("cm-reject.pcap")).success().stdout;
    let reasons: Vec<_> = text
        .lines()
        .map(|line| line.split_once(" reason ").unwrap().1)
        .collect();
    assert_eq!(reasons, ["10 (stale connection)", "28 (consumer reject)"]);
    let rejects = objects("--errors --pair", fault("cm-reject.pcap"));
    let rejects: Vec<_> = rejects
        .iter()
        .map(|it| pick(it, ["frame", "request_frame", "reason"]))
        .collect();
    assert_eq!(rejects, [json!([3, 2, 10]), json!([4, 1, 28])]);
}

#[test]
fn generated_traffic_gets_its_true_outcomes() {
    for seed in 0..4 {
        let traffic = Traffic::new(seed, 300);
        let frames = traffic
            .packets
            .iter()
            .map(|sent| (sent.time_ns, packet_between(sent.lids, &Mad(sent.mad))));
        let end = traffic.packets.last().unwrap().time_ns + 60_000 * generator::MS;
        let last = Mad::request(class::PERFORMANCE, method::SEND, 0, 0, 0);
        let summary = summary("", erf_in_nanoseconds(frames.chain([(end, packet(&last))])));

        let first_frames = |outcome| {
            let indices = (0..traffic.truths.len())
                .filter(|&index| traffic.truths[index].outcome == Some(outcome));
            let first = |index| {
                traffic
                    .packets
                    .iter()
                    .position(|sent| sent.opens == Some(index))
                    .unwrap() as u64
                    + 1
            };
            let mut frames: Vec<_> = indices.map(first).collect();
            frames.sort();
            frames
        };
        for (outcome, list) in [
            ("unanswered", "unanswered"),
            ("incomplete", "incomplete_transfers"),
            ("late", "late_replies"),
        ] {
            let mut listed: Vec<_> = summary[list]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it["frame"].as_u64().unwrap())
                .collect();
            listed.sort();
            assert!(!listed.is_empty());
            assert_eq!(listed, first_frames(outcome), "seed {seed}: {outcome}");
        }
        let retries: u32 = traffic.truths.iter().map(|truth| truth.tries - 1).sum();
        let expected = json!([first_frames("refused").len(), retries, 0]);
        assert_eq!(
            pick(&summary, ["refused", "retries", "undecided"]),
            expected,
            "seed {seed}"
        );
    }
}

#[test]
fn a_capture_that_stops_in_mid_sweep_blames_no_request() {
    let sweep = std::fs::read(data("opensm-sweep.pcap")).unwrap();
    let mut undecided = 0;
    for frames in 40..60 {
        let summary = summary("", scratch(&sweep[..24 + frames * 322]));
        assert_eq!(summary["unanswered_count"], 0, "after {frames} frames");
        undecided += summary["undecided"].as_u64().unwrap();
    }
    assert!(undecided >= 10);
}

#[test]
fn a_reported_loss_leaves_the_waiting_requests_undecided() {
    let get = |tid| {
        packet(&Mad::get(
            class::PERFORMANCE,
            attribute::PORT_COUNTERS,
            0,
            tid,
        ))
    };
    let file = erf([(0, get(1)), (5000, get(2)), (5001, get(3)), (9000, get(4))]);
    let mut bytes = std::fs::read(&file).unwrap();
    // The loss counter of the third ERF record.
    let third = bytes.len() / 2;
    bytes[third + 13] = 1;
    let summary = summary("", scratch(&bytes));
    let frames: Vec<_> = summary["unanswered"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| &it["frame"])
        .collect();
    assert_eq!(
        (json!(frames), &summary["undecided"]),
        (json!([1, 3, 4]), &json!(1))
    );
}

#[test]
fn a_capture_of_one_direction_is_suspected() {
    let outcome = decode("-s", data("linux-mlx4-tx.pcap")).success();
    assert!(
        outcome.stderr.contains("only one direction"),
        "{}",
        outcome.stderr
    );
}
