//! The link, and the miniport's way through Plug and Play and power.

use std::time::Duration;

use anyhow::Result;
use ib_mad::{class, method};
use mlx4_card::{Event, Speed};
use mlx4_kernel::{DeviceState, PnpEvent, PowerEvent};
use mlx4sim::Machine;

use super::{completed, connected};

#[test]
fn the_link_has_the_ports_speed_and_follows_its_cable() -> Result<()> {
    let builder = Machine::builder().card(|card| card.ports[0].speed = Speed::Ddr);
    let (machine, nic, mut peer) = connected(builder);
    let link = || nic.link().map(|link| (link.connected, link.speed));
    // Four lanes of 5 Gb/s, less the line code.
    assert_eq!(link(), Some((true, 16_000_000_000)));
    assert!(!machine.adapter(0).nic(2).link().unwrap().connected);

    machine.adapter(0).inject(Event::LinkDown { port: 1 });
    peer.run(Duration::from_millis(100))?;
    assert_eq!(link(), Some((false, u64::MAX)));
    peer.load()?;
    assert_eq!(completed(&nic, "NDIS_STATUS_MEDIA_DISCONNECTED"), 2);
    peer.connect()?;
    peer.check_echoes()?;
    // The entries with a device are the bus driver's.
    let log = machine.kernel().take_event_log();
    assert!(log.iter().all(|entry| entry.device.is_some()), "{log:?}");
    Ok(machine.finish()?)
}

#[test]
fn a_silent_administrator_is_logged_once() -> Result<()> {
    let machine = mlx4_tests::active(Machine::builder().ipoib());
    machine.kernel().advance(Duration::from_secs(120))?;
    let log = machine.kernel().take_event_log();
    let entries: Vec<_> = log.iter().map(|entry| entry.strings.concat()).collect();
    assert_eq!(
        entries,
        ["02:02:c9:a1:b2:c1: the link is down: the subnet administrator does not answer"]
    );
    Ok(machine.finish()?)
}

#[test]
fn a_halt_leaves_the_groups_and_frees_all_that_the_card_held() -> Result<()> {
    let (machine, nic, _) = connected(Machine::builder());
    let adapter = machine.adapter(0);
    let groups = || adapter.with_card(|card, _| card.groups().len());
    assert!(groups() > 0);
    adapter.take_sent();
    machine.kernel().pnp(nic.id(), PnpEvent::Disable)?;
    let mut sent = adapter.take_sent().into_iter().map(|sent| sent.mad());
    assert!(sent.any(|mad| (mad.class(), mad.method()) == (class::SUBN_ADM, method::DELETE)));
    assert_eq!((groups(), nic.link()), (0, None));
    assert!(adapter.with_card(|card, _| card.qps().iter().all(|qp| qp.special.is_some())));
    Ok(machine.finish()?)
}

#[test]
fn traffic_resumes_after_each_transition_of_the_miniport_or_its_parent() -> Result<()> {
    use PnpEvent::*;
    let (machine, nic, mut peer) = connected(Machine::builder());
    let kernel = machine.kernel();
    for id in [nic.id(), machine.adapter(0).id()] {
        for events in [
            [Sleep, Wake],
            [Disable, Enable],
            [SurpriseRemove, Enable],
            [Rebalance, CancelledRemove],
        ] {
            nic.hold_receives(true);
            peer.load()?;
            events
                .into_iter()
                .try_for_each(|event| kernel.pnp(id, event))?;
            assert_eq!(
                kernel.device_state(nic.id()),
                DeviceState::Started,
                "{events:?}"
            );
            peer.connect()?;
            peer.check_echoes()?;
        }
    }
    kernel.power(PowerEvent::Shutdown)?;
    machine.finish()?;
    assert!(!kernel.is_loaded());
    Ok(())
}
