//! The wake-ups that an adapter gives to those above it, without knowing them.

use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU64, fence};
use core::time::Duration;

use kmdf::sync::Event;
use kmdf::wdf::device::Device;
use kmdf::wdf::work_item::WorkItem;
use kmdf::{Error, Passive, Result};
use mlx4_adapter::ClientSlot;

/// Wakes the thread that reports trace records.
pub struct ReporterWake {
    event: Event,
    /// The thread wants the event set for the next record.
    armed: AtomicBool,
}

impl ReporterWake {
    pub fn new() -> Result<Self> {
        Ok(Self {
            event: Event::new().ok_or(Error::no_memory("creating an event"))?,
            armed: AtomicBool::new(false),
        })
    }

    /// Says that a ring has a new record.
    #[inline]
    pub fn recorded(&self) {
        // Either the thread sees the record, or this sees that it wants waking.
        fence(SeqCst);
        // All adapters share the flag, so they write it only when the thread is waiting.
        if self.armed.load(SeqCst) && self.armed.swap(false, SeqCst) {
            self.event.set();
        }
    }

    /// Wakes the thread whatever it waits for.
    pub fn now(&self) {
        self.event.set();
    }

    /// Asks to be woken for the next record, and returns whether that had been asked already.
    pub fn arm(&self) -> bool {
        self.armed.swap(true, SeqCst)
    }

    pub fn wait(&self, passive: &Passive, limit: Option<Duration>) {
        self.event.wait(passive, limit);
    }
}

const _: () = assert!(ClientSlot::COUNT <= u64::BITS as usize);

pub fn bit(slot: ClientSlot) -> u64 {
    1 << slot.index()
}

/// Schedules the callbacks of child drivers. A direct call could recurse through the child's next
/// post, on a stack of 12 KiB.
pub struct ChildWake {
    /// By client slot: those that are children, and those that are due a callback.
    pub connected: AtomicU64,
    pub due: AtomicU64,
    pub callbacks: WorkItem,
}

impl ChildWake {
    pub fn new(device: &Device) -> Result<Self> {
        Ok(Self {
            connected: AtomicU64::new(0),
            due: AtomicU64::new(0),
            callbacks: WorkItem::new(device)?,
        })
    }

    /// Arranges a callback, and returns whether the client is a child.
    pub fn notify(&self, slot: ClientSlot) -> bool {
        let is_child = self.connected.load(SeqCst) & bit(slot) != 0;
        if is_child && self.due.fetch_or(bit(slot), SeqCst) == 0 {
            self.callbacks.request();
        }
        is_child
    }
}
