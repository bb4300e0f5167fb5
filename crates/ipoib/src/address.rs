//! Addresses on both sides, and how one is made from another.

use core::fmt;
use core::net::IpAddr;

use ib_wire::{Gid, GlobalRoute, Grh, Lid, PKey, QKey, Qpn, ServiceLevel};
use zerocopy::transmute;

const GROUP_BIT: u8 = 0x01;
const LOCAL_BIT: u8 = 0x02;
const FULL_MEMBER: u16 = 0x8000;
const IPV4_SIGNATURE: u16 = 0x401b;
const IPV6_SIGNATURE: u16 = 0x601b;

/// An Ethernet address. It exists only between the host and the interface.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mac(pub [u8; 6]);

/// How many stations an address names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the usual terms")]
pub enum Cast {
    Unicast,
    Multicast,
    Broadcast,
}

impl Mac {
    /// Every station.
    pub const BROADCAST: Self = Self([0xff; 6]);
    /// The source of a frame whose sender is no known neighbour.
    pub const UNKNOWN: Self = Self([LOCAL_BIT, 0, 0, 0, 0, 0]);

    /// The GUID's first and last three bytes, as a locally administered address.
    pub fn from_guid(guid: u64) -> Self {
        let [a, b, c, _, _, d, e, f] = guid.to_be_bytes();
        Self([a & !GROUP_BIT | LOCAL_BIT, b, c, d, e, f])
    }

    /// The address of an IP multicast group (RFC 1112, RFC 2464).
    pub(crate) fn of_group(group: IpAddr) -> Self {
        match group {
            IpAddr::V4(group) => {
                let [_, b, c, d] = group.octets();
                Self([0x01, 0x00, 0x5e, b & 0x7f, c, d])
            }
            IpAddr::V6(group) => {
                let [.., a, b, c, d] = group.octets();
                Self([0x33, 0x33, a, b, c, d])
            }
        }
    }

    /// What kind of address this is.
    pub fn cast(self) -> Cast {
        match self.0 {
            _ if self == Self::BROADCAST => Cast::Broadcast,
            [first, ..] if first & GROUP_BIT != 0 => Cast::Multicast,
            _ => Cast::Unicast,
        }
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, c, d, e, f] = self.0;
        write!(out, "{a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}:{f:02x}")
    }
}

/// An Active port, with a UD QP that is ready to send in a partition of the port's table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Port {
    /// The subnet's prefix and the port's GUID.
    pub gid: Gid,
    /// The LID from which the QP sends.
    pub lid: Lid,
    /// The partition, with or without its membership bit.
    pub pkey: PKey,
    /// The QP.
    pub qpn: Qpn,
}

impl Port {
    pub(crate) fn address(&self) -> LinkAddress {
        LinkAddress {
            qpn: self.qpn,
            gid: self.gid,
        }
    }

    /// Groups and SA records name a partition by its full members' key.
    pub(crate) fn full_pkey(&self) -> u16 {
        self.pkey.0 | FULL_MEMBER
    }

    pub(crate) fn broadcast_mgid(&self) -> Gid {
        self.mgid_from(IPV4_SIGNATURE, u32::MAX.into())
    }

    pub(crate) fn mgid(&self, group: IpAddr) -> Gid {
        match group {
            IpAddr::V4(ip) => self.mgid_from(IPV4_SIGNATURE, (ip.to_bits() & 0x0fff_ffff).into()),
            IpAddr::V6(ip) => self.mgid_from(IPV6_SIGNATURE, ip.to_bits() & ((1 << 80) - 1)),
        }
    }

    fn mgid_from(&self, signature: u16, group_id: u128) -> Gid {
        const TRANSIENT_LINK_LOCAL: u128 = 0xff12;
        let prefix =
            TRANSIENT_LINK_LOCAL << 32 | u128::from(signature) << 16 | u128::from(self.full_pkey());
        (prefix << 80 | group_id).to_be_bytes()
    }
}

/// What ARP and neighbour discovery carry in place of a MAC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LinkAddress {
    pub qpn: Qpn,
    pub gid: Gid,
}

impl LinkAddress {
    /// The flags in the first byte offer connected mode, and are ignored.
    pub fn from_bytes(bytes: [u8; 20]) -> Self {
        let [qpn, gid @ ..]: [[u8; 4]; 5] = transmute!(bytes);
        Self {
            qpn: Qpn::from_low_bits(u32::from_be_bytes(qpn)),
            gid: transmute!(gid),
        }
    }

    pub fn to_bytes(self) -> [u8; 20] {
        let [a, b, c, d]: [[u8; 4]; 4] = transmute!(self.gid);
        transmute!([self.qpn.get().to_be_bytes(), a, b, c, d])
    }

    pub fn guid(self) -> u64 {
        u128::from_be_bytes(self.gid) as u64
    }

    /// Whether this can be an interface's own address.
    pub fn is_unicast(self) -> bool {
        self.qpn > Qpn::GSI && self.qpn != Qpn::MULTICAST && !is_multicast(&self.gid)
    }
}

pub(crate) fn is_multicast([first, ..]: &Gid) -> bool {
    *first == 0xff
}

/// Where a datagram goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Destination {
    /// A port's LID, or a group's.
    pub lid: Lid,
    /// The remote QP.
    pub qpn: Qpn,
    /// The broadcast group's key.
    pub qkey: QKey,
    /// The service level.
    pub service_level: ServiceLevel,
    /// The most that the path carries, as the SA's rate code.
    pub rate: u8,
    /// The GRH, if there is to be one.
    pub global: Option<GlobalRoute>,
}

/// Where a datagram came from, by its completion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Source {
    /// The remote LID.
    pub lid: Lid,
    /// The remote QP.
    pub qpn: Qpn,
    /// The GRH, if the completion says that there is one.
    pub grh: Option<Grh>,
}
