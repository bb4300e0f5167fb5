//! Sends, receives, completions and interrupts.

use std::time::Duration;

use mlx4_card::{Assignment, Config, Counter, Event, Fate, Opcode, Profile, be::get16};

use crate::{
    host::bytes,
    rig::{ASSIGNMENT, CQN, LANDING, LID, LKEY, OUTPUT, PAYLOAD, QPN, Rig},
};

const QKEY: u32 = 0x8001_0000;

/// For QP1 of `lid`, with path bits 0x7f as the source.
fn gsi_wqe(lid: u16) -> [u32; 18] {
    let mut wqe = Rig::smp_wqe();
    let lid = u32::from(lid);
    wqe[2..12].copy_from_slice(&[
        0xc,
        lid << 16,
        0x8000_001c,
        0x0002_0000 | lid,
        0x0048_007f,
        0x6400_ffff,
        1,
        0,
        QKEY,
        1,
    ]);
    wqe
}

#[test]
fn an_smp_leaves_with_its_headers_its_payload_and_the_icrc() {
    let mut rig = Rig::powered().up();
    rig.host.at(PAYLOAD, 256).fill(0x5a);
    rig.send(0, Rig::smp_wqe());
    let mut expected = bytes(&[0xf002_ffff, 0x0048_ffff, 0x6400_ffff, 0, 0, 0, 0]);
    expected.extend([0x5a; 256]);
    // zlib's CRC-32 of the above with byte 12 as 0xff.
    expected.extend(u32::to_le_bytes(0x2c08_2dd2));
    assert_eq!(rig.host.packets, [(Fate::Wire, expected)]);
    let completion = rig.completion().unwrap();
    assert_eq!(
        (completion[0], completion[6] >> 16, completion[7] & 0xff),
        (QPN[0], 0, 0x4a)
    );
}

#[test]
fn qp1_sends_only_from_an_active_port_and_the_card_supplies_the_source_lid() {
    let mut rig = Rig::powered().up();
    rig.send(1, gsi_wqe(0x30));
    rig.inject(Event::Activate {
        port: 1,
        lid: LID,
        sm_lid: 1,
    });
    rig.send(1, gsi_wqe(0x30));
    rig.post_receive(1, 296);
    rig.send(1, gsi_wqe(LID));
    let seen: Vec<_> = rig
        .host
        .packets
        .iter()
        .map(|(fate, packet)| (*fate, get16(packet, 6)))
        .collect();
    assert_eq!(
        seen,
        [
            (Fate::Discarded, 0),
            (Fate::Wire, LID),
            (Fate::Loopback, LID)
        ]
    );
    assert_eq!(rig.card.statistics().receives, 1);
    assert_eq!(rig.card.true_count(&mut rig.host, 1, Counter::XmitData), 72);
}

#[test]
fn a_received_mad_follows_a_junk_grh_area_and_its_cqe_has_the_sender() {
    let mut rig = Rig::active(Profile::Cx3);
    rig.inject(Event::SetPKey {
        port: 1,
        index: 5,
        key: 0x8123,
    });
    rig.post_receive(1, 296);
    rig.arrive(0x0123, QKEY);
    let completion = rig.completion().unwrap();
    assert_eq!(completion[..4], [QPN[1], 5, 0x48, 0x5000_0030]);
    assert_eq!((completion[5], completion[7] & 0xff), (296, 1));
    assert_ne!(rig.host.load(LANDING), 0);
    assert!(rig.host.at(LANDING + 40, 256).iter().copied().eq(0..=255));
}

#[test]
fn wrong_keys_and_damaged_packets_are_dropped_and_counted() {
    let mut rig = Rig::active(Profile::Cx3);
    rig.inject(Event::SetPKey {
        port: 1,
        index: 0,
        key: 0x7fff,
    });
    rig.post_receive(1, 296);
    // Two limited members may not talk.
    rig.arrive(0x7fff, QKEY);
    rig.arrive(0x8123, QKEY);
    rig.arrive(0xffff, 1);
    rig.send(0, Rig::smp_wqe());
    let (_, mut packet) = rig.host.packets.remove(0);
    packet[100] ^= 1;
    for length in 0..=packet.len() {
        rig.card.receive(&mut rig.host, 1, &packet[..length]);
    }
    assert_eq!(rig.card.statistics().receives, 0);
    assert_eq!(
        rig.card.true_count(&mut rig.host, 1, Counter::RcvErrors),
        289
    );
    assert_eq!(rig.ask(1, 1, 0x15, &[]).unwrap().1[46..50], [0, 2, 0, 1]);
}

#[test]
fn the_rings_run_past_the_16_bit_counters() {
    let mut rig = Rig::active(Profile::Cx3);
    for count in 0..66_000 {
        rig.post_receive(1, 296);
        rig.send(1, gsi_wqe(LID));
        rig.host.packets.clear();
        for opcode in [0x4a, 0x01] {
            let completion = rig.completion().unwrap();
            assert_eq!(
                (completion[6] >> 16, completion[7] & 0x7f),
                (count & 0xffff, opcode)
            );
        }
    }
    rig.command(Opcode::QUERY_QP, 0, QPN[1], 0).unwrap();
    assert_eq!(rig.host.load(OUTPUT + 8 + 0xb4), 464 << 16 | 464);
    rig.command(Opcode::QUERY_CQ, 0, CQN, 0).unwrap();
    assert_eq!(rig.host.load(OUTPUT + 0x2c), 132_000);
}

#[test]
fn the_card_may_send_before_the_doorbell() {
    let mut rig = Rig::powered().up();
    rig.write_wqe(0, Rig::smp_wqe());
    rig.card.prefetch(&mut rig.host);
    assert_eq!(rig.host.packets.len(), 1);
    rig.ring(0);
    assert_eq!(rig.host.packets.len(), 1);
}

#[test]
fn a_region_with_pages_is_read_through_its_mtts() {
    let mut rig = Rig::powered().up();
    let entries = [
        (4, 80 * 8),
        (0x10, 0x40),
        (0x14, 0x6001),
        (0x18, 0x40),
        (0x1c, 0x5001),
    ];
    rig.mailbox(Opcode::WRITE_MTT, 2, &entries).unwrap();
    let region = [
        (0, 0x500),
        (8, 257),
        (0xc, 4),
        (0x14, 0x7000),
        (0x1c, 0x2000),
        (0x30, 80 * 8),
        (0x38, 12),
    ];
    rig.mailbox(Opcode::SW2HW_MPT, 257, &region).unwrap();
    rig.host.at(LANDING + 0xf80, 128).fill(1);
    rig.host.at(PAYLOAD, 128).fill(2);
    let mut wqe = Rig::smp_wqe();
    wqe[13..16].copy_from_slice(&[LKEY + 0x100, 0, 0x7f80]);
    rig.send(0, wqe);
    assert_eq!(
        rig.host.packets[0].1[28..284],
        [[1; 128], [2; 128]].concat()
    );
}

#[test]
fn arming_is_one_shot_and_catches_up() {
    let mut rig = Rig::powered().up();
    rig.arm_cq(1);
    (0..2).for_each(|_| rig.send(0, Rig::smp_wqe()));
    assert_eq!((rig.events(), rig.host.messages), (vec![0], 1));
    // The CQ has entries waiting, so it fires at once; the EQ is not armed.
    rig.arm_cq(2);
    assert_eq!((rig.events(), rig.host.messages), (vec![0, 0], 1));
    rig.arm_eq(1);
    assert_eq!(rig.host.messages, 2);
}

#[test]
fn an_interrupt_may_overtake_its_eqe() {
    let mut rig = Rig::new(Config {
        early_interrupt_every: 1,
        ..Config::default()
    })
    .up();
    rig.inject(Event::LinkDown { port: 1 });
    assert_eq!((rig.events(), rig.host.messages), (vec![], 1));
    rig.arm_eq(0);
    assert_eq!((rig.events(), rig.host.messages), (vec![0x0009_0001], 2));
}

#[test]
fn intx_is_held_until_it_is_cleared() {
    let mut rig = Rig::powered();
    rig.card.assign(&Assignment {
        msix: None,
        ..ASSIGNMENT
    });
    rig = rig.up();
    rig.inject(Event::LinkDown { port: 1 });
    rig.arm_eq(1);
    rig.wait(Duration::from_secs(1));
    assert!(rig.host.line);
    rig.command(Opcode::QUERY_ADAPTER, 0, 0, 0).unwrap();
    assert_eq!(rig.host.load(OUTPUT + 0x10) >> 24, 37);
    rig.write(0, 0xf0058, 1 << 5);
    assert!(!rig.host.line);
}

#[test]
fn a_masked_vector_is_sent_once_it_is_unmasked() {
    let mut rig = Rig::powered().up();
    rig.write(0, 0x7c00c, 1 << 24);
    rig.inject(Event::LinkDown { port: 1 });
    assert_eq!((rig.host.messages, rig.read(0x7d000)), (0, 1 << 24));
    rig.write(0, 0x7c00c, 0);
    assert_eq!((rig.host.messages, rig.read(0x7d000)), (1, 0));
}
