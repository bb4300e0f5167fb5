//! What the driver shows in `g_stat`, and an adapter's seat there.

use core::ffi::c_void;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use mlx4_trace::{SLOTS, Settings, SlotOwner, StatFlags};

use crate::device::DeviceContext;
use crate::g_stat;
use crate::nt::spin_lock::SpinLock;
use crate::wdf::device::Device;
use crate::wdf::driver::Driver;

/// An index past the table.
const NO_SLOT: usize = SLOTS;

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
    /// The slot held now. It changes under the lock, but the post path reads it without.
    held: AtomicUsize,
    /// The slot held now or last.
    last: AtomicUsize,
    /// The flags while no slot holds them.
    kept_flags: SpinLock<StatFlags>,
}

impl Seat {
    pub fn new(flags: StatFlags) -> Self {
        Self {
            held: AtomicUsize::new(NO_SLOT),
            last: AtomicUsize::new(NO_SLOT),
            kept_flags: SpinLock::new(flags),
        }
    }

    /// Takes the last slot again if it is free, or else any other, unless one is held already.
    pub fn take(&self, owner: &SlotOwner<DeviceContext>) -> Option<usize> {
        self.kept_flags.with(|flags| {
            let slot = self
                .slot()
                .or_else(|| g_stat.dev.claim(self.last_slot(), owner, *flags));
            self.held.store(slot.unwrap_or(NO_SLOT), Relaxed);
            self.last.store(slot.unwrap_or(NO_SLOT), Relaxed);
            slot
        })
    }

    /// Frees the slot, if one is held, and keeps its flags.
    pub fn leave(&self, device: Device) {
        self.kept_flags.with(|flags| {
            let slot = self.held.swap(NO_SLOT, Relaxed);
            *flags = g_stat
                .dev
                .release(slot, device.address() as *mut c_void)
                .unwrap_or(*flags);
        });
    }

    pub fn slot(&self) -> Option<usize> {
        Some(self.held.load(Relaxed)).filter(|&slot| slot != NO_SLOT)
    }

    pub fn last_slot(&self) -> Option<usize> {
        Some(self.last.load(Relaxed)).filter(|&slot| slot != NO_SLOT)
    }

    /// The flags in the slot, where a debugger may have edited them.
    #[inline]
    pub fn slot_flags(&self) -> Option<StatFlags> {
        g_stat
            .dev
            .get(self.held.load(Relaxed))
            .map(|slot| slot.stat_flags())
    }

    /// The adapter's flags, with or without a slot.
    pub fn flags(&self) -> StatFlags {
        self.kept_flags
            .with(|kept| self.slot_flags().unwrap_or(*kept))
    }

    pub fn set_flags(&self, flags: StatFlags) {
        self.kept_flags
            .with(|kept| match g_stat.dev.get(self.held.load(Relaxed)) {
                Some(slot) => slot.flags.store(flags.bits(), Relaxed),
                None => *kept = flags,
            });
    }
}
