//! The host's copy of what the subnet manager has set on a port, kept by watching the firmware's
//! replies.

use ib_mad::{Mad, PortState, attribute};
use ib_wire::PkeyIndex;

use crate::{Error, PortEvents, PortStatus};

/// A completion has seven bits for the index.
const MAX_PKEYS: usize = 128;
const PKEYS_PER_BLOCK: usize = 32;

pub struct Link {
    pub status: PortStatus,
    pkeys: [u16; MAX_PKEYS],
    pkey_count: usize,
    /// Four bits for each service level, the first at the top.
    lanes: u64,
}

impl Default for Link {
    fn default() -> Self {
        Self {
            status: PortStatus::default(),
            pkeys: [0; MAX_PKEYS],
            pkey_count: 0,
            lanes: 0,
        }
    }
}

impl Link {
    pub fn set_pkey_count(&mut self, count: usize) {
        self.pkey_count = count.min(MAX_PKEYS);
    }

    pub fn pkey_blocks(&self) -> u32 {
        self.pkey_count.div_ceil(PKEYS_PER_BLOCK) as u32
    }

    #[inline]
    pub fn pkey(&self, index: PkeyIndex) -> Result<u16, Error> {
        let index = usize::from(index.0);
        let pkey = self.pkeys.get(index).filter(|_| index < self.pkey_count);
        pkey.copied()
            .ok_or(Error::Invalid("the P_Key index is beyond the port's table"))
    }

    #[inline]
    pub fn lane(&self, service_level: u8) -> u8 {
        (self.lanes >> (60 - 4 * (service_level & 0xf))) as u8 & 0xf
    }

    pub fn gid(&self) -> [u8; 16] {
        (u128::from(self.status.gid_prefix) << 64 | u128::from(self.status.guid)).to_be_bytes()
    }

    pub fn go_down(&mut self) -> PortEvents {
        self.status.physical_state = ib_mad::PhysicalState::DISABLED.0;
        when(
            update(&mut self.status.state, PortState::DOWN.0),
            PortEvents::STATE,
        )
    }

    /// Takes in a successful reply of the subnet management agent of `port`.
    pub fn absorb(&mut self, port: u8, reply: &Mad) -> PortEvents {
        let first_eight =
            u64::from_be_bytes(reply.smp_data().first_chunk().copied().unwrap_or_default());
        match (reply.attribute(), reply.modifier() & 0xffff) {
            (attribute::PORT_INFO, about) if about == 0 || about == port.into() => {
                self.absorb_port_info(reply)
            }
            (attribute::GUID_INFO, 0) => {
                when(update(&mut self.status.guid, first_eight), PortEvents::GID)
            }
            (attribute::SL_TO_VL_TABLE, _) => {
                self.lanes = first_eight;
                PortEvents::empty()
            }
            (attribute::PKEY_TABLE, block) => {
                let known = self.pkeys.iter_mut().skip(block as usize * PKEYS_PER_BLOCK);
                let pairs = known.zip(reply.smp_data().as_chunks().0);
                let changed = pairs.fold(false, |changed, (pkey, new)| {
                    changed | update(pkey, u16::from_be_bytes(*new))
                });
                when(changed, PortEvents::PKEY)
            }
            _ => PortEvents::empty(),
        }
    }

    fn absorb_port_info(&mut self, reply: &Mad) -> PortEvents {
        let (info, status) = (reply.port_info(), &mut self.status);
        status.physical_state = info.physical_state().0;
        status.width = info.link_width_active();
        status.speed = info.link_speed_active();
        status.extended_speed = info.link_speed_ext_active();
        status.mtu = info.neighbor_mtu();
        status.capability_mask = info.capability_mask();
        when(update(&mut status.state, info.state().0), PortEvents::STATE)
            | when(update(&mut status.lid, info.lid()), PortEvents::LID)
            | when(update(&mut status.lmc, info.lmc()), PortEvents::LID)
            | when(
                update(&mut status.sm_lid, info.sm_lid()),
                PortEvents::MANAGER,
            )
            | when(update(&mut status.sm_sl, info.sm_sl()), PortEvents::MANAGER)
            | when(
                update(&mut status.gid_prefix, info.gid_prefix()),
                PortEvents::GID,
            )
    }
}

/// Returns whether the value changed.
fn update<T: PartialEq + Copy>(value: &mut T, new: T) -> bool {
    core::mem::replace(value, new) != new
}

fn when(happened: bool, event: PortEvents) -> PortEvents {
    if happened { event } else { PortEvents::empty() }
}
