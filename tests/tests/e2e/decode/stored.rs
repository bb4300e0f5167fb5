//! Files of other programs and of earlier releases.

use mlx4_tests::data;
use serde_json::{Value, json};

use super::support::{decode, objects, shell, summary};

/// Whether `actual` has every key and value of `expected`.
fn includes(actual: &Value, expected: &Value) -> bool {
    match expected {
        Value::Object(keys) => keys
            .iter()
            .all(|(key, value)| actual.get(key).is_some_and(|it| includes(it, value))),
        _ => actual == expected,
    }
}

#[test]
fn a_ring_and_a_capture_of_version_1_give_what_their_release_did() {
    for (file, kind) in [("ring.bin.gz", "ring"), ("capture.pcapng", "capture")] {
        let path = data("released/2778ddb").join(file);
        let expected = shell(
            r#"gzip -dc "$1""#,
            path.with_file_name(format!("{kind}.expected.jsonl.gz")),
        )
        .success()
        .stdout;
        let actual = objects("", &path);
        assert_eq!((actual.len(), expected.lines().count()), (109, 109));
        for (actual, expected) in actual.iter().zip(expected.lines()) {
            assert!(
                includes(actual, &serde_json::from_str(expected).unwrap()),
                "{actual}\n{expected}"
            );
        }
        let summary = summary("", &path);
        assert_eq!(
            [
                &summary["answered"],
                &summary["unanswered_count"],
                &summary["undecided"]
            ],
            [53, 0, 0]
        );
    }
}

#[test]
fn a_version_1_capture_of_sends_alone_is_undecided() {
    let script = r#"tshark -r "$1" -Y 'frame.packet_flags_direction == 2' -w sends; mlx4ctl decode -s --json sends"#;
    let summary = shell(script, data("released/2778ddb/capture.pcapng"))
        .success()
        .json("-");
    assert_eq!(summary["unanswered_count"], 0);
    assert!(
        summary["replies_not_recorded"].as_u64() > Some(50),
        "{summary}"
    );
}

#[test]
fn roce_and_compressed_files_give_the_mads_that_tshark_lists() {
    for (name, count) in [
        ("roce2-cm.pcap", 3),
        ("mixed.pcapng", 5),
        ("sweep.pcapng.zst", 109),
        ("sweep.pcapng.lz4", 109),
    ] {
        let path = data("faults").join(name);
        let script = r#"tshark -r "$1" -Y infiniband.mad -T fields -e frame.number -e infiniband.mad.attributeid -e infiniband.mad.transactionid"#;
        let mads = objects("", &path);
        let line = |mad: &Value| {
            format!(
                "{}\t{:#06x}\t{}\n",
                mad["frame"],
                mad["attribute"].as_u64().unwrap(),
                mad["tid"].as_str().unwrap()
            )
        };
        assert_eq!(
            mads.iter().map(line).collect::<String>(),
            shell(script, &path).success().stdout,
            "{name}"
        );
        assert_eq!(mads.len(), count, "{name}");
    }
}

#[test]
fn a_roce_connection_is_followed_by_its_addresses() {
    let path = data("faults/roce2-cm.pcap");
    let addresses = shell(
        r#"tshark -r "$1" -c 1 -T fields -e ip.src -e ip.dst"#,
        &path,
    )
    .success()
    .stdout;
    let text = decode("--pair", &path).success().stdout;
    assert!(
        text.contains(&format!(
            " {} CM Send ConnectRequest",
            addresses.trim().replace('\t', " > ")
        )),
        "{text}"
    );
    assert!(
        text.contains("answers 1 in")
            && text.contains("answers 2 in")
            && !text.contains("unanswered"),
        "{text}"
    );
    let first = &objects("", &path)[0];
    assert_eq!(
        [&first["link"], &first["slid"]],
        [&json!("RoCEv2"), &Value::Null]
    );
}

#[test]
fn every_frame_is_a_mad_or_is_counted_as_passed_over() {
    let script = r#"editcap -T ether -F pcap -r "$SWEEP" ethernet.pcap 1-20; editcap -s 40 -r "$SWEEP" stubs.pcap 1-7
        mergecap -w all ethernet.pcap stubs.pcap "$SWEEP"; mlx4ctl decode -s --json all"#;
    let outcome = shell(script, "").success();
    let summary = outcome.json("-");
    let expected = json!([{ "kind": "packets that are not MADs", "frames": 7 }, { "kind": "link type 1 (Ethernet)", "frames": 20 }]);
    assert_eq!(
        [
            &summary["frames"],
            &summary["mads"],
            &summary["passed_over"]
        ],
        [&json!(233), &json!(206), &expected]
    );
    assert!(
        outcome.stderr.contains("link type 1 (Ethernet): 20"),
        "{}",
        outcome.stderr
    );
}

#[test]
fn erf_captures_merged_into_pcapng_keep_their_times() {
    let times = |mads: Vec<Value>| {
        Vec::from_iter(
            mads.iter()
                .map(|mad| mad["unix_time_ns"].as_u64().unwrap() / 1_000_000),
        )
    };
    let mut expected = times(objects("", data("faults/late.pcap")));
    expected.extend(times(objects("", data("faults/slowretry.pcap"))));
    let merged = shell(
        r#"mergecap -a -F pcapng -w merged "$1/late.pcap" "$1/slowretry.pcap""#,
        data("faults"),
    )
    .success();
    assert_eq!(times(objects("", merged.path("merged"))), expected);
    assert_eq!(expected[1] - expected[0], 2500);
    assert!(
        times(objects("", data("faults/twosided-2if.pcapng")))
            .iter()
            .all(|&time| time > 0)
    );
}
