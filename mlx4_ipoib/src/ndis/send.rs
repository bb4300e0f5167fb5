//! The lists that NDIS sends. Each is in one chain at a time, and only completing a chain consumes it.

use core::mem::take;
use core::ptr::{NonNull, null_mut};

use super::handle::Handle;
use super::imports::*;
use super::sys::*;

type List = NonNull<NET_BUFFER_LIST>;

/// A chain of lists that the miniport owns.
#[derive(Default)]
#[must_use = "NDIS waits for every list"]
pub struct Sends {
    /// The first list and the last.
    ends: Option<(List, List)>,
}

// SAFETY: an owned list is non-paged memory that nothing else touches.
unsafe impl Send for Sends {}

impl Sends {
    /// # Safety
    /// NDIS has given the miniport the chain at `first`.
    pub(super) unsafe fn new(mut first: *mut NET_BUFFER_LIST) -> Self {
        let mut sends = Self::default();
        while let Some(list) = NonNull::new(first) {
            // SAFETY: the caller owns each list.
            first = unsafe { (*first).Next };
            sends.push(list);
        }
        sends
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_none()
    }

    fn push(&mut self, list: List) {
        // SAFETY: every caller passes a list that it owns.
        unsafe { (*list.as_ptr()).Next = null_mut() };
        self.append(Self {
            ends: Some((list, list)),
        });
    }

    fn append(&mut self, other: Self) {
        self.ends = match (self.ends, other.ends) {
            (Some((first, last)), Some((next, end))) => {
                // SAFETY: the chain owns its last list.
                unsafe { (*last.as_ptr()).Next = next.as_ptr() };
                Some((first, end))
            }
            (mine, theirs) => mine.or(theirs),
        };
    }

    fn pop(&mut self) -> Option<List> {
        let (first, last) = self.ends?;
        // SAFETY: the chain owns its first list.
        self.ends = NonNull::new(unsafe { (*first.as_ptr()).Next }).map(|next| (next, last));
        Some(first)
    }

    fn push_with_status(&mut self, list: List, status: u32) {
        // SAFETY: every caller passes a list that it owns.
        unsafe { (*list.as_ptr()).Status = status };
        self.push(list);
    }

    /// Moves every list to `done` with this status, and returns how many frames they have.
    pub fn fail(mut self, status: u32, done: &mut Self) -> u64 {
        let mut frames = 0;
        while let Some(list) = self.pop() {
            // SAFETY: the buffers come with their list.
            let first = NonNull::new(unsafe { (*list.as_ptr()).FirstNetBuffer });
            // SAFETY: each buffer of the chain is ours for as long as its list is.
            let next =
                |buffer: &NonNull<NET_BUFFER>| NonNull::new(unsafe { (*buffer.as_ptr()).Next });
            frames += core::iter::successors(first, next).count() as u64;
            done.push_with_status(list, status);
        }
        frames
    }

    /// Gives the lists back to NDIS, which may send more from within. No spin lock may be held.
    pub fn complete(self, handle: &Handle) {
        if let Some((first, _)) = self.ends {
            // SAFETY: the handle is valid, and the chain is consumed.
            handle.with(|handle| unsafe {
                NdisMSendNetBufferListsComplete(handle, first.as_ptr(), 0)
            });
        }
    }
}

/// Sends that wait their turn, frame by frame.
#[derive(Default)]
pub struct SendQueue {
    lists: Sends,
    /// The next buffer of the first list and that list's status so far, once it has been begun.
    begun: Option<(NonNull<NET_BUFFER>, u32)>,
}

// SAFETY: the buffer belongs to a list of the queue's.
unsafe impl Send for SendQueue {}

impl SendQueue {
    pub fn is_empty(&self) -> bool {
        self.lists.is_empty()
    }

    pub fn add(&mut self, sends: Sends) {
        self.lists.append(sends);
    }

    /// Gives the next frame to `send`, or else the status that says why it cannot be read. `scratch`
    /// holds the longest frame. After its last frame a list goes to `done`, with its first failure.
    pub fn send_one(
        &mut self,
        scratch: &mut [u8],
        done: &mut Sends,
        send: impl FnOnce(Result<&[u8], u32>) -> u32,
    ) {
        let Some((list, _)) = self.lists.ends else {
            return;
        };
        // SAFETY: the queue owns the list.
        let first = NonNull::new(unsafe { (*list.as_ptr()).FirstNetBuffer });
        let mut status = NDIS_STATUS_SUCCESS;
        if let Some((buffer, earlier)) = self.begun.or(first.zip(Some(status))) {
            // SAFETY: the buffers come with their list.
            let (frame, next) = unsafe { (read(buffer, scratch), (*buffer.as_ptr()).Next) };
            status = send(frame);
            if earlier != NDIS_STATUS_SUCCESS {
                status = earlier;
            }
            self.begun = NonNull::new(next).zip(Some(status));
        }
        if self.begun.is_none() {
            self.lists.pop();
            done.push_with_status(list, status);
        }
    }

    /// Takes every list.
    pub fn take_all(&mut self) -> Sends {
        take(self).lists
    }

    /// Takes the lists with this cancellation ID, but for one that has been begun.
    pub fn take_cancelled(&mut self, id: usize) -> Sends {
        let (mut all, mut cancelled) = (take(&mut self.lists), Sends::default());
        let mut is_begun = self.begun.is_some();
        while let Some(list) = all.pop() {
            // SAFETY: the queue owns the list, and this entry exists in every version of NDIS 6.
            let own_id = unsafe { (*list.as_ptr()).NetBufferListInfo[NetBufferListCancelId] };
            match !take(&mut is_begun) && own_id.addr() == id {
                true => cancelled.push(list),
                false => self.lists.push(list),
            }
        }
        cancelled
    }
}

/// A buffer's frame: where it lies if it is in one piece, and otherwise copied to `scratch`.
///
/// # Safety
/// The miniport owns `buffer` for as long as `scratch` is borrowed.
unsafe fn read(buffer: NonNull<NET_BUFFER>, scratch: &mut [u8]) -> Result<&[u8], u32> {
    // SAFETY: the caller owns the buffer.
    let length = unsafe { (*buffer.as_ptr()).DataLength };
    if !(1..=scratch.len()).contains(&(length as usize)) {
        return Err(NDIS_STATUS_INVALID_LENGTH);
    }
    // SAFETY: `scratch` has room for the frame, and NDIS returns null or that many bytes.
    unsafe {
        let start = NdisGetDataBuffer(buffer.as_ptr(), length, scratch.as_mut_ptr(), 1, 0);
        let frame = (!start.is_null()).then(|| core::slice::from_raw_parts(start, length as usize));
        frame.ok_or(NDIS_STATUS_RESOURCES)
    }
}
