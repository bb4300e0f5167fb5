use ib_mad::{Mad, attribute, class};
use ib_wire::UdPacket;
use mlx4_trace::{Direction, Failure, Record, StatFlags, WorkRequest};
use proptest::prelude::*;

use crate::fixtures::*;

const EXPECTED: &str = "\
mlx4_bus[0] port 1 QP1 send #1 at 12.345678
\t ========== SEND WR on QP 0x1 (0x42) ==========
\t wr_type 0
\t wr_id 0000002a
\t send_opt 4
\t immediate_data 0
\t num_ds 1
\t ds[0].va 000000012f4a1000
\t ds[0].length 100
\t ds[0].lkey 10001
\t ========== UD HEADER ==========
\t grh_present 1, imm_present 0, imm 00000000
\t ========== LRH ==========
\t virtual_lane 00
\t link_version 00
\t service_level 04
\t link_next_header 03
\t destination_lid 0005
\t packet_length 0052
\t source_lid 0000
\t ========== BTH ==========
\t opcode 64
\t solicited_event 00
\t mig_req 00
\t header_version 00
\t pkey ffff
\t destination_qpn 00000001
\t ack_req 00
\t psn 00000010
\t ========== DETH ==========
\t qkey 80010000
\t source_qpn 00000001
\t ========== GRH ==========
\t ip_version 06
\t traffic_class 43
\t flow_label 000f4ca1
\t payload_length 0118
\t next_header 1b
\t hop_limit 83
\t source_gid fe80000000000000:0002c90300000101
\t destination_gid fe80000000000000:0002c90300000201
\t ========== MLX WQE ==========
\t owner 00
\t opcode 0a
\t size 08
\t flags 0000040c
\t rlid 0005
";

fn text_of(flags: u32, wqe: &str) -> String {
    calls_for(sent(origin(flags, 12_345_678_999), wqe, &get(1))).concat()
}

#[test]
fn the_seven_original_bits_print_the_specified_text() {
    assert_eq!(text_of(0x7f, GRH_WQE), EXPECTED);
    assert_eq!(text_of(0x107f, GRH_WQE), EXPECTED);
}

#[test]
fn each_original_bit_prints_its_block_alone() {
    let (heading, blocks) = EXPECTED.split_once('\n').unwrap();
    let blocks = blocks.split("\t ========== ").skip(1);
    for (bit, block) in [0x40, 0x20, 0x01, 0x02, 0x04, 0x08, 0x10]
        .into_iter()
        .zip(blocks)
    {
        assert_eq!(
            text_of(bit, GRH_WQE),
            format!("{heading}\n\t ========== {block}")
        );
    }
}

#[test]
fn a_packet_without_a_selected_block_prints_nothing() {
    for flags in [0, 0x08, 0x1008, 0x400, 0x1000, 0x2000, 0x3fff] {
        assert_eq!(text_of(flags, PLAIN_WQE), "", "{flags:#x}");
    }
    for flags in [0x7f, 0x4d8] {
        assert!(calls_for(received(origin(flags, 0), &get(1))).is_empty());
    }
}

#[test]
fn raw_is_the_whole_wqe() {
    let text = text_of(0x80, GRH_WQE);
    let rows = text
        .lines()
        .skip(2)
        .map(|row| row.split_once(": ").unwrap().1);
    assert_eq!(rows.collect::<Vec<_>>().join(" "), GRH_WQE);
}

#[test]
fn every_data_segment_prints_and_the_widest_packet_takes_three_calls() {
    for count in 0..=4 {
        let mut wqe = bytes(GRH_WQE);
        wqe.splice(
            0x60..0x70,
            bytes("00000100 ffffffff ffffffff ffffffff").repeat(count),
        );
        let request = WorkRequest {
            wr_id: u64::MAX,
            wr_type: u32::MAX,
            send_opt: u32::MAX,
            immediate_data: u32::MAX,
        };
        let calls = calls_for(Record::send(&origin(0x7f, u64::MAX), &request, &wqe, &[]));
        assert_eq!(calls.len(), 3);
        let text = calls.concat();
        assert!(text.contains(&format!("num_ds {count}\n")));
        assert_eq!(text.matches("].va ffffffffffffffff\n").count(), count);
    }
}

#[test]
fn a_received_packet_shows_only_what_its_cqe_says() {
    let text = calls_for(received(origin(0x47f, 0), &get(1))).concat();
    let expected = "mlx4_bus[0] port 1 QP1 recv #1 at 0.000000
========== UD HEADER ==========
grh_present 0, imm_present 0, imm 00000000
========== LRH ==========
service_level 04
link_next_header 02
packet_length 0048
source_lid 0005
========== BTH ==========
opcode 64
pkey 8123
destination_qpn 00000001
========== DETH ==========
source_qpn 00000001
";
    assert_eq!(text.replace("\n\t ", "\n"), expected);
}

#[test]
fn pair_prints_a_failed_completion() {
    let failure = Failure {
        direction: Direction::Send,
        wr_id: 0x2a,
        wqe_counter: 7,
        syndrome: 4,
        vendor_syndrome: 0x51,
    };
    let text = |flags| calls_for(Record::failed(&origin(flags, 0), &failure)).concat();
    let expected = "mlx4_bus[0] port 1 QP1 send #1 at 0.000000\n\t failed: local protection \
        error, syndrome 04, vendor_syndrome 51, wr_id 0000002a, wqe_counter 0007\n";
    assert_eq!(
        [text(0x800), text(0x1800), text(0x7ff)],
        [expected, expected, ""]
    );
}

#[test]
fn keys_print_only_when_asked_for() {
    let mut mad = Mad::set(class::SUBN_LID_ROUTED, attribute::PORT_INFO, 1, 1);
    mad.set_m_key(0x1122_3344_5566_7788);
    mad.smp_data_mut()[..8].copy_from_slice(&0x99aa_bbcc_ddee_ff11_u64.to_be_bytes());
    for (show, flags) in [
        (false, 0xfff),
        (false, 0x1fff),
        (true, 0xfff),
        (true, 0x1fff),
    ] {
        let mut rig = Rig::new(4);
        rig.tracer.set_show_keys(show);
        rig.trace(sent(origin(flags, 0), PLAIN_WQE, &mad));
        rig.tracer.request_report();
        let text = rig.drain().replace(' ', "");
        assert_eq!(
            [text.contains("55667788"), text.contains("ddeeff11")],
            [show; 2]
        );
    }
}

#[test]
fn a_captured_packet_has_the_lids_of_the_wire() {
    let lids = |record: Record| {
        let mut buffer = [0; Record::MAX_PACKET];
        let packet = UdPacket::parse(record.write_packet(&mut buffer).unwrap()).unwrap();
        assert_eq!(packet.payload, get(1).0);
        (
            packet.header.lrh.source_lid,
            packet.header.lrh.destination_lid,
        )
    };
    assert_eq!(lids(sent(origin(0, 0), GRH_WQE, &get(1))), (8, 5));
    assert_eq!(
        lids(sent(origin(0, 0), PLAIN_WQE, &get(1))),
        (0xffff, 0xffff)
    );
    assert_eq!(lids(received(origin(0, 0), &get(1))), (5, 8));
}

fn is_inert(text: &str) -> bool {
    let mut lines = text.lines().skip(1).map(|line| line.strip_prefix("\t "));
    lines.all(|line| line.is_some_and(|line| line.bytes().all(|b| (b' '..=b'~').contains(&b))))
}

proptest! {
    #[test]
    fn any_mad_prints_whole_as_plain_lines(
        mut payload: [u8; 256],
        class in prop::sample::select(&[1u8, 0x81, 3, 4, 7, 0x21, 0x30][..]),
        attribute in 0..0x40u16,
    ) {
        let mad = Mad::from_array_mut(&mut payload);
        mad.set_class(class);
        mad.set_attribute(attribute);
        let record = sent(origin(0x3ff, 0), GRH_WQE, mad);
        let mut direct = String::new();
        let flags = record.origin().flags;
        mlx4_trace::text::write_record(&mut direct, &record, flags, record.keys(), None).unwrap();
        prop_assert!(is_inert(&direct), "{}", direct);
        prop_assert_eq!(calls_for(record).concat(), direct.replacen("#0", "#1", 1));
    }

    #[test]
    fn any_bytes_print_as_a_record(bytes: [u8; Record::SIZE]) {
        let record: Record = zerocopy::transmute!(bytes);
        let mut text = String::new();
        let flags = StatFlags::all();
        mlx4_trace::text::write_record(&mut text, &record, flags, record.keys(), None).unwrap();
        prop_assert!(is_inert(&text), "{}", text);
    }
}
