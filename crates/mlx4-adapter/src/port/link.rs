//! The host's copy of a port's state, kept from the firmware's replies and the card's events.

use core::time::Duration;

use connectx::number::PortNumber;
use ib_mad::{Mad, PhysicalState, PortState, attribute};
use ib_wire::{Gid, PkeyIndex, ServiceLevel};
use mlx4_abi::ioctl::status::Port as Status;
use mlx4_abi::mad::PortEvents;

use crate::error::Error;

/// A completion has seven bits for the index.
const MAX_PKEYS: usize = 128;
const PKEYS_PER_BLOCK: usize = 32;

/// What a port speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkLayer {
    InfiniBand = Status::INFINIBAND as isize,
    Ethernet = Status::ETHERNET as isize,
}

pub struct Link {
    /// The link layer in it is 0 for a port that the card lacks, and until a start has found it.
    pub status: Status,
    /// The firmware has been asked about FDR10 since the link last trained.
    pub knows_fdr10: bool,
    pkeys: [u16; MAX_PKEYS],
    pkey_count: usize,
    /// Four bits for each service level, the first at the top.
    lanes: u64,
    /// A reply has shown the link going down, and the card's event for that may follow.
    is_down_counted: bool,
}

impl Link {
    pub(super) fn new(port: PortNumber) -> Self {
        Self {
            status: Status {
                port: port.get(),
                ..Status::default()
            },
            knows_fdr10: false,
            pkeys: [0; MAX_PKEYS],
            pkey_count: 0,
            lanes: 0,
            is_down_counted: false,
        }
    }

    pub fn check_served(&self) -> Result<(), Error> {
        match self.status.link_layer {
            Status::INFINIBAND => Ok(()),
            Status::ETHERNET => Err(Error::EthernetPort),
            _ => Err(Error::NoSuchPort),
        }
    }

    pub fn is_down(&self) -> bool {
        self.status.state == PortState::DOWN.0
    }

    pub fn set_pkey_count(&mut self, count: usize) {
        self.pkey_count = count.min(MAX_PKEYS);
    }

    pub fn pkey_blocks(&self) -> u32 {
        self.pkey_count.div_ceil(PKEYS_PER_BLOCK) as u32
    }

    #[inline(always)]
    pub fn pkey(&self, index: PkeyIndex) -> Result<u16, Error> {
        let index = usize::from(index.0);
        let pkey = self.pkeys.get(index).filter(|_| index < self.pkey_count);
        pkey.copied()
            .ok_or(Error::Invalid("the P_Key index is beyond the port's table"))
    }

    #[inline(always)]
    pub(super) fn lane(&self, level: ServiceLevel) -> u8 {
        (self.lanes >> (60 - 4 * level.get())) as u8 & 0xf
    }

    pub(super) fn gid(&self) -> Gid {
        (u128::from(self.status.gid_prefix) << 64 | u128::from(self.status.guid)).to_be_bytes()
    }

    /// For the driver's own stop, which is no fault of the link.
    pub(super) fn go_down(&mut self) -> PortEvents {
        self.status.physical_state = PhysicalState::DISABLED.0;
        (self.knows_fdr10, self.status.is_fdr10) = (false, 0);
        update(&mut self.status.state, PortState::DOWN.0, PortEvents::STATE)
    }

    /// Takes in the card's event. The link may have been up only between two readings.
    pub(super) fn note_link_down(&mut self, now: Duration) -> PortEvents {
        if core::mem::take(&mut self.is_down_counted) {
            return PortEvents::empty();
        }
        self.status.state = PortState::DOWN.0;
        self.count_down(now);
        PortEvents::STATE
    }

    /// Takes in a successful reply of the port's subnet management agent.
    pub(super) fn absorb(&mut self, reply: &Mad, now: Duration) -> PortEvents {
        let [first_eight, ..]: &[[u8; 8]; 8] = zerocopy::transmute_ref!(reply.smp_data());
        let first_eight = u64::from_be_bytes(*first_eight);
        match (reply.attribute(), reply.modifier() & 0xffff) {
            (attribute::PORT_INFO, about) if about == 0 || about == self.status.port.into() => {
                self.absorb_port_info(reply, now)
            }
            (attribute::GUID_INFO, 0) => {
                update(&mut self.status.guid, first_eight, PortEvents::GID)
            }
            (attribute::SL_TO_VL_TABLE, _) => {
                update(&mut self.lanes, first_eight, PortEvents::empty())
            }
            (attribute::PKEY_TABLE, block) => {
                let known = self.pkeys.iter_mut().skip(block as usize * PKEYS_PER_BLOCK);
                let pairs = known.zip(reply.smp_data().as_chunks().0);
                pairs
                    .map(|(pkey, new)| update(pkey, u16::from_be_bytes(*new), PortEvents::PKEY))
                    .collect()
            }
            _ => PortEvents::empty(),
        }
    }

    fn absorb_port_info(&mut self, reply: &Mad, now: Duration) -> PortEvents {
        let info = reply.port_info();
        if info.state() != PortState::DOWN {
            self.is_down_counted = false;
        } else if self.status.state > PortState::DOWN.0 {
            self.is_down_counted = true;
            self.count_down(now);
        }
        let status = &mut self.status;
        status.physical_state = info.physical_state().0;
        status.width = info.link_width_active();
        status.speed = info.link_speed_active();
        status.extended_speed = info.extended_speed();
        status.mtu = info.neighbor_mtu();
        status.capability_mask = info.capability_mask();
        update(&mut status.state, info.state().0, PortEvents::STATE)
            | update(&mut status.lid, info.lid(), PortEvents::LID)
            | update(&mut status.lmc, info.lmc(), PortEvents::LID)
            | update(&mut status.sm_lid, info.sm_lid(), PortEvents::MANAGER)
            | update(&mut status.sm_sl, info.sm_sl(), PortEvents::MANAGER)
            | update(&mut status.gid_prefix, info.gid_prefix(), PortEvents::GID)
    }

    fn count_down(&mut self, now: Duration) {
        let [first, second, third, _] = self.status.link_down_ns;
        self.status.link_down_ns = [now.as_nanos() as u64, first, second, third];
        self.status.link_downs = self.status.link_downs.saturating_add(1);
        (self.knows_fdr10, self.status.is_fdr10) = (false, 0);
    }
}

/// Gives `event` if the value changed.
fn update<T: PartialEq + Copy>(value: &mut T, new: T, event: PortEvents) -> PortEvents {
    if core::mem::replace(value, new) == new {
        PortEvents::empty()
    } else {
        event
    }
}
