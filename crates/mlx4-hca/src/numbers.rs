//! Allots the numbers of one kind of object.

use alloc::vec::Vec;
use core::ops::Range;

use crate::fault::Fault;

/// The numbers in a range, lowest first.
pub struct Numbers {
    what: &'static str,
    all: Range<u32>,
    /// A bit for each number, from `all.start`.
    taken: Vec<u64>,
    /// The number after the highest that was ever taken.
    high_water: u32,
    /// How many times numbers have come back.
    returns: u32,
}

impl Numbers {
    pub fn new(what: &'static str, all: Range<u32>) -> Result<Self, Fault> {
        let (mut taken, words) = (Vec::new(), all.len().div_ceil(64));
        taken
            .try_reserve_exact(words)
            .map_err(|_| Fault::NoMemory(what))?;
        taken.resize(words, 0);
        Ok(Self {
            what,
            high_water: all.start,
            all,
            taken,
            returns: 0,
        })
    }

    /// The lowest `count` free numbers in a row.
    pub fn take(&mut self, count: u32) -> Result<Range<u32>, Fault> {
        let mut first = self.all.start;
        for (number, is_taken) in self.all.clone().zip(self.bits()) {
            if is_taken {
                first = number + 1;
            } else if number + 1 - first == count {
                break;
            }
        }
        let numbers = first..first.saturating_add(count);
        if numbers.end > self.all.end {
            return Err(Fault::Exhausted(self.what));
        }
        self.high_water = self.high_water.max(numbers.end);
        self.toggle(numbers.clone());
        Ok(numbers)
    }

    /// Takes back what [`Self::take`] gave.
    pub fn give_back(&mut self, numbers: Range<u32>) {
        self.returns = self.returns.wrapping_add(1);
        self.toggle(numbers);
    }

    /// `index` with a tag in the bits above the table's size. The tag changes whenever a number
    /// comes back, so that a late packet or a stale key misses the index's next holder.
    pub fn tagged(&self, index: u32) -> u32 {
        index | self.returns.wrapping_mul(self.all.end.next_power_of_two())
    }

    /// The numbers that have been taken at some time.
    pub fn ever_taken(&self) -> Range<u32> {
        self.all.start..self.high_water
    }

    fn bits(&self) -> impl Iterator<Item = bool> {
        self.taken
            .iter()
            .flat_map(|word| (0..64).map(move |bit| word >> bit & 1 != 0))
    }

    fn toggle(&mut self, numbers: Range<u32>) {
        for (first, word) in (self.all.start..).step_by(64).zip(&mut self.taken) {
            for number in numbers.start.max(first)..numbers.end.min(first + 64) {
                *word ^= 1 << (number - first);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_is_used_again_only_by_what_fits_in_it() {
        let mut numbers = Numbers::new("things", 60..200).unwrap();
        assert_eq!(
            [3, 70, 2].map(|count| numbers.take(count).unwrap()),
            [60..63, 63..133, 133..135]
        );
        numbers.give_back(60..63);
        assert_eq!(
            [4, 3].map(|count| numbers.take(count).unwrap()),
            [135..139, 60..63]
        );
        assert_eq!(numbers.take(62), Err(Fault::Exhausted("things")));
        assert_eq!(
            (numbers.take(61), numbers.ever_taken()),
            (Ok(139..200), 60..200)
        );
    }

    #[test]
    fn an_index_gets_a_new_tag_each_time() {
        let mut numbers = Numbers::new("things", 72..1024).unwrap();
        let tagged = [(); 3].map(|()| {
            let taken = numbers.take(1).unwrap();
            let tagged = numbers.tagged(taken.start);
            numbers.give_back(taken);
            tagged
        });
        assert_eq!(tagged, [0x048, 0x448, 0x848]);
    }
}
