//! The host's ends of a QP's send and receive rings. Up to `DISPATCH_LEVEL`.
//!
//! Each keeps a `T` of its owner's for every request that the card has not finished. The counts
//! run freely; the card reports their low 16 bits.

use alloc::vec::Vec;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Release;

use connectx::context::QpSetup;
use connectx::number::RingSize;
use connectx::registers::{SEND_DOORBELL, send_doorbell};
use connectx::wqe::{
    DataSegment, DatagramRoute, DatagramSource, PIECE_BYTES, READ_AHEAD_BYTES, RECEIVE_STRIDE,
    STAMP, SendWqe, UNIT, UNOWNED,
};
use ib_wire::Qpn;
use triomphe::Arc;

use crate::dma::Access;
use crate::fault::Fault;
use crate::function::Function;
use crate::platform::{DmaBuffer, Platform};

const FULL: Fault = Fault::Invalid("the queue is full");

/// Send entries that stay unused, because the card reads ahead.
pub const fn headroom(stride: usize) -> u32 {
    (READ_AHEAD_BYTES / stride + 1) as u32
}

/// Where the parts of a QP's memory start: the send ring at 0, then these.
pub struct Offsets {
    pub receive_ring: usize,
    /// The doorbell record, which counts posted receives.
    pub record: usize,
}

impl Offsets {
    pub fn new(send_size: RingSize, send_stride: usize, receive_size: RingSize) -> Self {
        let receive_ring = send_size.entries() as usize * send_stride;
        Self {
            receive_ring,
            record: receive_ring + receive_size.entries() as usize * RECEIVE_STRIDE,
        }
    }

    pub fn of(setup: &QpSetup) -> Self {
        Self::new(
            setup.send_size,
            setup.transport.send_stride(),
            setup.receive_size,
        )
    }
}

/// The requests between two counts.
struct Outstanding<T> {
    size: RingSize,
    posted: u32,
    retired: u32,
    requests: Vec<T>,
}

impl<T: Copy + Default> Outstanding<T> {
    fn new(size: RingSize) -> Result<Self, Fault> {
        let (mut requests, entries) = (Vec::new(), size.entries() as usize);
        requests
            .try_reserve_exact(entries)
            .map_err(|_| Fault::NoMemory("a work queue"))?;
        requests.resize(entries, T::default());
        Ok(Self {
            size,
            posted: 0,
            retired: 0,
            requests,
        })
    }

    #[inline(always)]
    fn count(&self) -> u32 {
        self.posted.wrapping_sub(self.retired)
    }

    #[inline(always)]
    fn push(&mut self, request: T) -> Result<(), Fault> {
        *self
            .requests
            .get_mut(self.size.index(self.posted))
            .ok_or(FULL)? = request;
        self.posted = self.posted.wrapping_add(1);
        Ok(())
    }

    #[inline]
    fn pop(&mut self) -> Option<T> {
        let request = *self
            .requests
            .get(self.size.index(self.retired))
            .filter(|_| self.count() != 0)?;
        self.retired = self.retired.wrapping_add(1);
        Some(request)
    }

    /// The request that a completion's WQE counter names, and how many are older.
    #[inline]
    fn named_by(&self, wqe_counter: u16) -> Option<(u32, T)> {
        let older = u32::from(wqe_counter.wrapping_sub(self.retired as u16));
        let request = self
            .requests
            .get(self.size.index(wqe_counter.into()))
            .filter(|_| older < self.count())?;
        Some((older, *request))
    }
}

/// The words in an entry of the send ring of QP0 or QP1.
pub const MLX_WORDS: usize = 64;
/// The same for a datagram QP.
pub const DATAGRAM_WORDS: usize = 32;

/// A QP's send ring, whose entries have `WORDS` words.
pub struct SendQueue<P: Platform, T, const WORDS: usize> {
    function: Arc<Function<P>>,
    memory: Arc<P::Buffer>,
    qpn: Qpn,
    outstanding: Outstanding<T>,
}

impl<P: Platform, T: Copy + Default, const WORDS: usize> SendQueue<P, T, WORDS> {
    const HEADROOM: u32 = headroom(4 * WORDS);

    /// Empties the ring of a QP in the reset state.
    pub(crate) fn new(
        function: &Arc<Function<P>>,
        memory: &Arc<P::Buffer>,
        setup: &QpSetup,
    ) -> Result<Self, Fault> {
        if setup.transport.send_stride() != 4 * WORDS {
            return Err(Fault::Invalid("the transport has entries of another size"));
        }
        let bytes = Offsets::of(setup).receive_ring;
        memory.zero(0, bytes)?;
        for entry in memory.span(0, bytes)?.as_chunks::<WORDS>().0 {
            entry
                .iter()
                .take(1)
                .for_each(|first| first.store(UNOWNED.to_be(), Release));
            stamp(entry);
        }
        Ok(Self {
            function: function.clone(),
            memory: memory.clone(),
            qpn: setup.qpn,
            outstanding: Outstanding::new(setup.send_size)?,
        })
    }

    /// The QP's number.
    #[inline]
    pub fn qpn(&self) -> Qpn {
        self.qpn
    }

    /// How many sends have been posted. It wraps.
    #[inline]
    pub fn posted(&self) -> u32 {
        self.outstanding.posted
    }

    /// How many have been retired. It wraps.
    #[inline]
    pub fn retired(&self) -> u32 {
        self.outstanding.retired
    }

    /// How many lie between the two.
    #[inline]
    pub fn in_flight(&self) -> u32 {
        self.outstanding.count()
    }

    /// Whether one more send fits.
    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.in_flight() + Self::HEADROOM < self.outstanding.size.entries()
    }

    /// The entry that the next send takes.
    #[inline(always)]
    pub fn next_index(&self) -> usize {
        self.outstanding.size.index(self.posted())
    }

    /// The owner bit for the next send.
    #[inline(always)]
    pub fn next_owner(&self) -> bool {
        self.outstanding.size.owner(self.posted())
    }

    /// Hands the next entry to the card, which may start on it before any doorbell.
    #[inline(always)]
    pub fn post(&mut self, wqe: &SendWqe, request: T) -> Result<(), Fault> {
        let (entry, _) = self
            .take_entry(wqe.length(), request)?
            .as_chunks::<{ UNIT / 4 }>();
        // The card takes a piece as valid once its first word is no stamp. So the words go from
        // back to front, which also leaves the one with the owner bit for last.
        for (place, unit) in entry.iter().zip(wqe.units()).rev() {
            for (word, value) in place.iter().zip(unit).rev() {
                word.store(*value, Release);
            }
        }
        Ok(())
    }

    /// The same for a datagram, which goes straight into the ring.
    #[inline(always)]
    pub fn post_datagram(
        &mut self,
        source: DatagramSource,
        route: &DatagramRoute,
        payload: &DataSegment,
        request: T,
    ) -> Result<(), Fault> {
        let owner = self.next_owner();
        let entry = self.take_entry(DatagramSource::WQE_BYTES, request)?;
        source.write_wqe(route, payload, owner, |index, value| {
            entry.get(index).inspect(|word| word.store(value, Release));
        });
        Ok(())
    }

    /// Counts a send of `bytes` as posted, and gives the entry to write it to.
    #[inline(always)]
    fn take_entry(&mut self, bytes: usize, request: T) -> Result<&[AtomicU32; WORDS], Fault> {
        let (entries, _) = self.memory.words().as_chunks::<WORDS>();
        let entry = |ahead| {
            entries.get(
                self.outstanding
                    .size
                    .index(self.posted().wrapping_add(ahead)),
            )
        };
        if !self.has_room() || bytes > 4 * WORDS {
            return Err(FULL);
        }
        let ahead = entry(Self::HEADROOM).ok_or(FULL)?;
        let entry = entry(0).ok_or(FULL)?;
        self.outstanding.push(request)?;
        // This send brings one more entry within reach of the card's read-ahead.
        stamp(ahead);
        Ok(entry)
    }

    /// Tells the card that there are new sends.
    #[inline(always)]
    pub fn ring_doorbell(&self) {
        self.function.write(SEND_DOORBELL, send_doorbell(self.qpn));
    }

    /// The send in flight that a completion's WQE counter names, and how many older ones that
    /// completion finishes too.
    #[inline]
    pub fn named_by(&self, wqe_counter: u16) -> Option<(u32, T)> {
        self.outstanding.named_by(wqe_counter)
    }

    /// Frees the oldest entry, once the card has finished with it or the QP has been reset.
    #[inline]
    pub fn retire(&mut self) -> Option<T> {
        self.outstanding.pop()
    }
}

/// Marks every piece of an entry but the first as stale.
#[inline(always)]
fn stamp(entry: &[AtomicU32]) {
    for [first, ..] in entry.as_chunks::<{ PIECE_BYTES / 4 }>().0.iter().skip(1) {
        first.store(STAMP, Release);
    }
}

/// A QP's receive ring. Receives complete in the order of posting.
pub struct ReceiveQueue<P: Platform, T> {
    memory: Arc<P::Buffer>,
    offsets: Offsets,
    outstanding: Outstanding<T>,
}

impl<P: Platform, T: Copy + Default> ReceiveQueue<P, T> {
    /// Empties the ring of a QP in the reset state.
    pub(crate) fn new(memory: &Arc<P::Buffer>, setup: &QpSetup) -> Result<Self, Fault> {
        let offsets = Offsets::of(setup);
        memory.publish(offsets.record, 0)?;
        Ok(Self {
            memory: memory.clone(),
            offsets,
            outstanding: Outstanding::new(setup.receive_size)?,
        })
    }

    /// How many receives the card has not finished.
    #[inline]
    pub fn in_flight(&self) -> u32 {
        self.outstanding.count()
    }

    /// Whether one more receive fits.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.in_flight() < self.outstanding.size.entries()
    }

    /// The entry that the next receive takes.
    #[inline]
    pub fn next_index(&self) -> usize {
        self.outstanding.size.index(self.outstanding.posted)
    }

    /// Gives the card a buffer. It needs no doorbell: the card reads the count when a packet comes.
    #[inline]
    pub fn post(&mut self, buffer: &DataSegment, request: T) -> Result<(), Fault> {
        if !self.has_room() {
            return Err(FULL);
        }
        self.memory.write(
            self.offsets.receive_ring + self.next_index() * RECEIVE_STRIDE,
            &buffer.0,
        )?;
        self.outstanding.push(request)?;
        self.memory
            .publish(self.offsets.record, self.outstanding.posted & 0xffff)
    }

    /// Frees the oldest entry, once the card has finished with it or the QP has been reset.
    #[inline]
    pub fn retire(&mut self) -> Option<T> {
        self.outstanding.pop()
    }
}
