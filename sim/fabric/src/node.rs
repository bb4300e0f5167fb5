//! A switch, host or router.

use std::{ops::RangeInclusive, sync::Arc};

use ib_topology::{NodeType, Rate};
use mlx4_card::be::{put16, put32, put64};

use crate::{inbox::Inbox, port::Port, switch::Switch};

/// Who takes the packets that reach a node.
pub enum Owner {
    /// Only the node's own agents.
    Nobody,
    /// Those, and then programs.
    Host(Arc<Inbox>),
    /// A modelled card.
    Card(Arc<Inbox>),
}

/// A card's side of one link.
#[derive(Clone, Copy, Default)]
pub struct CardLink {
    /// What the card was last told of the other end.
    pub limit: Option<Rate>,
    /// What the card last said that it runs at.
    pub trained: Option<Rate>,
}

/// Which responses of a node carry random data.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Garble {
    Nothing,
    Attribute(u16),
    Everything,
}

pub struct Node {
    pub name: String,
    pub description: String,
    pub node_type: NodeType,
    pub guid: u64,
    pub system_guid: u64,
    pub vendor_id: u32,
    pub device_id: u16,
    /// By number. Only a switch uses port 0.
    pub ports: Vec<Port>,
    pub switch: Option<Switch>,
    pub owner: Owner,
    /// By port number, while a card owns the node.
    pub card_links: Vec<CardLink>,
    pub garble: Garble,
}

impl Node {
    pub fn is_card(&self) -> bool {
        matches!(self.owner, Owner::Card(_))
    }

    pub fn port_count(&self) -> u8 {
        (self.ports.len() - 1) as u8
    }

    /// The ports that have a LID.
    pub fn end_ports(&self) -> RangeInclusive<u8> {
        match self.switch {
            Some(_) => 0..=0,
            None => 1..=self.port_count(),
        }
    }

    /// The end port that takes what arrives for the node at `port`.
    pub fn end_port(&self, port: u8) -> u8 {
        if self.switch.is_some() { 0 } else { port }
    }

    /// The size of an end port's P_Key table.
    pub fn pkey_count(&self) -> u16 {
        if self.switch.is_some() { 8 } else { 64 }
    }

    /// As in NodeInfo and in a Notice.
    pub fn type_code(&self) -> u8 {
        match self.node_type {
            NodeType::Ca => 1,
            NodeType::Switch => 2,
            NodeType::Router => 3,
        }
    }

    /// Gives the node a GUID, and its ports the ones that follow.
    pub fn set_guid(&mut self, guid: u64) {
        self.guid = guid;
        for number in self.end_ports() {
            self.ports[usize::from(number)].guid = guid.wrapping_add(number.into());
        }
    }

    pub fn get_info(&self, local_port: u8, data: &mut [u8]) {
        const REVISION: u32 = 0xa1;
        data.fill(0);
        data[..4].copy_from_slice(&[1, 1, self.type_code(), self.port_count()]);
        put64(data, 4, self.system_guid);
        put64(data, 12, self.guid);
        let end_port = &self.ports[usize::from(self.end_port(local_port))];
        put64(data, 20, end_port.guid);
        put16(data, 28, self.pkey_count());
        put16(data, 30, self.device_id);
        put32(data, 32, REVISION);
        put32(data, 36, self.vendor_id);
        data[36] = local_port;
    }
}
