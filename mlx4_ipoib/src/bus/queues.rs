//! The DMA memory, which lasts as long as the adapter, and the card's objects, which do not.

use core::ffi::c_void;
use core::ptr::null_mut;

use ib_wire::{Gid, QKey, Qpn};
use ipoib::{DEFAULT_MTU, HEADER_SIZE, MAX_DATAGRAM};
use kmdf::{Arc, Passive, Result};
use mlx4_abi::bus::{self, DmaBuffer, GRH_BYTES, Handle, QpRequest, Region};

use super::port::{Bus, PKEY_INDEX};

/// The largest that the bus driver allocates.
const BUFFER_BYTES: usize = 256 * 1024;
pub(super) const SEND_SLOT_BYTES: usize = DEFAULT_MTU as usize + HEADER_SIZE;
/// Any node can send a datagram of the port's MTU, and one that did not fit would fail the queue pair.
pub(super) const RECEIVE_SLOT_BYTES: usize =
    (GRH_BYTES as usize + MAX_DATAGRAM).next_multiple_of(64);
pub(super) const RECEIVE_SLOTS_PER_BUFFER: usize = BUFFER_BYTES / RECEIVE_SLOT_BYTES;
/// The first is for sends, and the others are for receives.
pub(super) const BUFFERS: usize = 5;
pub const SEND_SLOTS: usize = BUFFER_BYTES / SEND_SLOT_BYTES;
pub const RECEIVE_SLOTS: usize = (BUFFERS - 1) * RECEIVE_SLOTS_PER_BUFFER;

/// DMA buffers. The bus driver frees them with the client.
#[derive(Clone, Copy)]
pub struct Memory(pub(super) [DmaBuffer; BUFFERS]);

// SAFETY: only `Rings` follows the addresses, which are valid in every thread.
unsafe impl Send for Memory {}

impl Memory {
    pub(super) fn allocate(_: &Passive, bus: &Bus) -> Result<Self> {
        let mut buffers = [DmaBuffer {
            cpu_address: null_mut(),
            bus_address: 0,
            length: 0,
            lkey: 0,
        }; BUFFERS];
        for buffer in &mut buffers {
            // SAFETY: the pointer is valid for the call.
            unsafe { call!(bus, allocate_buffer, BUFFER_BYTES as u32, buffer) }?;
        }
        Ok(Self(buffers))
    }
}

/// What is called, at `DISPATCH_LEVEL`, when an armed completion queue has an entry.
pub trait Completions: Send + Sync + 'static {
    fn sent(&self);
    fn received(&self);
}

/// Names a queue pair and its completion queues. The bus driver checks each use of these.
#[derive(Clone, Copy, Default)]
pub struct QueuePair {
    pub(super) qp: bus::QueuePair,
    pub(super) send_cq: Handle,
    pub(super) receive_cq: Handle,
    pub(super) regions: [Region; BUFFERS],
}

/// The objects on the card. Drop it at `PASSIVE_LEVEL`, which ends the callbacks and the card's DMA.
pub struct Queues<T: Completions> {
    bus: Arc<Bus>,
    pd: Handle,
    pair: QueuePair,
    _listener: Arc<T>,
}

impl<T: Completions> Queues<T> {
    pub fn create(_: &Passive, bus: &Arc<Bus>, memory: &Memory, listener: &Arc<T>) -> Result<Self> {
        let mut this = Self {
            bus: bus.clone(),
            pd: 0,
            pair: QueuePair::default(),
            _listener: listener.clone(),
        };
        let context = Arc::as_ptr(listener).cast_mut().cast();
        let (sends, receives) = (SEND_SLOTS as u32, RECEIVE_SLOTS as u32);
        let (pd, pair) = (&mut this.pd, &mut this.pair);
        // SAFETY: the pointers are valid for the calls, and the listener until `drop` ends the callbacks.
        unsafe {
            call!(bus, create_pd, pd)?;
            for (buffer, region) in memory.0.iter().zip(&mut pair.regions) {
                call!(bus, create_region, *pd, buffer.bus_address, region)?;
            }
            call!(
                bus,
                create_cq,
                sends,
                Some(sent::<T>),
                context,
                &raw mut pair.send_cq
            )?;
            call!(
                bus,
                create_cq,
                receives,
                Some(received::<T>),
                context,
                &raw mut pair.receive_cq
            )?;
        }
        let request = QpRequest {
            pd: *pd,
            send_cq: pair.send_cq,
            receive_cq: pair.receive_cq,
            sends,
            receives,
            pkey_index: PKEY_INDEX,
            ..QpRequest::default()
        };
        // SAFETY: the pointers are valid for the call.
        unsafe { call!(bus, create_qp, &request, &raw mut pair.qp) }?;
        Ok(this)
    }

    pub fn pair(&self) -> QueuePair {
        self.pair
    }

    pub fn qpn(&self) -> Qpn {
        Qpn::from_low_bits(self.pair.qp.qpn)
    }

    pub fn set_qkey(&self, _: &Passive, qkey: QKey) -> Result {
        // SAFETY: it takes no pointer.
        unsafe { call!(self.bus, set_qkey, self.pair.qp.handle, qkey.0) }
    }

    pub fn attach(&self, _: &Passive, group: &Gid) -> Result {
        // SAFETY: a GID has 16 bytes.
        unsafe { call!(self.bus, attach_group, self.pair.qp.handle, group.as_ptr()) }
    }

    pub fn detach(&self, _: &Passive, group: &Gid) -> Result {
        // SAFETY: a GID has 16 bytes.
        unsafe { call!(self.bus, detach_group, self.pair.qp.handle, group.as_ptr()) }
    }
}

impl<T: Completions> Drop for Queues<T> {
    fn drop(&mut self) {
        let QueuePair {
            qp,
            send_cq,
            receive_cq,
            regions,
        } = self.pair;
        let users_first = [qp.handle, send_cq, receive_cq].into_iter();
        let all = users_first
            .chain(regions.map(|region| region.handle))
            .chain([self.pd]);
        for handle in all.filter(|&handle| handle != 0) {
            // SAFETY: it takes no pointer. It fails only for an object that has gone with its card.
            let _ = unsafe { call!(self.bus, destroy, handle) };
        }
    }
}

unsafe extern "C" fn sent<T: Completions>(listener: *mut c_void) {
    // SAFETY: `create` passed a `T` that lives until the callback has ended.
    unsafe { &*listener.cast::<T>() }.sent();
}

unsafe extern "C" fn received<T: Completions>(listener: *mut c_void) {
    // SAFETY: as in `sent`.
    unsafe { &*listener.cast::<T>() }.received();
}
