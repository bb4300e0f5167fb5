//! The numbers of a summary, for one kind of MAD or for all.

use ib_mad::exchange::Outcome;
use serde::Serialize;

use super::exchanges::Verdict;
use super::output::Microseconds;
use crate::table::{BAD, Cell, WARNING};

#[derive(Default, Serialize)]
pub struct Counts {
    pub mads: u64,
    /// MADs that report an error.
    pub errors: u64,
    pub retries: u64,
    /// Requests that got a whole reply, including those that are late or have an error in it.
    answered: u64,
    pub late: u64,
    pub refused: u64,
    pub incomplete: u64,
    #[serde(rename = "unanswered_count")]
    pub unanswered: u64,
    undecided: u64,
    round_trip_ns: Option<RoundTrips>,
}

#[derive(Clone, Copy, Serialize)]
struct RoundTrips {
    min: u64,
    mean: u64,
    max: u64,
    #[serde(skip)]
    sum: u128,
}

impl Counts {
    /// The headings of [`Self::cells`].
    pub const HEADINGS: [&str; 7] = [
        ">MADs",
        ">Errors",
        ">Retries",
        ">Unanswered",
        ">RTT min",
        ">RTT mean",
        ">RTT max",
    ];

    pub fn add_verdict(&mut self, verdict: &Verdict<'_>) {
        match verdict.outcome {
            Outcome::Answered => {}
            Outcome::Late => self.late += 1,
            Outcome::Refused => self.refused += 1,
            Outcome::Incomplete => return self.incomplete += 1,
            Outcome::Unanswered => return self.unanswered += 1,
            Outcome::Undecided => return self.undecided += 1,
        }
        let Some(time) = verdict.exchange.round_trip_ns() else {
            return;
        };
        self.answered += 1;
        let times = self.round_trip_ns.get_or_insert(RoundTrips {
            min: time,
            mean: time,
            max: time,
            sum: 0,
        });
        times.sum += u128::from(time);
        times.mean = (times.sum / u128::from(self.answered)) as u64;
        (times.min, times.max) = (times.min.min(time), times.max.max(time));
    }

    pub fn cells(&self) -> impl Iterator<Item = Cell> {
        let count = |count: u64, style| match count {
            0 => Cell::plain("-"),
            _ => Cell::styled(count, style),
        };
        let times = self
            .round_trip_ns
            .map(|times| [times.min, times.mean, times.max]);
        let times = times
            .into_iter()
            .flatten()
            .map(|time| Cell::plain(Microseconds(time)));
        let counts = [
            Cell::plain(self.mads),
            count(self.errors, BAD),
            count(self.retries, WARNING),
            count(self.unanswered, BAD),
        ];
        counts.into_iter().chain(times)
    }
}
