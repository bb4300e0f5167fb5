//! What captures and rings have in common.

use std::fmt;
use std::net::Ipv6Addr;

use ib_capture::{Link, Origin};
use ib_mad::{Direction, Keys, Mad, Summary};
use ib_wire::UdHeader;
use mlx4_trace::{Event, Failure};

/// Where and when an entry was recorded.
#[derive(Clone, Copy)]
pub struct Place {
    /// A capture's frame number, or a ring's sequence number.
    pub frame: u64,
    /// Nanoseconds since 1970.
    pub time_ns: u64,
    /// A pcapng's interface.
    pub interface: u32,
    pub origin: Option<Origin>,
    pub direction: Option<Direction>,
}

impl Place {
    /// The line for the first `length` bytes of `mad`, which went from and to `lids`.
    #[inline]
    pub fn summary<'a>(&self, mad: &'a Mad, length: usize, lids: (u16, u16)) -> Summary<'a> {
        let receiver = self
            .origin
            .filter(|_| self.direction == Some(Direction::Receive));
        let summary = mad.summary().within(length).between(lids.0, lids.1);
        summary.received_at(receiver.map(|origin| origin.port))
    }
}

/// A MAD, a failed completion or an event.
pub struct Entry<'a> {
    pub place: Place,
    /// 0 or 1.
    pub qp: u8,
    /// The driver's filter left it out, and recorded it only for pairing.
    pub is_hidden: bool,
    pub body: Body<'a>,
}

impl Entry<'_> {
    #[inline]
    pub fn datagram(&self) -> Option<&Datagram<'_>> {
        match &self.body {
            Body::Datagram(datagram) => Some(datagram),
            Body::Failed(_) | Body::Event(_) => None,
        }
    }
}

pub enum Body<'a> {
    Datagram(Datagram<'a>),
    Failed(Failure),
    Event(&'a Event),
}

pub struct Datagram<'a> {
    pub link: Link,
    pub header: &'a UdHeader,
    pub mad: &'a Mad,
    /// How many bytes of the MAD were recorded; the rest are zeros.
    pub length: usize,
    /// Whether a reply would have been recorded, if the input says.
    pub covers_reply: Option<bool>,
}

impl Datagram<'_> {
    /// The source and the destination, which are 0 in RoCE.
    #[inline]
    pub fn lids(&self) -> (u16, u16) {
        (self.header.lrh.source_lid, self.header.lrh.destination_lid)
    }

    /// The source and the destination.
    #[inline]
    pub fn ends(&self) -> [Endpoint; 2] {
        match &self.header.grh {
            Some(grh) if self.link != Link::InfiniBand => {
                [grh.source_gid, grh.destination_gid].map(|gid| Endpoint::Gid(gid.into()))
            }
            _ => <[u16; 2]>::from(self.lids()).map(Endpoint::Lid),
        }
    }

    /// The recorded bytes, fit to be shown.
    pub fn bytes(&self, keys: Keys) -> Vec<u8> {
        let mut mad = self.mad.clone();
        if keys == Keys::Masked {
            mad.mask_keys();
        }
        mad.0[..self.length].to_vec()
    }
}

/// The address of a port.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Endpoint {
    Lid(u16),
    Gid(Ipv6Addr),
}

impl Endpoint {
    pub fn lid(self) -> Option<u16> {
        match self {
            Self::Lid(lid) => Some(lid),
            Self::Gid(_) => None,
        }
    }

    pub fn gid(self) -> Option<Ipv6Addr> {
        match self {
            Self::Lid(_) => None,
            Self::Gid(gid) => Some(gid),
        }
    }
}

/// `LID 3`, a GID, or the IPv4 address for which a GID stands.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lid(lid) => write!(f, "LID {lid}"),
            Self::Gid(gid) => gid.to_canonical().fmt(f),
        }
    }
}
