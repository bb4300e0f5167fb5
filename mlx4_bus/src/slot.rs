//! An adapter's claim on a slot of `g_stat`, which it gives up while it is powered down.

use core::ffi::c_void;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use kmdf::sync::{SpinLock, StaticRef};
use kmdf::wdf::device::Device;
use mlx4_trace::{SlotOwner, SlotTable, StatFlags};

/// The flags of an adapter without a slot.
static NO_FLAGS: AtomicU32 = AtomicU32::new(0);

pub struct SlotClaim {
    /// The flags in the slot, or `NO_FLAGS`.
    live_flags: StaticRef<AtomicU32>,
    state: SpinLock<State>,
}

struct State {
    held: Option<usize>,
    /// The slot that is held or was held last.
    last: Option<usize>,
    /// The flags while no slot holds them.
    kept_flags: StatFlags,
}

impl SlotClaim {
    pub fn new(flags: StatFlags) -> Self {
        Self {
            live_flags: StaticRef::new(&NO_FLAGS),
            state: SpinLock::new(State {
                held: None,
                last: None,
                kept_flags: flags,
            }),
        }
    }

    /// Takes the last slot again if it is free, or else any other, unless one is held already.
    /// Gives its index and its flags.
    pub fn take<C>(
        &self,
        slots: &'static SlotTable<C>,
        owner: impl FnOnce() -> SlotOwner<C> + Send,
    ) -> Option<(u8, &'static AtomicU32)> {
        self.state.with(|state| {
            state.held = state
                .held
                .or_else(|| slots.claim(state.last, &owner(), state.kept_flags));
            state.last = state.held;
            let slot = state.held.and_then(|index| slots.get(index));
            self.live_flags
                .set(slot.map_or(&NO_FLAGS, |slot| &slot.flags));
            state.held.map(|index| (index as u8, self.live_flags.get()))
        })
    }

    /// Frees the slot, if one is held, and keeps its flags.
    pub fn leave<C>(&self, slots: &SlotTable<C>, device: &Device) {
        self.state.with(|state| {
            self.live_flags.set(&NO_FLAGS);
            let release = |slot| slots.release(slot, device.address() as *mut c_void);
            state.kept_flags = state
                .held
                .take()
                .and_then(release)
                .unwrap_or(state.kept_flags);
        });
    }

    pub fn held(&self) -> Option<usize> {
        self.state.with(|state| state.held)
    }

    pub fn last(&self) -> Option<usize> {
        self.state.with(|state| state.last)
    }

    /// The flags in the slot, where a debugger may have edited them. Empty without a slot.
    fn live_flags(&self) -> StatFlags {
        StatFlags::from_bits_retain(self.live_flags.get().load(Relaxed))
    }

    /// The adapter's flags, with or without a slot.
    pub fn flags(&self) -> StatFlags {
        self.state.with(|state| match state.held {
            Some(_) => StatFlags::from_bits_truncate(self.live_flags().bits()),
            None => state.kept_flags,
        })
    }

    pub fn set_flags(&self, flags: StatFlags) {
        self.state.with(|state| match state.held {
            Some(_) => self.live_flags.get().store(flags.bits(), Relaxed),
            None => state.kept_flags = flags,
        });
    }
}
