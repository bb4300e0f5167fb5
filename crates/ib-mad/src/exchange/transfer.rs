//! How far an RMPP transfer has come.

use core::fmt;

use crate::{MAD_SIZE, Rmpp};

/// The segments of a transfer that were seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Transfer {
    /// Every segment through this one was seen or acknowledged.
    through: u32,
    /// Bit `n` stands for segment `through + 1 + n`. Linux's window is as wide.
    ahead: u64,
    highest: u32,
    /// The number of segments, or 0. The first segment may announce it, and the last one settles it.
    total: u32,
    has_last: bool,
}

impl Transfer {
    /// The highest segment that was seen or acknowledged.
    pub fn highest(&self) -> u32 {
        self.highest
    }

    /// The number of segments, if the sender has said.
    pub fn total(&self) -> Option<u32> {
        (self.total != 0).then_some(self.total)
    }

    /// The first segment that is missing although a later one was seen.
    pub fn missing(&self) -> Option<u32> {
        (self.highest > self.through).then(|| self.through + 1)
    }

    pub(super) fn is_started(&self) -> bool {
        self.highest != 0
    }

    pub(super) fn is_complete(&self) -> bool {
        self.has_last && self.through >= self.total
    }

    pub(super) fn add(&mut self, data: Rmpp) {
        let segment = data.segment.max(1);
        if data.last {
            (self.total, self.has_last) = (segment, true);
        } else if segment == 1 && !self.has_last {
            self.total = data
                .length_or_window
                .div_ceil((MAD_SIZE - Rmpp::END) as u32);
        }
        self.highest = self.highest.max(segment);
        if let Some(distance) = (segment - 1).checked_sub(self.through) {
            self.ahead |= 1_u64.checked_shl(distance).unwrap_or(0);
        }
        self.advance(0);
    }

    /// The receiver has every segment through `segment`, even those that the observer missed.
    /// Returns whether those are all.
    pub(super) fn acknowledge(&mut self, segment: u32) -> bool {
        if segment > self.highest.max(self.total) {
            return false;
        }
        self.highest = self.highest.max(segment);
        self.has_last |= segment != 0 && segment == self.total;
        self.advance(segment.saturating_sub(self.through));
        self.is_complete() && segment >= self.total
    }

    /// Moves past `count` segments, and then past those that are there already.
    fn advance(&mut self, count: u32) {
        let rest = self.ahead.checked_shr(count).unwrap_or(0);
        let run = rest.trailing_ones();
        self.ahead = rest.checked_shr(run).unwrap_or(0);
        self.through = self.through.saturating_add(count).saturating_add(run);
    }
}

/// `at segment 2 of 18`, with `, segment 4 missing` if there is a hole.
impl fmt::Display for Transfer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "at segment {}", self.highest)?;
        if let Some(total) = self.total() {
            write!(f, " of {total}")?;
        }
        match self.missing() {
            Some(segment) => write!(f, ", with segment {segment} missing"),
            None => Ok(()),
        }
    }
}
