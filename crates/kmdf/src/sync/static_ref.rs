//! A reference that can be redirected without a lock.

use core::marker::PhantomData;
use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Release};

/// An atomic `&'static T`. Any IRQL.
pub struct StaticRef<T: 'static>(AtomicPtr<T>, PhantomData<&'static T>);

impl<T> StaticRef<T> {
    /// One that refers to `target`.
    pub const fn new(target: &'static T) -> Self {
        Self(
            AtomicPtr::new(ptr::from_ref(target).cast_mut()),
            PhantomData,
        )
    }

    /// The present target.
    #[inline]
    pub fn get(&self) -> &'static T {
        // SAFETY: every pointer that is stored comes from a `&'static T`.
        unsafe { &*self.0.load(Acquire) }
    }

    /// Changes the target.
    pub fn set(&self, target: &'static T) {
        self.0.store(ptr::from_ref(target).cast_mut(), Release);
    }
}
