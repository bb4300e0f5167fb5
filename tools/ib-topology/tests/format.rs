//! The format, against files in the layouts of `ibnetdiscover` and of ibsim's examples.

use ib_topology::{End, Error, Lids, NodeType, Rate, Speed, Topology};
use proptest::prelude::*;

const DUMP: &str = "\
#
# Topology file
#
# Initiated from node 0002c90300000a10 port 0002c90300000a12

vendid=0x2c9
devid=0xc738
sysimgguid=0x2c90300000503
switchguid=0x2c90300000500(2c90300000500)
Switch\t8 \"S-0002c90300000500\"\t\t# \"MF0;edge:SX6036/U1\" enhanced port 0 lid 3 lmc 0
[1]\t\"H-0002c90300000a10\"[2](2c90300000a12) \t\t# \"alpha HCA-1\" lid 8 4xFDR10
[2]\t\"R-0002c90300000b10\"[1](2c90300000b11) \t\t# \"gate #2\" lid 12 1xSDR

vendid=0x2c9
devid=0x1003
caguid=0x2c90300000a10
Ca\t2 \"H-0002c90300000a10\"\t\t# \"alpha HCA-1\"
[2](2c90300000a12) \t\"S-0002c90300000500\"[1]\t\t# lid 8 lmc 2 \"MF0;edge:SX6036/U1\" lid 3 4xFDR10

rtguid=0x2c90300000b10
Rt\t1 \"R-0002c90300000b10\"\t\t# \"gate #2\"
[1](2c90300000b11) \t\"S-0002c90300000500\"[2]\t\t# lid 12 lmc 0 \"MF0;edge:SX6036/U1\" lid 3 1xSDR
";

fn parse(text: &str) -> Topology {
    Topology::parse(text.as_bytes()).unwrap()
}

#[test]
fn a_dump_is_read_whole_and_written_back_unchanged() {
    let topology = parse(DUMP);
    let [switch, alpha, gate] = &topology.nodes[..] else {
        panic!("{topology:?}");
    };
    assert_eq!(topology.origin, Some(End { node: 1, port: 2 }));
    assert_eq!(switch.lids, Some(Lids { base: 3, lmc: 0 }));
    assert_eq!(alpha.guid, Some(0x0002_c903_0000_0a10));
    assert_eq!(
        (gate.node_type, gate.label()),
        (NodeType::Router, "gate #2")
    );
    let port = &alpha.ports[&2];
    assert_eq!(port.peer, End { node: 0, port: 1 });
    assert_eq!(port.lids, Some(Lids { base: 8, lmc: 2 }));
    let speed = Speed::Fdr10;
    assert_eq!(port.rate, Some(Rate { lanes: 4, speed }));
    assert_eq!(topology.cables().count(), 2);
    assert_eq!(topology.to_string(), DUMP);
}

#[test]
fn a_dump_reads_alike_however_it_was_saved() {
    let texts = [
        format!("\u{feff}{DUMP}"),
        DUMP.replace('\n', "\r\n"),
        DUMP.replace('\n', "\r\r\n"),
        DUMP.replace('\n', "\r"),
        DUMP.replace('\n', " \n\n    "),
        DUMP.replace('\t', "    "),
        DUMP.replace("\n\n", "\n"),
        format!("[root@alpha ~]# ibnetdiscover\nibwarn: [71] mad_rpc: failed\n{DUMP}$ "),
        // With --grouping and --full.
        DUMP.replace("\n[1]\t", "\n[1][ext 7]\t")
            .replace("0500\"[1]", "0500\"[1][ext 7]")
            .replace("0503\n", "0503\t\t# Chassis 1\n")
            .replace("\nrtguid", "\nNon-Chassis Nodes\n\nrtguid")
            .replace("SDR\n", "SDR s=1 w=1 v=4\n"),
    ];
    for text in texts {
        assert_eq!(parse(&text), parse(DUMP), "{text}");
    }
    let powershell = format!("\u{feff}{}", DUMP.replace('\n', "\r\n"));
    let utf16: Vec<u8> = (powershell.encode_utf16().flat_map(u16::to_le_bytes)).collect();
    assert_eq!(Topology::parse(&utf16), Ok(parse(DUMP)));
}

#[test]
fn ibsims_short_form_keeps_its_options_and_commands() {
    let topology =
        parse("speed=4\nSwitch 8 \"sw\"\n[3] \"a\" w=1\n\nHca 2 \"a\"\n\ndo Error \"a\" 100\n");
    assert_eq!(topology.nodes[0].settings, ["speed=4"]);
    assert_eq!(topology.nodes[0].ports[&3].options, ["w=1"]);
    assert_eq!(topology.nodes[1].ports[&1].peer, End { node: 0, port: 3 });
    assert_eq!(topology.commands, ["Error \"a\" 100"]);
    assert_eq!(parse(&topology.to_string()), topology);
}

#[test]
fn a_description_cannot_leave_its_quotes() {
    let mut topology = parse(&DUMP.replace("alpha HCA-1", "the \"lid 5\" one"));
    assert_eq!(topology.nodes[1].label(), "the \"lid 5\" one");
    topology.nodes[1].description = Some(format!("w=1\"\ndo Quit\n{}", "é".repeat(200)));
    let text = topology.to_string();
    let read = parse(&text);
    assert!(read.nodes[1].label().starts_with("w=1' do Quit éé"));
    assert!(read.commands.is_empty());
    assert_eq!(text.matches("w=1").count(), 1);
    assert!(text.lines().all(|line| line.len() < 254));
}

#[test]
fn a_damaged_file_is_refused_with_the_line_and_the_cause() {
    let cases = [
        (DUMP[..DUMP.find("rtguid").unwrap()].into(), 12, "cut off"),
        (
            DUMP[DUMP.find("[1]").unwrap()..].into(),
            1,
            "start of the file",
        ),
        (DUMP.repeat(2), 32, "two dumps"),
        (DUMP.replace("\n[2]\t", "\n[9]\t"), 12, "has no port 9"),
        (DUMP.replace("0500\"[2]", "0500\"[1]"), 22, "two cables"),
        (DUMP.replace("Ca\t2", "Ca\t0"), 17, "1 to 254 ports"),
        (DUMP.replace("=0x1003", "=0x11003"), 15, "too large"),
        (
            DUMP.replace("=0x2c90300000b10", "=0x2c90300000a10"),
            21,
            "GUID of",
        ),
        ("include \"other\"".into(), 1, "not supported"),
    ];
    for (text, line, cause) in cases {
        let message = Topology::parse(text.as_bytes()).unwrap_err().to_string();
        assert!(message.starts_with(&format!("line {line}: ")), "{message}");
        assert!(message.contains(cause), "{message}");
    }
    let list = "Ca\t : 0x0002c90300000a10 ports 2 devid 0x1003 vendid 0x2c9 \"alpha\"\n";
    assert_eq!(Topology::parse(list.as_bytes()), Err(Error::NoNode));
}

proptest! {
    #[test]
    fn whatever_is_accepted_has_cables_with_two_ends(
        edits in prop::collection::vec((0..DUMP.len(), any::<u8>()), 1..4),
    ) {
        let mut bytes = DUMP.as_bytes().to_vec();
        for (at, byte) in edits {
            bytes[at] = byte;
        }
        if let Ok(topology) = Topology::parse(&bytes) {
            for (end, port) in topology.cables() {
                prop_assert_eq!(topology.nodes[port.peer.node].ports[&port.peer.port].peer, end);
            }
        }
    }
}
