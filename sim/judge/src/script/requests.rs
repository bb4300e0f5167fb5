//! The MADs that programs send through either driver.

use crate::packet::{attribute, class};

pub const SM_LID: u16 = 1;
pub const SM_SL: u8 = 3;

/// A MAD that a program sends.
pub struct Request {
    pub name: &'static str,
    /// What sends it under Linux. Our driver is then given the same MAD, for the address below.
    pub program: &'static str,
    /// The class and the attribute.
    pub kind: (u8, u16),
    pub lid: u16,
    pub qp: u32,
    pub sl: u8,
}

/// It never leaves the card: the driver gives it to the firmware.
pub const ZERO_HOP: Request = Request {
    name: "zero-hop request",
    program: "smpquery -D nodedesc 0",
    kind: (class::DIRECTED, attribute::NODE_DESCRIPTION),
    lid: 0xffff,
    qp: 0,
    sl: 0,
};

pub const REQUESTS: [Request; 4] = [
    Request {
        name: "directed request",
        program: "smpquery -D nodeinfo 0,1,3",
        kind: (class::DIRECTED, attribute::NODE_INFO),
        lid: 0xffff,
        qp: 0,
        sl: 0,
    },
    Request {
        name: "LID-routed request",
        program: "smpquery portinfo 64 1",
        kind: (class::SUBNET, attribute::PORT_INFO),
        lid: 64,
        qp: 0,
        sl: 0,
    },
    Request {
        name: "performance request",
        program: "perfquery 64 1",
        kind: (class::PERFORMANCE, attribute::CLASS_PORT_INFO),
        lid: 64,
        qp: 1,
        sl: 0,
    },
    Request {
        name: "administration request",
        program: "saquery NR",
        kind: (class::ADMINISTRATION, attribute::NODE_RECORD),
        lid: SM_LID,
        qp: 1,
        sl: SM_SL,
    },
];
