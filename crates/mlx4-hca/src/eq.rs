//! The event queue, which the ISR looks at and the DPC empties.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use connectx::command::Status;
use connectx::entry::{Eqe, Event, EventType};
use connectx::number::{Eqn, RingSize};
use connectx::registers::{eq_arm, eq_doorbell};
use kmdf::Passive;
use kmdf::sync::SpinLock;
use triomphe::Arc;

use crate::entry_ring::EntryRing;
use crate::fault::Fault;
use crate::function::{Function, InterruptKind};
use crate::platform::Platform;

/// Room for an event from every completion queue, and plenty besides.
pub const SIZE: RingSize = RingSize::of::<2048>();
/// Events that one DPC handles. Arming the queue with more waiting brings another interrupt.
const BUDGET: usize = 32;

/// The end of a command.
#[derive(Clone, Copy)]
pub struct CommandEnd {
    token: u16,
    pub status: Status,
    pub result: u64,
}

impl CommandEnd {
    fn of(entry: &Eqe) -> Option<Self> {
        (entry.get(Eqe::TYPE) == EventType::COMMAND).then(|| Self {
            token: entry.get(Eqe::TOKEN),
            status: entry.get(Eqe::STATUS),
            result: entry.get(Eqe::RESULT),
        })
    }
}

/// The card's one event queue.
pub struct EventQueue<P: Platform> {
    function: Arc<Function<P>>,
    eqn: Eqn,
    ring: EntryRing<P::Buffer>,

    /// Changed only under `last_command`'s lock, which the ISR cannot take.
    consumed: AtomicU32,
    last_command: SpinLock<Option<CommandEnd>>,
    command_ended: kmdf::sync::Event,
}

impl<P: Platform> EventQueue<P> {
    pub(crate) fn new(
        function: &Arc<Function<P>>,
        eqn: Eqn,
        memory: Arc<P::Buffer>,
    ) -> Result<Arc<Self>, Fault> {
        let no_memory = Fault::NoMemory("the event queue");
        let queue = Self {
            function: function.clone(),
            eqn,
            ring: EntryRing::new(memory, SIZE),
            consumed: AtomicU32::new(0),
            last_command: SpinLock::new(None),
            command_ended: kmdf::sync::Event::new().ok_or(no_memory)?,
        };
        Arc::try_new(queue).map_err(|_| no_memory)
    }

    /// Its number.
    pub fn number(&self) -> Eqn {
        self.eqn
    }

    /// For the ISR: lowers the line, and returns whether the interrupt was this card's. Any IRQL.
    pub fn acknowledge_interrupt(&self) -> bool {
        self.function.lower_line();
        // The card has no cause register: on a shared line, only an entry shows that it was ours.
        self.function.interrupt == InterruptKind::Message || self.oldest_waiting().is_some()
    }

    /// The count of the oldest event that nobody has handled, if there is one. Any IRQL.
    pub fn oldest_waiting(&self) -> Option<u32> {
        let consumed = self.consumed.load(Relaxed);
        self.ring.get(consumed).map(|_| consumed)
    }

    /// For the DPC: takes a bounded number of events and arms the queue. The end of a command
    /// wakes its sender; `handle` gets the others, with no lock held. Returns how many there were.
    pub fn poll(&self, mut handle: impl FnMut(EventType, Event)) -> usize {
        let mut events = [None; BUDGET];
        let (count, has_command) = self.last_command.with(|last_command| {
            let first = self.consumed.load(Relaxed);
            let (mut count, mut has_command) = (0, false);
            for (place, entry) in events.iter_mut().zip(self.waiting_from(first)) {
                count += 1;
                match CommandEnd::of(&entry) {
                    Some(end) => (*last_command, has_command) = (Some(end), true),
                    None => *place = Some((entry.get(Eqe::TYPE), entry.event())),
                }
            }
            let consumed = first.wrapping_add(count);
            self.consumed.store(consumed, Relaxed);
            // Also when nothing was found: an interrupt can arrive ahead of its entry.
            self.function.write(eq_doorbell(self.eqn), eq_arm(consumed));
            (count, has_command)
        });

        events
            .iter()
            .flatten()
            .for_each(|&(kind, event)| handle(kind, event));
        // Last, so that a command's sender finds the events that came before its end handled.
        if has_command {
            self.command_ended.set();
        }
        count as usize
    }

    /// Waits at most `limit` for the DPC to find the end of the command with `token`.
    pub(crate) fn wait_for_command(
        &self,
        passive: &Passive,
        token: u16,
        limit: Duration,
    ) -> Option<CommandEnd> {
        self.function
            .platform
            .wait(passive, &self.command_ended, limit);
        self.last_command
            .with(Option::take)
            .filter(|end| end.token == token)
    }

    /// Looks for the end of a command whose interrupt was lost, and leaves the events for the DPC.
    pub(crate) fn find_command(&self, token: u16) -> Option<CommandEnd> {
        let waiting = self.waiting_from(self.consumed.load(Relaxed));
        waiting
            .filter_map(|entry| CommandEnd::of(&entry))
            .find(|end| end.token == token)
    }

    fn waiting_from(&self, first: u32) -> impl Iterator<Item = Eqe> {
        (0..SIZE.entries())
            .map_while(move |ahead| self.ring.get(first.wrapping_add(ahead)).map(Eqe))
    }
}
