//! The eight adapter slots of `g_stat`. They need no lock, so that a device
//! add never waits and a debugger sees plain fields.

use core::ffi::c_void;
use core::ptr::null_mut;

use crate::StatFlags;
use crate::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::atomic::{AtomicPtr, AtomicU32, AtomicUsize};

/// The number of adapters that can trace.
pub const SLOTS: usize = 8;

const FREE: u32 = 0;
const VALID: u32 = 1;
/// Taken, while the other fields are being written.
const CHANGING: u32 = 2;

/// One adapter's entry. `C` is the driver's device context, so that a debugger can follow it.
#[derive(Debug)]
#[repr(C)]
pub struct Slot<C> {
    /// 1 while an adapter holds the slot.
    pub(crate) valid: AtomicU32,
    /// The adapter's [`StatFlags`]. The post path reads this very word, so an
    /// edit in the debugger takes effect.
    pub flags: AtomicU32,
    pub(crate) context: AtomicPtr<C>,
    pub(crate) device: AtomicPtr<c_void>,
    pub(crate) ring: AtomicPtr<c_void>,
    pub(crate) ring_bytes: AtomicUsize,
}

/// What a slot shows of the adapter that holds it.
#[derive(Debug)]
pub struct SlotOwner<C> {
    /// The device context.
    pub context: *mut C,
    /// The WDFDEVICE, which identifies the owner.
    pub device: *mut c_void,
    /// The start of [`crate::Tracer::ring_memory`].
    pub ring: *mut c_void,
    /// Its size in bytes.
    pub ring_bytes: usize,
}

impl<C> Slot<C> {
    /// The flags in force.
    #[inline]
    pub fn stat_flags(&self) -> StatFlags {
        StatFlags::from_bits_retain(self.flags.load(Relaxed))
    }

    /// The adapter that holds the slot. The caller must keep that adapter from
    /// leaving, as a bug check does, before it follows the pointers.
    pub fn owner(&self) -> Option<SlotOwner<C>> {
        (self.valid.load(Acquire) == VALID).then(|| SlotOwner {
            context: self.context.load(Relaxed),
            device: self.device.load(Relaxed),
            ring: self.ring.load(Relaxed),
            ring_bytes: self.ring_bytes.load(Relaxed),
        })
    }

    fn try_change(&self, from: u32) -> bool {
        let exchange = self
            .valid
            .compare_exchange(from, CHANGING, Acquire, Relaxed);
        exchange.is_ok()
    }

    fn publish(&self, owner: &SlotOwner<C>, flags: StatFlags, state: u32) {
        self.flags.store(flags.bits(), Relaxed);
        self.context.store(owner.context, Relaxed);
        self.device.store(owner.device, Relaxed);
        self.ring.store(owner.ring, Relaxed);
        self.ring_bytes.store(owner.ring_bytes, Relaxed);
        self.valid.store(state, Release);
    }
}

/// The table of slots.
#[derive(Debug)]
#[repr(transparent)]
pub struct SlotTable<C>(pub [Slot<C>; SLOTS]);

impl<C> SlotTable<C> {
    /// The slot with this index.
    #[inline]
    pub fn get(&self, index: usize) -> Option<&Slot<C>> {
        self.0.get(index)
    }

    /// Takes the slot `preferred` if it is free, else the lowest free one, and
    /// returns its index. `None` means that all are taken.
    pub fn claim(
        &self,
        preferred: Option<usize>,
        owner: &SlotOwner<C>,
        flags: StatFlags,
    ) -> Option<usize> {
        preferred.into_iter().chain(0..SLOTS).find(|&index| {
            let taken = self.get(index).filter(|slot| slot.try_change(FREE));
            taken
                .inspect(|slot| slot.publish(owner, flags, VALID))
                .is_some()
        })
    }

    /// Frees the slot if `device` holds it, and returns its last flags, which
    /// the adapter keeps for its next slot.
    pub fn release(&self, index: usize, device: *mut c_void) -> Option<StatFlags> {
        let slot = self.get(index)?;
        if slot.owner()?.device != device || !slot.try_change(VALID) {
            return None;
        }
        let flags = slot.stat_flags();
        let nobody = SlotOwner {
            context: null_mut(),
            device: null_mut(),
            ring: null_mut(),
            ring_bytes: 0,
        };
        slot.publish(&nobody, StatFlags::empty(), FREE);
        Some(flags)
    }
}
