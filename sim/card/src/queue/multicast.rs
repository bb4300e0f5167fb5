//! The multicast table: a hash table whose chains the driver maintains.

use std::collections::BTreeSet;

use crate::{
    Card, Group,
    be::{field, get32},
    command::{Outcome, Output},
    profile::flag,
    rule::Checked,
};

pub const INFINIBAND: u32 = 0;
pub const ETHERNET: u32 = 1;
/// In a member's word: the QP does not get its own packets.
pub const BLOCK_LOOPBACK: u32 = 1 << 30;
pub const QPN_MASK: u32 = 0xff_ffff;
const HEADER: usize = 0x20;

/// An entry, in its mailbox form.
pub struct Entry(Vec<u8>);

impl Entry {
    fn next(&self) -> u32 {
        field(&self.0, 0, 31, 6)
    }

    fn protocol(&self) -> u32 {
        field(&self.0, 4, 31, 30)
    }

    fn count(&self) -> usize {
        field(&self.0, 4, 23, 0) as usize
    }

    fn mgid(&self) -> [u8; 16] {
        std::array::from_fn(|index| self.0[0x10 + index])
    }

    fn members(&self) -> impl Iterator<Item = u32> {
        (0..self.count()).map(|index| get32(&self.0, HEADER + 4 * index))
    }
}

impl Card {
    /// The InfiniBand groups that have members, as a packet would find them.
    pub fn groups(&self) -> Vec<Group> {
        self.heads()
            .flat_map(|head| self.chain(head))
            .filter(|entry| entry.protocol() == INFINIBAND)
            .map(|entry| Group {
                mgid: entry.mgid(),
                members: entry.members().map(|word| word & QPN_MASK).collect(),
            })
            .collect()
    }

    /// The members' words of a group.
    pub(crate) fn members(&self, protocol: u32, mgid: &[u8; 16]) -> Vec<u32> {
        self.chain(self.bucket(protocol, mgid))
            .find(|entry| entry.protocol() == protocol && entry.mgid() == *mgid)
            .map_or_else(Vec::new, |entry| entry.members().collect())
    }

    fn heads(&self) -> impl Iterator<Item = u32> {
        let buckets = self.chip.icm.layout.multicast_buckets;
        let heads = self.chip.queues.multicast.range(..buckets);
        heads.map(|(&index, _)| index)
    }

    fn used_entry(&self, index: u32) -> Option<&Entry> {
        let entry = self.chip.queues.multicast.get(&index);
        entry.filter(|entry| entry.count() > 0)
    }

    fn chain(&self, head: u32) -> impl Iterator<Item = &Entry> {
        std::iter::successors(self.used_entry(head), |entry| match entry.next() {
            0 => None,
            next => self.used_entry(next),
        })
    }

    /// The real function is unpublished. Ethernet addresses have their own, if the card steers them.
    fn hash(&self, for_ethernet: bool, mgid: &[u8]) -> u32 {
        let mut crc = crc32fast::Hasher::new_with_initial(for_ethernet.into());
        crc.update(mgid);
        crc.finalize() % self.chip.icm.layout.multicast_buckets.max(1)
    }

    fn bucket(&self, protocol: u32, mgid: &[u8; 16]) -> u32 {
        self.hash(
            protocol == ETHERNET && self.has(flag::MULTICAST_STEERING),
            mgid,
        )
    }

    pub(crate) fn hash_mgid(&self, op_mod: u8, mgid: &[u8]) -> Output {
        // Only the low 16 bits are defined.
        let hash = self.hash(op_mod == 1, mgid);
        Output::Immediate(0xa5a5_0000 | u64::from(hash))
    }

    fn require_group_index(&self, index: u32) -> Checked {
        let entries = self.chip.icm.layout.multicast.entries;
        require!(
            u64::from(index) < entries,
            IndexRange,
            "multicast entry {index} of {entries}"
        );
        Ok(())
    }

    pub(crate) fn read_group(&self, index: u32) -> Outcome {
        self.require_group_index(index)?;
        let size = self.chip.icm.layout.multicast.entry_size as usize;
        let entry = self.chip.queues.multicast.get(&index);
        Ok(Output::Mailbox(
            entry.map_or_else(|| vec![0; size], |entry| entry.0.clone()),
        ))
    }

    pub(crate) fn write_group(&mut self, index: u32, mailbox: &[u8]) -> Checked {
        self.require_group_index(index)?;
        let entry = Entry(mailbox.to_vec());
        self.check_members(&entry)?;
        let before = self.chip.queues.multicast.insert(index, entry);
        // A packet may arrive between any two commands, so every chain must be whole after each.
        let outcome = self.heads().try_for_each(|head| self.check_chain(head));
        if outcome.is_err() {
            let table = &mut self.chip.queues.multicast;
            table.remove(&index);
            table.extend(before.map(|entry| (index, entry)));
        }
        outcome
    }

    fn check_members(&self, entry: &Entry) -> Checked {
        let (count, room) = (entry.count(), (entry.0.len() - HEADER) / 4);
        require!(
            count <= room,
            Multicast,
            "{count} members in an entry with room for {room}"
        );
        let mut seen = BTreeSet::new();
        for qpn in entry.members().map(|word| word & QPN_MASK) {
            require!(seen.insert(qpn), Multicast, "QP {qpn:#x} is a member twice");
            if entry.protocol() == INFINIBAND {
                require!(
                    entry.mgid()[0] == 0xff,
                    Multicast,
                    "{:02x?} is no MGID",
                    entry.mgid()
                );
                self.require_qp_entries(qpn)?;
                require!(
                    self.special_place(qpn).is_none(),
                    Multicast,
                    "QP {qpn:#x} is a special QP"
                );
            }
        }
        Ok(())
    }

    fn check_chain(&self, head: u32) -> Checked {
        let mut entry = &self.chip.queues.multicast[&head];
        if entry.count() == 0 {
            require!(
                entry.next() == 0,
                Multicast,
                "entry {head} is empty, and hides entry {}",
                entry.next()
            );
            return Ok(());
        }
        let mut seen = BTreeSet::new();
        loop {
            let (protocol, mgid, next) = (entry.protocol(), entry.mgid(), entry.next());
            let bucket = self.bucket(protocol, &mgid);
            require!(
                bucket == head,
                Multicast,
                "{mgid:02x?} hashes to {bucket}, and is in the chain of {head}"
            );
            require!(
                seen.insert((protocol, mgid)),
                Multicast,
                "{mgid:02x?} is twice in the chain of {head}"
            );
            if next == 0 {
                return Ok(());
            }
            let overflow = self
                .used_entry(next)
                .filter(|_| next >= self.chip.icm.layout.multicast_buckets);
            entry = overflow.ok_or_else(|| {
                violation!(
                    Multicast,
                    "the chain of {head} leads to {next}, which is no overflow entry in use"
                )
            })?;
        }
    }
}
