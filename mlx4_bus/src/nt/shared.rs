//! Allocation that can fail. Stable `Box::new` and `Arc::new` would bug check instead.

use alloc::boxed::Box;
use core::alloc::Layout;
use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::ops::Deref;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicUsize, Ordering, fence};

use super::status::{Failure, Result};

/// What the pool guarantees. `wdk-alloc` ignores a request for more.
const POOL_ALIGNMENT: usize = 16;

/// Moves `value` to non-paged pool.
#[inline]
pub fn try_box<T>(value: T) -> Result<Box<T>> {
    const { assert!(size_of::<T>() > 0 && align_of::<T>() <= POOL_ALIGNMENT) };
    // SAFETY: the layout is not empty.
    let memory = unsafe { alloc::alloc::alloc(Layout::new::<T>()) }.cast::<T>();
    if memory.is_null() {
        return Err(Failure::no_memory("ExAllocatePool2"));
    }
    // SAFETY: the memory is fresh from the global allocator, with the layout of `T`.
    unsafe {
        memory.write(value);
        Ok(Box::from_raw(memory))
    }
}

/// The value comes first, so that a pointer to the allocation is one to the value.
#[repr(C)]
struct Counted<T> {
    value: T,
    references: AtomicUsize,
}

/// A counted reference, like `Arc`.
pub struct Shared<T>(NonNull<Counted<T>>, PhantomData<Counted<T>>);

// SAFETY: as for `Arc`: any thread may read the value, and any thread may drop it.
unsafe impl<T: Send + Sync> Send for Shared<T> {}
// SAFETY: as above.
unsafe impl<T: Send + Sync> Sync for Shared<T> {}

impl<T> Shared<T> {
    #[inline]
    pub fn new(value: T) -> Result<Self> {
        let counted = try_box(Counted {
            value,
            references: AtomicUsize::new(1),
        })?;
        Ok(Self(NonNull::from(Box::leak(counted)), PhantomData))
    }

    /// The address of the value.
    pub fn as_ptr(this: &Self) -> *mut T {
        this.0.as_ptr().cast()
    }

    /// Gives up the reference without releasing it.
    pub fn into_raw(this: Self) -> *mut T {
        Self::as_ptr(&ManuallyDrop::new(this))
    }

    /// Takes a reference back.
    ///
    /// # Safety
    /// `value` came from [`Self::into_raw`], and the caller owns that reference.
    pub unsafe fn from_raw(value: *mut T) -> Self {
        // SAFETY: `into_raw` never returns null.
        Self(unsafe { NonNull::new_unchecked(value.cast()) }, PhantomData)
    }

    fn counted(&self) -> &Counted<T> {
        // SAFETY: this reference keeps the allocation alive.
        unsafe { self.0.as_ref() }
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.counted().value
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        self.counted().references.fetch_add(1, Ordering::Relaxed);
        Self(self.0, PhantomData)
    }
}

impl<T> Drop for Shared<T> {
    fn drop(&mut self) {
        if self.counted().references.fetch_sub(1, Ordering::Release) == 1 {
            fence(Ordering::Acquire);
            // SAFETY: this was the last reference to the box that `new` leaked.
            drop(unsafe { Box::from_raw(self.0.as_ptr()) });
        }
    }
}
