//! A port's counters, and the attributes that show them (InfiniBand Architecture, 16.1).

use crate::mad::{Status, UNSUPPORTED};

/// An attribute's counters, in the order of their select bits: name, bit offset and width.
struct Attribute {
    id: u16,
    name: &'static str,
    /// The index of its first counter in [`Counters`].
    first: usize,
    counters: &'static [(&'static str, usize, usize)],
}

const PORT_COUNTERS: u16 = 0x0012;

const ATTRIBUTES: [Attribute; 4] = [
    Attribute {
        id: PORT_COUNTERS,
        name: "PortCounters",
        first: 0,
        counters: &[
            ("SymbolErrorCounter", 32, 16),
            ("LinkErrorRecoveryCounter", 48, 8),
            ("LinkDownedCounter", 56, 8),
            ("PortRcvErrors", 64, 16),
            ("PortRcvRemotePhysicalErrors", 80, 16),
            ("PortRcvSwitchRelayErrors", 96, 16),
            ("PortXmitDiscards", 112, 16),
            ("PortXmitConstraintErrors", 128, 8),
            ("PortRcvConstraintErrors", 136, 8),
            ("LocalLinkIntegrityErrors", 152, 4),
            ("ExcessiveBufferOverrunErrors", 156, 4),
            ("VL15Dropped", 176, 16),
            ("PortXmitData", 192, 32),
            ("PortRcvData", 224, 32),
            ("PortXmitPkts", 256, 32),
            ("PortRcvPkts", 288, 32),
            ("PortXmitWait", 320, 32),
        ],
    },
    Attribute {
        id: 0x001d,
        name: "PortCountersExtended",
        first: 17,
        counters: &[
            ("PortXmitData", 64, 64),
            ("PortRcvData", 128, 64),
            ("PortXmitPkts", 192, 64),
            ("PortRcvPkts", 256, 64),
            ("PortUnicastXmitPkts", 320, 64),
            ("PortUnicastRcvPkts", 384, 64),
            ("PortMultiCastXmitPkts", 448, 64),
            ("PortMultiCastRcvPkts", 512, 64),
        ],
    },
    Attribute {
        id: 0x0015,
        name: "PortRcvErrorDetails",
        first: 25,
        counters: &[
            ("PortLocalPhysicalErrors", 32, 16),
            ("PortMalformedPacketErrors", 48, 16),
            ("PortBufferOverrunErrors", 64, 16),
            ("PortDLIDMappingErrors", 80, 16),
            ("PortVLMappingErrors", 96, 16),
            ("PortLoopingErrors", 112, 16),
        ],
    },
    Attribute {
        id: 0x0016,
        name: "PortXmitDiscardDetails",
        first: 31,
        counters: &[
            ("PortInactiveDiscards", 32, 16),
            ("PortNeighborMTUDiscards", 48, 16),
            ("PortSwLifetimeLimitDiscards", 64, 16),
            ("PortSwHOQLifetimeLimitDiscards", 80, 16),
        ],
    },
];
const COUNT: usize = 35;

/// Something that a port counts. The value is the index of its counter.
#[derive(Clone, Copy)]
pub enum Counted {
    LinkDowned = 2,
    ReceiveError = 3,
    RelayError = 5,
    TransmitDiscard = 6,
}

#[derive(Clone, Copy)]
pub enum Direction {
    Transmit = 0,
    Receive = 1,
}

#[derive(Clone)]
pub struct Counters([u64; COUNT]);

impl Default for Counters {
    fn default() -> Self {
        Self([0; COUNT])
    }
}

impl Counters {
    pub fn count(&mut self, event: Counted) {
        self.add(event as usize, 1);
    }

    pub fn count_packet(&mut self, direction: Direction, length: usize, is_multicast: bool) {
        let (words, by_kind) = (length as u64 / 4, if is_multicast { 23 } else { 21 });
        // Each receive counter follows its transmit counter.
        for (index, amount) in [(12, words), (14, 1), (17, words), (19, 1), (by_kind, 1)] {
            self.add(index + direction as usize, amount);
        }
    }

    fn add(&mut self, index: usize, amount: u64) {
        self.0[index] = self.0[index].saturating_add(amount);
    }

    /// Sets the counter that `name` gives as `Attribute.Counter`.
    pub fn set(&mut self, name: &str, value: u64) -> Result<(), String> {
        let (attribute, counter) = name.split_once('.').unwrap_or((name, ""));
        let attribute = (ATTRIBUTES.iter())
            .find(|each| each.name.eq_ignore_ascii_case(attribute))
            .ok_or_else(|| expected(ATTRIBUTES.iter().map(|each| each.name)))?;
        let names = attribute.counters.iter().map(|each| each.0);
        let index = (names.clone())
            .position(|name| name.eq_ignore_ascii_case(counter))
            .ok_or_else(|| expected(names))?;
        self.0[attribute.first + index] = value;
        Ok(())
    }
}

fn expected<'a>(names: impl Iterator<Item = &'a str>) -> String {
    format!("expected one of {}", names.collect::<Vec<_>>().join(", "))
}

/// Answers a Get or a Set of counters with their sums over `ports`. A full counter stays at all ones.
pub fn answer(id: u16, is_set: bool, ports: &mut [&mut Counters], data: &mut [u8]) -> Status {
    let attribute = ATTRIBUTES.iter().find(|each| each.id == id);
    let attribute = attribute.ok_or(UNSUPPORTED)?;
    // PortCounters has a second select mask, which continues the first.
    let second = if id == PORT_COUNTERS { data[18] } else { 0 };
    let selected = u32::from_be_bytes([0, second, data[2], data[3]]);
    data[4..].fill(0);
    for (bit, &(_, offset, width)) in attribute.counters.iter().enumerate() {
        let mut sum = 0_u64;
        for port in ports.iter_mut() {
            let count = &mut port.0[attribute.first + bit];
            if is_set && selected >> bit & 1 != 0 {
                *count = 0;
            }
            sum = sum.saturating_add(*count);
        }
        let shown = sum.min(u64::MAX >> (64 - width)) << (64 - width - offset % 8);
        for (place, byte) in data[offset / 8..].iter_mut().zip(shown.to_be_bytes()) {
            *place |= byte;
        }
    }
    Ok(())
}
