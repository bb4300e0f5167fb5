//! Feeds the performance agent's two counter attributes into a port's totals.

use ib_mad::counters::{Attribute, CounterSet, LinkCounter, Place};

use super::accumulator::Accumulator;
use crate::monitor::PortTotals;

/// Every counter read as all ones, which is what a missing card gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VanishedCard;

/// The state that one port's readings need, from one start of the card to its stop.
#[derive(Clone, Debug)]
pub struct LinkReader {
    pub set: CounterSet,
    /// Whether the basic and the extended attribute have had their first reading.
    has_baseline: [bool; 2],
    /// By [`LinkCounter`]: those whose next decrease is a clear that we know of.
    being_cleared: u32,
    accumulators: [Accumulator; LinkCounter::COUNT],
}

impl LinkReader {
    /// For an agent whose ClassPortInfo has this capability mask.
    pub fn new(capability_mask: u16) -> Self {
        Self {
            set: CounterSet::new(capability_mask),
            has_baseline: [false; 2],
            being_cleared: 0,
            accumulators: Default::default(),
        }
    }

    /// Adds what an attribute's `data` shows to be new. The first reading is only a baseline,
    /// because nothing promises that a reset clears the counters.
    pub fn absorb(
        &mut self,
        attribute: Attribute,
        data: &[u8],
        totals: &PortTotals,
    ) -> Result<(), VanishedCard> {
        let places = self.set.places(attribute);
        if places.iter().all(|place| place.read(data) == place.limit()) {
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
            let step = accumulator.advance(place.read(data), place.limit());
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
                .is_some_and(|accumulator| accumulator.is_half_full(place.limit()))
        };
        self.set
            .places(Attribute::Basic)
            .iter()
            .filter(is_half_full)
            .fold(0, |select, place| select | 1 << place.select)
    }

    /// Notes a Set that cleared the selected counters just after a reading. What the card counted
    /// between the two is lost, so their totals become lower bounds. Read again at once: only a
    /// decrease proves that the firmware did clear them.
    pub fn note_clear(&mut self, attribute: Attribute, select: u32, totals: &PortTotals) {
        for place in self
            .set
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
    use ib_mad::counters::LinkCounter::*;

    use super::*;

    fn with(offset: usize, bytes: &[u8]) -> [u8; 192] {
        let mut data = [0; 192];
        data[offset..offset + bytes.len()].copy_from_slice(bytes);
        data
    }

    fn started(capability_mask: u16) -> (LinkReader, PortTotals) {
        let (mut reader, totals) = (LinkReader::new(capability_mask), PortTotals::default());
        for &attribute in reader.set.attributes() {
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
