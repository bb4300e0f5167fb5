//! Data between cards, with bare inboxes in the cards' places.

use std::sync::Arc;

use ib_topology::{End, Topology};
use ib_wire::{UdAddress, UdHeader};
use mlx4_card::PortState;

use crate::{
    inbox::{Arrival, Inbox},
    node::Owner,
    packet::Packet,
    subnet::Subnet,
};

/// Two switches, with two cables between them and the hosts `a` to `d`.
const TOPOLOGY: &str = r#"
Switch 20 "left"
[1] "a"[1]
[2] "b"[1]
[17] "right"[17]
[18] "right"[18]
Switch 20 "right"
[1] "c"[1]
[2] "d"[1]
Ca 1 "a"
Ca 1 "b"
Ca 1 "c"
Ca 1 "d"
"#;
const GROUP: u16 = 0xc021;

struct Cards {
    subnet: Subnet,
    inboxes: Vec<Arc<Inbox>>,
}

impl Cards {
    fn new() -> Self {
        let mut subnet = Subnet::new(&Topology::parse(TOPOLOGY.as_bytes()).unwrap()).unwrap();
        let inboxes = Vec::from_iter((0..4).map(|_| Arc::<Inbox>::default()));
        for (node, inbox) in subnet.nodes[2..].iter_mut().zip(&inboxes) {
            node.owner = Owner::Card(inbox.clone());
        }
        for port in subnet.nodes.iter_mut().flat_map(|node| &mut node.ports) {
            port.state = PortState::Active;
        }
        Self { subnet, inboxes }
    }

    fn route(&mut self, switch: usize, lid: u8, port: u8) {
        let switch = self.subnet.nodes[switch].switch.as_mut().unwrap();
        let (mut info, mut block) = ([0; 64], [0xff; 64]);
        (info[7], block[usize::from(lid)]) = (lid, port);
        switch.exchange_info(true, &mut info);
        switch.exchange_unicast(0, true, &mut block).unwrap();
    }

    /// [`GROUP`] is the second entry of the second block.
    fn join(&mut self, switch: usize, ports: &[u8]) {
        let switch = self.subnet.nodes[switch].switch.as_mut().unwrap();
        let mask: u32 = ports.iter().map(|port| 1 << port).sum();
        for position in 0..2 {
            let mut block = [0; 64];
            block[2..4].copy_from_slice(&((mask >> (16 * position)) as u16).to_be_bytes());
            (switch.exchange_multicast(position << 28 | 1, true, &mut block)).unwrap();
        }
    }

    /// Sends a datagram from `a`, and counts the unchanged copies that each host gets.
    fn send(&mut self, destination_lid: u16, length: usize) -> Vec<usize> {
        let address = UdAddress {
            destination_lid,
            destination_qpn: 0x48,
            ..UdAddress::default()
        };
        let mut bytes = vec![0; 2 * length];
        let header = UdHeader::build(&address, length).unwrap();
        let size = header.pack_packet(&vec![0x5a; length], &mut bytes).unwrap();
        let sent = Packet::from_bytes(&bytes[..size]).unwrap();
        (self.subnet.leaving).push_back((End { node: 2, port: 1 }, sent.clone()));
        self.subnet.settle();
        let is_sent = |arrival: &Arrival| matches!(arrival, Arrival::Packet { packet, .. } if packet.bytes() == sent.bytes());
        let copies =
            |inbox: &Arc<Inbox>| std::iter::from_fn(|| inbox.pop()).filter(is_sent).count();
        self.inboxes.iter().map(copies).collect()
    }
}

#[test]
fn unicast_follows_the_tables_within_the_mtu() {
    let mut cards = Cards::new();
    cards.route(0, 9, 17);
    assert_eq!(cards.send(9, 2048), [0, 0, 0, 0]);
    cards.route(1, 9, 2);
    assert_eq!(cards.send(9, 2048), [0, 0, 0, 1]);
    assert_eq!(cards.send(9, 2052), [0, 0, 0, 0]);
}

#[test]
fn multicast_reaches_every_member_but_its_sender() {
    let mut cards = Cards::new();
    cards.join(0, &[1, 2, 17]);
    cards.join(1, &[2, 17]);
    assert_eq!(cards.send(GROUP, 256), [0, 1, 0, 1]);
    assert_eq!(cards.send(GROUP + 1, 256), [0, 0, 0, 0]);
}

#[test]
fn a_packet_in_a_loop_ends() {
    let mut cards = Cards::new();
    cards.route(0, 9, 17);
    cards.route(1, 9, 18);
    assert_eq!(cards.send(9, 256), [0, 0, 0, 0]);
    assert!(cards.subnet.leaving.is_empty());
}
