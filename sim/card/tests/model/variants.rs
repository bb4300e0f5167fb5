//! What only some cards and firmware do.

use std::time::Duration;

use mlx4_card::{
    Assignment, Config, Event, Fate, Opcode, Peer, PortState, Profile, Speed, Vpi,
    be::{get16, get32},
};

use crate::{
    host::bytes,
    rig::{ASSIGNMENT, EQ_RING, EQN, HCR, INPUT, LANDING, OUTPUT, Rig, TABLES},
};

fn output<const N: usize>(
    rig: &mut Rig,
    opcode: Opcode,
    in_mod: u32,
    offsets: [u64; N],
) -> [u32; N] {
    rig.command(opcode, 0, in_mod, 0).unwrap();
    offsets.map(|offset| rig.host.load(OUTPUT + offset))
}

fn with_intx(config: Config) -> Rig {
    let mut rig = Rig::new(config);
    rig.card.assign(&Assignment {
        msix: None,
        ..ASSIGNMENT
    });
    rig = rig.up();
    rig.inject(Event::LinkDown { port: 1 });
    assert!(rig.host.line);
    rig
}

#[test]
fn the_pro_answers_as_the_real_card_did() {
    let rig = &mut Rig::new(Config::new(Profile::Cx3Pro)).up();
    assert_eq!(
        output(rig, Opcode::QUERY_FW, 0, [0, 4, 8, 12]),
        [0x0606_0002, 0x1388_002a, 3, 4]
    );
    assert_eq!(
        output(rig, Opcode::QUERY_DEV_CAP, 0, [0x34, 0x40, 0x48, 0xb0]),
        [0x802f_0102, 0xeeff_1f9d, 0x2002_0009, 1]
    );
    assert_eq!(
        output(rig, Opcode::QUERY_FUNC, 0, [4, 8]),
        [28 << 16 | 156, 7]
    );
    assert_eq!(output(rig, Opcode::QUERY_ADAPTER, 0, [0x10]), [63 << 24]);
    assert_eq!(
        output(rig, Opcode::QUERY_MPT, 256, [0, 0xc]),
        [0x0086_0f80, 0x0302_0004]
    );
    assert_eq!(rig.command(Opcode::INIT_HCA, 0, 0, INPUT), Err(4));
    assert_eq!(rig.command(Opcode::UNMAP_ICM, 0, 1, 5 << 30), Err(1));
    assert_eq!(rig.broken().len(), 2);
}

#[test]
fn large_event_entries_have_their_fields_in_the_second_half() {
    let mut rig = Rig::new(Config::new(Profile::Cx3Pro));
    rig.slip = Some((Opcode::INIT_HCA, 0x58, 1 << 29));
    rig = rig.up();
    rig.command(Opcode::MAP_EQ, 0, EQN, 1 << 0xa).unwrap();
    rig.post(1 << 22 | 0x31, 0x1f, 0);
    rig.wait(Duration::from_millis(1));
    assert_eq!(
        [0, 32, 36, 40, 64, 124].map(|offset| rig.host.load(EQ_RING + offset)),
        [
            0xcccc_cccc,
            0x000a_0000,
            0x0031_1234,
            0x1f,
            0xcccc_cccc,
            0xeeee_eeee
        ]
    );
}

#[test]
fn the_pro_does_not_start_once_the_flash_semaphore_has_been_taken() {
    for (profile, outcome) in [(Profile::Cx3Pro, Err(0xff)), (Profile::Cx3, Ok(()))] {
        let mut rig = Rig::new(Config::new(profile));
        rig.read(0xf03fc);
        rig.write(0, 0xf03fc, 0);
        assert_eq!((rig.bring_up(), rig.read(0x1f020)), (outcome, 0));
        rig.reset();
        rig.wait(Duration::from_secs(1));
        rig.card.assign(&ASSIGNMENT);
        assert_eq!(rig.bring_up(), Ok(()));
    }
}

#[test]
fn one_connectx_2_is_cleared_through_bar_2() {
    let mut rig = with_intx(Config::new(Profile::Cx2Bar2));
    assert_eq!(
        output(&mut rig, Opcode::QUERY_FW, 0, [0x24, 0x28]),
        [0x1000, 1 << 30]
    );
    rig.write(0, 0xf0058, 1 << 5);
    assert_eq!((rig.broken().len(), rig.host.line), (1, true));
    rig.write(2, 0x1000, 1 << 5);
    assert!(!rig.host.line);
}

#[test]
fn the_intx_disable_bit_works_only_on_request() {
    for masks_intx in [false, true] {
        let mut rig = with_intx(Config {
            masks_intx,
            ..Config::default()
        });
        let levels = [0x406, 0x006].map(|command| {
            rig.card.config_write(&mut rig.host, 4, 2, command);
            rig.host.line
        });
        assert_eq!(levels, [!masks_intx, true]);
    }
}

#[test]
fn without_bus_mastering_the_card_is_silent_and_keeps_its_memory() {
    let mut rig = Rig::active(Profile::Cx3);
    rig.post_receive(1, 296);
    let before = (rig.events(), rig.host.messages);
    rig.post(4, 0, 0);
    rig.card.config_write(&mut rig.host, 4, 2, 2);
    rig.wait(Duration::from_millis(1));
    rig.arrive(0xffff, 0x8001_0000);
    rig.inject(Event::LinkDown { port: 1 });
    assert_eq!((rig.events(), rig.host.messages), before);
    assert!(rig.completion().is_none() && rig.card.holds(TABLES, 1).is_some());
}

#[test]
fn a_vpi_port_senses_its_peer_after_a_while() {
    let cases = [
        (Peer::InfiniBand, 1, PortState::Init),
        (Peer::Ethernet, 2, PortState::Down),
        (Peer::Automatic, 2, PortState::Init),
    ];
    for (peer, protocol, state) in cases {
        let mut config = Config::new(Profile::Cx3Pro);
        let sensing_time = Duration::from_secs(2);
        config.ports[0].vpi = Some(Vpi {
            peer,
            sensing_time,
            ..Vpi::default()
        });
        config.ports[1].ethernet = true;
        let mut rig = Rig::new(config).up();
        assert_eq!(
            output(&mut rig, Opcode::QUERY_PORT, 1, [0])[0] >> 24 & 0x7f,
            0x13
        );
        assert_eq!(
            output(&mut rig, Opcode::QUERY_PORT, 2, [0, 4, 8]),
            [0x1285_26ac, 0x080f_0377, 0x0200_7708]
        );
        let sensed = [0, 2].map(|seconds| {
            rig.wait(Duration::from_secs(seconds));
            rig.command(Opcode::SENSE_PORT, 0, 1, 0).unwrap();
            rig.read(HCR + 0x10)
        });
        assert_eq!(
            (sensed, rig.card.port(1).unwrap().state),
            ([0, protocol], state)
        );
    }
}

#[test]
fn a_link_trains_to_what_both_ends_allow() {
    let mut rig = Rig::new(Config::new(Profile::Cx3Pro)).up();
    // The active width, the active speed in both fields of PortInfo, and FDR10's own bit.
    for (lanes, speed, expected) in [
        (4, Speed::Fdr, [2, 4, 1, 0]),
        (4, Speed::Fdr10, [2, 4, 0, 1]),
        (12, Speed::Qdr, [2, 4, 0, 0]),
        (1, Speed::Sdr, [1, 1, 0, 0]),
    ] {
        rig.inject(Event::Partner {
            port: 1,
            lanes,
            speed,
        });
        rig.wait(Duration::from_secs(1));
        let [info, extended] =
            [0x15, 0xff90].map(|attribute| rig.ask(1, 1, attribute, &[]).unwrap().1);
        assert_eq!(
            [info[31], info[35] >> 4, info[62] >> 4, extended[15]],
            expected
        );
        assert_eq!(
            (get32(&info, 20), rig.card.port(1).unwrap().speed),
            (0x0251_4868, speed)
        );
    }
}

/// A directed-route Set of PortInfo, after two hops, that gives LID 8 and asks to register again.
fn assign_lid(rig: &mut Rig) {
    let mut packet = bytes(&[0xf002_ffff, 0x0048_ffff, 0x6400_ffff, 0, 0, 0, 0]);
    let mut mad = [0; 260];
    mad[..8].copy_from_slice(&[1, 0x81, 1, 2, 0, 0, 2, 2]);
    (mad[17], mad[64 + 17], mad[64 + 51]) = (0x15, 8, 0x80);
    (mad[64 + 8], mad[64 + 9]) = (0xfe, 0x80);
    packet.extend(mad);
    mlx4_card::seal(&mut packet);
    rig.card.receive(&mut rig.host, 1, &packet);
}

#[test]
fn secure_host_firmware_answers_the_manager_itself_after_mad_demux() {
    let mut rig = Rig::new(Config {
        secure_host: true,
        ..Config::new(Profile::Cx3Pro)
    })
    .up();
    rig.command(Opcode::MAP_EQ, 0, EQN, 1 << 0x1d).unwrap();
    rig.post_receive(0, 296);
    assign_lid(&mut rig);
    assert_eq!(
        (rig.card.port(1).unwrap().lid, rig.host.packets.len()),
        (0, 0)
    );

    rig.command(Opcode::MAD_DEMUX, 2, 1, 0).unwrap();
    assert!(
        [0x10, 0x20, 0x40, 0x70]
            .iter()
            .all(|offset| rig.host.load(OUTPUT + offset) != 0)
    );
    rig.command(Opcode::MAD_DEMUX, 0, 1, OUTPUT).unwrap();
    assign_lid(&mut rig);
    let (fate, reply) = rig.host.packets.remove(0);
    assert_eq!(
        (fate, &reply[28..36], reply[28 + 194]),
        (Fate::Wire, &[1, 0x81, 1, 0x81, 0x80, 0, 2, 2][..], 1)
    );
    // The event has the new LID, and says that it has changed and that clients must register.
    assert_eq!(
        [0, 8, 12].map(|offset| rig.host.load(EQ_RING + offset)),
        [0x001d_0015, 8, 0xc]
    );
    assert_eq!(rig.completion(), None);

    rig.send(0, Rig::smp_wqe());
    assert_eq!(rig.host.packets[0].0, Fate::Discarded);
    assert_eq!(rig.ask(1, 2, 0x16, &[]), Err(0x30));
}

#[test]
fn a_bmc_receives_once_the_driver_has_written_the_entry_that_it_asked_for() {
    let mut rig = Rig::new(Config::new(Profile::Cx3Pro)).up();
    rig.inject(Event::BmcRequest {
        port: 2,
        group: 9,
        join: true,
    });
    rig.command(Opcode::MAP_EQ, 0, EQN, 1 << 0x1a).unwrap();
    assert_eq!(rig.events(), [0x001a_0000]);
    assert_eq!(
        output(&mut rig, Opcode::GET_OP_REQ, 0, [0x18, 0x24]),
        [0x26, 0x4000_0001]
    );
    let entry = rig.host.at(OUTPUT + 0x20, 64).to_vec();
    rig.host.at(INPUT, 16).copy_from_slice(&entry[16..32]);
    rig.command(Opcode::MGID_HASH, 1, 0, INPUT).unwrap();
    let index = rig.read(HCR + 0x10) & 0xffff;
    assert!(!rig.card.bmc_receives(2, 9));
    rig.host.at(INPUT, 64).copy_from_slice(&entry);
    rig.command(Opcode::WRITE_MCG, 0, index, INPUT).unwrap();
    assert_eq!(
        (rig.card.bmc_receives(2, 9), rig.card.bmc_requests_waiting()),
        (true, 1)
    );
    rig.command(Opcode::GET_OP_REQ, 1, 0, 0).unwrap();
    assert_eq!(rig.card.bmc_requests_waiting(), 0);
}

#[test]
fn set_node_renames_the_node_and_raises_trap_144() {
    let name = [(0, u32::from_be_bytes(*b"oak\0"))];
    assert_eq!(
        Rig::active(Profile::Cx1).mailbox(Opcode::SET_NODE, 1, &name),
        Err(2)
    );
    let mut rig = Rig::active(Profile::Cx3);
    rig.post_receive(0, 296);
    rig.mailbox(Opcode::SET_NODE, 1, &name).unwrap();
    assert_eq!(rig.ask(1, 1, 0x10, &[]).unwrap().1[..5], *b"oak\0\0");
    let trap = rig.host.at(LANDING + 40, 256);
    // The number, OtherLocalChanges, and the change flag for NodeDescription.
    assert_eq!([68, 78, 84].map(|offset| get16(trap, offset)), [144, 1, 1]);
}

#[test]
fn a_trap_may_have_any_source_qp() {
    let mut rig = Rig::active(Profile::Cx3);
    for (qp, source_qp) in [(0, 0x40), (1, 0)] {
        rig.post_receive(qp.into(), 296);
        rig.inject(Event::Trap {
            port: 1,
            qp,
            source_qp,
        });
        let completion = rig.completion().unwrap();
        assert_eq!(
            [0, 2, 3].map(|word| completion[word]),
            [64 + 2 * u32::from(qp), source_qp, 0]
        );
    }
}

#[test]
fn one_port_may_refuse_what_the_other_allows() {
    let mut config = Config::default();
    config.ports[1].refuses_init = true;
    config.ports[0].refuses_sl_to_vl = true;
    let mut rig = Rig::new(config).up();
    assert_eq!(rig.command(Opcode::INIT_PORT, 0, 2, 0), Err(3));
    assert_eq!(rig.ask(1, 1, 0x17, &[]), Err(3));
    assert_eq!(rig.command(Opcode::MAD_IFC, 3, 2, INPUT), Ok(()));
}

#[test]
fn a_slow_command_works_in_the_end() {
    let mut rig = Rig::powered();
    rig.card.add_fault("cmd=NOP:delay=59.5".parse().unwrap());
    rig.post(0x31, 0, 0);
    let idle = [59, 1].map(|seconds| {
        rig.wait(Duration::from_secs(seconds));
        rig.is_idle()
    });
    assert_eq!((idle, rig.read(HCR + 0x18) >> 24), ([false, true], 0));
}
