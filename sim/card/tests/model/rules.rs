//! Every rule fires, and is the first to.

use std::time::Duration;

use mlx4_card::{Config, Event, Opcode, Profile, Rule, Vpi};

use crate::{
    datagrams::{self, BROADCAST, UD, hash, write_group},
    rig::{ASSIGNMENT, CQN, EQN, HCR, INPUT, LKEY, MTTS, QP_RINGS, QPN, RECORDS, Rig, Slip, UAR},
};

fn running(action: impl FnOnce(&mut Rig)) -> Rig {
    let mut rig = Rig::active(Profile::Cx3);
    assert_eq!(rig.broken(), []);
    action(&mut rig);
    rig
}

fn refused(opcode: Opcode, op_mod: u32, in_mod: u32, in_param: u64) -> Rig {
    running(|rig| assert!(rig.command(opcode, op_mod, in_mod, in_param).is_err()))
}

fn slipping(slip: Slip) -> Rig {
    let mut rig = Rig::powered();
    rig.slip = Some(slip);
    assert!(rig.bring_up().is_err(), "{slip:x?} was accepted");
    rig
}

/// Sends an SMP with one wrong word. It must fail with an error CQE, and not leave.
fn sending(index: usize, word: u32) -> Rig {
    running(|rig| {
        let mut wqe = Rig::smp_wqe();
        wqe[index] = word;
        rig.send(0, wqe);
        assert_eq!(rig.completion().unwrap()[7] & 0x5f, 0x5e);
        assert_eq!(rig.host.packets, []);
    })
}

fn with_ud_qp(action: impl FnOnce(&mut Rig)) -> Rig {
    running(|rig| {
        rig.start_qp(UD).unwrap();
        action(rig);
    })
}

/// The same for a datagram.
fn sending_datagram(index: usize, word: u32) -> Rig {
    with_ud_qp(|rig| {
        let mut wqe = datagrams::unicast(0x30, 0x48);
        wqe[index] = word;
        rig.send(UD, wqe);
        assert_eq!(rig.completion().unwrap()[7] & 0x5f, 0x5e);
        assert_eq!(rig.host.packets, []);
    })
}

fn starting_ud_qp(slip: Slip) -> Rig {
    running(|rig| {
        rig.slip = Some(slip);
        assert!(rig.start_qp(UD).is_err(), "{slip:x?} was accepted");
    })
}

/// Writes the broadcast group's entry, `beside` entries from its hash.
fn attaching(beside: u32, next: u32, members: &[u32]) -> Rig {
    with_ud_qp(|rig| {
        let index = hash(rig, BROADCAST) ^ beside;
        assert!(write_group(rig, index, next, BROADCAST, members).is_err());
        assert_eq!(rig.card.groups(), []);
    })
}

fn after_a_lap(action: impl FnOnce(&mut Rig)) -> Rig {
    running(|rig| {
        (0..32).for_each(|_| rig.send(0, Rig::smp_wqe()));
        assert_eq!(rig.broken(), []);
        action(rig);
    })
}

fn after_a_reset(action: impl FnOnce(&mut Rig)) -> Rig {
    running(|rig| {
        rig.reset();
        rig.wait(Duration::from_secs(1));
        action(rig);
        rig.read(HCR);
    })
}

/// Ways to break a rule. The match makes a new rule need one.
fn provoke(rule: Rule) -> Vec<Rig> {
    match rule {
        Rule::ConfigGateway => vec![
            running(|rig| _ = rig.card.config_read(&mut rig.host, 0x58, 4)),
            running(|rig| rig.card.config_write(&mut rig.host, 0x5e, 2, 0)),
        ],
        Rule::AccessDuringReset => vec![running(|rig| {
            rig.reset();
            rig.read(HCR);
        })],
        Rule::FlashUpdate => vec![running(|rig| {
            rig.inject(Event::FlashUpdate(true));
            rig.reset();
        })],
        Rule::AreaAlignment => {
            let mut rig = Rig::powered();
            assert!(rig.map(Opcode::MAP_FA, &[(0, 0x80_1000, 0)]).is_ok());
            assert!(rig.map(Opcode::MAP_FA, &[(0, 0x80_2000, 1)]).is_err());
            vec![rig]
        }
        Rule::AddressVector => [
            (4, 0x0200_0004),
            (5, 0),
            (5, 0xc000),
            (6, 0x0b00),
            (12, 0xff_ffff),
        ]
        .map(|(index, word)| sending_datagram(index, word))
        .into(),
        Rule::MessageLength => vec![sending_datagram(16, 2049)],
        Rule::Multicast => vec![
            attaching(1, 0, &[QPN[UD]]),
            attaching(0, 64, &[QPN[UD]]),
            attaching(0, 64, &[]),
            attaching(0, 0, &[QPN[UD]; 2]),
            attaching(0, 0, &[QPN[1]]),
            attaching(0, 0, &[72, 73, 74, 75, 76, 77, 78, 79, 80]),
        ],
        Rule::PortSensing => {
            let mut config = Config::default();
            config.ports[0].vpi = Some(Vpi::default());
            let mut rig = Rig::new(config).up();
            assert!(rig.command(Opcode::SENSE_PORT, 0, 1, 0).is_err());
            vec![rig, refused(Opcode::SENSE_PORT, 0, 1, 0)]
        }
        Rule::MemoryDecoding => vec![
            after_a_reset(|_| ()),
            after_a_reset(|rig| rig.card.config_write(&mut rig.host, 4, 2, 6)),
        ],
        Rule::BusMaster => vec![running(|rig| {
            rig.card.config_write(&mut rig.host, 4, 2, 2);
            rig.send(0, Rig::smp_wqe());
        })],
        Rule::RegisterAccess => vec![
            running(|rig| _ = rig.read(0xf0058)),
            running(|rig| rig.card.bar_write(&mut rig.host, 0, HCR, 8, 0)),
            running(|rig| rig.write(2, UAR + 0x20, CQN)),
        ],
        Rule::DmaAddress => vec![slipping((Opcode::MAP_FA, 8, 0)), sending(14, 0)],
        Rule::CommandBusy => vec![running(|rig| (0..2).for_each(|_| rig.post(0x31, 0, 0)))],
        Rule::CommandToggle => vec![running(|rig| {
            let last = rig.read(HCR + 0x18);
            rig.write(0, HCR + 0x18, last & 1 << 21 | 1 << 23 | 0x31);
        })],
        Rule::CommandEvent => vec![running(|rig| {
            rig.post(1 << 22 | 0x31, 0, 0);
            rig.wait(Duration::from_millis(1));
        })],
        Rule::CommandOrder => vec![
            refused(Opcode::UNMAP_FA, 0, 0, 0),
            refused(Opcode::RUN_FW, 0, 0, 0),
            refused(Opcode::GET_OP_REQ, 0, 0, 0),
            refused(Opcode::GET_OP_REQ, 1, 0, 0),
        ],
        Rule::CommandParameter => vec![
            refused(Opcode::INIT_PORT, 0, 3, 0),
            slipping((Opcode::INIT_HCA, 0, 0)),
            slipping((Opcode::INIT_HCA, 0x58, 1 << 30)),
            slipping((Opcode::INIT_HCA, 0xd8, 0x0800_0007)),
        ],
        Rule::MailboxAlignment => vec![refused(Opcode::SET_PORT, 0, 1, INPUT + 256)],
        Rule::PageList => vec![
            slipping((Opcode::MAP_FA, 12, 0x40_0000 | 11)),
            slipping((Opcode::MAP_ICM_AUX, 12, 0x80_0000)),
        ],
        Rule::AreaSize => vec![
            slipping((Opcode::MAP_FA, 12, 0x80_0000 | 10)),
            slipping((Opcode::MAP_ICM_AUX, 12, 0x100_0000 | 10)),
        ],
        Rule::IcmLayout => vec![
            slipping((Opcode::INIT_HCA, 0x34, 0x1007)),
            slipping((Opcode::INIT_HCA, 0x64, 0)),
            slipping((Opcode::INIT_HCA, 0x64, 0x10_0000)),
        ],
        Rule::IcmBacking => vec![
            refused(Opcode::UNMAP_ICM, 0, 1, 2 << 30),
            {
                // The same for a QP, whose tag does not count.
                let mut rig = Rig::powered();
                rig.slip = Some((Opcode::INIT_HCA, 0x34, 0xe_0009));
                rig = rig.up();
                assert_eq!(rig.command(Opcode::QUERY_QP, 0, 0x1000 + 255, 0), Ok(()));
                assert_eq!(
                    rig.command(Opcode::RST2INIT_QP, 0, 0x1000 + 256, INPUT),
                    Err(0x0c)
                );
                rig
            },
            {
                // Its context has memory behind it, but its cMPT has none.
                let mut rig = Rig::powered();
                rig.slip = Some((Opcode::INIT_HCA, 0x54, 0x2_0009));
                rig = rig.up();
                assert_eq!(rig.command(Opcode::SW2HW_CQ, 0, 300, INPUT), Err(0x0c));
                rig
            },
        ],
        Rule::IndexRange => vec![
            refused(Opcode::SW2HW_EQ, 0, 27, INPUT),
            refused(Opcode::SW2HW_CQ, 0, 256, INPUT),
            refused(Opcode::RST2INIT_QP, 0, 0x5a_0020, INPUT),
            refused(Opcode::SW2HW_SRQ, 0, 63, INPUT),
            refused(Opcode::READ_MCG, 0, 128, 0),
            slipping((Opcode::SW2HW_MPT, 0xc, 3)),
            slipping((Opcode::SW2HW_EQ, 0x1c, 32)),
        ],
        Rule::ObjectLifetime => vec![
            refused(Opcode::HW2SW_CQ, 1, CQN, 0),
            refused(Opcode::HW2SW_EQ, 1, EQN, 0),
            refused(Opcode::SW2HW_MPT, 0, 256, INPUT),
            with_ud_qp(|rig| assert!(rig.command(Opcode::TO_RST_QP, 2, 72, 0).is_err())),
        ],
        Rule::MttEntry => vec![
            slipping((Opcode::SW2HW_EQ, 0x1c, 99 * 8)),
            with_ud_qp(|rig| {
                datagrams::register_large_pages(rig);
                rig.host.store(MTTS + 81 * 8 + 4, &[0x4_0001]);
                rig.send(UD, datagrams::from_large_pages());
            }),
        ],
        Rule::UarPage => vec![
            slipping((Opcode::SW2HW_CQ, 0xc, 6 << 24 | 127)),
            running(|rig| rig.write(2, UAR + 0x1014, QPN[0] << 8)),
        ],
        Rule::DoorbellRecord => vec![
            slipping((Opcode::SW2HW_CQ, 0x3c, RECORDS as u32 + 4)),
            running(|rig| {
                (0..17).for_each(|_| rig.post_receive(1, 296));
                rig.arrive(0xffff, 0x8001_0000);
            }),
        ],
        Rule::QpState => vec![
            refused(Opcode::RTR2RTS_QP, 0, QPN[0], INPUT),
            running(|rig| rig.write(2, UAR + 0x14, 65 << 8)),
        ],
        Rule::QpContext => vec![
            slipping((Opcode::RST2INIT_QP, 8, 0x0003_1800)),
            slipping((Opcode::RST2INIT_QP, 0x10, 0xab20_2300)),
            starting_ud_qp((Opcode::RST2INIT_QP, 8, 0x0007_1800)),
            starting_ud_qp((Opcode::RST2INIT_QP, 0x20, 128)),
            starting_ud_qp((Opcode::INIT2RTR_QP, 0x10, 0x0b20_2b00)),
            starting_ud_qp((Opcode::RTR2RTS_QP, 0, 0x10)),
        ],
        Rule::ScheduleQueue => vec![
            slipping((Opcode::INIT2RTR_QP, 0x40, 0x7f00_0000)),
            starting_ud_qp((Opcode::INIT2RTR_QP, 0x40, 0)),
        ],
        Rule::LKey => vec![
            sending(13, LKEY.rotate_right(8)),
            sending(13, LKEY | 1),
            slipping((Opcode::SW2HW_MPT, 8, LKEY)),
        ],
        Rule::Protection => [(0xc, 5), (0x18, 0)]
            .map(|(offset, word)| {
                let mut rig = Rig::powered();
                rig.slip = Some((Opcode::SW2HW_MPT, offset, word));
                rig = rig.up();
                rig.send(0, Rig::smp_wqe());
                rig
            })
            .into(),
        Rule::OwnerBit => vec![after_a_lap(|rig| {
            rig.host.store(QP_RINGS[0], &Rig::smp_wqe());
            rig.ring(0);
        })],
        Rule::Stamp => vec![after_a_lap(|rig| {
            rig.host.store(QP_RINGS[0] + 16 * 128 + 64, &[0x8000_0004]);
            rig.send(0, Rig::smp_wqe());
        })],
        Rule::WqeFormat => vec![
            sending(0, 0xb),
            sending(1, 9),
            sending(4, 0x8000_0030),
            sending(12, 0),
            sending(16, !0),
            sending_datagram(0, 8),
            sending_datagram(1, 3),
            sending_datagram(16, 0),
        ],
        Rule::MlxSegment => vec![
            sending(2, 0x0001_000c),
            sending(2, 0x0003_010c),
            sending(3, 0x0001_0000),
        ],
        Rule::PacketHeader => vec![
            sending(5, 0x0002_ffff),
            sending(6, 0x0047_ffff),
            sending(7, 0x0400_ffff),
            sending(11, QPN[0]),
        ],
        Rule::ReceiveBuffer => vec![running(|rig| {
            rig.post_receive(1, 256);
            rig.arrive(0xffff, 0x8001_0000);
        })],
        Rule::Overflow => vec![
            running(|rig| (0..65).for_each(|_| rig.send(0, Rig::smp_wqe()))),
            running(|rig| {
                (0..64).for_each(|_| {
                    rig.inject(Event::Activate {
                        port: 1,
                        lid: 8,
                        sm_lid: 1,
                    })
                })
            }),
        ],
        Rule::ConsumerCount => vec![running(|rig| rig.arm_eq(5))],
        Rule::ArmSequence => vec![
            running(|rig| rig.arm_cq(0)),
            running(|rig| {
                rig.arm_cq(1);
                rig.send(0, Rig::smp_wqe());
                rig.arm_eq(2);
                rig.arm_cq(1);
            }),
        ],
        Rule::Interrupt => vec![
            running(|rig| rig.write(0, 0xf005c, 1 << 5)),
            slipping((Opcode::SW2HW_EQ, 0x14, 128)),
            running(|rig| {
                rig.card.assign(&mlx4_card::Assignment {
                    msix: Some(Default::default()),
                    ..ASSIGNMENT
                });
                rig.arm_eq(0);
            }),
        ],
        Rule::MadDetails => vec![running(|rig| {
            rig.host.store(INPUT, &[0x0101_0101]);
            rig.host.store(INPUT + 0x100, &[QPN[0]]);
            assert!(rig.command(Opcode::MAD_IFC, 4, 1, INPUT).is_err());
        })],
        Rule::EthernetPort => {
            let mut config = Config::default();
            config.ports[1].ethernet = true;
            let mut rig = Rig::new(config).up();
            assert!(rig.command(Opcode::INIT_PORT, 0, 2, 0).is_err());
            vec![rig]
        }
        Rule::NotModelled => vec![
            starting_ud_qp((Opcode::RST2INIT_QP, 8, 0x1800)),
            sending_datagram(2, 0x3c),
        ],
    }
}

#[test]
fn every_rule_fires() {
    for &rule in Rule::ALL {
        let rigs = provoke(rule);
        assert!(!rigs.is_empty());
        for (way, mut rig) in rigs.into_iter().enumerate() {
            let violations = std::mem::take(&mut rig.host.violations);
            assert_eq!(
                violations.first().map(|first| first.rule),
                Some(rule),
                "way {way}: {violations:?}"
            );
            assert!(violations[0].to_string().contains(rule.name()));
        }
    }
}
