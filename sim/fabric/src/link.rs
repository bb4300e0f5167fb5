//! Links going up and down, at both their ends.

use ib_topology::{End, Rate};
use mlx4_card::PortState;

use crate::{
    counters::Counted,
    inbox::Arrival,
    mad::Trap,
    node::Owner,
    rate::Rates,
    subnet::{Subnet, rates_for_any_card},
};

impl Subnet {
    /// Moves every packet, and then trains the links that a manager has reset or disabled.
    pub fn settle(&mut self) {
        self.carry_packets();
        while let Some(end) = self.retraining.pop() {
            self.retrain(end);
            self.carry_packets();
        }
    }

    /// Puts a cable between two free ports.
    pub fn plug(&mut self, one: End, other: End) {
        for (end, peer) in [(one, other), (other, one)] {
            let port = self.port_mut(end);
            (port.peer, port.last_peer) = (Some(peer), None);
        }
        self.train(one);
    }

    pub fn unplug(&mut self, end: End) {
        let ends = self.both_ends(end);
        self.take_down(end);
        for end in ends {
            let port = self.port_mut(end);
            port.last_peer = port.peer.take().or(port.last_peer);
        }
    }

    pub fn retrain(&mut self, end: End) {
        self.take_down(end);
        self.train(end);
    }

    /// Takes a link down, also in the eyes of a card at either end.
    fn take_down(&mut self, end: End) {
        for end in self.both_ends(end) {
            self.signal(end, None);
        }
        self.set_link(end, None);
    }

    /// Brings a link up if both ends are willing. A card takes its time, and reports back.
    pub fn train(&mut self, end: End) {
        let Some(peer) = self.port(end).peer else {
            return;
        };
        let limit = self.offer(end, peer).and(self.offer(peer, end)).best();
        let limit = limit.filter(|_| !self.port(end).disabled && !self.port(peer).disabled);
        let mut rate = limit;
        for end in [end, peer] {
            self.signal(end, limit);
            if let Some(link) = self.nodes[end.node].card_links.get(usize::from(end.port)) {
                rate = rate.and(link.trained);
            }
        }
        self.set_link(end, rate);
    }

    /// A card's port has come up at a rate, or has gone down.
    pub fn card_reports(&mut self, end: End, trained: Option<Rate>) {
        if let Some(link) = self.nodes[end.node]
            .card_links
            .get_mut(usize::from(end.port))
        {
            // A report from before the card has heard that its signal went is out of date.
            link.trained = trained.filter(|_| link.limit.is_some());
            self.train(end);
        }
    }

    /// What the port at `end` and its cable can run at.
    fn offer(&mut self, end: End, peer: End) -> Rates {
        let (is_card, faces_card) = (
            self.nodes[end.node].is_card(),
            self.nodes[peer.node].is_card(),
        );
        let port = self.port_mut(end);
        if (is_card || faces_card) && !port.rate_is_stated {
            port.rate_is_stated = true;
            (port.supported, port.enabled) = (rates_for_any_card(), rates_for_any_card());
        }
        port.enabled.and(port.cable)
    }

    pub fn both_ends(&self, end: End) -> impl Iterator<Item = End> + use<> {
        [end].into_iter().chain(self.port(end).peer)
    }

    /// Tells a card what is at the other end of its cable, if that has changed.
    fn signal(&mut self, end: End, limit: Option<Rate>) {
        let node = &mut self.nodes[end.node];
        let link = node.card_links.get_mut(usize::from(end.port));
        if let (Owner::Card(inbox), Some(link)) = (&node.owner, link)
            && link.limit != limit
        {
            let port = end.port;
            if link.limit.and(limit).is_some() {
                inbox.push(Arrival::Signal { port, limit: None }, true);
            }
            (link.limit, link.trained) = (limit, None);
            inbox.push(Arrival::Signal { port, limit }, true);
        }
    }

    /// Makes both ends Init at `rate`, or Down, unless they are up or down already.
    fn set_link(&mut self, end: End, rate: Option<Rate>) {
        let is_up = self.port(end).state != PortState::Down;
        if is_up == rate.is_some() {
            return;
        }
        for end in self.both_ends(end) {
            let port = self.port_mut(end);
            match rate {
                Some(rate) => (port.state, port.rate) = (PortState::Init, rate),
                None => {
                    port.state = PortState::Down;
                    port.counters.count(Counted::LinkDowned);
                }
            }
            if let Some(switch) = &mut self.nodes[end.node].switch {
                switch.port_state_change = true;
                self.send_trap(End { port: 0, ..end }, Trap::LinkStateChange);
            }
        }
    }
}
