//! Names for the numbers in a MAD's header, and the way back.

use core::fmt;

use crate::schema::{Names, name_in};
use crate::{LineWriter, class, line, method, status, tables};

const METHODS: Names = &[
    (method::GET as u16, "Get"),
    (method::GET_RESP as u16, "GetResp"),
    (method::SET as u16, "Set"),
    (method::SEND as u16, "Send"),
    (method::TRAP as u16, "Trap"),
    (method::REPORT as u16, "Report"),
    (method::REPORT_RESP as u16, "ReportResp"),
    (method::TRAP_REPRESS as u16, "TrapRepress"),
];

const SA_METHODS: Names = &[
    (method::GET_TABLE as u16, "GetTable"),
    (method::GET_TABLE_RESP as u16, "GetTableResp"),
    (method::GET_TRACE_TABLE as u16, "GetTraceTable"),
    (method::GET_MULTI as u16, "GetMulti"),
    (method::GET_MULTI_RESP as u16, "GetMultiResp"),
    (method::DELETE as u16, "Delete"),
    (method::DELETE_RESP as u16, "DeleteResp"),
];

/// The parts of a status that all classes share: a mask, the value under it, and its name.
const STATUSES: [(u16, u16, &str); 6] = [
    (status::BUSY, status::BUSY, "Busy"),
    (status::REDIRECT, status::REDIRECT, "Redirect"),
    (status::CODE_MASK, status::BAD_VERSION, "BadVersion"),
    (
        status::CODE_MASK,
        status::UNSUPPORTED_METHOD,
        "UnsupportedMethod",
    ),
    (
        status::CODE_MASK,
        status::UNSUPPORTED_ATTRIBUTE,
        "UnsupportedAttribute",
    ),
    (status::CODE_MASK, status::INVALID_VALUE, "InvalidValue"),
];

/// The name of a class.
#[inline]
pub fn class_name(class: u8) -> Option<&'static str> {
    tables::class(class).name
}

/// The name of a method of a class.
#[inline]
pub fn method_name(class: u8, method: u8) -> Option<&'static str> {
    name_in(METHODS, method.into())
        .or_else(|| name_in(SA_METHODS, method.into()).filter(|_| class == class::SUBN_ADM))
}

/// The name of an attribute of a class.
#[inline]
pub fn attribute_name(class: u8, attribute: u16) -> Option<&'static str> {
    Some(tables::class(class).attribute(attribute)?.name)
}

/// The class of that name, in any letter case.
pub fn class_by_name(name: &str) -> Option<u8> {
    (0..=u8::MAX).find(|&class| class_name(class).is_some_and(|n| n.eq_ignore_ascii_case(name)))
}

/// The method of that name, in any letter case.
pub fn method_by_name(name: &str) -> Option<u8> {
    let mut all = METHODS.iter().chain(SA_METHODS);
    all.find_map(|&(method, n)| n.eq_ignore_ascii_case(name).then_some(method as u8))
}

/// The ID and the name of each attribute that is known in a class.
pub fn attributes(class: u8) -> impl Iterator<Item = (u16, &'static str)> {
    let known = tables::class(class).attributes;
    known.iter().map(|attribute| (attribute.id, attribute.name))
}

/// The attribute of that name, in any letter case, within a class.
pub fn attribute_by_name(class: u8, name: &str) -> Option<u16> {
    attributes(class).find_map(|(id, n)| n.eq_ignore_ascii_case(name).then_some(id))
}

/// A status in words: "OK", or the names of its parts joined by `+`, with unnamed bits in hex.
pub fn status(class: u8, status: u16) -> impl fmt::Display {
    fmt::from_fn(move |f| line::display(f, |out| write_status(class, status, out)))
}

#[inline]
pub(crate) fn write_status(class: u8, status: u16, out: &mut impl LineWriter) {
    if status == status::SUCCESS {
        out.text("OK");
        return;
    }
    let specific = name_in(tables::class(class).statuses, (status >> 8).into())
        .map(|name| (0xff00, status & 0xff00, name));
    let mut unnamed = status;
    let mut separator = "";
    for (mask, value, name) in STATUSES.into_iter().chain(specific) {
        if status & mask == value {
            out.text(separator).text(name);
            (unnamed, separator) = (unnamed & !mask, "+");
        }
    }
    if unnamed != 0 {
        out.text(separator).text("0x").hex(unnamed.into(), 4);
    }
}
