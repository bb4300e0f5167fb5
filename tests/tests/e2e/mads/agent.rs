//! The driver's part in answering the fabric, in cases that have failed in other drivers.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use ib_mad::{Mad, attribute, class, method};
use ib_wire::{GlobalRoute, UdAddress};
use mlx4_abi::ioctl::status::GetStatus;
use mlx4_card::{Activity, Event, PortState, Profile};
use mlx4_tests::{LID, active};
use mlx4sim::{Adapter, Machine, Sent, packet};

const PEER: u16 = 9;

fn reply_to(adapter: &Adapter, address: &UdAddress, request: &Mad) -> Sent {
    adapter.take_sent();
    adapter.receive(1, &packet::build(address, &request.0));
    adapter
        .kernel()
        .advance(Duration::from_millis(100))
        .unwrap();
    let mut sent = adapter.take_sent();
    assert_eq!(sent.len(), 1, "replies");
    let reply = sent.remove(0);
    assert_eq!(
        (reply.mad().method(), reply.mad().tid()),
        (method::GET_RESP, request.tid())
    );
    reply
}

/// rdma-core once sent every MAD with P_Key index 0.
#[test]
fn a_reply_carries_the_pkey_that_its_request_came_with() {
    for profile in Profile::ALL {
        let machine = active(Machine::builder().profile(profile));
        let adapter = machine.adapter(0);
        // As a manager would, so that the driver learns of it however this card tells.
        let mut table = Mad::set(class::SUBN_LID_ROUTED, attribute::PKEY_TABLE, 0, 1);
        table.smp_data_mut()[..4].copy_from_slice(&[0x7f, 0xff, 0x81, 0x23]);
        let accepted = reply_to(adapter, &packet::address(&table, PEER, LID), &table);
        assert_eq!(accepted.mad().status(), 0);

        // The firmware answers the first class, and the driver itself refuses the second.
        for class in [class::PERFORMANCE, class::DEVICE] {
            let request = Mad::get(class, attribute::CLASS_PORT_INFO, 0, 2);
            for (theirs, ours) in [(0x0123, 0x8123), (0xffff, 0x7fff)] {
                let address = UdAddress {
                    pkey: theirs,
                    ..packet::address(&request, PEER, LID)
                };
                let reply = reply_to(adapter, &address, &request);
                assert_eq!(reply.header().bth.pkey, ours, "{profile}, class {class}");
            }
        }
        machine.finish().unwrap();
    }
}

#[test]
fn a_reply_goes_back_the_way_its_request_came() {
    let machine = active(Machine::builder());
    let adapter = machine.adapter(0);
    let gid = |guid: u64| (0xfe80 << 112 | u128::from(guid)).to_be_bytes();
    let (ours, theirs) = (gid(adapter.port(1).unwrap().guid), gid(0x1234));
    let request = Mad::get(class::PERFORMANCE, attribute::CLASS_PORT_INFO, 0, 7);
    let address = UdAddress {
        service_level: 5,
        source_qpn: 0x4321,
        global: Some(GlobalRoute {
            source_gid: theirs,
            destination_gid: ours,
            flow_label: 0xf4ca1,
            traffic_class: 0x43,
            hop_limit: 9,
        }),
        ..packet::address(&request, PEER, LID)
    };

    let header = reply_to(adapter, &address, &request).header();
    assert_eq!(
        (header.lrh.source_lid, header.lrh.destination_lid),
        (LID, PEER)
    );
    assert_eq!(
        (header.lrh.service_level, header.bth.destination_qpn),
        (5, 0x4321)
    );
    let grh = header.grh.expect("a GRH");
    assert_eq!((grh.source_gid, grh.destination_gid), (ours, theirs));
    assert_eq!((grh.flow_label, grh.traffic_class), (0xf4ca1, 0x43));
    machine.finish().unwrap();
}

/// Old firmware raises no event when a link reaches Init, and iPXE's eager polling for it starved the other port.
#[test]
fn a_silent_change_to_init_is_noticed_at_a_bounded_command_rate() {
    let machine = active(Machine::builder().profile(Profile::Cx1));
    let (adapter, kernel) = (machine.adapter(0), machine.kernel());
    let program = adapter.open().unwrap();
    let port_2_as_last_heard = || {
        let (_, ports) = program.list(&GetStatus { refresh: 0 }, 2).unwrap();
        ports[1].state
    };
    let commands = Arc::new(Mutex::new(0));
    let counter = commands.clone();
    adapter.observe(move |_, activity| {
        *counter.lock().unwrap() += u32::from(matches!(activity, Activity::Command { .. }));
    });

    kernel.advance(Duration::from_secs(60)).unwrap();
    assert_eq!(port_2_as_last_heard(), PortState::Down as u8);
    let commands = *commands.lock().unwrap();
    assert!(commands <= 60 * 10, "{commands} commands in a minute");

    adapter.inject(Event::LinkUp { port: 2 });
    kernel.advance(Duration::from_secs(3)).unwrap();
    assert_eq!(port_2_as_last_heard(), PortState::Init as u8);
    drop(program);
    machine.finish().unwrap();
}
