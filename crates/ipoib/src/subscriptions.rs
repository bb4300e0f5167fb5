//! Which IP multicast groups the host listens to.
//!
//! Its list of MACs is not enough: a MAC has 23 of an IPv4 group's 28 bits, and 32 of the 80 that
//! an MGID takes from an IPv6 group. The rest comes from the IGMP and MLD reports that it sends.

use alloc::collections::TryReserveError;
use core::net::{IpAddr, Ipv6Addr};

use crate::Mac;
use crate::bounded::Bounded;

/// The longest list of multicast MACs.
pub const MAX_MULTICAST_LIST: usize = 64;
const MAX_REPORTED: usize = 64;
/// With the broadcast group.
pub(crate) const MAX_SUBSCRIPTIONS: usize = MAX_MULTICAST_LIST + MAX_REPORTED + 1;

pub(crate) struct Subscriptions {
    listed: Bounded<Mac, MAX_MULTICAST_LIST>,
    reported: Bounded<IpAddr, MAX_REPORTED>,
}

impl Subscriptions {
    pub fn new() -> Result<Self, TryReserveError> {
        Ok(Self {
            listed: Bounded::new()?,
            reported: Bounded::new()?,
        })
    }

    pub fn list(&self) -> &[Mac] {
        &self.listed
    }

    /// A MAC that leaves the list ends its groups, whether or not the host reports that.
    pub fn set_list(&mut self, list: &[Mac]) {
        self.reported.retain(|group| {
            let mac = Mac::of_group(*group);
            list.contains(&mac) || !self.listed.contains(&mac)
        });
        self.listed.clear();
        for mac in list {
            self.listed.push(*mac);
        }
    }

    /// Takes one statement of a report. Returns whether it changes anything.
    pub fn report(&mut self, group: IpAddr, is_member: bool) -> bool {
        // The list says all there is to say about such a group.
        let is_listed = || {
            self.listed
                .iter()
                .any(|mac| implied_group(*mac) == Some(group))
        };
        match is_member {
            true if !group.is_multicast() || self.reported.contains(&group) || is_listed() => false,
            true => self.reported.push(group).is_some(),
            false => self.reported.retain(|known| *known != group) > 0,
        }
    }

    pub fn groups(&self) -> impl Iterator<Item = IpAddr> {
        let implied = self.listed.iter().copied().filter_map(implied_group);
        implied.chain(self.reported.iter().copied())
    }
}

/// The group that a MAC most likely stands for. Hosts report some of these late, or never.
fn implied_group(mac: Mac) -> Option<IpAddr> {
    const LINK_LOCAL: u128 = 0xff02 << 112;
    const SOLICITED_NODE: u128 = 1 << 32;
    match mac.0 {
        [0x01, 0x00, 0x5e, 0, 0, last] => Some([224, 0, 0, last].into()),
        [0x33, 0x33, a, b, c, d] => {
            let prefix = LINK_LOCAL | if a == 0xff { SOLICITED_NODE } else { 0 };
            let id = u128::from(u32::from_be_bytes([a, b, c, d]));
            Some(Ipv6Addr::from_bits(prefix | id).into())
        }
        _ => None,
    }
}
