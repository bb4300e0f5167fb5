//! Routes the card's events to the ports, the owners and the health thread.

use connectx::entry::{Event, EventType};
use connectx::number::PerPort;
use kmdf::sync::{Revocable, SpinLock};
use mlx4_abi::counters::AdapterCounter;
use mlx4_hca::platform::Platform;
use mlx4_hca::{Arc, Hca};

use crate::monitor::{Monitor, Work};
use crate::port::SharedPort;
use crate::verbs::VerbsTable;

/// This many events of one type within 5 s are a storm.
const STORM: u16 = 500;

/// What events have left for the health thread.
#[derive(Clone, Copy, Default)]
pub struct Pending {
    /// Events were lost, so that nothing is known of the queues any more.
    pub has_overflowed: bool,
    /// The latest type that is logged, and how many of it came in a row.
    pub to_log: Option<(EventType, u16)>,
    /// A bit for each type that storms.
    pub storms: u64,
    pub firmware_requests: u16,
}

pub struct Events<P: Platform> {
    /// The firmware whose event queue the ISR and the DPC serve.
    pub source: Revocable<Arc<Hca<P>>>,
    pub monitor: Arc<Monitor<P>>,
    pub ports: PerPort<SharedPort<P>>,
    pub verbs: VerbsTable<P>,
    /// With the count of each type.
    pending: SpinLock<(Pending, [u16; 64])>,
}

impl<P: Platform> Events<P> {
    pub fn new(monitor: Arc<Monitor<P>>, ports: PerPort<SharedPort<P>>) -> Self {
        Self {
            source: Revocable::empty(),
            monitor,
            ports,
            verbs: VerbsTable::new(),
            pending: SpinLock::new((Pending::default(), [0; _])),
        }
    }

    /// Handles a bounded number of events. Up to `DISPATCH_LEVEL`.
    pub fn process(&self) {
        let count = self
            .source
            .with(|hca| hca.events().poll(|kind, event| self.route(kind, event)));
        self.monitor
            .totals
            .add(AdapterCounter::Events, count.unwrap_or(0) as u64);
    }

    pub fn take_pending(&self) -> Pending {
        self.pending.with(|(pending, _)| core::mem::take(pending))
    }

    pub fn forget_counts(&self) {
        self.pending.with(|(_, counts)| counts.fill(0));
    }

    fn route(&self, kind: EventType, event: Event) {
        let mut ports = self.ports.0.iter();
        match event {
            Event::Completion(cqn) => {
                if !ports.any(|port| port.with(|port| port.note_completion(cqn))) {
                    self.verbs
                        .note_completion(cqn, self.monitor.is_agent_starved());
                }
                return;
            }
            Event::CqError(cqn) => {
                ports.for_each(|port| port.with(|port| port.note_cq_error(cqn)));
                self.verbs.note_cq_error(cqn);
            }
            Event::QpError(qpn) => {
                ports.for_each(|port| port.with(|port| port.note_qp_error(qpn)));
                self.verbs.note_qp_error(qpn);
            }
            Event::Port(number, change) => self.ports[number].with(|port| port.note_change(change)),
            Event::FirmwareRequest | Event::Overflow | Event::Other => {}
        }
        self.pending
            .with(|(pending, counts)| pending.add(kind, event, counts));
        self.monitor.schedule(Work::Health);
    }
}

impl Pending {
    fn add(&mut self, kind: EventType, event: Event, counts: &mut [u16; 64]) {
        match event {
            Event::Overflow => self.has_overflowed = true,
            Event::FirmwareRequest => {
                self.firmware_requests = self.firmware_requests.saturating_add(1)
            }
            Event::QpError(_) | Event::Other => {
                let earlier = self
                    .to_log
                    .filter(|(last, _)| *last == kind)
                    .map_or(0, |(_, count)| count);
                self.to_log = Some((kind, earlier.saturating_add(1)));
            }
            Event::Completion(_) | Event::CqError(_) | Event::Port(..) => {}
        }
        if let Some(count) = counts.get_mut(usize::from(kind.0)) {
            *count = count.saturating_add(1);
            self.storms |= if *count == STORM { kind.mask() } else { 0 };
        }
    }
}
