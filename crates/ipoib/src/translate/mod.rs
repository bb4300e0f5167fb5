//! The packets that hold link addresses or group memberships, and so cannot just be copied.

pub mod arp;
pub mod dhcp;
pub mod discovery;
pub mod ip;
pub mod reports;

use crate::address::LinkAddress;
use crate::neighbours::Neighbours;
use crate::{Dropped, Mac, Source};

/// Fills a buffer from its start.
pub struct Output<'a> {
    buffer: &'a mut [u8],
    length: usize,
}

impl<'a> Output<'a> {
    /// Takes at most `limit` bytes.
    pub fn new(buffer: &'a mut [u8], limit: usize) -> Self {
        let room = limit.min(buffer.len());
        Self {
            buffer: buffer.get_mut(..room).unwrap_or_default(),
            length: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.length
    }

    pub fn put(&mut self, parts: &[&[u8]]) -> Result<(), Dropped> {
        for part in parts {
            let end = self.length + part.len();
            let place = self.buffer.get_mut(self.length..end);
            place.ok_or(Dropped::TooLong)?.copy_from_slice(part);
            self.length = end;
        }
        Ok(())
    }

    /// What has been put from `start` on.
    pub fn since(&mut self, start: usize) -> &mut [u8] {
        self.buffer.get_mut(start..self.length).unwrap_or_default()
    }
}

/// Overwrites the bytes at `offset`.
pub fn patch(packet: &mut [u8], offset: usize, bytes: &[u8]) -> Result<(), Dropped> {
    let place = packet.get_mut(offset..offset + bytes.len());
    place.ok_or(Dropped::Malformed)?.copy_from_slice(bytes);
    Ok(())
}

/// Converts between MACs and link addresses, the interface's own among them.
pub struct Addresses<'a> {
    pub own_mac: Mac,
    pub own: LinkAddress,
    pub neighbours: &'a mut Neighbours,
}

impl Addresses<'_> {
    pub fn link_address(&mut self, mac: Mac) -> Result<[u8; 20], Dropped> {
        if mac == self.own_mac {
            return Ok(self.own.to_bytes());
        }
        let neighbour = self
            .neighbours
            .by_mac(mac)
            .ok_or(Dropped::UnknownNeighbour)?;
        Ok(neighbour.address.to_bytes())
    }

    pub fn known_mac(&mut self, bytes: [u8; 20]) -> Option<Mac> {
        match LinkAddress::from_bytes(bytes) {
            address if address == self.own => Some(self.own_mac),
            address => Some(self.neighbours.by_address(address)?.mac),
        }
    }

    /// Makes a neighbour of an address that is new.
    pub fn learn(&mut self, bytes: [u8; 20], from: &Source) -> Result<Mac, Dropped> {
        match LinkAddress::from_bytes(bytes) {
            address if address == self.own => Ok(self.own_mac),
            address if !address.is_unicast() => Err(Dropped::Malformed),
            address => self.neighbours.learn(address, from).ok_or(Dropped::NoRoom),
        }
    }
}
