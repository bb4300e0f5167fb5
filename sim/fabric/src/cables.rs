//! The cables between a modelled card and the fabric.

use std::sync::{Arc, Mutex};

use ib_topology::{End, NodeType, Rate, Speed};
use mlx4_card::{Card, Event, Fate, PortState};

use crate::{
    Error, Fabric,
    inbox::{Arrival, Inbox},
    lock,
    node::{CardLink, Owner},
    packet::Packet,
};

/// The most ports that a card has.
const PORTS: u8 = 2;
/// A card's speeds. Both types start with these, in this order.
const SPEEDS: [(mlx4_card::Speed, Speed); 5] = [
    (mlx4_card::Speed::Sdr, Speed::Sdr),
    (mlx4_card::Speed::Ddr, Speed::Ddr),
    (mlx4_card::Speed::Qdr, Speed::Qdr),
    (mlx4_card::Speed::Fdr10, Speed::Fdr10),
    (mlx4_card::Speed::Fdr, Speed::Fdr),
];

/// Puts a card in the place of a node, with all of that node's cables. Dropping it leaves the
/// node's links down.
pub struct Cables {
    fabric: Fabric,
    node: usize,
    inbox: Arc<Inbox>,
    /// Each port's state when the fabric was last told of it.
    reported: Mutex<[PortState; PORTS as usize]>,
}

impl Cables {
    /// `wake` is called on a thread of its own when something waits for [`exchange`](Self::exchange).
    pub fn connect(
        fabric: &Fabric,
        node: &str,
        wake: impl Fn() + Send + 'static,
    ) -> Result<Self, Error> {
        fabric.with(|subnet| {
            let index = subnet.find(node)?;
            let node = &mut subnet.nodes[index];
            if node.node_type != NodeType::Ca {
                return Err(Error::NotAHost);
            } else if !matches!(node.owner, Owner::Nobody) {
                return Err(Error::Taken);
            }
            let inbox = Inbox::open(wake);
            for port in 1..=PORTS {
                inbox.push(Arrival::Signal { port, limit: None }, true);
            }
            node.owner = Owner::Card(inbox.clone());
            node.card_links = vec![CardLink::default(); node.ports.len()];
            for end in subnet.ends(index) {
                // The links have never been up for this card, so no counter or trap tells of them.
                for end in subnet.both_ends(end) {
                    subnet.port_mut(end).state = PortState::Down;
                }
                subnet.train(end);
            }
            Ok(Self {
                fabric: fabric.clone(),
                node: index,
                inbox,
                reported: Mutex::new([PortState::Down; _]),
            })
        })
    }

    /// The node's index in the topology.
    pub fn node(&self) -> usize {
        self.node
    }

    /// For the card's [`Host::transmit`](mlx4_card::Host::transmit). It never calls the card.
    ///
    /// Says whether the packet has reached another card or a program, which may take real time
    /// to answer.
    pub fn transmit(&self, packet: &mlx4_card::Packet<'_>) -> bool {
        let (node, port) = (self.node, packet.port);
        let packet = Packet::from_bytes(packet.bytes).filter(|_| packet.fate == Fate::Wire);
        self.fabric.with(|subnet| {
            if let Some(packet) = packet.filter(|_| port <= subnet.nodes[node].port_count()) {
                subnet.count_towards_scheduled_commands();
                subnet.caller = Some(node);
                subnet.leaving.push_back((End { node, port }, packet));
            }
            let before = subnet.handed_to_others;
            subnet.settle();
            subnet.handed_to_others != before
        })
    }

    /// Tells the fabric of the card's links, and gives the card the next thing that has arrived.
    /// Says whether there was one. Repeat it after each call into the card, and from `wake`.
    pub fn exchange(&self, card: &mut Card, host: &mut dyn mlx4_card::Host) -> bool {
        self.report(card);
        match self.inbox.pop() {
            Some(Arrival::Packet { port, packet }) => card.receive(host, port, packet.bytes()),
            Some(Arrival::Signal { port, limit }) => give_signal(card, host, port, limit),
            None => return false,
        }
        self.report(card);
        true
    }

    /// Whether [`exchange`](Self::exchange) has something for the card.
    pub fn has_arrivals(&self) -> bool {
        !self.inbox.is_empty()
    }

    /// The half of [`exchange`](Self::exchange) that tells the fabric of the card's links.
    pub fn report(&self, card: &Card) {
        for (port, reported) in (1..).zip(&mut *lock(&self.reported)) {
            let Some(status) = card.port(port).filter(|status| status.state != *reported) else {
                continue;
            };
            let end = End {
                node: self.node,
                port,
            };
            self.fabric.with(|subnet| {
                // A state only falls by way of Down.
                if status.state < *reported {
                    subnet.card_reports(end, None);
                }
                if status.state != PortState::Down && subnet.port_is_down(end) {
                    let (lanes, speed) = (status.lanes, SPEEDS[status.speed as usize].1);
                    subnet.card_reports(end, Some(Rate { lanes, speed }));
                }
            });
            *reported = status.state;
        }
    }
}

impl Drop for Cables {
    fn drop(&mut self) {
        self.inbox.close();
        self.fabric.with(|subnet| {
            for end in subnet.ends(self.node) {
                subnet.card_reports(end, None);
            }
        });
    }
}

fn give_signal(card: &mut Card, host: &mut dyn mlx4_card::Host, port: u8, limit: Option<Rate>) {
    let Some(Rate { lanes, speed }) = limit else {
        return card.inject(host, Event::LinkDown { port });
    };
    let speed = SPEEDS[(speed as usize).min(SPEEDS.len() - 1)].0;
    card.inject(host, Event::Partner { port, lanes, speed });
    card.inject(host, Event::LinkUp { port });
}
