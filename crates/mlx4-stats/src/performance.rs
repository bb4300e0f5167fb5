//! Feeds the performance agent's two counter attributes into a port's totals.

use crate::LinkCounter::{self, *};
use crate::{Accumulator, PortTotals, Source};

/// An attribute of the performance class that holds counters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attribute {
    /// PortCounters: every counter, in at most 32 bits.
    Basic = 0x12,
    /// PortCountersExtended: data and packets in 64 bits. Not every card has it.
    Extended = 0x1d,
}

/// Every counter read as all ones, which is what a missing card gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VanishedCard;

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
struct Place {
    counter: LinkCounter,
    bit: usize,
    bits: u32,
    /// Its bit in CounterSelect, followed by those of CounterSelect2.
    select: u32,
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
    fn source(self) -> Source {
        if self.bits == 64 {
            Source::Native
        } else {
            Source::Sticky(self.bits)
        }
    }

    /// Data is counted in words of four bytes on every link width.
    fn unit(self) -> u64 {
        if matches!(self.counter, XmitBytes | RcvBytes) {
            4
        } else {
            1
        }
    }

    fn read(self, data: &[u8]) -> u64 {
        let end = self.bit + self.bits as usize;
        let bytes = data.get(self.bit / 8..end.div_ceil(8)).unwrap_or_default();
        let value = bytes
            .iter()
            .fold(0, |value, byte| value << 8 | u64::from(*byte));
        value >> (end.next_multiple_of(8) - end) & self.source().limit()
    }
}

/// The state that one port's readings need, from one start of the card to its stop.
#[derive(Clone, Debug)]
pub struct LinkReader {
    extended: bool,
    counts_waits: bool,
    /// Whether the basic and the extended attribute have had their first reading.
    has_baseline: [bool; 2],
    /// By [`LinkCounter`]: those whose next decrease is a clear that we know of.
    being_cleared: u32,
    accumulators: [Accumulator; LinkCounter::COUNT],
}

impl LinkReader {
    /// For an agent whose ClassPortInfo has this capability mask.
    pub fn new(capability_mask: u16) -> Self {
        const EXTENDED_WIDTH: u16 = 0b11 << 9;
        const XMIT_WAIT: u16 = 1 << 12;
        let extended = capability_mask & EXTENDED_WIDTH != 0;
        let accumulators = BASIC.map(|place| {
            let wide = extended && (place.counter as usize) < EXTENDED.len();
            Accumulator::new(if wide { Source::Native } else { place.source() })
        });
        Self {
            extended,
            counts_waits: capability_mask & XMIT_WAIT != 0,
            has_baseline: [false; 2],
            being_cleared: 0,
            accumulators,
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

    fn places(&self, attribute: Attribute) -> &'static [Place] {
        let first = if self.extended { EXTENDED.len() } else { 0 };
        let end = BASIC.len() - usize::from(!self.counts_waits);
        match attribute {
            Attribute::Basic => BASIC.get(first..end),
            Attribute::Extended => EXTENDED.get(..first),
        }
        .unwrap_or_default()
    }

    /// The counters for which this attribute is the best source, as they stand in its `data`.
    pub fn read(
        &self,
        attribute: Attribute,
        data: &[u8],
    ) -> impl Iterator<Item = (LinkCounter, Reading)> {
        self.places(attribute).iter().map(|place| {
            let count = place.read(data);
            let reading = Reading {
                value: count.saturating_mul(place.unit()),
                is_full: count == place.source().limit(),
            };
            (place.counter, reading)
        })
    }

    /// Adds what an attribute's `data` shows to be new. The first reading is only a baseline,
    /// because nothing promises that a reset clears the counters.
    pub fn absorb(
        &mut self,
        attribute: Attribute,
        data: &[u8],
        totals: &PortTotals,
    ) -> Result<(), VanishedCard> {
        let places = self.places(attribute);
        if places
            .iter()
            .all(|place| place.read(data) == place.source().limit())
        {
            return Err(VanishedCard);
        }
        let [basic, extended] = &mut self.has_baseline;
        let has_baseline = core::mem::replace(
            if attribute == Attribute::Basic {
                basic
            } else {
                extended
            },
            true,
        );
        for place in places {
            let Some(accumulator) = self.accumulators.get_mut(place.counter as usize) else {
                continue;
            };
            let step = accumulator.advance(place.read(data));
            let bit = 1 << place.counter as u32;
            let foreseen = self.being_cleared & bit != 0;
            self.being_cleared &= !bit;
            if step.cleared && !foreseen {
                // The same clear may have hit counters that have since passed their old value.
                totals.mark_all();
            } else if step.saturated {
                totals.mark(place.counter);
            }
            if has_baseline {
                totals.add_link(place.counter, step.increase.saturating_mul(place.unit()));
            }
        }
        Ok(())
    }

    /// The select bits (CounterSelect, then CounterSelect2) of basic counters that are half full.
    pub fn filling(&self) -> u32 {
        let is_half_full = |place: &&Place| {
            self.accumulators
                .get(place.counter as usize)
                .is_some_and(Accumulator::is_half_full)
        };
        self.places(Attribute::Basic)
            .iter()
            .filter(is_half_full)
            .fold(0, |select, place| select | 1 << place.select)
    }

    /// Notes a Set that cleared the selected counters just after a reading. What the card counted
    /// between the two is lost, so their totals become lower bounds. Read again at once: only a
    /// decrease proves that the firmware did clear them.
    pub fn note_clear(&mut self, attribute: Attribute, select: u32, totals: &PortTotals) {
        for place in self
            .places(attribute)
            .iter()
            .filter(|place| select >> place.select & 1 != 0)
        {
            totals.mark(place.counter);
            self.being_cleared |= 1 << place.counter as u32;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(offset: usize, bytes: &[u8]) -> [u8; 192] {
        let mut data = [0; 192];
        data[offset..offset + bytes.len()].copy_from_slice(bytes);
        data
    }

    fn started(capability_mask: u16) -> (LinkReader, PortTotals) {
        let (mut reader, totals) = (LinkReader::new(capability_mask), PortTotals::default());
        for &attribute in reader.attributes() {
            reader.absorb(attribute, &[0; 192], &totals).unwrap();
        }
        (reader, totals)
    }

    #[test]
    fn words_become_bytes_and_nibbles_stay_apart() {
        let (mut reader, totals) = started(0);
        reader
            .absorb(
                Attribute::Basic,
                &with(19, &[0x21, 0, 0, 0, 9, 0, 0, 1, 0]),
                &totals,
            )
            .unwrap();
        let counters = [
            LocalLinkIntegrityErrors,
            ExcessiveBufferOverruns,
            Vl15Dropped,
            XmitBytes,
        ];
        assert_eq!(
            counters.map(|counter| totals.link(counter)),
            [2, 1, 9, 1024]
        );
        assert_eq!(totals.snapshot().lower_bounds, 0);
    }

    #[test]
    fn a_full_basic_counter_does_not_matter_where_there_is_an_extended_one() {
        let (mut reader, totals) = started(1 << 9);
        reader
            .absorb(Attribute::Basic, &with(24, &[0xff; 4]), &totals)
            .unwrap();
        reader
            .absorb(
                Attribute::Extended,
                &with(8, &[0, 0, 0, 2, 0, 0, 0, 0]),
                &totals,
            )
            .unwrap();
        assert_eq!(totals.link(XmitBytes), 8 << 32);
        assert!(totals.snapshot().is_exact(XmitBytes));
        assert_eq!(reader.filling(), 0);
    }

    #[test]
    fn all_ones_are_never_added() {
        let (mut reader, totals) = started(1 << 9);
        for attribute in [Attribute::Basic, Attribute::Extended] {
            assert_eq!(
                reader.absorb(attribute, &[0xff; 192], &totals),
                Err(VanishedCard)
            );
        }
        assert_eq!(totals.snapshot().link, [0; 24]);
    }

    #[test]
    fn a_known_clear_marks_only_the_selected_counters() {
        let (mut reader, totals) = started(0);
        reader
            .absorb(Attribute::Basic, &with(6, &[200]), &totals)
            .unwrap();
        assert_eq!(reader.filling(), 1 << 1);
        reader.note_clear(Attribute::Basic, 1 << 1, &totals);
        reader.absorb(Attribute::Basic, &[0; 192], &totals).unwrap();
        reader
            .absorb(Attribute::Basic, &with(6, &[201]), &totals)
            .unwrap();
        assert_eq!(totals.link(LinkErrorRecoveries), 401);
        assert_eq!(
            totals.snapshot().lower_bounds,
            1 << LinkErrorRecoveries as u32
        );
    }
}
