//! The reset, the command register, and everything that a test can make go wrong.

use std::time::Duration;

use mlx4_card::{CommandFault, Config, Effect, Event, Opcode, Profile, Rule, Trigger};

use crate::rig::{ASSIGNMENT, CQ_RING, HCR, INPUT, OUTPUT, QPN, Rig, TABLES};

fn nop(rig: &mut Rig) -> Result<(), u8> {
    rig.command(Opcode::NOP, 0, 0, 0)
}

fn vendor(rig: &mut Rig) -> u32 {
    rig.card.config_read(&mut rig.host, 0, 2)
}

fn with_fault(spec: &str) -> Rig {
    let mut rig = Rig::powered().up();
    rig.card.add_fault(spec.parse().unwrap());
    rig
}

#[test]
fn a_late_reset_answers_at_first_and_then_loses_config_space_but_not_ownership() {
    let mut rig = Rig::new(Config {
        reset_delay: Duration::from_millis(50),
        ..Config::default()
    })
    .up();
    assert_eq!(
        [0x8069c, 0x8069c, 0xf03fc, 0xf03fc].map(|semaphore| rig.read(semaphore)),
        [0, 1, 0, 1]
    );
    rig.reset();
    let vendors = [0, 100, 900].map(|milliseconds| {
        rig.wait(Duration::from_millis(milliseconds));
        vendor(&mut rig)
    });
    assert_eq!(vendors, [0x15b3, 0xffff, 0x15b3]);
    assert_eq!(
        [0x04, 0x1c, 0x9f].map(|offset| rig.card.config_read(&mut rig.host, offset, 1)),
        [0; 3]
    );
    rig.card.assign(&ASSIGNMENT);
    assert_eq!(
        [0x8069c, 0xf03fc, HCR + 0x18].map(|register| rig.read(register)),
        [1, 0, 0x2645_1463]
    );
    rig.completions = 0;
    assert_eq!(rig.bring_up(), Ok(()));
}

#[test]
fn a_card_that_was_left_running_needs_a_reset() {
    let mut rig = Rig::new(Config {
        left_running: true,
        ..Config::default()
    });
    assert_eq!(
        (rig.bring_up(), rig.broken()),
        (Err(4), vec![Rule::CommandOrder])
    );
}

#[test]
fn a_posted_command_first_reads_as_not_posted() {
    let mut rig = Rig::powered();
    rig.post(0x31, 0, 0);
    let go_and_toggle = [0, 5, 5].map(|microseconds| {
        rig.wait(Duration::from_micros(microseconds));
        rig.read(HCR + 0x18) >> 21 & 5
    });
    assert_eq!(go_and_toggle, [0, 5, 1]);
}

#[test]
fn the_auxiliary_area_is_what_real_cards_asked_for() {
    let mut rig = Rig::powered();
    rig.mailbox(Opcode::MAP_FA, 1, &[(8, 0x40), (12, 0x80_0000 | 11)])
        .unwrap();
    rig.command(Opcode::RUN_FW, 0, 0, 0).unwrap();
    assert!(rig.host.now > Duration::from_millis(2700));
    for (icm_kib, auxiliary_kib) in [(4_393_092, 8620), (4_596_096, 9068)] {
        rig.command(Opcode::SET_ICM_SIZE, 0, 0, icm_kib << 10)
            .unwrap();
        assert_eq!(4 * rig.read(HCR + 0x10), auxiliary_kib);
    }
}

#[test]
fn command_faults_strike_by_name_or_by_position_until_cleared() {
    let mut rig = with_fault("cmd=nop:status=0x0b");
    assert_eq!(
        [
            nop(&mut rig),
            rig.command(Opcode::QUERY_FW, 0, 0, 0),
            nop(&mut rig)
        ],
        [Err(0xb), Ok(()), Err(0xb)]
    );
    rig.card.clear_faults();
    assert_eq!(nop(&mut rig), Ok(()));

    let mut rig = with_fault("cmd=#2:status=1");
    assert_eq!([(); 3].map(|()| nop(&mut rig)), [Ok(()), Err(1), Ok(())]);

    let effect = Effect::Corrupt {
        offset: 0x0b,
        value: 2,
    };
    rig.card.add_fault(CommandFault {
        trigger: Trigger::Next(Opcode::QUERY_FW),
        effect,
    });
    let revisions = [(); 2].map(|()| {
        rig.command(Opcode::QUERY_FW, 0, 0, 0)
            .map(|()| rig.host.load(OUTPUT + 8))
    });
    assert_eq!(revisions, [Ok(2), Ok(3)]);
}

#[test]
fn a_bad_fault_is_refused_with_its_cause() {
    let cases = [
        ("cmd=NOP", "is not cmd="),
        ("cmd=FLY:hang", "2RST_QP"),
        ("cmd=NOP:melt", "unknown effect"),
        ("cmd=NOP:status=256", "1 to 255"),
        ("cmd=#0:hang", "from 1"),
        ("cmd=NOP:delay=-1", "0 to 3600"),
    ];
    for (spec, cause) in cases {
        assert!(
            spec.parse::<CommandFault>().unwrap_err().contains(cause),
            "{spec}"
        );
    }
}

#[test]
fn the_card_holds_its_memory_and_a_hung_commands_mailbox_until_a_reset() {
    let mut rig = with_fault("cmd=QUERY_FW:hang");
    assert_eq!(rig.command(Opcode::QUERY_FW, 0, 0, 0), Err(0xff));
    let held = |rig: &Rig| {
        [TABLES, CQ_RING, OUTPUT, INPUT].map(|address| rig.card.holds(address, 4096).is_some())
    };
    assert_eq!(held(&rig), [true, true, true, false]);
    rig.reset();
    assert_eq!(held(&rig), [false; 4]);
}

#[test]
fn a_vanished_card_reads_as_ones_until_its_power_returns() {
    let mut rig = with_fault("cmd=NOP:vanish");
    assert_eq!(
        (nop(&mut rig), rig.read(0x1f020), vendor(&mut rig)),
        (Err(0xff), u32::MAX, 0xffff)
    );
    rig.inject(Event::PowerLoss);
    assert_eq!(vendor(&mut rig), 0x15b3);
}

#[test]
fn dead_firmware_fills_the_error_buffer_and_does_nothing_more() {
    let mut rig = Rig::powered().up();
    assert_eq!(rig.read(0x1f020), 0);
    rig.inject(Event::Fatal);
    rig.send(0, Rig::smp_wqe());
    assert_ne!(rig.read(0x1f020), 0);
    assert_eq!((nop(&mut rig), rig.host.packets.len()), (Err(0xff), 0));
}

#[test]
fn dropped_interrupts_leave_their_eqes() {
    let mut rig = Rig::powered().up();
    rig.inject(Event::DropInterrupts(true));
    rig.inject(Event::LinkDown { port: 1 });
    assert_eq!((rig.events().len(), rig.host.messages), (1, 0));
}

#[test]
fn a_stalled_queue_flushes_and_works_again_after_a_restart() {
    let mut rig = Rig::active(Profile::Cx3);
    rig.inject(Event::StallSends);
    rig.post_receive(0, 296);
    rig.send(0, Rig::smp_wqe());
    assert_eq!(rig.completion(), None);
    rig.command(Opcode::TO_ERR_QP, 0, QPN[0], 0).unwrap();
    let flushed = [(); 2].map(|()| {
        rig.completion()
            .map(|words| (words[6] & 0xff, words[7] & 0x7f))
    });
    assert_eq!(flushed, [Some((5, 0x5e)), Some((5, 0x1e))]);
    rig.command(Opcode::TO_RST_QP, 2, QPN[0], 0).unwrap();
    rig.start_qp(0).unwrap();
    rig.send(0, Rig::smp_wqe());
    assert_eq!(rig.host.packets.len(), 1);
}

#[test]
fn sends_after_a_failed_one_are_flushed_until_the_queue_is_recovered() {
    let mut rig = Rig::powered().up();
    rig.inject(Event::FailNextSend {
        port: 1,
        qp: 0,
        syndrome: 4,
    });
    let syndromes = [(); 2].map(|()| {
        rig.send(0, Rig::smp_wqe());
        rig.completion().unwrap()[6] & 0xff
    });
    assert_eq!(
        (syndromes, rig.card.qp_context(QPN[0]).unwrap()[0] >> 4),
        ([4, 5], 4)
    );
    rig.mailbox(Opcode::SQERR2RTS_QP, QPN[0], &[]).unwrap();
    rig.send(0, Rig::smp_wqe());
    assert_eq!(rig.host.packets.len(), 1);
}

#[test]
fn a_storm_stops_at_the_mask() {
    let mut rig = Rig::powered().up();
    rig.inject(Event::Storm {
        event_type: 0xe,
        count: 1000,
    });
    rig.wait(Duration::from_micros(9500));
    rig.command(Opcode::MAP_EQ, 0, 1 << 31 | crate::rig::EQN, 1 << 0xe)
        .unwrap();
    rig.wait(Duration::from_secs(2));
    assert_eq!(
        (rig.events(), rig.card.next_deadline()),
        (vec![0x000e_0000; 10], None)
    );
}
