//! UD queue pairs, their regions and multicast.

use std::time::Duration;

use mlx4_card::{Config, Event, Fate, Group, Opcode, Profile, Rule, be::get32};

use crate::{
    host::{BASE, bytes},
    rig::{CQN, EQN, HCR, INPUT, LANDING, LID, LKEY, OUTPUT, PAYLOAD, QP_RINGS, QPN, Rig, UAR},
};

/// The rig's UD QP.
pub const UD: usize = 2;
pub const QKEY: u32 = 0x0b1b;
pub const BROADCAST: [u32; 4] = [0xff12_401b, 0xffff_0000, 0, 0xffff_ffff];
const PEER: u32 = 0x30;

pub fn with_ud_qp(config: Config) -> Rig {
    let mut rig = Rig::active_with(config);
    rig.start_qp(UD).unwrap();
    rig
}

fn usual() -> Rig {
    with_ud_qp(Config::default())
}

/// 61 bytes for a QP of a LID.
pub fn unicast(lid: u32, qpn: u32) -> [u32; 20] {
    let pieces = [
        [0xa, 5, 0xc, 0],
        [0x0100_0004, lid, 0, 0],
        [0; 4],
        [qpn, QKEY, 0, 0],
        [61, LKEY, (PAYLOAD >> 32) as u32, PAYLOAD as u32],
    ];
    std::array::from_fn(|index| pieces.as_flattened()[index])
}

fn multicast(mgid: [u32; 4]) -> [u32; 20] {
    let mut wqe = unicast(0x0080_c000, 0xff_ffff);
    wqe[8..12].copy_from_slice(&mgid);
    wqe
}

fn arrive(rig: &mut Rig, pkey: u32, qpn: u32, qkey: u32, words: u32) {
    let lrh = [0x0002_0000 | u32::from(LID), (words + 8) << 16 | PEER];
    let mut packet = bytes(&[lrh[0], lrh[1], 0x6440_0000 | pkey, qpn, 0, qkey, 0x48]);
    packet.resize(packet.len() + 4 * words as usize + 4, 7);
    mlx4_card::seal(&mut packet);
    rig.card.receive(&mut rig.host, 1, &packet);
}

pub fn hash(rig: &mut Rig, mgid: [u32; 4]) -> u32 {
    rig.host.store(INPUT, &mgid);
    rig.command(Opcode::MGID_HASH, 0, 0, INPUT).unwrap();
    rig.read(HCR + 0x10) & 0xffff
}

pub fn write_group(
    rig: &mut Rig,
    index: u32,
    next: u32,
    mgid: [u32; 4],
    members: &[u32],
) -> Result<(), u8> {
    let entry = [&[next << 6, members.len() as u32, 0, 0], &mgid, members].concat();
    let words: Vec<_> = (0..).step_by(4).zip(entry).collect();
    rig.mailbox(Opcode::WRITE_MCG, index, &words)
}

/// The syndrome and the last byte of each waiting CQE.
fn errors(rig: &mut Rig) -> Vec<(u32, u32)> {
    let completions = std::iter::from_fn(|| rig.completion());
    completions
        .map(|words| (words[6] & 0xff, words[7] & 0x7f))
        .collect()
}

fn state(rig: &Rig) -> u8 {
    rig.card.qp_context(QPN[UD]).unwrap()[0] >> 4
}

#[test]
fn the_card_builds_the_headers_the_pad_and_the_sequence_number() {
    let mut rig = usual();
    rig.host.at(PAYLOAD, 61).fill(0x5a);
    rig.ask(1, 2, 0x17, &[0, 0x02]).unwrap();
    rig.send(UD, unicast(PEER, 0x48));
    let mut wqe = multicast(BROADCAST);
    // With immediate data, solicited, on SL 3, and with the QP's own Q_Key.
    (wqe[0], wqe[2], wqe[3], wqe[6], wqe[7], wqe[13]) =
        (0xb, 0xe, 0x1122_3344, 9, 0x3120_0345, 1 << 31);
    rig.send(UD, wqe);
    let unicast_headers = [
        0x0002_0030,
        0x0018_0008,
        0x6470_ffff,
        0x48,
        0,
        QKEY,
        QPN[UD],
    ];
    let multicast_headers = [
        &[0x2033_c000, 0x0023_0008, 0x6120_0345, 0x005c_1b09][..],
        &[0xfe80_0000, 0, 0x0002_c903, 0x00a1_b2c1],
        &BROADCAST,
        &[0x65f0_ffff, 0xff_ffff, 1, QKEY, QPN[UD], 0x1122_3344],
    ];
    let expected = [unicast_headers.to_vec(), multicast_headers.concat()].map(|headers| {
        let mut packet = [bytes(&headers), vec![0x5a; 61], vec![0; 7]].concat();
        mlx4_card::seal(&mut packet);
        (Fate::Wire, packet)
    });
    assert_eq!(rig.host.packets, expected);
    assert_eq!(rig.completion().unwrap()[0], QPN[UD]);
    // One unicast packet and one multicast packet were sent.
    let counters = rig.ask(4, 1, 0x1d, &[0, 1]).unwrap().1;
    assert_eq!(
        [28, 44, 60].map(|offset| get32(&counters, offset)),
        [2, 1, 1]
    );
}

#[test]
fn a_datagram_needs_the_whole_number_both_keys_and_a_buffer() {
    let mut rig = usual();
    rig.inject(Event::SetPKey {
        port: 1,
        index: 1,
        key: 0x8001,
    });
    arrive(&mut rig, 0xffff, QPN[UD], QKEY, 4);
    assert_eq!(rig.card.statistics().datagrams_without_buffer, 1);
    rig.post_receive(UD, 56);
    arrive(&mut rig, 0xffff, QPN[UD] & 0x7f, QKEY, 4);
    // The port has this P_Key, but the QP uses another.
    arrive(&mut rig, 0x8001, QPN[UD], QKEY, 4);
    arrive(&mut rig, 0xffff, QPN[UD], QKEY + 1, 4);
    // Longer than the link's MTU.
    arrive(&mut rig, 0xffff, QPN[UD], QKEY, 513);
    assert_eq!(rig.completion(), None);
    assert_eq!(rig.ask(1, 1, 0x15, &[]).unwrap().1[46..50], [0, 1, 0, 1]);
    arrive(&mut rig, 0x7fff, QPN[UD], QKEY, 4);
    let completion = rig.completion().unwrap();
    assert_eq!(
        [0, 2, 3, 5].map(|word| completion[word]),
        [QPN[UD], 0x48, PEER, 56]
    );
    assert_eq!(rig.host.at(LANDING + 40, 17), [&[7; 16][..], &[0]].concat());
}

#[test]
fn a_datagram_that_overruns_its_buffer_fails_the_qp_and_later_receives_are_flushed() {
    let mut rig = usual();
    (0..2).for_each(|_| rig.post_receive(UD, 55));
    arrive(&mut rig, 0xffff, QPN[UD], QKEY, 4);
    assert_eq!(
        (errors(&mut rig), state(&rig)),
        (vec![(1, 0x1e), (5, 0x1e)], 6)
    );
    rig.post_receive(UD, 55);
    rig.host.now = rig.card.next_deadline().unwrap();
    rig.wait(Duration::ZERO);
    rig.send(UD, unicast(PEER, 0x48));
    assert_eq!(errors(&mut rig), [(5, 0x1e), (5, 0x5e)]);
    rig.wait(Duration::from_secs(10));
    assert_eq!(rig.card.next_deadline(), None);
}

#[test]
fn an_owners_mistake_can_be_left_to_its_completion() {
    for (index, word, syndrome) in [(17, LKEY + 1, 4), (16, 2049, 1), (4, 0x0100_0005, 4)] {
        let mut rig = with_ud_qp(Config {
            strict_work_requests: false,
            ..Config::default()
        });
        let mut wqe = unicast(PEER, 0x48);
        wqe[index] = word;
        rig.send(UD, wqe);
        assert_eq!((errors(&mut rig), state(&rig)), (vec![(syndrome, 0x5e)], 4));
    }
}

#[test]
fn a_drained_queue_holds_its_sends() {
    let mut rig = usual();
    rig.command(Opcode::MAP_EQ, 0, EQN, 1 << 3).unwrap();
    rig.mailbox(Opcode::RTS2SQD_QP, 1 << 31 | QPN[UD], &[])
        .unwrap();
    rig.send(UD, unicast(PEER, 0x48));
    rig.mailbox(Opcode::SQD2SQD_QP, QPN[UD], &[(0, 0x10), (0x20, 1)])
        .unwrap();
    assert_eq!(
        (rig.events().pop(), rig.host.packets.len()),
        (Some(0x0003_0000), 0)
    );
    rig.inject(Event::SetPKey {
        port: 1,
        index: 1,
        key: 0x8001,
    });
    rig.mailbox(Opcode::SQD2RTS_QP, QPN[UD], &[]).unwrap();
    assert_eq!(rig.host.packets[0].1[10..12], [0x80, 0x01]);
}

#[test]
fn a_failed_cq_fails_the_qps_that_then_use_it() {
    let mut rig = usual();
    rig.command(Opcode::MAP_EQ, 0, EQN, 1 << 5).unwrap();
    rig.inject(Event::CqError { cqn: CQN });
    rig.send(UD, unicast(PEER, 0x48));
    assert_eq!(rig.events()[1..], [0x0004_0000, 0x0005_0000]);
    let states: Vec<_> = rig.card.qps().iter().map(|qp| qp.state).collect();
    assert_eq!((states, rig.completion()), (vec![3, 3, 6], None));
}

#[test]
fn multicast_follows_the_chain_and_loops_back_unless_blocked() {
    let mut rig = usual();
    let head = hash(&mut rig, BROADCAST);
    let others = (0..).map(|low| [0xff12_601b, 0xffff_0000, 0, low]);
    let collides = { others }
        .find(|&mgid| hash(&mut rig, mgid) == head)
        .unwrap();
    write_group(&mut rig, 64, 0, collides, &[QPN[UD]]).unwrap();
    write_group(&mut rig, head, 64, BROADCAST, &[1 << 30 | QPN[UD]]).unwrap();
    rig.command(Opcode::READ_MCG, 0, head, 0).unwrap();
    assert_eq!(
        [0, 4].map(|offset| rig.host.load(OUTPUT + offset)),
        [64 << 6, 1]
    );
    let group = |mgid: [u32; 4]| Group {
        mgid: bytes(&mgid).try_into().unwrap(),
        members: vec![QPN[UD]],
    };
    assert_eq!(rig.card.groups(), [group(BROADCAST), group(collides)]);

    (0..4).for_each(|_| rig.post_receive(UD, 2088));
    let received = [BROADCAST, collides, [0xff00_0000; 4]].map(|mgid| {
        rig.send(UD, multicast(mgid));
        rig.card.statistics().datagrams_received
    });
    assert_eq!(received, [0, 1, 1]);
    // The same packet from the wire is not the QP's own.
    let (_, packet) = rig.host.packets.remove(0);
    rig.card.receive(&mut rig.host, 1, &packet);
    assert_eq!(rig.card.statistics().datagrams_received, 2);
    assert_eq!(rig.host.at(LANDING, 40), &packet[8..48]);
}

/// Two pages of 64 KiB in falling order, of which the region has the 128 bytes around the join.
pub fn register_large_pages(rig: &mut Rig) {
    let entries = [
        (4, 80 * 8),
        (0x10, 0x40),
        (0x14, 0x5_0001),
        (0x18, 0x40),
        (0x1c, 0x3_0001),
    ];
    rig.mailbox(Opcode::WRITE_MTT, 2, &entries).unwrap();
    let region = [
        (0, 0xf002_0d00),
        (8, 0x7700_0301),
        (0xc, 4),
        (0x14, 0x9_ffc0),
        (0x1c, 128),
        (0x30, 80 * 8),
        (0x38, 16),
    ];
    rig.mailbox(Opcode::SW2HW_MPT, 257, &region).unwrap();
}

pub fn from_large_pages() -> [u32; 20] {
    let mut wqe = unicast(PEER, 0x48);
    wqe[16..].copy_from_slice(&[128, 0x0003_0177, 0, 0x9_ffc0]);
    wqe
}

#[test]
fn a_region_takes_large_pages_and_a_tagged_key_and_holds_only_what_it_covers() {
    let mut rig = usual();
    register_large_pages(&mut rig);
    rig.host.at(BASE + 0x5_ffc0, 64).fill(1);
    rig.host.at(BASE + 0x3_0000, 64).fill(2);
    rig.send(UD, from_large_pages());
    assert_eq!(rig.host.packets[0].1[28..156], [[1; 64], [2; 64]].concat());
    let held = |rig: &Rig| {
        [0x5_e000, 0x5_f000, 0x3_0000, 0x3_1000]
            .map(|page| rig.card.holds(BASE + page, 4096).is_some())
    };
    assert_eq!(held(&rig), [false, true, true, false]);
    rig.command(Opcode::HW2SW_MPT, 1, 257, 0).unwrap();
    assert_eq!(held(&rig), [false; 4]);
}

#[test]
fn only_the_pro_has_the_reserved_key_and_blueflame() {
    for (profile, broken) in [(Profile::Cx3Pro, vec![]), (Profile::Cx3, vec![Rule::LKey])] {
        let mut rig = with_ud_qp(Config::new(profile));
        let mut wqe = unicast(PEER, 0x48);
        wqe[17] = 0x8000;
        rig.send(UD, wqe);
        assert_eq!(rig.broken(), broken);
    }
    let mut rig = with_ud_qp(Config::new(Profile::Cx3Pro));
    let mut wqe = unicast(PEER, 0x48);
    wqe[1] |= QPN[UD] << 8;
    rig.write_wqe(UD, wqe);
    let copy = rig.host.at(QP_RINGS[UD], 128).to_vec();
    for (offset, word) in (0..).step_by(8).zip(copy.as_chunks().0) {
        let register = (4 << 20) + UAR + 256 + offset;
        rig.card
            .bar_write(&mut rig.host, 2, register, 8, u64::from_le_bytes(*word));
    }
    assert_eq!(rig.host.packets.len(), 1);
}
