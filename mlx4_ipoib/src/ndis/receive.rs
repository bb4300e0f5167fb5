//! The miniport's own lists, each with a buffer for one frame.

use alloc::vec::Vec;
use core::ptr::{NonNull, null_mut};

use kmdf::{Error, Result};

use super::POOL_TAG;
use super::handle::Handle;
use super::imports::*;
use super::sys::*;

type List = NonNull<NET_BUFFER_LIST>;

/// A frame starts this far into its buffer, which aligns the IP header.
const PADDING: usize = 2;
/// The indices, in a list's `MiniportReserved`, of its frame's address and of its MDL.
const FRAME: usize = 0;
const MDL: usize = 1;

/// Lists for received frames. If any is still indicated when it is dropped, all of it is leaked.
pub struct ReceivePool {
    handle: Handle,
    pool: Pointer,
    /// Reached only through the lists' pointers.
    memory: Vec<u8>,
    longest_frame: usize,
    allocated: usize,
    /// It has room for every list.
    free: Vec<List>,
}

// SAFETY: the lists are non-paged memory, and NDIS takes the pool's handle from any thread.
unsafe impl Send for ReceivePool {}

/// Filled lists, in the order of their arrival.
#[derive(Default)]
#[must_use = "the lists are lost to their pool"]
pub struct Indication {
    ends: Option<(List, List)>,
    count: u32,
    /// The protocols must copy what they want to keep.
    is_short_of_lists: bool,
}

/// Lists that are the miniport's again.
#[must_use = "the lists are lost to their pool"]
pub struct Returned(*mut NET_BUFFER_LIST);

// SAFETY: an owned list is non-paged memory that nothing else touches.
unsafe impl Send for Indication {}
// SAFETY: a returned list is non-paged memory that nothing else touches.
unsafe impl Send for Returned {}

impl ReceivePool {
    pub fn new(handle: &Handle, count: usize, longest_frame: usize) -> Result<Self> {
        let mut this = Self {
            handle: handle.clone(),
            pool: null_mut(),
            memory: Vec::new(),
            longest_frame,
            allocated: 0,
            free: Vec::new(),
        };
        let filled = handle.with(|handle| this.allocate(handle, count)).flatten();
        filled
            .map(|()| this)
            .ok_or(Error::no_memory("allocating the receive lists"))
    }

    fn allocate(&mut self, adapter: Pointer, count: usize) -> Option<()> {
        let stride = (PADDING + self.longest_frame).next_multiple_of(16);
        self.free.try_reserve_exact(count).ok()?;
        self.memory.try_reserve_exact(count * stride).ok()?;
        self.memory.resize(count * stride, 0);
        let mut parameters = NET_BUFFER_LIST_POOL_PARAMETERS {
            Header: NDIS_OBJECT_HEADER::new(
                NDIS_OBJECT_TYPE_DEFAULT,
                1,
                NDIS_SIZEOF_NET_BUFFER_LIST_POOL_PARAMETERS_REVISION_1,
            ),
            fAllocateNetBuffer: 1,
            PoolTag: u32::from_le_bytes(POOL_TAG),
            ..Default::default()
        };
        // SAFETY: `new` keeps the handle valid.
        self.pool =
            NonNull::new(unsafe { NdisAllocateNetBufferListPool(adapter, &raw mut parameters) })?
                .as_ptr();
        for index in 0..count {
            // SAFETY: the frame lies within `memory`, which is non-paged and outlives the MDL.
            let (frame, mdl) = unsafe {
                let frame = self.memory.as_mut_ptr().add(index * stride + PADDING);
                let mdl = NdisAllocateMdl(adapter, frame, self.longest_frame as u32);
                (frame, NonNull::new(mdl)?.as_ptr())
            };
            // SAFETY: the pool and the MDL were allocated above, and a new list is the miniport's.
            unsafe {
                let list = NdisAllocateNetBufferAndNetBufferList(self.pool, 0, 0, mdl, 0, 0);
                let Some(list) = NonNull::new(list) else {
                    NdisFreeMdl(mdl);
                    return None;
                };
                (*list.as_ptr()).MiniportReserved[FRAME] = frame.cast();
                (*list.as_ptr()).MiniportReserved[MDL] = mdl;
                self.free.push(list);
            }
            self.allocated += 1;
        }
        Some(())
    }

    /// Whether every list is back.
    pub fn is_idle(&self) -> bool {
        self.free.len() == self.allocated
    }

    /// Lets `write` fill a buffer, and adds it to `indication` if that returns a length. Once fewer
    /// than `reserve` lists are left, the indication's come back as soon as it is made.
    pub fn fill(
        &mut self,
        indication: &mut Indication,
        reserve: usize,
        write: impl FnOnce(&mut [u8]) -> Option<usize>,
    ) {
        let Some(&list) = self.free.last() else {
            return;
        };
        // SAFETY: a free list is the miniport's, and so is the frame that it points to.
        let frame = unsafe {
            let start = (*list.as_ptr()).MiniportReserved[FRAME];
            core::slice::from_raw_parts_mut(start.cast(), self.longest_frame)
        };
        let Some(length) = write(frame).filter(|&length| length <= self.longest_frame) else {
            return;
        };
        self.free.pop();
        // SAFETY: the miniport owns this list, and those of the indication.
        unsafe {
            (*(*list.as_ptr()).FirstNetBuffer).DataLength = length as u32;
            (*list.as_ptr()).SourceHandle = self.handle.raw;
            (*list.as_ptr()).Status = NDIS_STATUS_SUCCESS;
            (*list.as_ptr()).Next = null_mut();
            if let Some((_, last)) = indication.ends {
                (*last.as_ptr()).Next = list.as_ptr();
            }
        }
        indication.ends = Some((indication.ends.map_or(list, |(first, _)| first), list));
        indication.count += 1;
        indication.is_short_of_lists = self.free.len() < reserve;
    }

    /// Takes back lists of this pool.
    pub fn reclaim(&mut self, Returned(mut next): Returned) {
        while let Some(list) = NonNull::new(next) {
            // SAFETY: a returned chain is the miniport's.
            next = unsafe { (*next).Next };
            self.free.push(list);
        }
    }
}

impl Drop for ReceivePool {
    fn drop(&mut self) {
        if !self.is_idle() {
            return core::mem::forget(core::mem::take(&mut self.memory));
        }
        for list in self.free.drain(..) {
            // SAFETY: the list and its MDL are the miniport's, and are not used again.
            unsafe {
                let mdl = (*list.as_ptr()).MiniportReserved[MDL];
                NdisFreeNetBufferList(list.as_ptr());
                NdisFreeMdl(mdl);
            }
        }
        if !self.pool.is_null() {
            // SAFETY: the pool has no lists left.
            unsafe { NdisFreeNetBufferListPool(self.pool) };
        }
    }
}

impl Indication {
    pub fn is_empty(&self) -> bool {
        self.ends.is_none()
    }

    /// Gives the frames to the protocols, which may call the miniport from within. No spin lock may be
    /// held. Returns the lists that are back at once.
    pub fn indicate(self, handle: &Handle) -> Returned {
        let Some((first, _)) = self.ends else {
            return Returned(null_mut());
        };
        let flags = if self.is_short_of_lists {
            NDIS_RECEIVE_FLAGS_RESOURCES
        } else {
            0
        };
        // SAFETY: the handle is valid, and the chain has `count` lists that the miniport owns.
        let indicated = handle.with(|handle| unsafe {
            NdisMIndicateReceiveNetBufferLists(handle, first.as_ptr(), 0, self.count, flags);
        });
        let is_kept = self.is_short_of_lists || indicated.is_none();
        Returned(if is_kept { first.as_ptr() } else { null_mut() })
    }
}

impl Returned {
    /// # Safety
    /// NDIS has returned the chain at `first`.
    pub(super) unsafe fn new(first: *mut NET_BUFFER_LIST) -> Self {
        Self(first)
    }
}
