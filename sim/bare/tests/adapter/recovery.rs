//! Failures of a queue and of the whole card.

use ib_mad::service::Registration;
use ib_mad::{attribute, capability};
use mlx4_abi::counters::AdapterCounter;
use mlx4_abi::mad::PortEvents;
use mlx4_adapter::State;
use mlx4_bare::Rig;
use mlx4_card::{Config, Effect, Event, Profile};
use mlx4_hca::InterruptKind;

use crate::{LID, SECOND, activate, active, ask, spoil, status};

fn totals(rig: &Rig) -> [u64; 2] {
    [AdapterCounter::FatalErrors, AdapterCounter::Restarts]
        .map(|counter| rig.adapter.monitor().totals.get(counter))
}

fn die(rig: &Rig) {
    rig.inject(Event::Fatal);
    rig.run(20 * SECOND);
}

#[test]
fn dead_firmware_is_restarted_in_place_with_its_owners_and_memory() {
    for interrupt in [InterruptKind::Message, InterruptKind::Line] {
        let rig = activate(Rig::new(Config::new(Profile::Cx3Pro), interrupt));
        let owner = rig.owner();
        let agent = owner.register(&Registration::default()).unwrap();
        owner.set_capabilities(capability::IS_SM).unwrap();
        rig.host.with(|_, board| board.largest_buffer = Some(0));
        die(&rig);
        assert_eq!(
            (rig.adapter.state(), totals(&rig), rig.restart_requests()),
            (State::Running, [1, 1], 0),
            "{:#?}",
            rig.take_log()
        );
        assert!(
            owner
                .take_events()
                .unwrap()
                .contains(PortEvents::STOPPED | PortEvents::STARTED)
        );
        assert!(
            status(&rig)
                .0
                .last_failure_cause
                .starts_with(b"the health check failed: the firmware has died\0")
        );
        rig.inject(Event::Activate {
            port: 1,
            lid: LID,
            sm_lid: 1,
        });
        rig.run(SECOND);
        assert_ne!(
            ask(&rig, attribute::PORT_INFO)
                .port_info()
                .capability_mask()
                & capability::IS_SM,
            0
        );
        assert_eq!(owner.unregister(agent), Ok(()));
        rig.finish();
    }
}

#[test]
fn the_fourth_failure_in_ten_minutes_is_left_to_windows() {
    let rig = active(Config::default());
    (0..4).for_each(|_| die(&rig));
    assert_eq!(
        (rig.adapter.state(), totals(&rig), rig.restart_requests()),
        (State::Failed, [4, 3], 1)
    );
    rig.finish();
}

#[test]
fn so_is_a_restart_that_fails_at_any_step() {
    for command in ["QUERY_FW", "RUN_FW", "INIT_HCA", "NOP", "SW2HW_MPT"] {
        let rig = active(Config::default());
        spoil(&rig, command, Effect::Status(1));
        die(&rig);
        assert_eq!(
            (rig.adapter.state(), totals(&rig), rig.restart_requests()),
            (State::Failed, [1, 0], 1),
            "{command}"
        );
        rig.finish();
    }
}

#[test]
fn a_card_that_a_flash_update_holds_loses_its_bus_mastering_and_keeps_its_memory() {
    let rig = activate(Rig::new(Config::default(), InterruptKind::Line));
    let held = rig.host.with(|_, board| board.dma_bytes());
    rig.inject(Event::FlashUpdate(true));
    die(&rig);
    rig.adapter.detach(&rig.passive);
    assert_eq!(
        rig.host
            .with(|card, board| (card.is_bus_master(), board.dma_bytes())),
        (false, held)
    );
    assert_eq!(
        (rig.adapter.state(), rig.restart_requests()),
        (State::Failed, 1)
    );
}

#[test]
fn an_error_on_a_port_s_cq_costs_only_that_port_s_queues() {
    let rig = active(Config::default());
    rig.inject(Event::CqError {
        cqn: status(&rig).1[0].cqn,
    });
    rig.run(SECOND);
    assert_eq!(
        (
            ask(&rig, attribute::PORT_INFO).port_info().lid(),
            totals(&rig)
        ),
        (LID, [0, 0])
    );
    assert_eq!(
        rig.take_log(),
        ["port 1: the completion queue has failed; making the port's queues anew"]
    );
    rig.finish();
    assert_eq!(rig.take_log(), [""; 0]);
}

#[test]
fn a_refused_withdrawal_of_a_subnet_manager_is_tried_again() {
    let rig = active(Config::default());
    let (manager, other) = (rig.owner(), rig.owner());
    let is_announced = || other.port_state().capability_mask & capability::IS_SM != 0;
    manager.set_capabilities(capability::IS_SM).unwrap();
    assert!(is_announced());
    spoil(&rig, "SET_PORT", Effect::Status(6));
    manager.close(&mlx4_hca::passive().unwrap());
    rig.run(SECOND);
    assert!(!is_announced());
    rig.finish();
}
