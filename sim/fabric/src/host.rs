//! The way of programs' MADs to and from a simulated node.

use std::{ops::RangeInclusive, sync::Arc, time::Instant};

use ib_topology::End;
use ib_wire::{GlobalRoute, MANAGEMENT_VL, UdAddress};

use crate::{
    Error, Fabric,
    agents::Outcome,
    inbox::{Arrival, Inbox},
    mad::{self, Mad, Trap},
    node::Owner,
    packet::DEFAULT_PKEY,
};

/// QP0 and QP1 of a simulated node. Its agents still answer what is theirs.
pub struct Host {
    fabric: Fabric,
    node: usize,
    inbox: Arc<Inbox>,
}

/// A MAD that the node's agents have left to its programs.
#[derive(Clone, Debug)]
pub struct Received {
    /// The end port.
    pub port: u8,
    /// The packet's headers.
    pub address: UdAddress,
    /// The number of path bits in the port's LID.
    pub lmc: u8,
    /// The entry of the port's table that its P_Key matched.
    pub pkey_index: u16,
    /// The MAD.
    pub mad: [u8; 256],
}

impl Host {
    /// `wake` is called on a thread of its own when something waits for [`receive`](Self::receive).
    pub fn attach(
        fabric: &Fabric,
        node: usize,
        wake: impl Fn() + Send + 'static,
    ) -> Result<Self, Error> {
        fabric.with(|subnet| {
            let owner = &mut subnet.nodes[node].owner;
            if !matches!(owner, Owner::Nobody) {
                return Err(Error::Taken);
            }
            let inbox = Inbox::open(wake);
            *owner = Owner::Host(inbox.clone());
            Ok(Self {
                fabric: fabric.clone(),
                node,
                inbox,
            })
        })
    }

    /// Has `wake` called at `time` or earlier. Each call of `wake` may be the one that was meant.
    pub fn wake_by(&self, time: Instant) {
        self.inbox.wake_by(time);
    }

    /// The ports that programs can use: a switch has only port 0.
    pub fn ports(&self) -> RangeInclusive<u8> {
        (self.fabric).with(|subnet| subnet.nodes[self.node].end_ports())
    }

    /// Sends a MAD from one of the [`ports`](Self::ports), which fills in its own side of the
    /// headers: the source LID in `address` holds only path bits. An agent's reply has arrived
    /// when this returns, and causes no call of `wake`.
    pub fn send(&self, port: u8, address: &UdAddress, pkey_index: u16, mad: &Mad) {
        let (from, is_smp) = (self.end(port), mad::is_smp(mad));
        self.fabric.with(|subnet| {
            let own = subnet.port(from);
            let lids = own.lids();
            let address = UdAddress {
                virtual_lane: if is_smp { MANAGEMENT_VL } else { 0 },
                source_lid: lids.base | address.source_lid & ((1 << lids.lmc) - 1),
                source_qpn: (!is_smp).into(),
                pkey: match is_smp {
                    true => DEFAULT_PKEY,
                    false => own.pkey(pkey_index),
                },
                global: address.global.map(|route| GlobalRoute {
                    source_gid: own.gid(),
                    ..route
                }),
                ..*address
            };
            subnet.count_towards_scheduled_commands();
            subnet.caller = Some(self.node);
            subnet.send_mad(from, &address, mad);
        });
    }

    /// The next MAD that has arrived.
    pub fn receive(&self) -> Option<Received> {
        std::iter::from_fn(|| self.inbox.pop()).find_map(|arrival| self.admit(arrival))
    }

    fn admit(&self, arrival: Arrival) -> Option<Received> {
        let Arrival::Packet { port, packet } = arrival else {
            return None;
        };
        let (address, mad) = packet.mad()?;
        self.fabric.with(|subnet| {
            let size = subnet.nodes[self.node].pkey_count();
            let own = subnet.port_mut(self.end(port));
            let pkey_index = match mad::is_smp(&mad) {
                true => 0,
                false => own.admit(address.pkey, size)?,
            };
            Some(Received {
                port,
                address,
                lmc: own.lids().lmc,
                pkey_index,
                mad,
            })
        })
    }

    /// Asks the node's own agents, as its driver would: no M_Key is needed.
    pub fn ask(&self, port: u8, request: &Mad) -> Option<Mad> {
        let mut mad = *request;
        self.fabric.with(|subnet| {
            if mad::is_smp(&mad) {
                let key = subnet.port(self.end(port)).mkey();
                mlx4_card::be::put64(&mut mad, mad::MKEY, key);
            }
            let Outcome::Answered { retrain } = subnet.nodes[self.node].ask_agents(port, &mut mad)
            else {
                return None;
            };
            subnet.retraining.extend(retrain.map(|port| self.end(port)));
            Some(mad)
        })
    }

    /// Sets the capability bits that programs add to a port's own, such as IsSM.
    pub fn set_capabilities(&self, port: u8, mask: u32) {
        let end = self.end(port);
        self.fabric.with(|subnet| {
            let before = subnet.port(end).capabilities();
            subnet.port_mut(end).set_added_capabilities(mask);
            let after = subnet.port(end).capabilities();
            if after != before {
                subnet.send_trap(end, Trap::Capabilities(after));
            }
        });
    }

    fn end(&self, port: u8) -> End {
        End {
            node: self.node,
            port,
        }
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.inbox.close();
        (self.fabric).with(|subnet| subnet.nodes[self.node].owner = Owner::Nobody);
    }
}
