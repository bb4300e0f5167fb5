//! The DMA buffers of a port's clients. QP0 and QP1 use the key of all memory, so it is this table
//! that keeps a raw send inside its client's own.

use alloc::vec::Vec;

use connectx::number::{PerQp, SpecialQp};
use mlx4_abi::bus::Segment;
use mlx4_hca::Arc;
use mlx4_hca::dma::Access;
use mlx4_hca::platform::{DmaBuffer, Platform};

use super::clients::ClientId;
use crate::error::Error;

const MAX_PER_CLIENT: usize = 64;

/// A QP's sends. Both counts wrap, and outlast restarts of the QP and the card.
#[derive(Clone, Copy, Default)]
pub struct SendCounts {
    /// This is also the next PSN.
    pub posted: u32,
    /// Those that the card can no longer be reading.
    pub finished: u32,
}

struct Held<P: Platform> {
    memory: Arc<P::Buffer>,
    client: ClientId,
    /// Once it is given up: the sends that had been posted by then, any of which may read it.
    last_sends: Option<PerQp<SendCounts>>,
}

pub struct Buffers<P: Platform>(Vec<Held<P>>);

impl<P: Platform> Default for Buffers<P> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<P: Platform> Buffers<P> {
    pub fn insert(&mut self, client: ClientId, memory: &Arc<P::Buffer>) -> Result<(), Error> {
        if self.0.iter().filter(|held| held.client == client).count() >= MAX_PER_CLIENT {
            return Err(Error::Limit("buffers for one client; the limit is 64"));
        }
        self.0.try_reserve(1)?;
        self.0.push(Held {
            memory: memory.clone(),
            client,
            last_sends: None,
        });
        Ok(())
    }

    pub fn starting_at(
        &self,
        client: ClientId,
        bus_address: u64,
    ) -> Result<&Arc<P::Buffer>, Error> {
        let found = self
            .of(client)
            .find(|memory| memory.bus_address() == bus_address);
        found.ok_or(Error::Invalid("no buffer of this client starts there"))
    }

    /// The buffer that holds all of `segment`, and the segment's offset there.
    #[inline(always)]
    pub fn find(&self, client: ClientId, segment: &Segment) -> Result<(&P::Buffer, usize), Error> {
        let found = self.of(client).find_map(|memory| {
            let offset =
                usize::try_from(segment.bus_address.checked_sub(memory.bus_address())?).ok()?;
            (memory.length().checked_sub(offset)? >= segment.length as usize)
                .then_some((&**memory, offset))
        });
        found.ok_or(Error::Invalid("a segment is outside the client's buffers"))
    }

    /// Every buffer that a send in flight may point to.
    pub(super) fn all(&self) -> impl Iterator<Item = &Arc<P::Buffer>> {
        self.0.iter().map(|held| &held.memory)
    }

    /// Returns how many buffers that was.
    pub(super) fn give_up(
        &mut self,
        client: ClientId,
        bus_address: Option<u64>,
        counts: &PerQp<SendCounts>,
    ) -> usize {
        let is_meant = |held: &&mut Held<P>| {
            (held.client == client && held.last_sends.is_none())
                && bus_address.is_none_or(|address| address == held.memory.bus_address())
        };
        self.0
            .iter_mut()
            .filter(is_meant)
            .map(|held| held.last_sends = Some(*counts))
            .count()
    }

    pub(super) fn take_unused(&mut self, counts: &PerQp<SendCounts>) -> Option<Arc<P::Buffer>> {
        let are_finished = |last: PerQp<SendCounts>| {
            (SpecialQp::ALL.into_iter()).all(|qp| {
                counts[qp]
                    .finished
                    .wrapping_sub(last[qp].posted)
                    .cast_signed()
                    >= 0
            })
        };
        let index = self
            .0
            .iter()
            .position(|held| held.last_sends.is_some_and(are_finished))?;
        let memory = self.0.swap_remove(index).memory;
        if self.0.is_empty() {
            self.0 = Vec::new();
        }
        Some(memory)
    }

    pub(super) fn leak_all(&self) {
        self.all().for_each(|memory| memory.leak());
    }

    #[inline(always)]
    fn of(&self, client: ClientId) -> impl Iterator<Item = &Arc<P::Buffer>> {
        let owned = self
            .0
            .iter()
            .filter(move |held| held.client == client && held.last_sends.is_none());
        owned.map(|held| &held.memory)
    }
}
