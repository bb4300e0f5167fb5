//! Containers that allocate once, and may fail to.

use alloc::collections::TryReserveError;
use alloc::vec::Vec;
use core::ops::{Deref, DerefMut};

/// `count` copies of `value`.
pub fn filled<T: Clone>(count: usize, value: T) -> Result<Vec<T>, TryReserveError> {
    let mut items = Vec::new();
    items.try_reserve_exact(count)?;
    items.resize(count, value);
    Ok(items)
}

/// A list of at most `N` items, kept off the kernel's small stack.
pub struct Bounded<T, const N: usize>(Vec<T>);

impl<T, const N: usize> Bounded<T, N> {
    pub fn new() -> Result<Self, TryReserveError> {
        let mut items = Vec::new();
        items.try_reserve_exact(N)?;
        Ok(Self(items))
    }

    /// `None` if the list is full.
    pub fn push(&mut self, item: T) -> Option<&mut T> {
        if self.0.len() == N {
            return None;
        }
        self.0.push(item);
        self.0.last_mut()
    }

    /// The first item that `matches`, or else a new one.
    pub fn find_or_push(
        &mut self,
        matches: impl FnMut(&T) -> bool,
        new: impl FnOnce() -> T,
    ) -> Option<&mut T> {
        match self.0.iter().position(matches) {
            Some(index) => self.0.get_mut(index),
            None => self.push(new()),
        }
    }

    /// Removes the first item for which `select` gives something.
    pub fn take<R>(&mut self, mut select: impl FnMut(&T) -> Option<R>) -> Option<(T, R)> {
        let mut items = self.0.iter().enumerate();
        let (index, selected) = items.find_map(|(index, item)| Some((index, select(item)?)))?;
        Some((self.0.remove(index), selected))
    }

    /// Returns how many items went.
    pub fn retain(&mut self, keep: impl FnMut(&mut T) -> bool) -> usize {
        let before = self.0.len();
        self.0.retain_mut(keep);
        before - self.0.len()
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}

impl<T, const N: usize> Deref for Bounded<T, N> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T, const N: usize> DerefMut for Bounded<T, N> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}
