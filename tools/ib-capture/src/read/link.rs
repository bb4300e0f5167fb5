//! Looks through a frame's link layer.

use std::ops::Range;

use ib_wire::Grh;
use pcap_parser::Linktype;
use pcap_parser::nom::Offset;

use super::frame::Frame;
use super::roce;
use crate::{FrameKind, Link, Note, erf};

/// What a frame holds.
pub(super) enum Content {
    /// A packet, in this part of the frame.
    Packet(Link, Range<usize>),
    Note(Box<Note>),
    Other(FrameKind),
}

/// Whether a frame of this link type can hold a packet.
pub(super) fn is_read(link_type: u16) -> bool {
    matches!(link_type, FrameKind::PCAP_ERF | FrameKind::PCAP_INFINIBAND)
        || roce::can_carry(link_type)
}

/// Finds what `bytes` hold. An ERF header completes `frame`, and RoCE fills in `route`.
#[inline(always)]
pub(super) fn content(frame: &mut Frame, bytes: &[u8], route: &mut Grh) -> Content {
    let kind = FrameKind::Pcap(frame.link_type);
    let header = match (frame.link_type, bytes.first_chunk()) {
        (FrameKind::PCAP_ERF, Some(header)) => erf::Header(*header),
        (FrameKind::PCAP_INFINIBAND, _) => {
            return Content::Packet(Link::InfiniBand, 0..bytes.len());
        }
        (other, _) => {
            return find_roce(Linktype(other.into()), bytes, 0, route)
                .unwrap_or(Content::Other(kind));
        }
    };
    frame.time_ns = frame.time_with_erf(header.time_ns());
    let start = header.data_offset(bytes);
    if header.kind() != erf::INFINIBAND {
        return other_erf(header.kind(), bytes, start, route)
            .unwrap_or(Content::Other(FrameKind::Erf(header.kind())));
    }
    // Other record types use this field for other things.
    frame.lost.get_or_insert(header.lost());
    let end = bytes.len().min(start + header.wire_length());
    Content::Packet(Link::InfiniBand, start..end)
}

fn other_erf(kind: u8, record: &[u8], start: usize, route: &mut Grh) -> Option<Content> {
    match kind {
        erf::METADATA => {
            let note = Note::from_comment(erf::comment(&record[start..])?)?;
            Some(Content::Note(note.into()))
        }
        erf::IPV4 | erf::IPV6 => find_roce(Linktype::RAW, record, start, route),
        _ if erf::ETHERNET.contains(&kind) => {
            find_roce(Linktype::ETHERNET, record, start + 2, route)
        }
        _ => None,
    }
}

fn find_roce(link_type: Linktype, bytes: &[u8], start: usize, route: &mut Grh) -> Option<Content> {
    let roce = roce::find(link_type, bytes.get(start..)?)?;
    *route = roce.route;
    let start = bytes.offset(roce.transport);
    Some(Content::Packet(
        roce.link,
        start..start + roce.transport.len(),
    ))
}
