//! Plants the faults of `docs/manual/diagnosing.md`, runs the page's commands, and compares what
//! they print with what the page shows.

use std::fs;

use ib_capture::PcapWriter;
use ib_mad::{Keys, Mad, attribute, class, method, sa};
use mlx4_tests::checkout;
use mlx4sim::packet;

use super::on_small_tree;

/// Without periodic sweeps, the manager does not meet a fault before the walk does.
const MANAGER: &str = r#"
manager() { node=$1; shift; mkdir $node
    SIM_HOST=$node OSM_CACHE_DIR=$node opensm -d2 -s 0 -f $node.log "$@" >/dev/null &
    retry grep -qs 'SUBNET UP' $node.log; }
all_active() { ! iblinkinfo | grep -q -e Init -e Armed; }
"#;

/// The words of a line, without times, transaction IDs and the traffic columns of `perf`.
fn steady(line: &str) -> String {
    let mut words: Vec<&str> = line.split_whitespace().collect();
    if words.len() >= 5 && words[..5].iter().all(|word| word.parse::<u64>().is_ok()) {
        words.drain(1..5);
    }
    if let Some(index) = words.iter().position(|&word| word == "tid") {
        words.remove(index + 1);
    }
    words.retain(|word| {
        word.parse::<u64>().is_ok() || word.parse::<f64>().is_err() || word.ends_with('.')
    });
    words.join(" ")
}

/// Runs `before`, and then the commands under `heading`, with `between` after the first.
fn reproduce(heading: &str, before: &str, between: &str) {
    let page = fs::read_to_string(checkout("docs/manual/diagnosing.md")).unwrap();
    let section = page
        .split("\n## ")
        .find(|section| section.starts_with(heading))
        .unwrap();
    let blocks = section
        .split("```")
        .filter_map(|block| block.strip_prefix("console\n"));
    let shown: Vec<&str> = blocks.flat_map(str::lines).collect();
    let mut script = format!("{MANAGER}{{\n{before}\n}} >/dev/null\n");
    for (index, command) in shown
        .iter()
        .filter_map(|line| line.strip_prefix("> "))
        .enumerate()
    {
        assert!(
            command.starts_with("mlx4ctl ") && !command.contains(['|', '$', '\'', ';']),
            "not for a Windows prompt: {command}"
        );
        script += &format!("echo '> {command}'; {command} 2>&1 || [ $? = 1 ]\n");
        if index == 0 {
            script += &format!("{{\n{between}\n}} >/dev/null\n");
        }
    }
    let printed = on_small_tree(&script).stdout;
    assert!(shown.len() > 3, "{heading}");
    assert!(
        printed
            .lines()
            .map(steady)
            .eq(shown.into_iter().map(steady)),
        "\n## {heading}\n{printed}## end"
    );
}

#[test]
fn a_healthy_fabric() {
    reproduce("A healthy fabric", "manager sm", "true");
}

#[test]
fn a_dead_node() {
    reproduce(
        "A dead node",
        "manager sm; fabric 'Error host7 100'",
        "true",
    );
}

#[test]
fn a_moved_cable() {
    let before = "manager sm; mlx4ctl fabric --topology good.net
        fabric 'Unlink host4' 'Unlink host10' 'Link host10[1] leaf1[5]'; retry all_active";
    reproduce("What has changed", before, "true");
}

/// Each manager ignores the other, whose SM_Key it does not know.
#[test]
fn two_masters() {
    let before = "manager sm -k 1; manager host9 -k 2; retry all_active";
    reproduce("Two masters", before, "true");
}

#[test]
fn a_flapping_link() {
    let before =
        "for flap in 1 2 3 4 5 6; do fabric 'Unlink leaf2[8]' 'ReLink leaf2[8]'; done; manager sm";
    reproduce("A flapping link", before, "true");
}

#[test]
fn a_bad_cable() {
    let before = "fabric 'Cable leaf3[7] 1xQDR'; manager sm
        fabric 'PerformanceSet leaf3[7] PortCounters.SymbolErrorCounter=812' \
            'PerformanceSet leaf3[7] PortCounters.PortRcvErrors=37'";
    reproduce("A bad cable", before, "true");
}

/// A capture of the join of the broadcast group, as IPoIB sends it to the manager at LID 1.
fn join() -> Vec<u8> {
    let mut mad = Mad::request(
        class::SUBN_ADM,
        method::SET,
        attribute::MC_MEMBER_RECORD,
        0,
        1,
    );
    for field in sa::components(attribute::MC_MEMBER_RECORD) {
        let value = match field.name {
            "MGID" => "ff12:401b:ffff::ffff:ffff",
            "PortGID" => "fe80::2:c903:a1:b2c1",
            "P_Key" => "0xffff",
            "JoinState" => "1",
            _ => continue,
        };
        field.set(&mut mad, value).unwrap();
    }
    let packet = packet::build(&packet::address(&mad, 0, 1), &mad.0);
    let mut file = Vec::new();
    let mut writer = PcapWriter::new(&mut file, Keys::Shown).unwrap();
    writer.write(0, 1, &packet).unwrap();
    file
}

#[test]
fn a_refused_multicast_join() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, join()).unwrap();
    let before = "echo 'Default=0x7fff, ipoib, rate=12 : ALL=full;' >partitions.conf
        manager sm -P partitions.conf";
    let between = format!(
        "mlx4sim post {}; answered() {{ mlx4ctl trace --ring | grep -q 'GetResp MCMemberRecord'; }}; retry answered",
        file.path().display()
    );
    reproduce("A refused multicast join", before, &between);
}
