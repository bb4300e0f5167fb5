//! Starts and stops.

use std::time::Duration;

use ib_mad::attribute;
use mlx4_adapter::State;
use mlx4_bare::Rig;
use mlx4_card::{Config, Effect, Event, Profile};
use mlx4_hca::platform::Clock;
use mlx4_hca::{Fault, InterruptKind};

use crate::{SECOND, activate, active, ask, spoil};

#[test]
fn every_profile_starts_answers_and_stops_without_a_message() {
    for profile in Profile::ALL {
        for interrupt in [InterruptKind::Message, InterruptKind::Line] {
            let config = Config {
                left_running: true,
                ..Config::new(profile)
            };
            let rig = activate(Rig::new(config.clone(), interrupt));
            assert_eq!(
                ask(&rig, attribute::NODE_INFO).node_info().node_guid(),
                config.node_guid
            );
            assert!(rig.host.with(|_, board| board.dma_bytes()) <= 16 << 20);
            rig.finish();
            assert_eq!(rig.take_log(), [""; 0]);
        }
    }
}

#[test]
fn a_resume_allocates_nothing() {
    let rig = active(Config::default());
    rig.adapter.stop(&rig.passive);
    rig.host.with(|_, board| board.largest_buffer = Some(0));
    assert_eq!((rig.start(), rig.adapter.state()), (Ok(()), State::Running));
    rig.finish();
}

#[test]
fn the_firmware_gets_smaller_buffers_if_large_ones_are_refused() {
    let rig = Rig::new(Config::default(), InterruptKind::Message);
    rig.host
        .with(|_, board| board.largest_buffer = Some(255 << 10));
    assert_eq!(rig.start(), Ok(()));
    assert!(rig.take_log()[0].contains("no buffer of 256 KiB for the firmware area"));
    rig.finish();
}

#[test]
fn a_card_that_somebody_else_has_is_not_touched() {
    for (event, fault) in [
        (Event::ForeignOwner(true), Fault::Owned),
        (
            Event::FlashUpdate(true),
            Fault::Reset("a flash update holds the semaphore"),
        ),
    ] {
        let rig = Rig::new(
            Config {
                left_running: true,
                ..Config::default()
            },
            InterruptKind::Line,
        );
        rig.inject(event);
        assert_eq!(rig.start(), Err(fault));
        assert_eq!(
            rig.host.with(|card, _| card.is_owned()),
            fault == Fault::Owned
        );
    }
}

#[test]
fn a_command_has_60_seconds() {
    for (seconds, starts) in [(59, true), (61, false)] {
        let rig = Rig::new(Config::default(), InterruptKind::Message);
        spoil(&rig, "RUN_FW", Effect::Delay(Duration::from_secs(seconds)));
        assert_eq!(rig.start().is_ok(), starts, "{:?}", rig.take_log());
        rig.finish();
    }
}

#[test]
fn a_power_down_does_not_wait_60_seconds_for_a_hung_card() {
    let rig = active(Config::default());
    spoil(&rig, "CLOSE_PORT", Effect::Hang);
    let began = rig.host.uptime();
    rig.finish();
    assert!(rig.host.uptime() - began < 15 * SECOND);
    assert!(rig.take_log()[0].starts_with("CLOSE_PORT failed: timed out after 10 s"));
}

#[test]
fn an_impossible_answer_of_the_firmware_is_named_and_unwound() {
    for (command, offset, value, message) in [
        (
            "QUERY_FW",
            0x0b,
            2,
            "QUERY_FW failed: the interface revision is 0x2; firmware 2.11.500",
        ),
        (
            "QUERY_FW",
            0x00,
            0xff,
            "QUERY_FW failed: the firmware's page count is 0xff06",
        ),
        (
            "QUERY_FW",
            0x3c,
            0xc0,
            "QUERY_FW failed: the error buffer's place is 0x6",
        ),
        ("QUERY_FW", 0x34, 0x7f, "mapping failed: BAR0 is too small"),
        (
            "QUERY_DEV_CAP",
            0x37,
            0,
            "QUERY_DEV_CAP failed: the number of ports is 0x0",
        ),
        (
            "QUERY_DEV_CAP",
            0x37,
            3,
            "QUERY_DEV_CAP failed: the number of ports is 0x3",
        ),
        (
            "QUERY_DEV_CAP",
            0x82,
            0,
            "QUERY_DEV_CAP failed: a table's entry size is 0x0",
        ),
        (
            "QUERY_DEV_CAP",
            0x4b,
            16,
            "QUERY_DEV_CAP failed: log2 of the smallest page is 0x10",
        ),
        (
            "MAD_IFC",
            0x05,
            0x1c,
            "MAD_IFC failed: the MAD's status is 0x1c",
        ),
    ] {
        let mut config = Config::default();
        config.ports.truncate(1);
        let rig = Rig::new(config, InterruptKind::Message);
        spoil(&rig, command, Effect::Corrupt { offset, value });
        assert!(rig.start().is_err(), "{message}");
        let log = rig.take_log();
        assert!(
            log.len() == 1 && log[0].starts_with(message),
            "{log:?} for {message}"
        );
        assert_eq!(rig.start(), Ok(()));
        rig.finish();
    }
}
