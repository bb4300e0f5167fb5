//! The type of `g_stat`, the global from which a debugger finds everything else.

use core::ffi::c_void;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};

use crate::{SLOTS, Settings, Slot, SlotTable};

/// The settings as last read from the registry, and the WDFDRIVER.
#[derive(Debug)]
#[repr(C)]
pub struct DriverStat {
    stat_flags: AtomicU32,
    trace_records: AtomicU32,
    processor_affinity: AtomicU64,
    clear_counters: AtomicU32,
    show_keys: AtomicU32,
    /// The WDFDRIVER.
    pub driver: AtomicPtr<c_void>,
}

impl DriverStat {
    /// Shows `settings` to the debugger.
    pub fn set_settings(&self, settings: &Settings) {
        self.stat_flags.store(settings.stat_flags.bits(), Relaxed);
        self.trace_records.store(settings.trace_records, Relaxed);
        self.processor_affinity
            .store(settings.processor_affinity, Relaxed);
        self.clear_counters
            .store(settings.clear_counters.into(), Relaxed);
        self.show_keys.store(settings.show_keys.into(), Relaxed);
    }
}

/// The driver's state for a debugger. `C` is the device context.
#[derive(Debug)]
#[repr(C)]
pub struct Stat<C> {
    /// The driver.
    pub drv: DriverStat,
    /// The adapters.
    pub dev: SlotTable<C>,
}

impl<C> Stat<C> {
    /// Default settings and eight free slots.
    pub const fn new() -> Self {
        Self {
            drv: DriverStat {
                stat_flags: AtomicU32::new(0),
                trace_records: AtomicU32::new(Settings::DEFAULT.trace_records),
                processor_affinity: AtomicU64::new(0),
                clear_counters: AtomicU32::new(0),
                show_keys: AtomicU32::new(0),
                driver: AtomicPtr::new(null_mut()),
            },
            dev: SlotTable([const { free_slot() }; SLOTS]),
        }
    }
}

impl<C> Default for Stat<C> {
    fn default() -> Self {
        Self::new()
    }
}

const fn free_slot<C>() -> Slot<C> {
    Slot {
        valid: AtomicU32::new(0),
        flags: AtomicU32::new(0),
        context: AtomicPtr::new(null_mut()),
        device: AtomicPtr::new(null_mut()),
        ring: AtomicPtr::new(null_mut()),
        ring_bytes: AtomicUsize::new(0),
    }
}
