//! The wake-up of the thread that reports trace records.

use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, fence};
use core::time::Duration;

use kmdf::sync::Event;

use kmdf::{Error, Passive, Result};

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
        // The ring was written with `SeqCst`: either the thread sees the record, or this sees the flag.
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
        let was_armed = self.armed.swap(true, SeqCst);
        // The ring is read with a weaker ordering.
        fence(SeqCst);
        was_armed
    }

    pub fn wait(&self, passive: &Passive, limit: Option<Duration>) {
        self.event.wait(passive, limit);
    }
}
