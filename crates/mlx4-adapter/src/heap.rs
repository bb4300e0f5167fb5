//! Heap containers whose allocation can fail and that never grow.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::ops::{Deref, DerefMut};

/// `count` values, each from `make`.
pub fn table<T>(count: usize, make: impl FnMut() -> T) -> Option<Box<[T]>> {
    let mut values = Vec::new();
    values.try_reserve_exact(count).ok()?;
    values.resize_with(count, make);
    Some(values.into_boxed_slice())
}

/// A `Box`, which stable Rust cannot allocate fallibly except as a slice.
pub struct Boxed<T>(Box<[T; 1]>);

impl<T> Boxed<T> {
    pub fn new(value: T) -> Option<Self> {
        let mut values = Vec::new();
        values.try_reserve_exact(1).ok()?;
        values.push(value);
        values.try_into().ok().map(Self)
    }
}

impl<T> Deref for Boxed<T> {
    type Target = T;

    fn deref(&self) -> &T {
        let [value] = &*self.0;
        value
    }
}

impl<T> DerefMut for Boxed<T> {
    fn deref_mut(&mut self) -> &mut T {
        let [value] = &mut *self.0;
        value
    }
}

/// A queue of fixed capacity.
pub struct Fifo<T> {
    items: VecDeque<T>,
    capacity: usize,
}

impl<T> Fifo<T> {
    pub fn new(capacity: usize) -> Option<Self> {
        let mut items = VecDeque::new();
        items.try_reserve_exact(capacity).ok()?;
        Some(Self { items, capacity })
    }

    /// Returns whether there was room.
    #[must_use]
    pub fn push(&mut self, item: T) -> bool {
        let has_room = self.items.len() < self.capacity;
        if has_room {
            self.items.push_back(item);
        }
        has_room
    }

    pub fn pop(&mut self) -> Option<T> {
        self.items.pop_front()
    }

    pub fn clear(&mut self) {
        self.items.clear();
    }

    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }
}
