//! Interrupt request levels.
//!
//! What needs `PASSIVE_LEVEL` takes a [`Passive`]. What works at any IRQL says so. The rest works up
//! to `DISPATCH_LEVEL`, and panics above it.

use core::marker::PhantomData;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use crate::sys;

const PASSIVE_LEVEL: u8 = 0;
const DISPATCH_LEVEL: u8 = 2;

/// Proof that this thread is at `PASSIVE_LEVEL`, and so may wait.
///
/// It cannot leave its thread. Nor can it enter a spin lock, whose data and closure must be `Send`.
pub struct Passive(PhantomData<*const ()>);

impl Passive {
    /// The proof, if this thread is at `PASSIVE_LEVEL` now. Any IRQL.
    #[inline]
    pub fn current() -> Option<Self> {
        (sys::current_irql() == PASSIVE_LEVEL).then_some(Self(PhantomData))
    }

    /// The proof, in a callback whose IRQL is documented.
    ///
    /// # Safety
    /// This thread is at `PASSIVE_LEVEL` wherever the proof can be reached.
    pub unsafe fn assume() -> Self {
        Self(PhantomData)
    }

    /// Gives up the processor until the first clock tick after `duration`.
    pub fn sleep(&self, duration: Duration) {
        // SAFETY: `self` proves the IRQL.
        unsafe { sys::sleep(duration) };
    }
}

/// How many processors run a driver's code above `DISPATCH_LEVEL`. While there is none, the check
/// before each lock is one load.
static ABOVE_DISPATCH: AtomicUsize = AtomicUsize::new(0);

/// Runs the body of a callback that the system makes above `DISPATCH_LEVEL`, such as an interrupt
/// service routine. In it, allocation fails and taking a lock panics.
#[inline]
pub fn above_dispatch<R>(body: impl FnOnce() -> R + Send) -> R {
    // Only this processor's own view of the count matters, so no ordering is needed.
    ABOVE_DISPATCH.fetch_add(1, Relaxed);
    let result = sys::at_device_irql(body);
    ABOVE_DISPATCH.fetch_sub(1, Relaxed);
    result
}

#[inline]
pub(crate) fn is_above_dispatch() -> bool {
    ABOVE_DISPATCH.load(Relaxed) != 0 && sys::current_irql() > DISPATCH_LEVEL
}

/// Stops the system before a call whose effect at this IRQL is undefined.
#[inline]
#[track_caller]
pub(crate) fn assert_at_most_dispatch() {
    assert!(!is_above_dispatch(), "called above DISPATCH_LEVEL");
}
