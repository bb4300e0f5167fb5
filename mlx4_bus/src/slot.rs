//! An adapter's claim on a slot of `g_stat`, which it gives up while it is powered down.

use core::ffi::c_void;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use kmdf::sync::SpinLock;
use kmdf::wdf::device::Device;
use mlx4_trace::{SlotOwner, SlotTable, StatFlags};

pub struct SlotClaim {
    state: SpinLock<State>,
}

struct State {
    /// The slot, and the flags in it, which a debugger may edit.
    held: Option<(usize, &'static AtomicU32)>,
    /// The slot that is held or was held last.
    last: Option<usize>,
    /// The flags while no slot holds them.
    kept_flags: StatFlags,
}

impl SlotClaim {
    pub fn new(flags: StatFlags) -> Self {
        Self {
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
            state.held = state.held.or_else(|| {
                let index = slots.claim(state.last, &owner(), state.kept_flags)?;
                Some((index, &slots.get(index)?.flags))
            });
            state.last = state.held.map(|(index, _)| index);
            state.held.map(|(index, flags)| (index as u8, flags))
        })
    }

    /// Frees the slot, if one is held, and keeps its flags.
    pub fn leave<C>(&self, slots: &SlotTable<C>, device: &Device) {
        self.state.with(|state| {
            let release = |(slot, _)| slots.release(slot, device.address() as *mut c_void);
            state.kept_flags = state
                .held
                .take()
                .and_then(release)
                .unwrap_or(state.kept_flags);
        });
    }

    pub fn held(&self) -> Option<usize> {
        self.state.with(|state| state.held.map(|(index, _)| index))
    }

    pub fn last(&self) -> Option<usize> {
        self.state.with(|state| state.last)
    }

    /// The adapter's flags, with or without a slot.
    pub fn flags(&self) -> StatFlags {
        self.state.with(|state| match state.held {
            Some((_, live)) => StatFlags::from_bits_truncate(live.load(Relaxed)),
            None => state.kept_flags,
        })
    }

    pub fn set_flags(&self, flags: StatFlags) {
        self.state.with(|state| match state.held {
            Some((_, live)) => live.store(flags.bits(), Relaxed),
            None => state.kept_flags = flags,
        });
    }
}
