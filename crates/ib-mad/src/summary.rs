//! One line for a MAD.

use core::fmt;
use core::net::Ipv6Addr;

use crate::schema::{Kind, name_in};
use crate::tables::{communication, notice};
use crate::{
    DirectedRoute, LineWriter, MAD_HEADER_SIZE, MAD_SIZE, Mad, PERMISSIVE_LID, Rmpp, Role,
    attribute, bits, class, line, names,
};

const INITIAL_PATH_OFFSET: usize = 128;
const RETURN_PATH_OFFSET: usize = 192;
/// With a longer return path, the line might not fit in one call of the debugger.
const MAX_RETURN_HOPS: u8 = 24;
const MGID: core::ops::Range<usize> = 56..72;
/// The RMPP header, and a notice's trap number in any class, lie before this byte.
const EXTRAS_END: usize = 70;

/// One line for a MAD, without a line end. It never holds a key or text from the wire.
#[derive(Clone, Copy)]
pub struct Summary<'a> {
    mad: &'a Mad,
    length: usize,
    source_lid: u16,
    destination_lid: u16,
    receiving_port: Option<u8>,
}

impl Mad {
    /// Class, method, attribute and status by name, modifier, TID and directed route.
    #[inline]
    pub fn summary(&self) -> Summary<'_> {
        Summary {
            mad: self,
            length: MAD_SIZE,
            source_lid: PERMISSIVE_LID,
            destination_lid: PERMISSIVE_LID,
            receiving_port: None,
        }
    }
}

impl<'a> Summary<'a> {
    /// Leaves out what lies beyond the first `length` bytes, for a MAD that was captured short.
    #[inline]
    pub fn within(self, length: usize) -> Self {
        Self { length, ..self }
    }

    /// Adds the packet's LIDs, so that a route which starts at a switch's LID shows that too.
    #[inline]
    pub fn between(self, source_lid: u16, destination_lid: u16) -> Self {
        Self {
            source_lid,
            destination_lid,
            ..self
        }
    }

    /// Adds the port that received the packet, if one did, which completes a return path.
    #[inline]
    pub fn received_at(self, receiving_port: Option<u8>) -> Self {
        Self {
            receiving_port,
            ..self
        }
    }

    /// The MAD.
    pub fn mad(self) -> &'a Mad {
        self.mad
    }

    /// The bytes of it that were captured.
    pub fn length(self) -> usize {
        self.length
    }

    /// The directed route that the line shows.
    #[inline]
    pub fn route(self) -> Option<Path<'a>> {
        let (mad, hops) = (self.mad, self.mad.route()?);
        let switch = if mad.is_response() {
            self.source_lid
        } else {
            self.destination_lid
        };
        let starts_at_lid = switch != PERMISSIVE_LID
            && mad.dr_slid() != PERMISSIVE_LID
            && mad.dr_dlid() == PERMISSIVE_LID;
        (self.length > INITIAL_PATH_OFFSET + hops.ports().len()).then_some(Path {
            start: starts_at_lid.then_some(switch),
            hops,
            last: None,
        })
    }

    /// The ports by which a directed request entered each node, once it has reached the last.
    #[inline]
    pub fn return_path(self) -> Option<Path<'a>> {
        let mad = self.mad;
        if !mad.is_directed() || mad.is_response() || mad.hop_pointer() < mad.hop_count() {
            return None;
        }
        let all = DirectedRoute::new(mad.return_path(), mad.hop_count());
        let (&last, earlier) = all.ports().split_last()?;
        // The last entry is the receiver's to fill in, after the packet was recorded.
        let last = Some(last).filter(|&port| port != 0).or(self.receiving_port);
        let has_arrived = last.is_some() || earlier.first().is_some_and(|&port| port != 0);
        (has_arrived && self.length > RETURN_PATH_OFFSET + all.ports().len()).then(|| Path {
            start: None,
            hops: DirectedRoute::new(mad.return_path(), earlier.len() as u8),
            last: Some(last.unwrap_or(0)),
        })
    }

    /// Why a CM message refuses: the code, and its name.
    #[inline]
    pub fn reason(self) -> Option<(u64, Option<&'static str>)> {
        let mad = self.mad;
        let is_refusal = mad.is_connection_message() && mad.is_error() && self.length >= EXTRAS_END;
        let field = is_refusal.then(|| communication::reason(mad.attribute()))??;
        let offset = 8 * MAD_HEADER_SIZE + usize::from(field.offset);
        let number = bits::read(&mad.0, offset, field.width.into());
        match field.kind {
            Kind::Named(names) => Some((number, name_in(names, number))),
            _ => None,
        }
    }

    /// The group that a join, a leave or a query names, or its reply.
    #[inline]
    fn multicast_group(self) -> Option<Ipv6Addr> {
        let mad = self.mad;
        if (mad.class(), mad.attribute()) != (class::SUBN_ADM, attribute::MC_MEMBER_RECORD) {
            return None;
        }
        let is_given = match mad.role() {
            Role::Request => mad.component_mask() & 1 != 0,
            role => role == Role::Reply && !mad.is_table(),
        };
        let mgid: [u8; 16] = mad.0.get(MGID)?.try_into().ok()?;
        Some(mgid.into()).filter(|_| is_given && self.length >= MGID.end && mgid != [0; 16])
    }

    /// Writes what [`fmt::Display`] does.
    #[inline]
    pub fn write_to(self, out: &mut impl LineWriter) {
        let mad = self.mad;
        let (class, method, attribute) = (mad.class(), mad.method(), mad.attribute());
        name_or_hex(out, names::class_name(class), "class:0x", class.into(), 2);
        out.text(" ");
        let name = names::method_name(class, method);
        name_or_hex(out, name, "method:0x", method.into(), 2);
        out.text(" ");
        let name = names::attribute_name(class, attribute);
        name_or_hex(out, name, "attribute:0x", attribute, 4);
        out.text(" mod 0x").hex(mad.modifier().into(), 1);
        out.text(" tid 0x").hex(mad.tid(), 16);
        if let Some(route) = self.route() {
            route.write_to(out.text(" route "));
            if mad.dr_dlid() != PERMISSIVE_LID {
                out.text(" then lid ").decimal(mad.dr_dlid().into());
            }
            if let Some(path) = self
                .return_path()
                .filter(|_| mad.hop_count() <= MAX_RETURN_HOPS)
            {
                path.write_to(out.text(" return "));
            }
        }
        if mad.is_response() || mad.status() != 0 {
            names::write_status(class, mad.status(), out.text(" status "));
        }
        if self.length < EXTRAS_END {
            return;
        }
        if let Some((number, name)) = notice::subnet_trap(mad) {
            out.text(" trap ").decimal(number.into());
            if let Some(name) = name {
                out.text(" (").text(name).text(")");
            }
        }
        if let Some((number, name)) = self.reason() {
            out.text(" reason ").decimal(number);
            if let Some(name) = name {
                out.text(" (").text(name).text(")");
            }
        }
        if let Some(mgid) = self.multicast_group() {
            out.text(" mgid ").display(mgid);
        }
        if let Some(rmpp) = mad.rmpp().filter(|rmpp| rmpp.kind != 0) {
            write_rmpp(out, rmpp);
        }
    }
}

impl fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        line::display(f, |out| self.write_to(out))
    }
}

/// A route or a return path. It displays as `0,1,3`, or as `2,0,3` if it starts at LID 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Path<'a> {
    start: Option<u16>,
    hops: DirectedRoute<'a>,
    last: Option<u8>,
}

impl Path<'_> {
    /// The port of each hop.
    pub fn ports(self) -> impl DoubleEndedIterator<Item = u8> {
        self.hops.ports().iter().copied().chain(self.last)
    }

    #[inline]
    fn write_to(self, out: &mut impl LineWriter) {
        if let Some(lid) = self.start {
            out.decimal(lid.into()).text(",");
        }
        self.hops.write_to(out);
        if let Some(port) = self.last {
            out.text(",").decimal(port.into());
        }
    }
}

impl fmt::Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        line::display(f, |out| self.write_to(out))
    }
}

#[inline]
fn name_or_hex(
    out: &mut impl LineWriter,
    name: Option<&str>,
    prefix: &str,
    code: u16,
    digits: usize,
) {
    match name {
        Some(name) => out.text(name),
        None => out.text(prefix).hex(code.into(), digits),
    };
}

fn write_rmpp(out: &mut impl LineWriter, rmpp: Rmpp) {
    name_or_hex(
        out.text(" rmpp "),
        rmpp.kind_name(),
        "0x",
        rmpp.kind.into(),
        2,
    );
    if matches!(rmpp.kind, Rmpp::DATA | Rmpp::ACK) {
        out.text(" segment ").decimal(rmpp.segment.into());
    }
    if rmpp.kind == Rmpp::DATA && rmpp.last {
        out.text(" last");
    }
    if rmpp.status != 0 {
        name_or_hex(
            out.text(" "),
            rmpp.status_name(),
            "0x",
            rmpp.status.into(),
            2,
        );
    }
}
