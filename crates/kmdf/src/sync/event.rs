//! Events.

use core::time::Duration;

use crate::{Passive, irql, sys};

/// An event that wakes one waiter and then clears itself.
pub struct Event(sys::Event);

impl Event {
    /// An event that is clear, or `None` if memory is short.
    pub fn new() -> Option<Self> {
        sys::Event::new(false).map(Self)
    }

    /// Ends the oldest wait, or else the next one.
    pub fn set(&self) {
        irql::assert_at_most_dispatch();
        // SAFETY: the IRQL was checked above.
        unsafe { self.0.set() };
    }

    /// Waits for the event, and returns whether it was set before `timeout` had passed.
    pub fn wait(&self, _: &Passive, timeout: Option<Duration>) -> bool {
        // SAFETY: the `Passive` proves the IRQL.
        unsafe { self.0.wait(timeout) }
    }
}
