//! The send and receive rings of QP0 or QP1, with their buffers.

use alloc::boxed::Box;
use core::sync::atomic::Ordering::Release;

use connectx::PAGE;
use connectx::entry::ENTRY_BYTES;
use connectx::wqe::{
    self, GRH_BYTES, HEADROOM, PIECE_BYTES, RECEIVE_STRIDE, SEND_STRIDE, STAMP, SendWqe, UNIT,
};
use ib_mad::{MAD_SIZE, Mad};
use mlx4_stats::{Accumulator, Source};

use crate::hardware::Shared;
use crate::{ClientId, DmaBuffer, Platform, heap};

pub const SEND_ENTRIES: u32 = 128;
pub const RECEIVE_ENTRIES: u32 = 256;

// One buffer holds it all. The card wants the ring with the larger stride first.
const RECEIVE_RING: usize = SEND_ENTRIES as usize * SEND_STRIDE;
pub const RING_BYTES: usize = RECEIVE_RING + RECEIVE_ENTRIES as usize * RECEIVE_STRIDE;
const SEND_BUFFERS: usize = RING_BYTES;
const RECEIVE_BUFFERS: usize = SEND_BUFFERS + SEND_ENTRIES as usize * MAD_SIZE;
const RECEIVE_BYTES: usize = GRH_BYTES + MAD_SIZE;
const RECEIVE_BUFFER_STRIDE: usize = RECEIVE_BYTES.next_multiple_of(64);
const RECEIVE_RECORD: usize = RECEIVE_BUFFERS + RECEIVE_ENTRIES as usize * RECEIVE_BUFFER_STRIDE;

#[derive(Clone, Copy, Default)]
pub enum Sender {
    #[default]
    Agent,
    Service,
    Client(ClientId),
}

/// A send that the card has not finished.
#[derive(Clone, Copy, Default)]
pub struct PendingSend {
    pub id: u64,
    pub sender: Sender,
    pub signaled: bool,
    /// The clients' buffers that it reads.
    pub buffers: u64,
}

/// The first error completion since the QP last worked.
#[derive(Clone, Copy)]
pub struct Failure {
    pub completion: [u8; ENTRY_BYTES],
    pub completion_address: u64,
}

pub struct QueuePair<P: Platform> {
    pub memory: P::Dma,
    pub qpn: u32,
    /// Sends are taken. Not so from an error until the recovery.
    pub is_ready: bool,
    pub failure: Option<Failure>,
    /// Outlasts a restart of the QP.
    pub psn: u32,
    /// The counts run freely; the card keeps their low 16 bits.
    pub posted: u32,
    pub retired: u32,
    received: u32,
    send_counter: Accumulator,
    receive_counter: Accumulator,
    pending: Box<[PendingSend]>,
}

impl<P: Platform> QueuePair<P> {
    pub fn allocate(platform: &P) -> Option<Self> {
        Some(Self {
            memory: platform.allocate_dma((RECEIVE_RECORD + 4).next_multiple_of(PAGE))?,
            qpn: 0,
            is_ready: false,
            failure: None,
            psn: 0,
            posted: 0,
            retired: 0,
            received: 0,
            send_counter: Accumulator::new(Source::Wrapping(16)),
            receive_counter: Accumulator::new(Source::Wrapping(16)),
            pending: heap::table(SEND_ENTRIES as usize, PendingSend::default)?,
        })
    }

    /// Makes both rings empty, while the QP is in the reset state and has no pending send.
    pub fn reset(&mut self, qpn: u32, lkey: u32) {
        (self.qpn, self.is_ready, self.failure) = (qpn, false, None);
        (self.posted, self.retired, self.received) = (0, 0, 0);
        self.send_counter.advance(0);
        self.receive_counter.advance(0);
        self.memory.zero(0, RECEIVE_RING);
        self.memory.release(RECEIVE_RECORD, 0);
        for count in 0..SEND_ENTRIES {
            self.memory.release(Self::send_offset(count), wqe::UNOWNED);
            self.stamp(count);
        }
        // Each receive entry keeps its buffer for good, so reposting is only a matter of counting.
        for count in 0..RECEIVE_ENTRIES {
            let buffer = self.memory.bus_address() + Self::receive_buffer(count) as u64;
            self.memory.copy_in(
                Self::receive_offset(count),
                &wqe::data_segment(buffer, RECEIVE_BYTES as u32, lkey),
            );
        }
    }

    pub fn doorbell_record(&self) -> u64 {
        self.memory.bus_address() + RECEIVE_RECORD as u64
    }

    #[inline]
    pub fn send_offset(count: u32) -> usize {
        (count % SEND_ENTRIES) as usize * SEND_STRIDE
    }

    #[inline]
    pub fn in_flight(&self) -> u32 {
        self.posted.wrapping_sub(self.retired)
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.in_flight() < SEND_ENTRIES - HEADROOM
    }

    /// Copies `mad` to the buffer of the next send entry, and returns its bus address.
    pub fn stage(&self, mad: &Mad) -> u64 {
        let offset = SEND_BUFFERS + (self.posted % SEND_ENTRIES) as usize * MAD_SIZE;
        self.memory.copy_in(offset, &mad.0);
        self.memory.bus_address() + offset as u64
    }

    /// Hands the next entry to the card, which may start on it before any doorbell.
    #[inline]
    pub fn publish(&mut self, wqe: &SendWqe, send: PendingSend) {
        let start = Self::send_offset(self.posted);
        // The card reads ahead, and takes a piece as valid once its first word is no stamp. So
        // the words go from back to front, which also leaves the one with the owner bit for last.
        let (units, _) = wqe.as_bytes().as_chunks::<UNIT>();
        let (entry, _) = self.memory.words_from(start).as_chunks::<{ UNIT / 4 }>();
        for (to, unit) in entry.iter().zip(units).rev() {
            for (word, bytes) in to.iter().zip(unit.as_chunks().0).rev() {
                word.store(u32::from_ne_bytes(*bytes), Release);
            }
        }
        if let Some(pending) = self.pending.get_mut((self.posted % SEND_ENTRIES) as usize) {
            *pending = send;
        }
        self.posted = self.posted.wrapping_add(1);
        self.psn = self.psn.wrapping_add(1);
    }

    /// Stamps the entry that the next send will bring within reach of the card's read-ahead.
    #[inline]
    pub fn stamp_ahead(&self) {
        self.stamp(self.posted.wrapping_add(HEADROOM));
    }

    #[inline]
    fn stamp(&self, count: u32) {
        for piece in (PIECE_BYTES..SEND_STRIDE).step_by(PIECE_BYTES) {
            self.memory.release(Self::send_offset(count) + piece, STAMP);
        }
    }

    /// How many sends a completion with this WQE counter finishes; `None` if it names none.
    pub fn sends_finished_by(&mut self, wqe_counter: u16) -> Option<u64> {
        let mut counter = self.send_counter;
        let finished = counter.advance(u64::from(wqe_counter) + 1).increase;
        (1..=self.in_flight().into()).contains(&finished).then(|| {
            self.send_counter = counter;
            finished
        })
    }

    pub fn pending_at(&self, count: u32) -> Option<PendingSend> {
        self.pending.get((count % SEND_ENTRIES) as usize).copied()
    }

    pub fn retire_oldest(&mut self) -> Option<PendingSend> {
        let send = self
            .pending_at(self.retired)
            .filter(|_| self.in_flight() != 0)?;
        self.retired = self.retired.wrapping_add(1);
        Some(send)
    }

    pub fn buffers_in_flight(&self) -> u64 {
        let sends =
            (0..self.in_flight()).filter_map(|age| self.pending_at(self.retired.wrapping_add(age)));
        sends.fold(0, |buffers, send| buffers | send.buffers)
    }

    pub fn receive_offset(count: u32) -> usize {
        RECEIVE_RING + (count % RECEIVE_ENTRIES) as usize * RECEIVE_STRIDE
    }

    fn receive_buffer(count: u32) -> usize {
        RECEIVE_BUFFERS + (count % RECEIVE_ENTRIES) as usize * RECEIVE_BUFFER_STRIDE
    }

    /// Starts traffic, unless an error has come since the recovery began.
    pub fn open(&mut self) {
        self.is_ready = self.failure.is_none();
        self.post_receives();
    }

    /// Gives the card every receive entry that it does not have.
    fn post_receives(&self) {
        self.memory.release(
            RECEIVE_RECORD,
            self.received.wrapping_add(RECEIVE_ENTRIES) & 0xffff,
        );
    }

    /// Copies out the oldest receive, which completes first, and reposts its entry.
    pub fn take_receive(&mut self, grh: &mut [u8; GRH_BYTES], payload: &mut [u8]) {
        let buffer = Self::receive_buffer(self.received);
        self.memory.copy_out(buffer, grh);
        self.memory.copy_out(buffer + GRH_BYTES, payload);
        self.received = self.received.wrapping_add(1);
        self.post_receives();
    }

    /// How many receive entries the card has filled since the last call.
    pub fn receives_finished_by(&mut self, wqe_counter: u16) -> u64 {
        self.receive_counter
            .advance(u64::from(wqe_counter) + 1)
            .increase
    }
}
