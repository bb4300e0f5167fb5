//! What real cards differ in: port types, speeds, secure host and a BMC.

use std::time::Duration;

use ib_mad::attribute;
use mlx4_abi::ioctl::status::Port;
use mlx4_abi::mad::PortEvents;
use mlx4_bare::Rig;
use mlx4_card::{Config, Event, Peer, Profile, Speed, Vpi};
use mlx4_hca::InterruptKind;
use mlx4_trace::PortType;

use crate::{MOMENT, SECOND, activate, active, ask, status};

#[test]
fn a_port_s_type_comes_from_the_firmware_then_the_registry_then_the_cable() {
    use {PortType::*, Profile::*};
    let vpi = |peer, milliseconds| Vpi {
        peer,
        sensing_time: Duration::from_millis(milliseconds),
        ..Vpi::default()
    };
    let suggests_ethernet = Vpi {
        suggests_ethernet: true,
        ..Vpi::default()
    };
    for (profile, vpi, wanted, expected) in [
        (
            Cx3Pro,
            Some(vpi(Peer::InfiniBand, 0)),
            Auto,
            (Port::INFINIBAND, Port::BY_SENSING),
        ),
        (
            Cx3Pro,
            Some(vpi(Peer::Ethernet, 0)),
            Auto,
            (Port::ETHERNET, Port::BY_SENSING),
        ),
        (
            Cx2,
            Some(vpi(Peer::Ethernet, 1500)),
            Auto,
            (Port::ETHERNET, Port::BY_SENSING),
        ),
        (
            Cx3Pro,
            Some(vpi(Peer::Automatic, 0)),
            InfiniBand,
            (Port::INFINIBAND, Port::BY_REGISTRY),
        ),
        (
            Cx3Pro,
            Some(vpi(Peer::InfiniBand, 0)),
            Ethernet,
            (Port::ETHERNET, Port::BY_REGISTRY),
        ),
        // This firmware does not say that it can sense.
        (
            Cx3,
            Some(suggests_ethernet),
            Auto,
            (Port::ETHERNET, Port::BY_FIRMWARE),
        ),
        (
            Cx3Pro,
            None,
            Ethernet,
            (Port::INFINIBAND, Port::BY_FIRMWARE),
        ),
    ] {
        let mut config = Config::new(profile);
        config.ports[0].vpi = vpi;
        let mut rig = Rig::new(config, InterruptKind::Message);
        rig.options.port_types[0] = wanted;
        rig.start().unwrap();
        let port = status(&rig).1[0];
        assert_eq!(
            (port.link_layer, port.link_layer_source),
            expected,
            "{profile:?} {vpi:?} {wanted:?}"
        );
        assert_eq!(
            rig.take_log()
                .iter()
                .any(|line| line.starts_with("Port1Type is ignored")),
            vpi.is_none()
        );
        rig.finish();
    }
}

#[test]
fn an_ethernet_port_is_left_alone() {
    let mut config = Config::default();
    config.ports[1].ethernet = true;
    let rig = active(config);
    assert_eq!(
        rig.adapter
            .infiniband_ports()
            .map(|port| port.get())
            .collect::<Vec<_>>(),
        [1]
    );
    assert_eq!(
        rig.take_log(),
        ["port 2 is an Ethernet port and is left alone"]
    );
    rig.finish();
}

#[test]
fn a_port_that_the_firmware_refuses_leaves_the_other_working() {
    let mut config = Config::default();
    (
        config.ports[0].refuses_sl_to_vl,
        config.ports[1].refuses_init,
    ) = (true, true);
    let rig = active(config);
    assert_eq!(ask(&rig, attribute::NODE_INFO).status(), 0);
    assert_eq!(
        status(&rig)
            .1
            .iter()
            .map(|port| port.open_failed)
            .collect::<Vec<_>>(),
        [0, 1]
    );
    let log = rig.take_log();
    assert!(
        log.last()
            .unwrap()
            .starts_with("port 2 is not served: INIT_PORT failed"),
        "{log:?}"
    );
    rig.finish();
    assert_eq!(rig.take_log(), [""; 0]);
}

#[test]
fn fdr10_is_told_from_qdr() {
    for (speed, is_fdr10) in [(Speed::Qdr, 0), (Speed::Fdr10, 1), (Speed::Fdr, 0)] {
        let mut config = Config::new(Profile::Cx3Pro);
        config.ports[0].speed = speed;
        assert_eq!(status(&active(config)).1[0].is_fdr10, is_fdr10, "{speed:?}");
    }
}

#[test]
fn the_node_has_the_host_s_description_even_where_the_firmware_takes_none() {
    let mut description = [0; 64];
    description[..11].copy_from_slice(b"ALPHA HCA-1");
    for profile in Profile::ALL {
        let mut rig = Rig::new(Config::new(profile), InterruptKind::Message);
        rig.options.description = Some(description);
        let rig = activate(rig);
        assert_eq!(
            ask(&rig, attribute::NODE_DESCRIPTION).smp_data(),
            &description
        );
        assert_eq!(rig.take_log(), [""; 0]);
    }
}

#[test]
fn secure_host_firmware_is_recognised_and_its_reregistration_reaches_clients() {
    for secure_host in [false, true] {
        let rig = active(Config {
            secure_host,
            ..Config::new(Profile::Cx3Pro)
        });
        let owner = rig.owner();
        rig.inject(Event::Reregister { port: 1 });
        rig.run(MOMENT);
        assert_eq!(
            (status(&rig).0.secure_host, owner.take_events()),
            (secure_host.into(), Ok(PortEvents::REREGISTER))
        );
    }
}

#[test]
fn the_firmware_s_requests_for_a_bmc_are_served() {
    let mut config = Config::new(Profile::Cx3Pro);
    config.ports[1].ethernet = true;
    let rig = active(config);
    for join in [true, false] {
        (1..=3).for_each(|group| {
            rig.inject(Event::BmcRequest {
                port: 2,
                group,
                join,
            })
        });
        rig.run(SECOND);
        let receives = rig
            .host
            .with(|card, _| [1, 2, 3].map(|group| card.bmc_receives(2, group)));
        assert_eq!(receives, [join; 3]);
    }
    rig.finish();
}

#[test]
fn every_loss_of_the_link_is_counted_once_and_the_log_hears_once_a_minute() {
    let rig = active(Config::default());
    for _ in 0..6 {
        rig.inject(Event::LinkDown { port: 1 });
        rig.run(SECOND);
        rig.inject(Event::LinkUp { port: 1 });
        rig.run(2 * SECOND);
    }
    rig.run(60 * SECOND);
    rig.adapter.stop(&rig.passive);
    assert_eq!(status(&rig).1[0].link_downs, 6);
    let expected = [
        "port 1: the link went down 1 time since the last report",
        "port 1: the link went down 5 times since the last report",
    ];
    assert_eq!(rig.take_log(), expected);
}
