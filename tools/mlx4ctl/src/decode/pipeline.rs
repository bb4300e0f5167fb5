//! Takes each entry through the filter and the exchange model to a view.

use std::io;
use std::path::Path;

use anyhow::Result;
use ib_mad::exchange::Outcome;
use mlx4_trace::{Observed, text};

use super::consumer::{Consumer, Totals};
use super::entry::Entry;
use super::exchanges::{Exchanges, Verdict};
use super::selection::Selection;
use super::source;

/// A live listing cannot wait for the end, and names an exchange this long after its deadline.
const LIVE_DELAY_NS: u64 = 60_000_000_000;

/// One way to present what was read.
pub trait View {
    /// Whether it shows how exchanges end.
    fn wants_verdicts(&self) -> bool;
    /// Whether it prints before the input ends.
    fn is_listing(&self) -> bool;
    /// The time of the first entry, whether or not it passes the filter.
    fn start(&mut self, _time_ns: u64) {}
    /// An entry that the filter left out, though it may belong to an exchange that is shown.
    fn skip(&mut self, _entry: &Entry<'_>) -> io::Result<()> {
        Ok(())
    }
    fn entry(&mut self, entry: &Entry<'_>, observed: &Observed) -> io::Result<()>;
    fn verdict(&mut self, verdict: &Verdict<'_>);
    fn flush(&mut self) -> io::Result<()>;
    fn finish(&mut self, totals: &mut Totals, undecided: &Undecided) -> io::Result<()>;
}

/// The requests that the input cannot decide.
#[derive(Default)]
pub struct Undecided {
    pub without_replies: u64,
    pub others: u64,
}

impl Undecided {
    /// A sentence for each cause that there is.
    pub fn sentences(&self) -> impl Iterator<Item = String> {
        text::undecided(self.without_replies, self.others).map(|line| line.to_string())
    }
}

/// What comes after the exchange model.
struct Outlet<V> {
    selection: Selection,
    view: V,
    undecided: Undecided,
    unanswered: u64,
    has_reply: bool,
}

impl<V: View> Outlet<V> {
    fn verdict(&mut self, verdict: &Verdict<'_>) {
        self.has_reply |= verdict.exchange.round_trip_ns().is_some();
        if !self.selection.passes_verdict(verdict) {
            return;
        }
        match verdict.outcome {
            Outcome::Undecided if verdict.lacks_replies => self.undecided.without_replies += 1,
            Outcome::Undecided => self.undecided.others += 1,
            Outcome::Unanswered if verdict.exchange.direction().is_none() => self.unanswered += 1,
            _ => {}
        }
        self.view.verdict(verdict);
    }
}

pub struct Pipeline<V> {
    exchanges: Option<Exchanges>,
    outlet: Outlet<V>,
    is_live: bool,
    /// The latest time of any entry.
    last_ns: Option<u64>,
    /// Some MAD did not say which adapter and port it passed.
    saw_unplaced: bool,
}

impl<V: View> Pipeline<V> {
    pub fn new(selection: Selection, view: V) -> Self {
        Self {
            exchanges: None,
            outlet: Outlet {
                selection,
                view,
                undecided: Undecided::default(),
                unanswered: 0,
                has_reply: false,
            },
            is_live: false,
            last_ns: None,
            saw_unplaced: false,
        }
    }

    pub fn run(mut self, path: &Path) -> Result<()> {
        let view = &self.outlet.view;
        self.exchanges = view.wants_verdicts().then(Exchanges::new).transpose()?;
        self.is_live = view.is_listing() && source::is_stream(path);
        // A bar between scrolling lines would only be in the way.
        let show_progress = !(view.is_listing() && super::output::is_terminal());
        let outcome = source::read(path, show_progress, &mut self);
        // What was read before a failure is still shown.
        let outlet = &mut self.outlet;
        outlet.view.flush()?;
        let mut totals = outcome?;
        if let Some((exchanges, last_ns)) = self.exchanges.as_mut().zip(self.last_ns) {
            exchanges.finish(totals.end, last_ns, |verdict| outlet.verdict(&verdict));
        }
        outlet.view.finish(&mut totals, &outlet.undecided)?;
        if outlet.unanswered > 1 && !outlet.has_reply {
            totals.warn("the capture holds no reply at all; was only one direction captured?");
        }
        if self.saw_unplaced && outlet.selection.needs_origin() {
            totals.warn("MADs whose adapter and port the capture does not record were left out");
        }
        totals.warnings.iter().for_each(crate::output::warn);
        totals.failure.map_or(Ok(()), Err)
    }
}

impl<V: View> Consumer for Pipeline<V> {
    #[inline]
    fn entry(&mut self, entry: &Entry<'_>) -> io::Result<()> {
        let (outlet, time_ns) = (&mut self.outlet, entry.place.time_ns);
        if self.last_ns.is_none() {
            outlet.view.start(time_ns);
        }
        self.last_ns = self.last_ns.max(Some(time_ns));
        self.saw_unplaced |= entry.place.origin.is_none();
        if !outlet.selection.passes_exchange(entry) {
            return Ok(());
        }
        let mut observed = Observed::default();
        if let (Some(exchanges), Some(datagram)) = (&mut self.exchanges, entry.datagram()) {
            observed =
                exchanges.observe(&entry.place, datagram, |verdict| outlet.verdict(&verdict));
            if self.is_live {
                exchanges.expire(time_ns.saturating_sub(LIVE_DELAY_NS), |verdict| {
                    outlet.verdict(&verdict)
                });
            }
        }
        match outlet.selection.passes_entry(entry) {
            true => outlet.view.entry(entry, &observed),
            false => outlet.view.skip(entry),
        }
    }

    fn gap(&mut self, adapter: Option<u32>) {
        if let Some(exchanges) = &mut self.exchanges {
            exchanges.gap(adapter);
        }
    }

    fn idle(&mut self) -> io::Result<()> {
        self.outlet.view.flush()
    }
}
