//! Parking a request without a lock, and without losing the wake-up that it waits for.

use crate::sys::atomic::AtomicU32;
use crate::sys::atomic::Ordering::{AcqRel, Acquire};

/// Something was parked since the last retry began.
const PARKED: u32 = 1;
/// The rest of the word counts wake-ups, and wraps.
const WAKE_UP: u32 = 2;

/// Tells whoever parks a request and whoever wakes it when a retry is due. Any IRQL.
///
/// A request calls [`Self::seen`], finds nothing to return, is parked, and calls [`Self::parked`].
/// Its producer makes data available and calls [`Self::wake`]. However those interleave, at least one
/// of the two is told to arrange a retry, which starts with [`Self::begin_retry`].
#[derive(Default)]
pub struct WakeCount(AtomicU32);

/// The count of wake-ups before a request looked for data.
#[derive(Clone, Copy)]
pub struct Seen(u32);

impl WakeCount {
    const_fn! {
        /// One with nothing parked.
        pub fn new() -> Self {
            Self(AtomicU32::new(0))
        }
    }

    /// Call it before looking for data.
    pub fn seen(&self) -> Seen {
        Seen(self.0.load(Acquire) & !PARKED)
    }

    /// Call it after parking. Returns whether a retry is due, because a wake-up came meanwhile.
    #[must_use]
    pub fn parked(&self, seen: Seen) -> bool {
        self.0.fetch_or(PARKED, AcqRel) & !PARKED != seen.0
    }

    /// Call it after making data available. Returns whether a retry is due.
    #[inline]
    #[must_use]
    pub fn wake(&self) -> bool {
        self.0.fetch_add(WAKE_UP, AcqRel) & PARKED != 0
    }

    /// Call it before taking the parked requests.
    pub fn begin_retry(&self) {
        self.0.fetch_and(!PARKED, AcqRel);
    }
}
