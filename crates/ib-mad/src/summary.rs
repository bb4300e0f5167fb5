//! One line for a MAD.

use core::fmt;

use crate::tables::notice;
use crate::{DirectedRoute, MAD_SIZE, Mad, Rmpp, Sink, names, sink};

const INITIAL_PATH_OFFSET: usize = 128;
/// The RMPP header, and a notice's trap number in any class, lie before this byte.
const EXTRAS_END: usize = 70;

/// One line for a MAD, without a line end. It never holds a key or text from the wire.
#[derive(Clone, Copy)]
pub struct Summary<'a> {
    mad: &'a Mad,
    length: usize,
}

impl Mad {
    /// Class, method, attribute and status by name, modifier, TID and directed route.
    #[inline]
    pub fn summary(&self) -> Summary<'_> {
        Summary {
            mad: self,
            length: MAD_SIZE,
        }
    }
}

impl<'a> Summary<'a> {
    /// Leaves out what lies beyond the first `length` bytes, for a MAD that was captured short.
    #[inline]
    pub fn within(self, length: usize) -> Self {
        Self { length, ..self }
    }

    /// The directed route that the line shows.
    #[inline]
    pub fn route(self) -> Option<DirectedRoute<'a>> {
        let route = self.mad.route()?;
        (self.length > INITIAL_PATH_OFFSET + route.ports().len()).then_some(route)
    }

    /// Writes what [`fmt::Display`] does.
    #[inline]
    pub fn write_to(self, out: &mut impl Sink) {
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
        if let Some(rmpp) = mad.rmpp().filter(|rmpp| rmpp.kind != 0) {
            write_rmpp(out, rmpp);
        }
    }
}

impl fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        sink::display(f, |out| self.write_to(out))
    }
}

#[inline]
fn name_or_hex(out: &mut impl Sink, name: Option<&str>, prefix: &str, code: u16, digits: usize) {
    match name {
        Some(name) => out.text(name),
        None => out.text(prefix).hex(code.into(), digits),
    };
}

fn write_rmpp(out: &mut impl Sink, rmpp: Rmpp) {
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
