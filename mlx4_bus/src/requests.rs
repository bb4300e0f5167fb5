//! Requests that wait for a MAD or a record, and the wake-up of each open handle.
//!
//! No lock is held while a request runs or completes. Instead, whoever parks a request looks
//! afterwards for a wake-up that it may have missed.

use alloc::vec::Vec;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;

use kmdf::sync::{Seen, SpinLock, WakeCount};
use kmdf::wdf::device::Device;
use kmdf::wdf::file::FileObject;
use kmdf::wdf::queue::ManualQueue;
use kmdf::wdf::request::Request;
use kmdf::wdf::work_item::WorkItem;
use kmdf::{Arc, Passive, Result, shared};
use mlx4_abi::ioctl::Error;

/// The wake-up of one open handle.
pub struct Waker {
    file: FileObject,
    count: WakeCount,
    /// Its parked requests are to be tried again.
    due: AtomicBool,
    retry: WorkItem,
    /// New trace records wake it.
    reads: AtomicBool,
}

impl Waker {
    /// Says that a request of this handle may now be able to finish.
    pub fn wake(&self) {
        if self.count.wake() {
            self.schedule();
        }
    }

    /// Call it before a request looks for something to return.
    pub fn seen(&self) -> Seen {
        self.count.seen()
    }

    /// Has [`Wakers::wake_readers`] wake the handle.
    pub fn follow_records(&self) {
        if !self.reads.swap(true, SeqCst) {
            // A request that ran before this may have missed a record's wake-up.
            self.wake();
        }
    }

    fn schedule(&self) {
        if !self.due.swap(true, SeqCst) {
            self.retry.request();
        }
    }
}

/// The wake-ups of a device's open handles.
pub struct Wakers(SpinLock<Vec<Arc<Waker>>>);

impl Wakers {
    /// Wakes the handles that read the trace.
    pub fn wake_readers(&self) {
        self.0.with(|all| {
            let subscribers = all.iter().filter(|waker| waker.reads.load(SeqCst));
            subscribers.for_each(|waker| waker.wake());
        });
    }
}

/// The parked requests of a device, whose handles have the state `F`.
pub struct Requests<F> {
    pub wakers: Arc<Wakers>,
    /// Its job is to call [`Self::retry_due`].
    pub retry: WorkItem,
    parked: ManualQueue<F>,
    /// Those that the current retry has yet to try.
    retrying: ManualQueue<F>,
    /// The adapter is in D0.
    may_wait: AtomicBool,
    removed: AtomicBool,
}

impl<F> Requests<F> {
    pub fn new(device: &Device) -> Result<Self> {
        Ok(Self {
            wakers: shared(Wakers(SpinLock::new(Vec::new())))?,
            retry: WorkItem::new(device)?,
            parked: ManualQueue::new(device)?,
            retrying: ManualQueue::new(device)?,
            may_wait: AtomicBool::new(false),
            removed: AtomicBool::new(false),
        })
    }

    /// Makes the wake-up of a new handle, which lasts until [`Self::forget`].
    pub fn add_handle(&self, file: FileObject) -> Result<Arc<Waker>> {
        let waker = shared(Waker {
            file,
            count: WakeCount::new(),
            due: AtomicBool::new(false),
            retry: self.retry.clone(),

            reads: AtomicBool::new(false),
        })?;
        let add = |all: &mut Vec<_>| all.try_reserve(1).map(|()| all.push(waker.clone()));
        self.wakers
            .0
            .with(add)
            .map_err(|_| kmdf::Error::no_memory("listing a handle"))?;
        Ok(waker)
    }

    pub fn forget(&self, waker: &Arc<Waker>) {
        self.wakers.0.with(|all| {
            all.retain(|other| !Arc::ptr_eq(other, waker));
            if all.is_empty() {
                *all = Vec::new();
            }
        });
    }

    /// Lets requests wait, until [`Self::end_waits`].
    pub fn begin_waits(&self) {
        self.retry.enable();
        self.may_wait.store(true, SeqCst);
    }

    /// Gives each waiting request a last try, and fails those that still have nothing.
    pub fn end_waits(&self, passive: &Passive, attempt: impl FnMut(Request<F>)) {
        self.retry.disable(passive);
        self.may_wait.store(false, SeqCst);
        self.retry_all_that(|_| true, attempt);
    }

    /// Fails every request from now on, so that programs close the handles that hold up removal.
    pub fn refuse_all(&self) {
        self.removed.store(true, SeqCst);
        self.wakers
            .0
            .with(|all| all.iter().for_each(|waker| waker.wake()));
    }

    pub fn is_removed(&self) -> bool {
        self.removed.load(SeqCst)
    }

    /// Parks a request that had nothing to return when its handle's wake-ups were as `seen`.
    pub fn park(&self, waker: &Waker, request: Request<F>, seen: Seen) {
        self.parked.park(request);
        let is_due = waker.count.parked(seen);
        if !self.may_wait.load(SeqCst) {
            let error = if self.is_removed() {
                Error::REMOVED
            } else {
                Error::NOT_READY
            };
            while let Some(request) = self.parked.take_from(&waker.file) {
                request.fail(error.ntstatus());
            }
        } else if is_due {
            waker.schedule();
        }
    }

    /// Tries the requests of the handles that were woken.
    pub fn retry_due(&self, attempt: impl FnMut(Request<F>)) {
        self.retry_all_that(|was_due| was_due, attempt);
    }

    fn retry_all_that(&self, is_wanted: fn(bool) -> bool, mut attempt: impl FnMut(Request<F>)) {
        // From the end, so that a handle which closes meanwhile makes the walk skip no other.
        let mut end = usize::MAX;
        while let Some(waker) = self.wakers.0.with(|all| {
            let rest = all.get(..end).unwrap_or(all);
            end = rest
                .iter()
                .rposition(|waker| is_wanted(waker.due.swap(false, SeqCst)))?;
            rest.get(end).cloned()
        }) {
            waker.count.begin_retry();
            while let Some(request) = self.parked.take_from(&waker.file) {
                self.retrying.park(request);
            }
            while let Some(request) = self.retrying.take() {
                attempt(request);
            }
        }
    }
}
