//! SA tables and queries: whole records, at the announced size, and only the requested fields.

use ib_mad::{Mad, Rmpp, attribute, class, method};
use mlx4_tests::data;
use serde_json::{Value, json};

use super::support::{capture, decode, erf, objects, packet, shell};

const KEY: u64 = 0xdec0_ded5_ec2e_7ab1;

/// The segments of a table of `count` PortInfoRecords of `size` bytes, for LIDs from 1.
fn port_table(tid: u64, size: usize, count: u16) -> Vec<Mad> {
    let record = |lid: u16| {
        let mut record = [
            &lid.to_be_bytes()[..],
            &[1, 0],
            &KEY.to_be_bytes(),
            &[0; 8],
            &lid.to_be_bytes(),
        ]
        .concat();
        record.resize(size, 0);
        record
    };
    let table: Vec<u8> = (1..=count).flat_map(record).collect();
    let total = table.len().div_ceil(200) as u32;
    let segment = |(segment, data): (u32, &[u8])| {
        let mut mad = Mad::request(
            class::SUBN_ADM,
            method::GET_TABLE_RESP,
            attribute::PORT_INFO_RECORD,
            0,
            tid,
        );
        let (first, last) = (segment == 1, segment == total);
        let length_or_window = if last { 20 + data.len() as u32 } else { 0 };
        mad.set_rmpp(Rmpp {
            kind: Rmpp::DATA,
            first,
            last,
            segment,
            length_or_window,
            status: 0,
        });
        mad.set_attribute_offset(size as u16 / 8);
        mad.0[56..][..data.len()].copy_from_slice(data);
        mad
    };
    (1..).zip(table.chunks(200)).map(segment).collect()
}

fn records(mads: &[Value]) -> Vec<&Value> {
    mads.iter()
        .filter_map(|mad| mad["records"].as_array())
        .flatten()
        .collect()
}

#[test]
fn a_table_of_nodes_is_four_whole_records() {
    let file = data("faults/nodes.pcap");
    let text = decode("-v", &file).success().stdout;
    assert!(!text.contains("(part)"), "{text}");
    let mads = objects("", &file);
    let bytes = std::fs::read(&file).unwrap();
    // Frames 2, 4 and 5 hold the table, after 60 bytes of each frame's headers and 56 of the MAD's.
    let table: Vec<u8> = [1, 3, 4]
        .iter()
        .flat_map(|frame| &bytes[24 + 322 * frame + 116..][..200])
        .copied()
        .collect();
    assert_eq!(records(&mads).len(), 4);
    for (index, (record, bytes)) in records(&mads).iter().zip(table.chunks(112)).enumerate() {
        let name = str::from_utf8(&bytes[44..108])
            .unwrap()
            .trim_end_matches('\0');
        let guid = u64::from_be_bytes(bytes[16..24].try_into().unwrap());
        assert_eq!(record["data"]["NodeString"], name);
        assert_eq!(record["data"]["NodeGUID"], format!("{guid:#018x}"));
        assert!(text.contains(&format!("record[{index}].NodeString \"{name}\"\n")));
    }
}

#[test]
fn records_are_read_at_the_announced_size_with_their_keys_masked() {
    for size in [64, 72, 88, 456] {
        let file = capture(&port_table(1, size, 30));
        let mads = objects("", &file);
        let read = records(&mads).into_iter().map(|it| {
            json!([
                it["index"],
                it["data"]["EndportLID"],
                it["data"]["LID"],
                it["data"]["M_Key"]
            ])
        });
        assert!(
            read.eq((1..=30).map(|lid| json!([lid - 1, lid, lid, "masked"]))),
            "{size}"
        );
        for options in ["-v -x", "--json -x"] {
            let text = decode(options, &file).success().stdout;
            assert!(
                !text.contains("dec0ded5") && !text.contains("ec2e7ab1"),
                "{size} {options}"
            );
        }
        let shown = decode("-v --show-keys", &file).success().stdout;
        assert_eq!(shown.matches("M_Key 0xdec0ded5ec2e7ab1").count(), 30);
    }
}

#[test]
fn segments_out_of_order_repeated_and_interleaved_give_each_record_once() {
    let tables = [1, 2].map(|tid| port_table(tid, 72, 20));
    let order = [0, 2, 1, 1, 5, 4, 3, 4, 7, 6, 7];
    let mads = objects(
        "",
        capture(
            order
                .iter()
                .flat_map(|&index| [&tables[0][index], &tables[1][index]]),
        ),
    );
    let mut lids: Vec<_> = records(&mads)
        .iter()
        .map(|record| record["data"]["LID"].as_u64().unwrap())
        .collect();
    lids.sort();
    assert!(lids.into_iter().eq((1..=20).flat_map(|lid| [lid; 2])));
}

#[test]
fn records_that_lack_a_segment_are_counted() {
    let mut table = port_table(1, 72, 20);
    // Bytes 400 to 599: the end of record 5, records 6 and 7, and the start of record 8.
    table.remove(2);
    let file = capture(&table);
    assert_eq!(records(&objects("", &file)).len(), 16);
    assert!(
        decode("-v", &file)
            .success()
            .stderr
            .contains("are not shown: 2")
    );
}

/// The limit is on the program's whole data segment. Keeping every first segment would exceed it.
#[test]
fn memory_does_not_grow_with_the_number_of_unfinished_tables() {
    let mut first = port_table(0, 456, 2).swap_remove(0);
    let file = erf((0..40_000).map(|tid| {
        first.set_tid(tid);
        (tid, packet(&first))
    }));
    let outcome = shell(r#"ulimit -d 12000; mlx4ctl decode -v "$1" | wc -l"#, &file).success();
    assert!(
        outcome.stderr.contains("are not shown: 40000"),
        "{}",
        outcome.stderr
    );
}

#[test]
fn a_join_shows_its_group_and_only_the_fields_of_its_mask() {
    let file = data("faults/mc-join.pcap");
    let text = decode("-v", &file).success().stdout;
    // 0x10083, by `IB_MCR_COMPMASK_*`.
    let names = ["MGID", "PortGID", "P_Key", "JoinState"];
    assert!(
        text.contains(&format!(
            "ComponentMask 0x0000000000010083 ({})",
            names.join(" ")
        )),
        "{text}"
    );
    let fields = text
        .lines()
        .skip(2)
        .filter_map(|line| line.split_whitespace().next());
    assert!(
        fields.filter(|name| !name.starts_with("header.")).eq(names),
        "{text}"
    );
    let mad = &objects("", &file)[0];
    assert_eq!(mad["components"], json!(names));
    let mgid = mad["data"]["MGID"].as_str().unwrap();
    assert!(
        mgid.starts_with("ff12:") && text.lines().next().unwrap().contains(mgid),
        "{text}"
    );
}
