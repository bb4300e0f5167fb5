//! The fabric on its own, with the test in the place of a subnet manager.

use std::{
    sync::mpsc,
    time::{Duration, Instant},
};

use ib_wire::{GSI_QKEY, UdAddress};
use mlx4_fabric::{DEFAULT_TOPOLOGY, Fabric, Host};

type Mad = [u8; 256];

const GET: u8 = 1;
const SET: u8 = 2;
const NODE_INFO: u8 = 0x11;
const SWITCH_INFO: u8 = 0x12;
const PORT_INFO: u8 = 0x15;
const LINEAR_TABLE: u8 = 0x19;
const PEER_LID: u16 = 3;

fn host(fabric: &Fabric, name: &str) -> Host {
    Host::attach(fabric, fabric.find(name).unwrap(), || {}).unwrap()
}

fn directed(method: u8, attribute: u8, modifier: u8, route: &[u8]) -> Mad {
    let mut mad = [0; 256];
    mad[..8].copy_from_slice(&[1, 0x81, 1, method, 0, 0, 0, route.len() as u8]);
    mad[8..16].copy_from_slice(b"whole ID");
    (mad[17], mad[23]) = (attribute, modifier);
    mad[32..36].fill(0xff);
    mad[129..][..route.len()].copy_from_slice(route);
    mad
}

fn exchange(host: &Host, smp: &Mad) -> Option<Mad> {
    host.send(1, &UdAddress::default(), 0, smp);
    host.receive().map(|received| received.mad)
}

/// Reads an attribute, and writes it back with the changes of `edit`.
fn change(host: &Host, attribute: u8, modifier: u8, route: &[u8], edit: impl Fn(&mut [u8])) {
    let old = exchange(host, &directed(GET, attribute, modifier, route)).unwrap();
    let mut set = directed(SET, attribute, modifier, route);
    set[64..128].copy_from_slice(&old[64..128]);
    edit(&mut set[64..128]);
    assert_eq!(exchange(host, &set).unwrap()[4..6], [0x80, 0]);
}

/// The built-in fabric, brought up from `sm`. Each host's LID is its port on the switch.
fn active_fabric() -> (Fabric, Host) {
    let fabric = Fabric::parse(DEFAULT_TOPOLOGY.as_bytes()).unwrap();
    let sm = host(&fabric, "sm");
    for state in [3, 4] {
        for (port, route) in [(1, &[][..]), (2, &[1, 2]), (3, &[1, 3])] {
            change(&sm, PORT_INFO, port, &[1], |info| info[32] = state);
            change(&sm, PORT_INFO, 1, route, |info| {
                (info[17], info[32]) = (port, state)
            });
        }
    }
    change(&sm, SWITCH_INFO, 0, &[1], |info| info[7] = 3);
    change(&sm, LINEAR_TABLE, 0, &[1], |table| {
        table[1..4].copy_from_slice(&[1, 2, 3])
    });
    (fabric, sm)
}

/// Sends a vendor's MAD that carries `number` to `peer`.
fn send_number(from: &Host, number: u16) {
    let mut mad = [0; 256];
    mad[..4].copy_from_slice(&[1, 0x0a, 1, 3]);
    mad[14..16].copy_from_slice(&number.to_be_bytes());
    let address = UdAddress {
        destination_lid: PEER_LID,
        destination_qpn: 1,
        qkey: GSI_QKEY,
        ..UdAddress::default()
    };
    from.send(1, &address, 0, &mad);
}

fn numbers(host: &Host) -> Vec<u16> {
    let received = std::iter::from_fn(|| host.receive());
    received
        .map(|each| u16::from_be_bytes([each.mad[14], each.mad[15]]))
        .collect()
}

#[test]
fn a_directed_route_is_followed_out_and_back() {
    let fabric = Fabric::parse(DEFAULT_TOPOLOGY.as_bytes()).unwrap();
    let dut = host(&fabric, "dut");
    let reply = exchange(&dut, &directed(GET, NODE_INFO, 0, &[1, 3])).unwrap();
    assert_eq!(reply[3..8], [0x81, 0x80, 0, 0, 2]);
    assert_eq!(&reply[8..16], b"whole ID");
    assert_eq!(reply[193..195], [2, 1], "the return path");

    let mut wrong_pointer = directed(GET, NODE_INFO, 0, &[1, 3]);
    wrong_pointer[6] = 1;
    assert_eq!(exchange(&dut, &wrong_pointer), None);
    // No cable, no such port, and a host in the middle.
    for route in [&[1, 7][..], &[1, 9], &[2], &[1, 3, 1]] {
        assert_eq!(
            exchange(&dut, &directed(GET, NODE_INFO, 0, route)),
            None,
            "{route:?}"
        );
    }
}

#[test]
fn a_packet_goes_where_the_table_says_and_only_over_active_links() {
    let (fabric, sm) = active_fabric();
    let peer = host(&fabric, "peer");
    send_number(&sm, 1);
    change(&sm, LINEAR_TABLE, 0, &[1], |table| table[3] = 2);
    send_number(&sm, 2);
    change(&sm, LINEAR_TABLE, 0, &[1], |table| table[3] = 3);
    send_number(&sm, 3);
    fabric.command("Unlink peer").unwrap();
    fabric.command("ReLink peer").unwrap();
    send_number(&sm, 4);
    assert_eq!(numbers(&peer), [1, 3]);
}

#[test]
fn impairments_follow_their_percentages_and_their_seed() {
    let arrivals = |command: &str| {
        let (fabric, sm) = active_fabric();
        let peer = host(&fabric, "peer");
        fabric.command(command).unwrap();
        (0..1000).for_each(|number| send_number(&sm, number));
        fabric.command("Impair 0 0 0 1").unwrap();
        send_number(&sm, 1000);
        numbers(&peer)
    };
    let lossy = arrivals("Impair 20 0 0 7");
    assert!(lossy.is_sorted() && (750..850).contains(&lossy.len()));
    assert_eq!(lossy, arrivals("Impair 20 0 0 7"));
    assert_ne!(lossy, arrivals("Impair 20 0 0 8"));
    let doubled = arrivals("Impair 0 20 0 7");
    assert!(doubled.is_sorted() && (1150..1250).contains(&doubled.len()));
    let mut shuffled = arrivals("Impair 0 0 20 7");
    assert!(!shuffled.is_sorted());
    shuffled.sort();
    assert_eq!(shuffled, Vec::from_iter(0..=1000));
}

#[test]
fn a_host_is_woken_by_an_arrival_and_by_its_alarm() {
    let (fabric, sm) = active_fabric();
    let (wake, woken) = mpsc::channel();
    let wake = move || _ = wake.send(Instant::now());
    let peer = Host::attach(&fabric, fabric.find("peer").unwrap(), wake).unwrap();
    send_number(&sm, 1);
    woken.recv_timeout(Duration::from_secs(60)).unwrap();
    assert_eq!(numbers(&peer), [1]);

    let alarm = Instant::now() + Duration::from_millis(30);
    peer.wake_by(alarm);
    assert!(woken.recv_timeout(Duration::from_secs(60)).unwrap() >= alarm);
}
