//! A broken driver gets violations, never a panic of the model.

use mlx4_card::{Opcode, Profile};
use proptest::prelude::*;

use crate::{
    datagrams::{self, UD},
    rig::{CQN, EQN, INPUT, QPN, Rig},
};

/// Small numbers, single bits and all ones reach further than random words do.
fn word() -> impl Strategy<Value = u32> {
    prop_oneof![
        0..0x200_u32,
        (0..32_u32).prop_map(|bit| 1_u32 << bit),
        Just(u32::MAX),
        any::<u32>()
    ]
}

fn opcode() -> impl Strategy<Value = Opcode> {
    prop_oneof![4 => 0x003..0x05b_u16, 1 => 0xff6..=0xfff_u16].prop_map(Opcode)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_wrong_word_in_the_bring_up(
        opcode in prop::sample::select(vec![Opcode::MAP_ICM, Opcode::INIT_HCA, Opcode::SW2HW_MPT, Opcode::SW2HW_EQ, Opcode::SW2HW_CQ, Opcode::RST2INIT_QP]),
        index in prop_oneof![0..16_u64, 0..76_u64],
        value in word(),
    ) {
        let mut rig = Rig::powered();
        rig.slip = Some((opcode, 4 * index, value));
        let refused = rig.bring_up().is_err();
        prop_assert_eq!(refused, !rig.broken().is_empty());
        rig.send(0, Rig::smp_wqe());
        rig.broken();
    }

    #[test]
    fn any_command_ends(
        opcode in opcode(),
        op_mod in prop_oneof![Just(0), 0..8_u32],
        in_mod in prop_oneof![prop::sample::select(vec![1, EQN, CQN, QPN[0], 257]), word()],
        in_param in prop_oneof![Just(INPUT), Just(u64::MAX), any::<u64>()],
        mailbox in prop::collection::vec(word(), 128),
    ) {
        let mut rig = Rig::active(Profile::Cx3);
        rig.host.store(INPUT, &mailbox);
        prop_assert_ne!(rig.command(opcode, op_mod, in_mod, in_param), Err(0xff));
        rig.broken();
    }

    #[test]
    fn any_get_or_set_is_answered(
        class in prop::sample::select(vec![0x01, 0x81, 0x04]),
        method in 1..=2_u8,
        attribute in 0..0x20_u16,
        data in prop::collection::vec(prop_oneof![0..5_u8, any::<u8>()], 64),
    ) {
        prop_assert!(Rig::active(Profile::Cx3).ask(class, method, attribute, &data).is_ok());
    }

    #[test]
    fn a_datagram_with_a_wrong_word_is_either_sent_or_reported(index in 1..20_usize, value in word()) {
        let mut rig = datagrams::with_ud_qp(Default::default());
        let mut wqe = datagrams::unicast(0x30, 0x48);
        wqe[index] = value;
        rig.send(UD, wqe);
        prop_assert_eq!(rig.host.packets.len() + rig.broken().len(), 1);
    }

    #[test]
    fn a_wqe_with_a_wrong_word_is_either_sent_or_reported(index in 1..18_usize, value in word()) {
        let mut rig = Rig::active(Profile::Cx3);
        let mut wqe = Rig::smp_wqe();
        wqe[index] = value;
        rig.send(0, wqe);
        prop_assert_eq!(rig.host.packets.len() + rig.broken().len(), 1);
    }
}
