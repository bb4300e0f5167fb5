//! Carries packets from port to port, until each has arrived or been dropped.

use ib_topology::End;
use ib_wire::{GSI_QKEY, GlobalRoute, UdAddress};
use mlx4_card::PortState;

use crate::{
    agents::Outcome,
    counters::{Counted, Direction},
    directed::{self, Step},
    inbox::Arrival,
    mad::{self, Mad, Trap},
    node::{Garble, Owner},
    packet::{PERMISSIVE_LID, Packet},
    subnet::Subnet,
};

/// How often one call may move a packet. Only tables that hold a loop come near it; a real switch
/// ends such a packet by its lifetime.
const MOST_CROSSINGS: usize = 1 << 18;

impl Subnet {
    /// Moves every packet that is on its way.
    pub fn carry_packets(&mut self) {
        for _ in 0..MOST_CROSSINGS {
            let Some((end, packet)) = self.leaving.pop_front() else {
                return;
            };
            self.cross_link(end, packet);
        }
        for (end, _) in std::mem::take(&mut self.leaving) {
            self.port_mut(end).counters.count(Counted::TransmitDiscard);
        }
    }

    /// Sends a MAD from an end port of a simulated node.
    pub fn send_mad(&mut self, from: End, address: &UdAddress, mad: &Mad) {
        if mad[mad::CLASS] != mad::DIRECTED {
            return self.send(from, Packet::with_mad(address, mad));
        }
        let mut smp = *mad;
        let step = directed::send(&mut smp, address.destination_lid);
        let is_switch = self.nodes[from.node].switch.is_some();
        if let Some(step) = step.filter(|step| match *step {
            Step::Leave(port) => is_switch || port == from.port,
            _ => true,
        }) {
            let packet = Packet::with_smp(PERMISSIVE_LID, PERMISSIVE_LID, &smp);
            self.take_step(from, step, packet, &smp);
        }
    }

    /// Tells the manager of an end port, if it has one.
    pub fn send_trap(&mut self, from: End, trap: Trap) {
        let (lid, sm_lid) = (self.port(from).lids().base, self.port(from).sm_lid());
        if lid != 0 && sm_lid != 0 {
            self.traps_sent += 1;
            let smp = trap.to_mad(self.traps_sent, self.nodes[from.node].type_code(), lid);
            self.send(from, Packet::with_smp(lid, sm_lid, &smp));
        }
    }

    /// Sends a packet by its LID, from an end port.
    fn send(&mut self, from: End, packet: Packet) {
        if self.port(from).has_lid(packet.destination_lid()) {
            self.consume(from, packet);
        } else if from.port == 0 {
            self.relay(from, packet);
        } else {
            self.leaving.push_back((from, packet));
        }
    }

    fn cross_link(&mut self, from: End, packet: Packet) {
        let (length, is_multicast) = (packet.bytes().len(), packet.is_multicast());
        let (to_send, to_receive) = match packet.is_on_management_lane() {
            true => (PortState::Init, PortState::Init),
            false => (PortState::Active, PortState::Armed),
        };
        // A card checks its own port.
        let is_card = self.nodes[from.node].is_card();
        let port = self.port_mut(from);
        let may_send = match is_card {
            true => port.state != PortState::Down,
            false => {
                port.state >= to_send
                    && (length <= port.mtu() || packet.payload_len() <= port.mtu())
            }
        };
        let Some(to) = port.peer.filter(|_| may_send) else {
            return port.counters.count(Counted::TransmitDiscard);
        };
        (port.counters).count_packet(Direction::Transmit, length, is_multicast);

        let loss = self.port(to).loss;
        if loss.attribute.is_none() && self.chance(loss.percent) {
            return self.port_mut(to).counters.count(Counted::ReceiveError);
        }
        if self.nodes[to.node].is_card() {
            if !packet.mad().is_some_and(|(_, mad)| self.loses(to, &mad)) {
                self.hand_over(to, packet);
            }
            return;
        }
        let port = self.port_mut(to);
        if port.state < to_receive {
            return;
        }
        (port.counters).count_packet(Direction::Receive, length, is_multicast);
        let lid = packet.destination_lid();
        let end_port = self.nodes[to.node].end_port(to.port);
        let is_own_lid = self.nodes[to.node].ports[usize::from(end_port)].has_lid(lid);
        if is_own_lid || lid == PERMISSIVE_LID {
            self.consume(to, packet);
        } else {
            self.relay(to, packet);
        }
    }

    /// Passes a packet on by a switch's tables. A host drops what is not for it.
    fn relay(&mut self, at: End, packet: Packet) {
        let node = &self.nodes[at.node];
        let Some(switch) = &node.switch else {
            return;
        };
        let lid = packet.destination_lid();
        if packet.is_multicast() && !packet.is_on_management_lane() {
            let members = (self.ends(at.node))
                .filter(|exit| exit.port != at.port && switch.is_in_group(lid, exit.port));
            (self.leaving).extend(members.map(|exit| (exit, packet.clone())));
            return;
        }
        let is_usable = |&exit: &u8| exit != at.port && (1..=node.port_count()).contains(&exit);
        match switch.exit_port(lid).filter(is_usable) {
            Some(port) => self.leaving.push_back((End { port, ..at }, packet)),
            None => self.port_mut(at).counters.count(Counted::RelayError),
        }
    }

    /// Takes a packet that is addressed to a simulated node, which has only QP0 and QP1.
    fn consume(&mut self, at: End, packet: Packet) {
        let Some((address, mut mad)) = packet.mad() else {
            return;
        };
        let by_lid = address.destination_lid != PERMISSIVE_LID;
        if mad[mad::CLASS] == mad::DIRECTED {
            let is_switch = self.nodes[at.node].switch.is_some();
            if let Some(step) = directed::receive(&mut mad, at.port, by_lid, is_switch) {
                self.take_step(at, step, packet, &mad);
            }
        } else if by_lid || mad::is_smp(&mad) {
            self.deliver(at, &address, mad);
        }
    }

    fn take_step(&mut self, at: End, step: Step, mut packet: Packet, smp: &Mad) {
        let node = &self.nodes[at.node];
        let end_port = End {
            port: node.end_port(at.port),
            ..at
        };
        match step {
            Step::Leave(port) if (1..=node.port_count()).contains(&port) => {
                packet.rewrite_smp(PERMISSIVE_LID, PERMISSIVE_LID, smp);
                self.leaving.push_back((End { port, ..at }, packet));
            }
            Step::Leave(_) => {}
            Step::Route(lid) => {
                packet.rewrite_smp(self.port(end_port).lids().base, lid, smp);
                self.send(end_port, packet);
            }
            Step::Deliver => {
                if let Some((address, _)) = packet.mad() {
                    self.deliver(at, &address, *smp);
                }
            }
        }
    }

    fn loses(&mut self, at: End, mad: &Mad) -> bool {
        let loss = self.port(at).loss;
        let applies = match loss.attribute {
            Some(attribute) => attribute == mad::attribute(mad),
            // No cable leads to a switch's port 0, so its losses happen here.
            None => at.port == 0,
        };
        applies && self.chance(loss.percent)
    }

    /// Gives a MAD to a node's agents, or else to its programs. As in ibsim, the agents answer in
    /// any partition.
    fn deliver(&mut self, at: End, address: &UdAddress, mut mad: Mad) {
        let end_port = End {
            port: self.nodes[at.node].end_port(at.port),
            ..at
        };
        if self.loses(at, &mad) || (end_port != at && self.loses(end_port, &mad)) {
            return;
        }
        let mut reply = reverse(address);
        if !mad::is_smp(&mad) && address.qkey != GSI_QKEY {
            return;
        }
        let node = &mut self.nodes[at.node];
        match node.ask_agents(at.port, &mut mad) {
            Outcome::Answered { retrain } => {
                (self.retraining).extend(retrain.map(|port| End { port, ..at }));
            }
            Outcome::Passed if matches!(node.owner, Owner::Host(_)) => {
                return self.hand_over(end_port, Packet::with_mad(address, &mad));
            }
            // As a host's MAD layer does for a request that no program wants.
            Outcome::Passed if matches!(mad[mad::METHOD], mad::GET | mad::SET) => {
                mad::respond(&mut mad, Err(mad::UNSUPPORTED));
            }
            Outcome::Passed | Outcome::Consumed => return,
        }
        if [Garble::Everything, Garble::Attribute(mad::attribute(&mad))].contains(&node.garble) {
            self.random
                .fill(&mut mad[mad::DATA..][..mad::SMP_DATA_SIZE]);
        }
        if reply.source_lid == PERMISSIVE_LID && mad[mad::CLASS] == mad::LID_ROUTED {
            reply.source_lid = self.port(end_port).lids().base;
        }
        self.send_mad(end_port, &reply, &mad);
    }

    /// Queues a packet for a node's owner.
    fn hand_over(&mut self, at: End, mut packet: Packet) {
        let (Owner::Card(inbox) | Owner::Host(inbox)) = &self.nodes[at.node].owner else {
            return;
        };
        let (inbox, wake) = (inbox.clone(), self.caller != Some(at.node));
        self.handed_to_others += u64::from(wake);
        let arrival = |packet| Arrival::Packet {
            port: at.port,
            packet,
        };
        if packet.is_on_management_lane() {
            packet.seal();
            return inbox.push(arrival(packet), wake);
        }
        let impairment = self.impairment;
        if self.chance(impairment.loss) {
            return;
        }
        if self.chance(impairment.duplication) {
            inbox.push(arrival(packet.clone()), wake);
        }
        if self.chance(impairment.reordering) {
            inbox.push_delayed(arrival(packet));
        } else {
            inbox.push(arrival(packet), wake);
        }
    }
}

/// The address of the response to a request.
fn reverse(request: &UdAddress) -> UdAddress {
    UdAddress {
        destination_lid: request.source_lid,
        source_lid: request.destination_lid,
        destination_qpn: request.source_qpn,
        source_qpn: request.destination_qpn,
        global: request.global.map(|route| GlobalRoute {
            source_gid: route.destination_gid,
            destination_gid: route.source_gid,
            ..route
        }),
        ..*request
    }
}
