//! What captures and rings have in common, and the filter over it.

use ib_capture::Origin;
use ib_mad::{Keys, Mad};
use ib_wire::UdHeader;
use mlx4_trace::{Direction, Failure, Filter};

/// A MAD or a failed completion.
pub struct Event<'a> {
    /// A capture's frame number, or a ring's sequence number.
    pub frame: u64,
    /// Nanoseconds since 1970.
    pub time_ns: u64,
    pub origin: Option<Origin>,
    pub direction: Option<Direction>,
    /// 0 or 1.
    pub qp: u8,
    /// The driver's filter left it out, and recorded it only for pairing.
    pub is_hidden: bool,
    pub body: Body<'a>,
}

pub enum Body<'a> {
    Datagram(Datagram<'a>),
    Failed(Failure),
}

pub struct Datagram<'a> {
    pub header: &'a UdHeader,
    pub mad: &'a Mad,
    /// How many bytes of the MAD were recorded; the rest are zeros.
    pub length: usize,
}

impl Datagram<'_> {
    /// The recorded bytes, fit to be shown.
    pub fn bytes(&self, keys: Keys) -> Vec<u8> {
        let mut mad = self.mad.clone();
        if keys == Keys::Masked {
            mad.mask_keys();
        }
        mad.0[..self.length].to_vec()
    }
}

impl Event<'_> {
    #[inline]
    pub fn datagram(&self) -> Option<&Datagram<'_>> {
        match &self.body {
            Body::Datagram(datagram) => Some(datagram),
            Body::Failed(_) => None,
        }
    }
}

/// The user's conditions. As in the driver, a failed completion is tested only for its place.
pub struct Selection {
    pub adapter: Option<u32>,
    pub filter: Filter,
}

#[inline]
fn meets<T: PartialEq>(wanted: Option<T>, actual: T) -> bool {
    wanted.is_none_or(|wanted| wanted == actual)
}

impl Selection {
    /// The conditions on which a request and its reply agree.
    #[inline]
    pub fn passes_exchange(&self, event: &Event<'_>) -> bool {
        let filter = &self.filter;
        meets(
            self.adapter.map(Some),
            event.origin.map(|origin| origin.adapter),
        ) && meets(
            filter.port.map(Some),
            event.origin.map(|origin| origin.port),
        ) && meets(filter.qp, event.qp)
            && event.datagram().is_none_or(|Datagram { header, mad, .. }| {
                meets(filter.class, mad.class())
                    && meets(filter.attribute, mad.attribute())
                    && (meets(filter.lid, header.lrh.source_lid)
                        || meets(filter.lid, header.lrh.destination_lid))
            })
    }

    /// The conditions that can part a request from its reply.
    #[inline]
    pub fn passes_packet(&self, event: &Event<'_>) -> bool {
        !event.is_hidden
            && event.datagram().is_none_or(|Datagram { mad, .. }| {
                meets(self.filter.method, mad.method())
                    && (!self.filter.errors_only || mad.status() != 0)
            })
    }
}
