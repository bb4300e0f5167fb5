//! One owner's objects of one kind, by handle.

use alloc::vec::Vec;

use mlx4_abi::bus::Handle;

use crate::error::Error;

pub struct Handles<T> {
    handles: Vec<Handle>,
    /// In the order of `handles`.
    objects: Vec<T>,
}

impl<T> Default for Handles<T> {
    fn default() -> Self {
        Self {
            handles: Vec::new(),
            objects: Vec::new(),
        }
    }
}

impl<T> Handles<T> {
    /// Makes sure that [`Self::insert`] will not allocate. `what` names the objects and the quota.
    pub fn reserve(&mut self, quota: u32, what: &'static str) -> Result<(), Error> {
        if self.handles.len() >= quota as usize {
            return Err(Error::Limit(what));
        }
        Ok(self
            .handles
            .try_reserve(1)
            .and(self.objects.try_reserve(1))?)
    }

    pub fn insert(&mut self, handle: Handle, object: T) {
        self.handles.push(handle);
        self.objects.push(object);
    }

    pub fn get(&self, handle: Handle) -> Result<&T, Error> {
        self.position(handle)
            .and_then(|index| self.objects.get(index))
            .ok_or(Error::BadHandle)
    }

    pub fn get_mut(&mut self, handle: Handle) -> Result<&mut T, Error> {
        self.position(handle)
            .and_then(|index| self.objects.get_mut(index))
            .ok_or(Error::BadHandle)
    }

    pub fn remove(&mut self, handle: Handle) -> Option<T> {
        let index = self.position(handle)?;
        self.handles.swap_remove(index);
        Some(self.objects.swap_remove(index))
    }

    pub fn last_handle(&self) -> Option<Handle> {
        self.handles.last().copied()
    }

    pub fn all(&self) -> &[T] {
        &self.objects
    }

    fn position(&self, handle: Handle) -> Option<usize> {
        self.handles.iter().position(|held| *held == handle)
    }
}
