//! What the driver shows in `g_stat`, and an adapter's seat there.

use core::ffi::c_void;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use mlx4_trace::{Settings, Slot, SlotOwner, StatFlags};

use crate::device::DeviceContext;
use crate::g_stat;
use crate::nt::spin_lock::SpinLock;
use crate::nt::static_ref::StaticRef;
use crate::wdf::device::Device;
use crate::wdf::driver::Driver;

/// What the post path of an adapter without a slot reads.
static NO_FLAGS: AtomicU32 = AtomicU32::new(0);

pub fn show_driver(driver: Driver) {
    g_stat
        .drv
        .driver
        .store(driver.address() as *mut c_void, Relaxed);
}

pub fn show_settings(settings: &Settings) {
    g_stat.drv.set_settings(settings);
}

/// One adapter's hold on a slot, which it gives up while it is powered down.
pub struct Seat {
    /// The flags in the slot, or `NO_FLAGS`. The post path reads them without the lock.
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

impl State {
    fn slot(&self) -> Option<&'static Slot<DeviceContext>> {
        g_stat.dev.get(self.held?)
    }
}

impl Seat {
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
    pub fn take(&self, owner: &SlotOwner<DeviceContext>) -> Option<usize> {
        self.state.with(|state| {
            state.held = state
                .held
                .or_else(|| g_stat.dev.claim(state.last, owner, state.kept_flags));
            state.last = state.held;
            self.live_flags
                .set(state.slot().map_or(&NO_FLAGS, |slot| &slot.flags));
            state.held
        })
    }

    /// Frees the slot, if one is held, and keeps its flags.
    pub fn leave(&self, device: Device) {
        self.state.with(|state| {
            self.live_flags.set(&NO_FLAGS);
            let release = |slot| g_stat.dev.release(slot, device.address() as *mut c_void);
            state.kept_flags = state
                .held
                .take()
                .and_then(release)
                .unwrap_or(state.kept_flags);
        });
    }

    pub fn slot(&self) -> Option<usize> {
        self.state.with(|state| state.held)
    }

    pub fn last_slot(&self) -> Option<usize> {
        self.state.with(|state| state.last)
    }

    /// The flags in the slot, where a debugger may have edited them. Empty without a slot.
    #[inline]
    pub fn live_flags(&self) -> StatFlags {
        StatFlags::from_bits_retain(self.live_flags.get().load(Relaxed))
    }

    /// The adapter's flags, with or without a slot.
    pub fn flags(&self) -> StatFlags {
        self.state
            .with(|state| state.slot().map_or(state.kept_flags, Slot::stat_flags))
    }

    pub fn set_flags(&self, flags: StatFlags) {
        self.state.with(|state| match state.slot() {
            Some(slot) => slot.flags.store(flags.bits(), Relaxed),
            None => state.kept_flags = flags,
        });
    }
}
