//! What waits for `umad_recv` on one port, and the sends that it has yet to hear of.
//!
//! A send with a timeout carries its expiry as its ID: microseconds since the port was opened.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use ib_mad::service::{AgentId, Outcome};
use mlx4_client::MadEvent;

/// The ID of a send that expects no answer.
pub const UNTIMED: u64 = 0;

pub struct Queue {
    opened: Instant,
    /// Messages, and sends that are to go back to the program.
    pub ready: VecDeque<MadEvent>,
    /// How many sends of each expiry and agent have not ended.
    open: BTreeMap<(u64, u32), usize>,
    /// Sends that never left, by expiry. Until then they look lost, or OpenSM would repeat its
    /// sweep without a pause for as long as the adapter sleeps.
    unsent: BTreeMap<u64, Vec<MadEvent>>,
}

impl Queue {
    pub fn new() -> Self {
        Self {
            opened: Instant::now(),
            ready: VecDeque::new(),
            open: BTreeMap::new(),
            unsent: BTreeMap::new(),
        }
    }

    fn clock(&self, time: Instant) -> u64 {
        time.duration_since(self.opened).as_micros() as u64
    }

    /// Notes a send whose tries take `duration` in all, and returns its ID.
    pub fn start(&mut self, agent: AgentId, duration: Duration) -> u64 {
        let duration = duration.as_micros().try_into().unwrap_or(u64::MAX);
        let id = self.clock(Instant::now()).saturating_add(duration);
        *self.open.entry((id, agent.0)).or_default() += 1;
        id
    }

    /// Notes that a send has ended, or was refused.
    pub fn end(&mut self, agent: AgentId, id: u64) {
        if let Some(count) = self.open.remove(&(id, agent.0)).filter(|&count| count > 1) {
            self.open.insert((id, agent.0), count - 1);
        }
    }

    pub fn push(&mut self, event: MadEvent) {
        self.end(event.agent, event.id);
        match event.outcome {
            Outcome::Received | Outcome::Response | Outcome::TimedOut => {
                self.ready.push_back(event)
            }
            Outcome::Sent => {}
            // No program waits to hear of these.
            _ if event.id == UNTIMED => {}
            Outcome::Aborted(_) => self.ready.push_back(event),
            Outcome::Failed(_) | Outcome::Stopped => {
                self.unsent.entry(event.id).or_default().push(event);
            }
        }
    }

    /// Makes the unsent sends that have expired ready.
    pub fn expire(&mut self, now: Instant) {
        let now = self.clock(now);
        while let Some(first) = self
            .unsent
            .first_entry()
            .filter(|first| *first.key() <= now)
        {
            self.ready.extend(first.remove());
        }
    }

    /// Whether the driver has yet to report a send that expires by `deadline`.
    pub fn owes_an_end_by(&self, deadline: Instant) -> bool {
        let first = self.open.first_key_value();
        first.is_some_and(|(&(expiry, _), _)| expiry <= self.clock(deadline))
    }

    pub fn forget(&mut self, agent: AgentId) {
        self.ready.retain(|event| event.agent != agent);
        self.open.retain(|&(_, owner), _| owner != agent.0);
        for events in self.unsent.values_mut() {
            events.retain(|event| event.agent != agent);
        }
    }
}
