//! The DMA buffers of a port's clients. The card's one key covers all memory, so it is this table
//! that keeps a send inside its client's own.

use alloc::boxed::Box;

use crate::hardware::Shared;
use crate::{Buffer, ClientId, DmaBuffer, Error, MAX_BUFFERS_PER_PORT, Platform, Segment, heap};

struct Held<P: Platform> {
    memory: P::Dma,
    /// `None` once it is given up.
    owner: Option<ClientId>,
}

/// Sets of buffers are masks of their places.
pub struct Buffers<P: Platform>(Box<[Option<Held<P>>]>);

const _: () = assert!(MAX_BUFFERS_PER_PORT <= u64::BITS as usize);

/// Where a segment lies.
pub struct Found<'a, P: Platform> {
    pub mask: u64,
    pub memory: &'a P::Dma,
    pub offset: usize,
}

impl<P: Platform> Buffers<P> {
    pub fn new() -> Option<Self> {
        heap::table(MAX_BUFFERS_PER_PORT, || None).map(Self)
    }

    /// Takes `memory` if there is room.
    pub fn insert(
        &mut self,
        owner: ClientId,
        memory: &mut Option<P::Dma>,
        lkey: u32,
    ) -> Result<Buffer, Error> {
        let place = self.0.iter_mut().find(|place| place.is_none());
        let place = place.ok_or(Error::Limit("buffers on this port; the limit is 64"))?;
        let Held { memory, .. } = place.insert(Held {
            memory: memory.take().ok_or(Error::NoMemory)?,
            owner: Some(owner),
        });
        Ok(Buffer {
            cpu_address: memory.words().as_ptr().expose_provenance(),
            bus_address: memory.bus_address(),
            length: memory.bytes(),
            lkey,
        })
    }

    pub fn give_up(&mut self, owner: ClientId, bus_address: u64) -> Result<(), Error> {
        let held = self
            .owned_by(owner)
            .find(|held| held.memory.bus_address() == bus_address);
        held.ok_or(Error::Invalid("no buffer of this client starts there"))?
            .owner = None;
        Ok(())
    }

    pub fn give_up_all(&mut self, owner: ClientId) {
        self.owned_by(owner).for_each(|held| held.owner = None);
    }

    pub fn has_given_up(&self) -> bool {
        self.0.iter().flatten().any(|held| held.owner.is_none())
    }

    pub fn take_given_up(&mut self, in_use: u64) -> Option<P::Dma> {
        let mut unused = self
            .0
            .iter_mut()
            .enumerate()
            .filter(|(index, _)| in_use >> index & 1 == 0);
        unused
            .find_map(|(_, place)| place.take_if(|held| held.owner.is_none()))
            .map(|held| held.memory)
    }

    #[inline]
    pub fn find(&self, owner: ClientId, segment: &Segment) -> Option<Found<'_, P>> {
        self.0.iter().enumerate().find_map(|(index, place)| {
            let Held { memory, .. } = place.as_ref().filter(|held| held.owner == Some(owner))?;
            let offset =
                usize::try_from(segment.address.checked_sub(memory.bus_address())?).ok()?;
            let fits = memory.bytes().checked_sub(offset)? >= segment.length as usize;
            fits.then_some(Found {
                mask: 1 << index,
                memory,
                offset,
            })
        })
    }

    /// Copies the start of the payload in `segments`, as much as `out` holds.
    #[inline]
    pub fn gather(&self, owner: ClientId, segments: &[Segment], mut out: &mut [u8]) {
        for segment in segments {
            let (part, rest) = out.split_at_mut(out.len().min(segment.length as usize));
            if let Some(found) = self.find(owner, segment) {
                found.memory.copy_out(found.offset, part);
            }
            out = rest;
        }
    }

    fn owned_by(&mut self, owner: ClientId) -> impl Iterator<Item = &mut Held<P>> {
        self.0
            .iter_mut()
            .flatten()
            .filter(move |held| held.owner == Some(owner))
    }
}
