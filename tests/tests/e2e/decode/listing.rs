//! Lines, JSON, filters, pairing and the summary, on MADs that are made for the purpose.

use ib_mad::{Mad, attribute, class, method};
use serde_json::json;
use tempfile::NamedTempFile;

use super::support::{capture, decode, erf, objects, packet, shell};

fn reply(request: &Mad, status: u16) -> Mad {
    let mut reply = request.clone();
    reply.set_method(request.method() | method::RESPONSE);
    reply.set_status(status);
    reply
}

/// A request answered after one tick; one that is tried twice and refused after two; one that is
/// tried twice in vain; and, four seconds later, a last one that has had no time.
fn conversation() -> NamedTempFile {
    let node = Mad::get(class::SUBN_LID_ROUTED, attribute::NODE_INFO, 0, 1);
    let path = Mad::get(class::SUBN_ADM, attribute::PATH_RECORD, 0, 2);
    let mut silent = Mad::get(class::SUBN_DIRECTED, attribute::NODE_INFO, 0, 3);
    assert!(silent.set_route(&[1, 10, 19]));
    let last = Mad::get(class::PERFORMANCE, attribute::PORT_COUNTERS, 0, 4);
    let mads = [
        &node,
        &reply(&node, 0),
        &path,
        &silent,
        &path,
        &reply(&path, 0x300),
        &silent,
        &last,
    ];
    erf([0, 1, 2, 3, 10, 12, 200, 4096]
        .into_iter()
        .zip(mads.map(packet)))
}

#[test]
fn json_has_the_keys_of_the_contract() {
    let mad = &objects("", conversation())[3];
    let expected = json!({
        "frame": 4, "class": 129, "method": 1, "attribute": 17, "attribute_name": "NodeInfo",
        "tid": "0x0000000000000003", "route": "0,1,10,19",
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&mad[key], value, "{key}");
    }
}

#[test]
fn pairing_marks_replies_retries_and_silence() {
    assert_eq!(
        decode("--pair", conversation()).success().stdout,
        "     1   0.000000     1 >     5 SubnLID Get NodeInfo mod 0x0 tid 0x0000000000000001
     2   0.000976     5 >     1 SubnLID GetResp NodeInfo mod 0x0 tid 0x0000000000000001 status OK answers 1 in 976.5 us
     3   0.001953     1 >     5 SubnAdm Get PathRecord mod 0x0 tid 0x0000000000000002
     4   0.002929     1 >     5 SubnDR Get NodeInfo mod 0x0 tid 0x0000000000000003 route 0,1,10,19
     5   0.009765     1 >     5 SubnAdm Get PathRecord mod 0x0 tid 0x0000000000000002 retry
     6   0.011718     5 >     1 SubnAdm GetResp PathRecord mod 0x0 tid 0x0000000000000002 status NoRecords answers 3 in 1953.1 us
     7   0.195312     1 >     5 SubnDR Get NodeInfo mod 0x0 tid 0x0000000000000003 route 0,1,10,19 retry
     8   4.000000     1 >     5 PerfMgt Get PortCounters mod 0x0 tid 0x0000000000000004
unanswered: frame 4, 2 tries: SubnDR Get NodeInfo mod 0x0 tid 0x0000000000000003 route 0,1,10,19
"
    );
}

#[test]
fn the_summary_counts_and_names_the_unanswered() {
    let file = conversation();
    let summary = decode("--summary --json", &file).success().json("-");
    let counts = [
        "mads",
        "errors",
        "retries",
        "answered",
        "unanswered_count",
        "undecided",
    ]
    .map(|key| summary[key].clone());
    assert_eq!(counts, [8, 1, 2, 2, 1, 1]);
    assert_eq!(
        summary["round_trip_ns"],
        json!({ "min": 976_563, "mean": 1_464_844, "max": 1_953_125 })
    );
    let silent = ["route", "tries", "timed_out"].map(|key| summary["unanswered"][0][key].clone());
    assert_eq!(silent, [json!("0,1,10,19"), json!(2), json!(true)]);

    let text = decode("--summary", &file).success().stdout;
    let rows: Vec<_> = text
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect();
    assert!(
        rows.contains(&"SubnAdm PathRecord Get 2 - 1 - 1953.1 us 1953.1 us 1953.1 us".into()),
        "{text}"
    );
    assert!(
        text.contains("frame 4, 2 tries: SubnDR Get NodeInfo"),
        "{text}"
    );
}

#[test]
fn filters_pick_mads_without_parting_them_from_their_replies() {
    let file = conversation();
    let cases: [(&str, &[u64]); 7] = [
        ("--qp 1", &[3, 5, 6, 8]),
        ("--class subnadm", &[3, 5, 6]),
        ("--method GetResp", &[2, 6]),
        ("--attribute NodeInfo", &[1, 2, 4, 7]),
        ("--errors", &[6]),
        ("--lid 5 --class 4", &[8]),
        ("--lid 6", &[]),
    ];
    for (options, expected) in cases {
        let frames: Vec<_> = objects(options, &file)
            .iter()
            .map(|mad| mad["frame"].clone())
            .collect();
        assert_eq!(frames, expected, "{options}");
    }
    assert!(
        decode("--class 4", &file)
            .success()
            .stdout
            .starts_with("     8   4.000000")
    );
    assert!(
        decode("--class 4 --epoch", &file)
            .success()
            .stdout
            .starts_with("     8 1700000004.000000")
    );
    let summary = decode("--summary --json --method Get", &file)
        .success()
        .json("-");
    assert_eq!([&summary["mads"], &summary["unanswered_count"]], [6, 1]);
    assert!(
        decode("--port 1", &file)
            .success()
            .stderr
            .contains("were left out")
    );
}

#[test]
fn no_output_holds_a_key_unless_asked() {
    const KEY: u64 = 0xdec0_ded5_ec2e_7ab1;
    // The headers' keys, and those in PortInfo, SMInfo, a PortInfoRecord and CongestionKeyInfo.
    let places = [
        (0x81, 0x15, [24, 64]),
        (0x01, 0x20, [24, 72]),
        (0x03, 0x12, [36, 60]),
        (0x21, 0x12, [24, 64]),
    ];
    let file = capture(&places.map(|(class, attribute, offsets)| {
        let mut mad = Mad::set(class, attribute, 0, 1);
        for offset in offsets {
            mad.0[offset..][..8].copy_from_slice(&KEY.to_be_bytes());
        }
        mad
    }));
    for options in [
        "--detail",
        "--hex",
        "--json",
        "--json --hex --pair",
        "--summary",
        "--summary --json",
    ] {
        let count = |more: &str| {
            let text = decode(&format!("{options} {more}"), &file).success().stdout;
            text.matches("dec0ded5").count()
                + text.matches("ec2e7ab1").count()
                + text.matches(&KEY.to_string()).count()
        };
        assert_eq!(count(""), 0, "{options}");
        assert!(
            count("--show-keys") >= 16 || options.contains("--summary"),
            "{options}"
        );
    }
}

#[test]
fn a_description_stays_inert_with_and_without_colour() {
    let hostile = b"%n\n\x1b[2J\xc2\x9b\x7f<exec cmd=\"g\">";
    let mut mad = reply(
        &Mad::get(class::SUBN_LID_ROUTED, attribute::NODE_DESCRIPTION, 0, 1),
        0,
    );
    mad.0[64..][..hostile.len()].copy_from_slice(hostile);
    let file = capture([&mad]);
    let inert = r"\x25n\x0a\x1b[2J\xc2\x9b\x7f\x3cexec cmd=\x22g\x22\x3e";
    assert_eq!(objects("", &file)[0]["data"]["NodeString"], inert);
    for (environment, escapes) in [("", 0), ("CLICOLOR_FORCE=1", 2)] {
        let text = shell(
            &format!(r#"env -u NO_COLOR {environment} mlx4ctl decode -v "$1""#),
            &file,
        )
        .success()
        .stdout;
        assert!(text.contains(inert), "{text}");
        assert_eq!(text.matches('\x1b').count(), escapes, "{text}");
    }
}
