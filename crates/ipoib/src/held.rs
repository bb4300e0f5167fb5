//! Datagrams that wait for a path or a join.

use alloc::collections::TryReserveError;
use alloc::vec::Vec;
use core::time::Duration;

use ib_wire::Gid;

use crate::address::LinkAddress;
use crate::bounded::{Bounded, filled};
use crate::{Destination, Dropped};

const SLOTS: usize = u128::BITS as usize;
/// The fragments of the longest IP packet fit.
const PER_TARGET: usize = 64;
const LIFETIME: Duration = Duration::from_secs(3);

/// Whom a datagram is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Neighbour(LinkAddress),
    Group(Gid),
}

struct Entry {
    target: Target,
    slot: usize,
    length: usize,
    /// Set by the first poll.
    expires: Option<Duration>,
}

pub struct Held {
    /// Oldest first.
    entries: Bounded<Entry, SLOTS>,
    bytes: Vec<u8>,
    slot_size: usize,
}

impl Held {
    pub fn new(slot_size: usize) -> Result<Self, TryReserveError> {
        Ok(Self {
            entries: Bounded::new()?,
            bytes: filled(SLOTS * slot_size, 0)?,
            slot_size,
        })
    }

    fn slot(&mut self, slot: usize, length: usize) -> Option<&mut [u8]> {
        self.bytes
            .chunks_mut(self.slot_size)
            .nth(slot)?
            .get_mut(..length)
    }

    pub fn push(&mut self, target: Target, datagram: &[u8]) -> Result<(), Dropped> {
        let waiting = self.entries.iter().filter(|entry| entry.target == target);
        if waiting.count() == PER_TARGET {
            return Err(Dropped::NoRoom);
        }
        let used = (self.entries.iter()).fold(0_u128, |used, entry| used | 1 << entry.slot);
        let (slot, length) = (used.trailing_ones() as usize, datagram.len());
        (self.slot(slot, length).ok_or(Dropped::NoRoom)?).copy_from_slice(datagram);
        let entry = Entry {
            target,
            slot,
            length,
            expires: None,
        };
        self.entries.push(entry).map(drop).ok_or(Dropped::NoRoom)
    }

    /// Removes the oldest datagram whose destination is known.
    pub fn take(
        &mut self,
        mut destination: impl FnMut(Target) -> Option<Destination>,
    ) -> Option<(Destination, &[u8])> {
        let (entry, to) = self.entries.take(|entry| destination(entry.target))?;
        Some((to, self.slot(entry.slot, entry.length)?))
    }

    /// Returns how many were discarded.
    pub fn discard(&mut self, matches: impl Fn(Target) -> bool) -> usize {
        self.entries.retain(|entry| !matches(entry.target))
    }

    /// Returns how many had waited too long.
    pub fn expire(&mut self, now: Duration) -> usize {
        let end = now.saturating_add(LIFETIME);
        (self.entries).retain(|entry| now < *entry.expires.get_or_insert(end))
    }
}
