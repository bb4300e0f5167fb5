//! The event queue, with the ISR and the DPC that serve it.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use core::time::Duration;

use connectx::command::Status;
use connectx::context::special_qpn;
use connectx::entry::{EventType, PORT_INFO_CHANGED, eqe};
use connectx::query::Place;
use connectx::registers::{eq_doorbell, eq_doorbell_offset};
use mlx4_stats::AdapterCounter;

use crate::hardware::{EntryRing, Registers};
use crate::{Adapter, Bar, Fault, Lock, MAX_PORTS, Platform, Qp, Signal};

pub type Ring = EntryRing<256>;

/// Events that one DPC handles. Re-arming with more waiting brings another interrupt.
const BUDGET: u32 = 32;
/// This many events of one type between two ticks of the watchdog are a storm.
const STORM: u16 = 500;

/// The queue, while the card has it.
pub struct Queue<P: Platform> {
    pub memory: P::Dma,
    pub eqn: u32,
    pub first_cq: u32,
    pub first_special_qp: u32,
    /// The register and the value that lower the interrupt line; `None` with MSI-X.
    pub line: Option<(Place, u32)>,
}

/// The end of a command.
#[derive(Clone, Copy)]
pub struct Outcome {
    pub token: u16,
    pub status: Status,
    pub result: u64,
}

/// What events have left for the service thread to do about a port.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct PortNews {
    pub info_changed: bool,
    pub tables_changed: bool,
    pub failed_qps: [bool; 2],
}

/// What events have left for the service thread to do.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct News {
    pub ports: [PortNews; MAX_PORTS],
    /// Completions or events were lost, so that nothing is known of the queues any more.
    pub overrun: Option<Fault>,
    /// The last type that is only worth a message, and how many came in a row.
    pub remark: Option<(EventType, u16)>,
    /// A bit for each type that storms.
    pub storms: u64,
}

struct Inbox {
    outcome: Option<Outcome>,
    news: News,
    counts: [u16; 64],
}

pub struct Events<P: Platform> {
    /// The ISR can take no spin lock. This one is only ever tried, and is only written while the
    /// interrupt is disconnected.
    queue: spin::RwLock<Option<Queue<P>>>,
    /// Changed under `inbox`.
    consumed: AtomicU32,
    inbox: P::SpinLock<Inbox>,
    command_done: P::Signal,
}

impl Inbox {
    fn empty() -> Self {
        Self {
            outcome: None,
            news: News::default(),
            counts: [0; 64],
        }
    }

    /// Files an event that is neither a completion nor the end of a command.
    fn file(&mut self, kind: EventType, event: &[u8], first_special_qp: u32) {
        let object = eqe::OBJECT.get32(event);
        for (port, news) in (1..).zip(&mut self.news.ports) {
            match kind {
                EventType::PORT_CHANGE => {
                    news.info_changed |= eqe::CHANGED_PORT.get8(event) == port
                }
                EventType::PORT_MANAGEMENT if eqe::MANAGED_PORT.get8(event) == port => {
                    news.info_changed = true;
                    news.tables_changed |= eqe::SUBTYPE.get8(event) != PORT_INFO_CHANGED;
                }
                EventType::QP_FATAL
                | EventType::QP_INVALID_REQUEST
                | EventType::QP_ACCESS_ERROR => {
                    for (qp, failed) in Qp::ALL.into_iter().zip(&mut news.failed_qps) {
                        *failed |= object == special_qpn(first_special_qp, port, qp.number());
                    }
                }
                _ => {}
            }
        }
        match kind {
            EventType::PORT_CHANGE | EventType::PORT_MANAGEMENT => {}
            EventType::CQ_ERROR => self.news.overrun = Some(Fault::CompletionQueue(object)),
            EventType::EQ_OVERFLOW => self.news.overrun = Some(Fault::EventQueue),
            _ => {
                let earlier = self
                    .news
                    .remark
                    .filter(|(last, _)| *last == kind)
                    .map_or(0, |(_, count)| count);
                self.news.remark = Some((kind, earlier.saturating_add(1)));
            }
        }
        if let Some(count) = self.counts.get_mut(usize::from(kind.0)) {
            *count = count.saturating_add(1);
            if *count == STORM {
                self.news.storms |= kind.mask();
            }
        }
    }
}

impl<P: Platform> Events<P> {
    pub fn new(platform: &P) -> Option<Self> {
        Some(Self {
            queue: spin::RwLock::new(None),
            consumed: AtomicU32::new(0),
            inbox: platform.spin_lock(Inbox::empty())?,
            command_done: platform.signal()?,
        })
    }

    /// Swaps `queue` with the one in use. Fails only if a late DPC stays for a whole second.
    pub fn exchange(&self, platform: &P, queue: &mut Option<Queue<P>>) -> bool {
        for _ in 0..100 {
            if let Some(mut in_use) = self.queue.try_write() {
                core::mem::swap(&mut *in_use, queue);
                self.consumed.store(0, Relaxed);
                self.inbox.with(|inbox| *inbox = Inbox::empty());
                return true;
            }
            platform.sleep(Duration::from_millis(10));
        }
        false
    }

    fn with_queue<R>(&self, action: impl FnOnce(&Queue<P>) -> R) -> Option<R> {
        self.queue.try_read()?.as_ref().map(action)
    }

    /// The count of the oldest event that nobody has handled, if there is one.
    pub fn waiting(&self) -> Option<u32> {
        let consumed = self.consumed.load(Relaxed);
        self.with_queue(|queue| Ring::is_written(&queue.memory, consumed))?
            .then_some(consumed)
    }

    /// Lowers the interrupt line. Returns whether the interrupt is a line, if there is a queue.
    pub fn lower_line(&self, platform: &P) -> Option<bool> {
        self.with_queue(|queue| {
            queue
                .line
                .inspect(|(place, value)| platform.write(place.bar, place.offset, *value))
                .is_some()
        })
    }

    pub fn take_news(&self) -> News {
        self.inbox.with(|inbox| core::mem::take(&mut inbox.news))
    }

    pub fn forget_counts(&self) {
        self.inbox.with(|inbox| inbox.counts = [0; 64]);
    }

    /// The end of the command with `token`. That of an earlier command is dropped.
    pub fn take_outcome(&self, token: u16) -> Option<Outcome> {
        self.inbox
            .with(|inbox| inbox.outcome.take())
            .filter(|outcome| outcome.token == token)
    }

    pub fn wait_for_command(&self, limit: Duration) {
        self.command_done.wait(limit);
    }
}

/// Whom one pass over the queue has to wake.
#[derive(Default)]
struct Pass {
    completions: [bool; MAX_PORTS],
    command: bool,
    news: bool,
}

impl<P: Platform> Adapter<P> {
    /// The ISR. Returns whether the interrupt was this card's; queue the DPC either way, because
    /// an interrupt can arrive ahead of its entry. Any IRQL.
    pub fn interrupt(&self) -> bool {
        // The card has no cause register: on a shared line, only an entry shows that it was ours.
        let is_ours = match self.events.lower_line(&self.platform) {
            Some(is_line) => !is_line || self.events.waiting().is_some(),
            None => false,
        };
        self.statistics
            .add(AdapterCounter::Interrupts, is_ours.into());
        is_ours
    }

    /// The DPC. Handles a bounded number of events and completions, and leaves the rest to
    /// [`service`](Self::service). Up to `DISPATCH_LEVEL`.
    pub fn process_events(&self) {
        let pass = self.events.inbox.with(|inbox| {
            self.events
                .with_queue(|queue| self.read_events(queue, inbox))
        });
        let pass = pass.unwrap_or_default();
        if pass.command {
            self.events.command_done.raise();
        }
        if pass.news {
            self.platform.request_service();
        }
        for (port, _) in (1..)
            .zip(pass.completions)
            .filter(|(_, has_event)| *has_event)
        {
            self.on_port(port, |port| port.handle_completion_event(self));
        }
    }

    fn read_events(&self, queue: &Queue<P>, inbox: &mut Inbox) -> Pass {
        let mut pass = Pass::default();
        let first = self.events.consumed.load(Relaxed);
        let mut handled = 0;
        while handled < BUDGET
            && let Some(event) = Ring::get(&queue.memory, first.wrapping_add(handled))
        {
            handled += 1;
            match EventType(eqe::TYPE.get8(&event)) {
                EventType::COMPLETION => {
                    let index = eqe::OBJECT.get32(&event).wrapping_sub(queue.first_cq);
                    if let Some(has_event) = pass.completions.get_mut(index as usize) {
                        *has_event = true;
                    }
                }
                EventType::COMMAND => {
                    pass.command = true;
                    inbox.outcome = Some(Outcome {
                        token: eqe::TOKEN.get16(&event),
                        status: Status(eqe::STATUS.get8(&event)),
                        result: eqe::RESULT.get(&event),
                    });
                }
                kind => {
                    pass.news = true;
                    inbox.file(kind, &event, queue.first_special_qp);
                }
            }
        }
        let consumed = first.wrapping_add(handled);
        self.events.consumed.store(consumed, Relaxed);
        self.statistics.add(AdapterCounter::Events, handled.into());
        // Also when nothing was found: the entry may still be on its way.
        self.platform.write(
            Bar::Doorbells,
            eq_doorbell_offset(queue.eqn),
            eq_doorbell(consumed),
        );
        pass
    }
}
