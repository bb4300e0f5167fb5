//! The neighbour table: which link address each invented MAC stands for.

use alloc::collections::TryReserveError;
use alloc::vec::Vec;

use ib_wire::Lid;

use crate::address::LinkAddress;
use crate::bounded::filled;
use crate::sa::Path;
use crate::{Mac, Source};

const SETS: usize = 1024;
const WAYS: usize = 8;

#[derive(Clone, Copy)]
pub struct Neighbour {
    pub mac: Mac,
    pub address: LinkAddress,
    pub path: Option<Path>,
    /// The LID from which it last announced itself.
    lid: Option<Lid>,
    /// By [`Neighbours::clock`]; 0 for never.
    last_sent: u64,
    last_heard: u64,
}

type Set = [Option<Neighbour>; WAYS];

/// A set-associative cache. A MAC keeps its GUID's last three bytes, so both select the same set.
pub struct Neighbours {
    own: Mac,
    sets: Vec<Set>,
    /// For each LID, the set in which to look.
    by_lid: Vec<u16>,
    clock: u64,
}

fn set_of(Mac([.., a, b, c]): Mac) -> usize {
    let hash = u32::from_be_bytes([0, a, b, c]).wrapping_mul(0x9e37_79b1);
    (hash >> (u32::BITS - SETS.ilog2())) as usize
}

fn set_of_address(address: LinkAddress) -> usize {
    set_of(Mac::from_guid(address.guid()))
}

impl Neighbours {
    pub fn new(own: Mac) -> Result<Self, TryReserveError> {
        Ok(Self {
            own,
            sets: filled(SETS, [None; WAYS])?,
            by_lid: filled(1 << u16::BITS, 0)?,
            clock: 0,
        })
    }

    fn find(&mut self, set: usize, matches: impl Fn(&Neighbour) -> bool) -> Option<&mut Neighbour> {
        (self.sets.get_mut(set)?.iter_mut().flatten()).find(|neighbour| matches(neighbour))
    }

    pub fn by_mac(&mut self, mac: Mac) -> Option<&mut Neighbour> {
        self.find(set_of(mac), |neighbour| neighbour.mac == mac)
    }

    pub fn by_address(&mut self, address: LinkAddress) -> Option<&mut Neighbour> {
        self.find(set_of_address(address), |neighbour| {
            neighbour.address == address
        })
    }

    /// Like [`Self::by_mac`], and protects the neighbour from eviction.
    pub fn for_sending(&mut self, mac: Mac) -> Option<&Neighbour> {
        let now = self.tick();
        let neighbour = self.by_mac(mac)?;
        neighbour.last_sent = now;
        Some(neighbour)
    }

    /// The MAC of a datagram's sender.
    pub fn sender(&mut self, from: &Source) -> Option<Mac> {
        let (lid, qpn) = (from.lid, from.qpn);
        let neighbour = match from.grh.map(|grh| grh.source_gid) {
            Some(gid) => self.by_address(LinkAddress { qpn, gid }),
            None => self.find(
                (*self.by_lid.get(usize::from(lid.0))?).into(),
                |neighbour| neighbour.lid == Some(lid) && neighbour.address.qpn == qpn,
            ),
        };
        neighbour.map(|neighbour| neighbour.mac)
    }

    /// The MAC for an address in an ARP or ND message from `from`.
    pub fn learn(&mut self, address: LinkAddress, from: &Source) -> Option<Mac> {
        if self.by_address(address).is_none() {
            self.insert(address)?;
        }
        // A proxy or a router may give another's address.
        let is_sender =
            from.qpn == address.qpn && from.grh.is_none_or(|grh| grh.source_gid == address.gid);
        if is_sender {
            *self.by_lid.get_mut(usize::from(from.lid.0))? = set_of_address(address) as u16;
        }
        let now = self.tick();
        let neighbour = self.by_address(address)?;
        neighbour.last_heard = now;
        if is_sender && neighbour.lid.replace(from.lid) != Some(from.lid) {
            // Nothing else tells this port that another has a new LID.
            neighbour.path.take_if(|path| path.lid != from.lid);
        }
        Some(neighbour.mac)
    }

    /// Evicts first those to which nothing was sent, so that overheard broadcasts cannot push out
    /// the neighbours that are in use.
    fn insert(&mut self, address: LinkAddress) -> Option<()> {
        let Mac([first, b, c, d, e, f]) = Mac::from_guid(address.guid());
        // Two GUIDs, or two QPs of one port, can lead to the same MAC.
        let mut variants = (0..64).map(|variant| Mac([first ^ variant << 2, b, c, d, e, f]));
        let taken = [self.own, Mac::UNKNOWN];
        let mac = variants.find(|mac| !taken.contains(mac) && self.by_mac(*mac).is_none())?;
        let ways = self.sets.get_mut(set_of(mac))?.iter_mut();
        let way = ways.min_by_key(|way| way.map(|old| (old.last_sent, old.last_heard)))?;
        *way = Some(Neighbour {
            mac,
            address,
            path: None,
            lid: None,
            last_sent: 0,
            last_heard: 0,
        });
        Some(())
    }

    /// The neighbours stay, since the host remembers their MACs.
    pub fn forget_paths(&mut self) {
        for neighbour in self.sets.iter_mut().flatten().flatten() {
            neighbour.path = None;
        }
    }

    fn tick(&mut self) -> u64 {
        self.clock = self.clock.wrapping_add(1);
        self.clock
    }
}
