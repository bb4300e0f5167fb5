//! The slots of DMA memory, and which of them the card has.

use alloc::vec::Vec;

use ib_wire::{Grh, Lid, Qpn};
use ipoib::{Datagram, Destination, Source};
use kmdf::{Arc, Error, Passive, Result};
use mlx4_abi::bus::{
    self, DatagramReceive, DatagramSend, Handle, Segment, WORK_HAS_GRH, WorkCompletion, status,
};
use mlx4_abi::mad::{Address, GlobalRoute};

use super::port::Bus;
use super::queues::*;

/// The most completions that are fetched at once.
pub const RECEIVE_BATCH: usize = 32;

pub struct Rings {
    bus: Arc<Bus>,
    memory: Memory,
    pair: Option<QueuePair>,
    /// Sends take their slots in turn. These count those that have completed and been posted.
    completed: usize,
    posted: usize,
    /// Sends whose slots follow those, and which are yet to be posted. It has room for every slot.
    staged: Vec<DatagramSend>,
    /// These two are here to spare the stack, which the protocols share.
    completions: Vec<WorkCompletion>,
    receives: Vec<DatagramReceive>,
    /// The queue pair is of no more use, and must be replaced.
    pub has_failed: bool,
    pub send_errors: u64,
    pub receive_errors: u64,
}

fn with_room<T>(count: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    (items.try_reserve_exact(count)).map_err(|_| Error::no_memory("allocating the rings"))?;
    Ok(items)
}

impl Rings {
    pub fn new(passive: &Passive, bus: &Arc<Bus>) -> Result<Self> {
        let mut completions = with_room(RECEIVE_BATCH)?;
        completions.resize(RECEIVE_BATCH, WorkCompletion::default());
        Ok(Self {
            bus: bus.clone(),
            memory: Memory::allocate(passive, bus)?,
            pair: None,
            completed: 0,
            posted: 0,
            staged: with_room(SEND_SLOTS)?,
            completions,
            receives: with_room(RECEIVE_SLOTS)?,
            has_failed: false,
            send_errors: 0,
            receive_errors: 0,
        })
    }

    pub fn memory(&self) -> Memory {
        self.memory
    }

    /// Stops using the queue pair, which must be destroyed before the next is started.
    pub fn stop(&mut self) {
        self.send_errors += self.staged.len() as u64;
        self.staged.clear();
        (self.pair, self.completed, self.posted, self.has_failed) = (None, 0, 0, false);
    }

    /// Gives a new queue pair every receive slot.
    pub fn start(&mut self, pair: QueuePair) {
        self.pair = Some(pair);
        (0..RECEIVE_SLOTS).for_each(|slot| self.queue_receive(slot));
        self.post_receives();
        self.arm_receives();
    }

    /// The queue pair, while it works.
    fn usable(&self) -> Option<QueuePair> {
        self.pair.filter(|_| !self.has_failed)
    }

    pub fn is_usable(&self) -> bool {
        self.usable().is_some()
    }

    /// A slot's address for the processor and for the card.
    fn locate(&self, buffer: usize, offset: usize, length: usize) -> Option<(*mut u8, Segment)> {
        let (lkey, buffer) = (
            self.pair?.regions.get(buffer)?.lkey,
            self.memory.0.get(buffer)?,
        );
        let segment = Segment {
            bus_address: buffer.bus_address + offset as u64,
            length: length as u32,
            lkey,
        };
        Some((buffer.cpu_address.wrapping_add(offset), segment))
    }

    fn receive_slot(&self, slot: usize) -> Option<(*mut u8, Segment)> {
        let (buffer, index) = (
            slot / RECEIVE_SLOTS_PER_BUFFER,
            slot % RECEIVE_SLOTS_PER_BUFFER,
        );
        self.locate(1 + buffer, index * RECEIVE_SLOT_BYTES, RECEIVE_SLOT_BYTES)
    }

    /// Fetches completions into `self.completions`, and returns how many.
    fn poll(&mut self, cq: Handle) -> usize {
        let (start, mut count) = (self.completions.as_mut_ptr(), 0);
        // SAFETY: the pointers are valid for the call, and the capacity is the vector's length.
        let polled = unsafe {
            call!(
                self.bus,
                poll_cq,
                cq,
                start,
                RECEIVE_BATCH as u32,
                &raw mut count
            )
        };
        self.has_failed |= polled.is_err();
        polled.map_or(0, |()| count as usize)
    }

    fn arm(&mut self, cq: fn(QueuePair) -> Handle) {
        if let Some(pair) = self.usable() {
            // SAFETY: it takes no pointer.
            self.has_failed |= unsafe { call!(self.bus, arm_cq, cq(pair)) }.is_err();
        }
    }

    pub fn arm_sends(&mut self) {
        self.arm(|pair| pair.send_cq);
    }

    pub fn arm_receives(&mut self) {
        self.arm(|pair| pair.receive_cq);
    }

    /// Frees the slots of the sends that have completed.
    pub fn reap_sends(&mut self) {
        while let Some(pair) = self.usable().filter(|_| self.completed < self.posted) {
            let count = self.poll(pair.send_cq);
            let failed = self
                .completions
                .iter()
                .take(count)
                .filter(|done| done.syndrome != 0);
            self.send_errors += failed.count() as u64;
            self.completed = self.posted.min(self.completed + count);
            if count < RECEIVE_BATCH {
                break;
            }
        }
    }

    pub fn has_room(&self) -> bool {
        self.is_usable() && self.posted + self.staged.len() - self.completed < SEND_SLOTS
    }

    /// If there is room, lets `write` fill the next slot. Returns whether that gave a datagram.
    pub fn stage(&mut self, write: impl FnOnce(&mut [u8]) -> Option<Datagram>) -> bool {
        let offset = (self.posted + self.staged.len()) % SEND_SLOTS * SEND_SLOT_BYTES;
        let Some((start, slot)) = self
            .locate(0, offset, SEND_SLOT_BYTES)
            .filter(|_| self.has_room())
        else {
            return false;
        };
        // SAFETY: the slot lies in the buffer, and the card has finished with it.
        let Some(datagram) =
            write(unsafe { core::slice::from_raw_parts_mut(start, SEND_SLOT_BYTES) })
        else {
            return false;
        };
        let payload = Segment {
            length: datagram.length as u32,
            ..slot
        };
        match self.destination(&datagram.to) {
            Ok(to) => self.staged.push(DatagramSend { id: 0, payload, to }),
            Err(_) => self.send_errors += 1,
        }
        true
    }

    fn destination(&self, to: &Destination) -> Result<bus::Destination> {
        let route = to.global.map(|route| GlobalRoute {
            destination_gid: route.destination_gid,
            flow_label: route.flow_label,
            traffic_class: route.traffic_class,
            hop_limit: route.hop_limit,
            ..GlobalRoute::default()
        });
        let address = Address {
            qpn: to.qpn.get(),
            qkey: to.qkey.0,
            lid: to.lid.0,
            service_level: to.service_level.get(),
            has_route: route.is_some().into(),
            route: route.unwrap_or_default(),
            ..Address::default()
        };
        let mut destination = bus::Destination::default();
        // SAFETY: the pointers are valid for the call.
        unsafe {
            call!(
                self.bus,
                make_destination,
                &address,
                to.rate,
                &raw mut destination
            )
        }?;
        Ok(destination)
    }

    /// Posts the staged sends with one doorbell. Returns whether none is left.
    pub fn post_sends(&mut self) -> bool {
        if let Some(pair) = self.usable().filter(|_| !self.staged.is_empty()) {
            let (start, count, mut posted) = (self.staged.as_ptr(), self.staged.len(), 0);
            // SAFETY: the pointers are valid for the call, and no slot is written until it completes.
            let outcome = unsafe {
                call!(
                    self.bus,
                    post_datagrams,
                    pair.qp.handle,
                    start,
                    count as u32,
                    &raw mut posted
                )
            };
            self.posted += self.staged.drain(..count.min(posted as usize)).count();
            self.has_failed |= outcome.is_err_and(|error| error.status != status::QUEUE_FULL);
        }
        self.staged.is_empty()
    }

    /// Shows `deliver` a batch of datagrams, gives their slots back to the card, and returns how many.
    pub fn receive(&mut self, mut deliver: impl FnMut(&Source, &[u8])) -> usize {
        let count = self.usable().map_or(0, |pair| self.poll(pair.receive_cq));
        for index in 0..count {
            let done = self
                .completions
                .get(index)
                .copied()
                .filter(|done| done.syndrome == 0);
            let slot = done.and_then(|done| self.receive_slot(done.id as usize));
            let Some((done, (start, _))) = done.zip(slot) else {
                // The queue pair is in error, and would only flush what was posted to it.
                self.receive_errors += 1;
                self.has_failed = true;
                break;
            };
            // SAFETY: the slot lies in its buffer, and the card has finished with it.
            let slot = unsafe { core::slice::from_raw_parts(start, RECEIVE_SLOT_BYTES) };
            match slot
                .get(..done.length as usize)
                .and_then(<[u8]>::split_first_chunk)
            {
                Some((grh, datagram)) => {
                    let from = Source {
                        lid: Lid(done.source_lid),
                        qpn: Qpn::from_low_bits(done.source_qpn),
                        grh: (done.flags & WORK_HAS_GRH != 0).then(|| Grh::from_bytes(grh)),
                    };
                    deliver(&from, datagram);
                }
                None => self.receive_errors += 1,
            }
            self.queue_receive(done.id as usize);
        }
        self.post_receives();
        count
    }

    fn queue_receive(&mut self, slot: usize) {
        if let Some((_, buffer)) = self.receive_slot(slot) {
            self.receives.push(DatagramReceive {
                id: slot as u64,
                buffer,
            });
        }
    }

    fn post_receives(&mut self) {
        if let Some(pair) = self.usable().filter(|_| !self.receives.is_empty()) {
            let (start, count) = (self.receives.as_ptr(), self.receives.len() as u32);
            // SAFETY: the pointer is valid for the call, and no slot is read until it completes.
            let posted = unsafe {
                call!(
                    self.bus,
                    post_receives,
                    pair.qp.handle,
                    start,
                    count,
                    core::ptr::null_mut()
                )
            };
            self.has_failed |= posted.is_err();
        }
        self.receives.clear();
    }
}
