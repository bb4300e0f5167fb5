//! The `context` of an interface, and the checks that every routine makes on its pointers.
//!
//! A child is kernel code and is trusted in two things: it passes a context that it holds a
//! reference to, and each other pointer is null, misaligned, or valid for the call. Every routine
//! has that as its safety contract. Null and misaligned pointers, and every field, are checked.

#![allow(unsafe_code)]

use alloc::boxed::Box;
use core::ffi::c_void;
use core::ptr::NonNull;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{AcqRel, Relaxed};

use mlx4_abi::bus::{Status, status};
use mlx4_adapter::{Error, PostError};

use super::connection::Connection;
use crate::host::Owner;

struct Counted {
    references: AtomicUsize,
    connection: Connection,
}

/// A context without references. The framework adds the first.
pub fn create(connection: Connection) -> kmdf::Result<*mut c_void> {
    let counted = Counted {
        references: AtomicUsize::new(0),
        connection,
    };
    Ok(Box::into_raw(kmdf::boxed(counted)?).cast())
}

pub unsafe extern "C" fn reference(context: *mut c_void) {
    // SAFETY: the caller holds a reference, or is the framework straight after `create`.
    if let Some(counted) = unsafe { context.cast::<Counted>().as_ref() } {
        counted.references.fetch_add(1, Relaxed);
    }
}

pub unsafe extern "C" fn dereference(context: *mut c_void) {
    let counted = context.cast::<Counted>();
    // SAFETY: the caller holds the reference that it drops.
    if !counted.is_null() && unsafe { &(*counted).references }.fetch_sub(1, AcqRel) == 1 {
        // SAFETY: that was the last reference to the box that `create` made.
        drop(unsafe { Box::from_raw(counted) });
    }
}

/// One call of a routine. Having one proves that its context is referenced.
#[derive(Clone, Copy)]
pub struct Caller<'a>(Option<&'a Counted>);

impl<'a> Caller<'a> {
    /// # Safety
    /// `context` is null, misaligned, or referenced for `'a`.
    #[inline(always)]
    pub unsafe fn new(context: *mut c_void) -> Self {
        // SAFETY: a referenced context points to a live `Counted`.
        Self(
            checked(context.cast::<Counted>())
                .ok()
                .map(|counted| unsafe { counted.as_ref() }),
        )
    }

    #[inline(always)]
    pub fn connection(self) -> Result<&'a Connection, Status> {
        self.0
            .map(|counted| &counted.connection)
            .ok_or(status::INVALID)
    }

    /// Runs `work` for the caller's owner.
    #[inline(always)]
    pub fn perform(self, work: impl FnOnce(&Owner) -> Result<(), Error>) -> Status {
        self.connection()
            .and_then(|connection| connection.enter(work))
            .err()
            .unwrap_or(status::SUCCESS)
    }

    /// Runs `work` and stores what it gives. Nothing is made or fetched that could not be stored.
    pub fn fetch<T>(self, out: Out<T>, work: impl FnOnce(&Owner) -> Result<T, Error>) -> Status {
        self.perform(|owner| {
            out.check()
                .and_then(|()| work(owner))
                .map(|value| out.store(value))
        })
    }

    /// The same for what may not be there.
    pub fn fetch_next<T>(
        self,
        out: Out<T>,
        work: impl FnOnce(&Owner) -> Result<Option<T>, Error>,
    ) -> Status {
        let mut is_empty = false;
        let status = self.perform(|owner| {
            out.check()?;
            match work(owner)? {
                Some(value) => out.store(value),
                None => is_empty = true,
            }
            Ok(())
        });
        if is_empty { status::EMPTY } else { status }
    }

    /// Runs a post, and stores how many requests it took unless `posted` is null.
    #[inline(always)]
    pub fn post(
        self,
        posted: Out<u32>,
        work: impl FnOnce(&Owner) -> Result<usize, PostError>,
    ) -> Status {
        let mut count = 0;
        let status = self.perform(|owner| {
            let outcome = work(owner);
            count = outcome.unwrap_or_else(|refused| refused.position);
            outcome.map(drop).map_err(|refused| refused.error)
        });
        posted.store(count as u32);
        status
    }
}

/// Where a routine stores a result.
pub struct Out<T>(*mut T);

impl<T> Out<T> {
    /// # Safety
    /// `pointer` is null, misaligned, or writable for as long as the result lives.
    #[inline(always)]
    pub unsafe fn new(pointer: *mut T) -> Self {
        Self(pointer)
    }

    pub fn check(&self) -> Result<(), Error> {
        checked(self.0).map(drop)
    }

    /// Does nothing with a pointer that fails [`Self::check`].
    #[inline(always)]
    pub fn store(&self, value: T) {
        if let Ok(pointer) = checked(self.0) {
            // SAFETY: `new`'s caller made such a pointer writable.
            unsafe { pointer.write(value) };
        }
    }
}

/// # Safety
/// `pointer` is null, misaligned, or readable and left unchanged for `'a`.
#[inline(always)]
pub unsafe fn input<'a, T>(pointer: *const T) -> Result<&'a T, Error> {
    // SAFETY: the pointer is neither null nor misaligned, so it is readable.
    checked(pointer).map(|pointer| unsafe { pointer.as_ref() })
}

/// # Safety
/// As for [`input`], of `count` values.
#[inline(always)]
pub unsafe fn inputs<'a, T>(first: *const T, count: u32) -> Result<&'a [T], Error> {
    // SAFETY: the pointer is neither null nor misaligned, so that many values are readable.
    checked(first)
        .map(|first| unsafe { NonNull::slice_from_raw_parts(first, count as usize).as_ref() })
}

/// # Safety
/// `first` is null, misaligned, or points to `count` valid values that are the driver's for `'a`.
#[inline(always)]
pub unsafe fn outputs<'a, T>(first: *mut T, count: u32) -> Result<&'a mut [T], Error> {
    // SAFETY: the pointer is neither null nor misaligned, so the values are the driver's alone.
    checked(first)
        .map(|first| unsafe { NonNull::slice_from_raw_parts(first, count as usize).as_mut() })
}

#[inline(always)]
fn checked<T>(pointer: *const T) -> Result<NonNull<T>, Error> {
    let usable = NonNull::new(pointer.cast_mut()).filter(|pointer| pointer.is_aligned());
    usable.ok_or(Error::Invalid("a pointer is null or misaligned"))
}
