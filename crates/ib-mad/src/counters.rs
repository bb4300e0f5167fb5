//! A port's counters, and where the performance agent's two attributes have them.

use self::LinkCounter::*;

/// Declares an enum of counters, each with a name and a line of help.
#[macro_export]
macro_rules! counters {
    ($(#[$doc:meta])* $type:ident { $($variant:ident $name:literal $help:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $type {
            $(#[doc = $help] $variant,)*
        }

        impl $type {
            /// How many there are.
            pub const COUNT: usize = [$($name),*].len();
            /// All, in the order of their numbers.
            pub const ALL: [Self; Self::COUNT] = [$(Self::$variant),*];

            /// Its name in JSON and in Prometheus text.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// One sentence on what it counts.
            pub fn help(self) -> &'static str {
                match self {
                    $(Self::$variant => $help,)*
                }
            }
        }
    };
}

counters! {
    /// What a port counts. The order is part of the driver's interfaces: add at the end.
    LinkCounter {
        XmitBytes "xmit_bytes" "Bytes sent.",
        RcvBytes "rcv_bytes" "Bytes received.",
        XmitPackets "xmit_packets" "Packets sent.",
        RcvPackets "rcv_packets" "Packets received.",
        SymbolErrors "symbol_errors" "Minor errors on a physical lane.",
        LinkErrorRecoveries "link_error_recoveries" "Times that the link retrained.",
        LinkDowned "link_downed" "Times that retraining failed.",
        RcvErrors "rcv_errors" "Packets received with an error.",
        RcvRemotePhysicalErrors "rcv_remote_physical_errors" "Packets received that were marked as bad.",
        RcvSwitchRelayErrors "rcv_switch_relay_errors" "Packets that could not be forwarded.",
        XmitDiscards "xmit_discards" "Packets not sent because the port was down or congested.",
        XmitConstraintErrors "xmit_constraint_errors" "Packets not sent because of a partition or raw filter.",
        RcvConstraintErrors "rcv_constraint_errors" "Packets dropped because of a partition or raw filter.",
        LocalLinkIntegrityErrors "local_link_integrity_errors" "Times that physical errors passed their threshold.",
        ExcessiveBufferOverruns "excessive_buffer_overruns" "Times that buffer overruns passed their threshold.",
        Vl15Dropped "vl15_dropped" "Subnet management packets dropped for want of a buffer.",
        XmitWait "xmit_wait" "Ticks in which the port had data and could not send.",
    }
}

/// An attribute of the performance class that holds counters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attribute {
    /// PortCounters: every counter, in at most 32 bits.
    Basic = 0x12,
    /// PortCountersExtended: data and packets in 64 bits. Not every card has it.
    Extended = 0x1d,
}

/// One counter in a reply of the performance agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    /// In the unit of the counter's name.
    pub value: u64,
    /// It has stopped at its largest value.
    pub is_full: bool,
}

/// Where a counter lies in its attribute.
#[derive(Clone, Copy)]
pub struct Place {
    /// Which it is.
    pub counter: LinkCounter,
    bit: usize,
    bits: u32,
    /// Its bit in CounterSelect, followed by those of CounterSelect2.
    pub select: u32,
}

const fn at(counter: LinkCounter, bit: usize, bits: u32, select: u32) -> Place {
    Place {
        counter,
        bit,
        bits,
        select,
    }
}

const BASIC: [Place; LinkCounter::COUNT] = [
    at(XmitBytes, 192, 32, 12),
    at(RcvBytes, 224, 32, 13),
    at(XmitPackets, 256, 32, 14),
    at(RcvPackets, 288, 32, 15),
    at(SymbolErrors, 32, 16, 0),
    at(LinkErrorRecoveries, 48, 8, 1),
    at(LinkDowned, 56, 8, 2),
    at(RcvErrors, 64, 16, 3),
    at(RcvRemotePhysicalErrors, 80, 16, 4),
    at(RcvSwitchRelayErrors, 96, 16, 5),
    at(XmitDiscards, 112, 16, 6),
    at(XmitConstraintErrors, 128, 8, 7),
    at(RcvConstraintErrors, 136, 8, 8),
    at(LocalLinkIntegrityErrors, 152, 4, 9),
    at(ExcessiveBufferOverruns, 156, 4, 10),
    at(Vl15Dropped, 176, 16, 11),
    at(XmitWait, 320, 32, 16),
];

const EXTENDED: [Place; 4] = [
    at(XmitBytes, 64, 64, 0),
    at(RcvBytes, 128, 64, 1),
    at(XmitPackets, 192, 64, 2),
    at(RcvPackets, 256, 64, 3),
];

impl Place {
    /// Its largest count, at which it stays until it is cleared.
    pub fn limit(self) -> u64 {
        u64::MAX >> (64 - self.bits)
    }

    /// Data is counted in words of four bytes on every link width.
    pub fn unit(self) -> u64 {
        if matches!(self.counter, XmitBytes | RcvBytes) {
            4
        } else {
            1
        }
    }

    /// Its count in the attribute's `data`.
    pub fn read(self, data: &[u8]) -> u64 {
        crate::bits::read(data, self.bit, self.bits as usize)
    }
}

/// The counters that one agent has.
#[derive(Clone, Copy, Debug)]
pub struct CounterSet {
    extended: bool,
    counts_waits: bool,
}

impl CounterSet {
    /// For an agent whose ClassPortInfo has this capability mask.
    pub fn new(capability_mask: u16) -> Self {
        const EXTENDED_WIDTH: u16 = 0b11 << 9;
        const XMIT_WAIT: u16 = 1 << 12;
        Self {
            extended: capability_mask & EXTENDED_WIDTH != 0,
            counts_waits: capability_mask & XMIT_WAIT != 0,
        }
    }

    /// The attributes to read.
    pub fn attributes(&self) -> &'static [Attribute] {
        if self.extended {
            &[Attribute::Basic, Attribute::Extended]
        } else {
            &[Attribute::Basic]
        }
    }

    /// The counters for which this attribute is the best source.
    pub fn places(&self, attribute: Attribute) -> &'static [Place] {
        let first = if self.extended { EXTENDED.len() } else { 0 };
        let end = BASIC.len() - usize::from(!self.counts_waits);
        match attribute {
            Attribute::Basic => BASIC.get(first..end),
            Attribute::Extended => EXTENDED.get(..first),
        }
        .unwrap_or_default()
    }

    /// Those counters, as they stand in the attribute's `data`.
    pub fn read(
        &self,
        attribute: Attribute,
        data: &[u8],
    ) -> impl Iterator<Item = (LinkCounter, Reading)> {
        self.places(attribute).iter().map(|place| {
            let count = place.read(data);
            let reading = Reading {
                value: count.saturating_mul(place.unit()),
                is_full: count == place.limit(),
            };
            (place.counter, reading)
        })
    }
}
