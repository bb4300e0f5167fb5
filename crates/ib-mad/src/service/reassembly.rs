//! The receiving half of RMPP: transfers that are arriving, and those that just have.

use alloc::collections::VecDeque;
use core::time::Duration;

use ib_wire::Lid;

use super::owners::Owners;
use super::timers::{Stamp, TransferKey};
use super::{Address, AgentId, Error, Map, Message, Owner, limits};
use crate::{Mad, Rmpp, Segmentation, method};

/// Segments that a sender may have unacknowledged.
const WINDOW: u32 = u64::BITS;
/// How long a finished transfer's repeats are acknowledged, and for how many transfers at most.
const LINGER: Duration = Duration::from_secs(10);
const LINGERING: usize = 4096;

impl TransferKey {
    pub fn of(mad: &Mad, source: &Address) -> Self {
        Self {
            tid: mad.tid(),
            lid: source.lid,
            qpn: source.qpn,
            class: mad.class(),
            class_version: mad.class_version(),
            method: mad.method(),
        }
    }
}

/// What a data segment did to its transfer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Ignored,
    /// The sender has missed an acknowledgement.
    Repeat,
    Stored,
    /// The window is full, and has moved on.
    NewWindow,
    Complete,
}

pub struct Transfer {
    pub agent: AgentId,
    pub owner: Owner,
    pub source: Address,
    pub message: Message,
    pub timer: Option<Stamp>,
    /// No send waits for it, so it counts against its peer.
    is_unasked: bool,
    charged: usize,
    /// Every segment up to this one is here.
    pub contiguous: u32,
    /// Bit `n` says that segment `contiguous + 1 + n` is here.
    early: u64,
    acknowledged: u32,
    pub window: u32,
    /// The last segment's number and the message's length, once that segment is here.
    end: Option<(u32, usize)>,
}

impl Transfer {
    pub fn finished(&self, time: Duration) -> Finished {
        Finished {
            agent: self.agent,
            time,
            segments: self.contiguous,
            window: self.window,
            reply_window: 1,
        }
    }
}

pub struct Finished {
    agent: AgentId,
    time: Duration,
    pub segments: u32,
    pub window: u32,
    /// The first window of the response, if the transfer is double-sided.
    pub reply_window: u32,
}

/// The memory that peers hold unasked.
#[derive(Default)]
struct Peers {
    bytes: Map<Lid, usize>,
    total: usize,
}

impl Peers {
    fn charge(&mut self, transfer: &mut Transfer, bytes: usize, owners: &mut Owners) -> bool {
        let lid = transfer.source.lid;
        let held = self.bytes.get(&lid).map_or(bytes, |held| held + bytes);
        let peer_has_room = !transfer.is_unasked
            || held <= limits::PEER_BYTES
                && self.total + bytes <= limits::ALL_PEERS_BYTES
                && self.bytes.try_reserve(1).is_ok();
        let has_room = peer_has_room && owners.charge(transfer.owner, bytes);
        if has_room {
            transfer.charged += bytes;
            if transfer.is_unasked {
                self.bytes.insert(lid, held);
                self.total += bytes;
            }
        }
        has_room
    }

    fn refund(&mut self, transfer: &Transfer, owners: &mut Owners) {
        owners.refund(transfer.owner, transfer.charged);
        let lid = transfer.source.lid;
        if let Some(held) = self.bytes.get_mut(&lid).filter(|_| transfer.is_unasked) {
            *held -= transfer.charged;
            self.total -= transfer.charged;
            if *held == 0 {
                self.bytes.remove(&lid);
            }
        }
    }
}

#[derive(Default)]
pub struct Transfers {
    arriving: Map<TransferKey, Transfer>,
    peers: Peers,
    finished: Map<TransferKey, Finished>,
    /// The keys of `finished` and their times, oldest first.
    finish_order: VecDeque<(TransferKey, Duration)>,
}

impl Transfers {
    pub fn len(&self) -> usize {
        self.arriving.len()
    }

    pub fn is_empty(&self) -> bool {
        self.arriving.is_empty()
    }

    pub fn get(&mut self, key: &TransferKey) -> Option<&mut Transfer> {
        self.arriving.get_mut(key)
    }

    pub fn timer(&self, key: &TransferKey) -> Option<Stamp> {
        self.arriving.get(key)?.timer
    }

    /// Makes a transfer that has only the headers of `first`.
    pub fn begin(
        &mut self,
        (agent, owner): (AgentId, Owner),
        first: &Mad,
        source: &Address,
        is_unasked: bool,
    ) -> Result<&mut Transfer, Error> {
        let layout = Segmentation::of(first.class()).ok_or(Error::Invalid("no RMPP"))?;
        let announced = first.rmpp().filter(|rmpp| !rmpp.last);
        let announced = announced.map_or(0, |rmpp| layout.announced_length(rmpp.length_or_window));
        if announced > limits::MESSAGE_BYTES || is_unasked && announced > limits::PEER_BYTES {
            return Err(Error::Busy);
        }
        self.arriving.try_reserve(1)?;
        let transfer = Transfer {
            agent,
            owner,
            source: *source,
            message: Message::new(first.0.get(..layout.header()).unwrap_or_default())?,
            timer: None,
            is_unasked,
            charged: 0,
            contiguous: 0,
            early: 0,
            acknowledged: 0,
            window: 1,
            end: None,
        };
        let entry = self.arriving.entry(TransferKey::of(first, source));
        Ok(entry.or_insert(transfer))
    }

    /// Stores a data segment. An error means that there is no room for it.
    pub fn store(
        &mut self,
        key: &TransferKey,
        mad: &Mad,
        rmpp: Rmpp,
        owners: &mut Owners,
    ) -> Result<Step, Error> {
        let (Some(transfer), Some(layout)) =
            (self.arriving.get_mut(key), Segmentation::of(mad.class()))
        else {
            return Ok(Step::Ignored);
        };
        if rmpp.segment <= transfer.acknowledged {
            transfer.acknowledged = transfer.contiguous;
            return Ok(Step::Repeat);
        }
        let last = transfer.end.map_or(u32::MAX, |(last, _)| last);
        let bit = (rmpp.segment - 1).checked_sub(transfer.contiguous);
        let bit = bit.and_then(|bit| 1_u64.checked_shl(bit));
        let Some(bit) = bit
            .filter(|bit| rmpp.segment <= transfer.window.min(last) && transfer.early & bit == 0)
        else {
            return Ok(Step::Ignored);
        };

        let (offset, length) = (layout.offset(rmpp.segment), layout.data_in(rmpp));
        let needed = limits::TRANSFER_OVERHEAD + Message::footprint_of(offset + length);
        let more = needed.saturating_sub(transfer.charged);
        if offset + length > limits::MESSAGE_BYTES
            || more > 0 && !self.peers.charge(transfer, more, owners)
        {
            return Err(Error::Busy);
        }
        let data = mad.0.get(layout.header()..layout.header() + length);
        transfer.message.write(offset, data.unwrap_or_default())?;
        if rmpp.last {
            transfer.end = Some((rmpp.segment, offset + length));
        }

        transfer.early |= bit;
        let run = transfer.early.trailing_ones();
        transfer.early = transfer.early.unbounded_shr(run);
        transfer.contiguous += run;
        Ok(match transfer.end {
            Some((last, length)) if transfer.contiguous >= last => {
                transfer.contiguous = last;
                transfer.message.truncate(length);
                Step::Complete
            }
            _ if transfer.contiguous == transfer.window => {
                transfer.acknowledged = transfer.contiguous;
                transfer.window += WINDOW;
                Step::NewWindow
            }
            _ => Step::Stored,
        })
    }

    pub fn remove(&mut self, key: &TransferKey, owners: &mut Owners) -> Option<Transfer> {
        let transfer = self.arriving.remove(key)?;
        self.peers.refund(&transfer, owners);
        Some(transfer)
    }

    /// Remembers a finished transfer, if there is memory for that.
    pub fn remember(&mut self, key: TransferKey, finished: Finished) {
        let now = finished.time;
        while let Some(&(oldest, time)) = self.finish_order.front()
            && (self.finish_order.len() >= LINGERING || now.saturating_sub(time) >= LINGER)
        {
            self.finish_order.pop_front();
            if self.finished.get(&oldest).is_some_and(|it| it.time == time) {
                self.finished.remove(&oldest);
            }
        }
        if self.finished.try_reserve(1).is_ok() && self.finish_order.try_reserve(1).is_ok() {
            self.finished.insert(key, finished);
            self.finish_order.push_back((key, now));
        }
    }

    pub fn finished(&mut self, key: &TransferKey, now: Duration) -> Option<&mut Finished> {
        let finished = self.finished.get_mut(key);
        finished.filter(|finished| now.saturating_sub(finished.time) < LINGER)
    }

    /// The first window of `response`.
    pub fn reply_window(&self, response: &Mad, to: &Address) -> u32 {
        let mut key = TransferKey::of(response, to);
        key.method ^= method::RESPONSE;
        let request = self.finished.get(&key).filter(|_| response.is_response());
        request.map_or(1, |request| request.reply_window)
    }

    pub fn remove_agent(&mut self, agent: AgentId, owners: &mut Owners) {
        for (_, transfer) in self.arriving.extract_if(|_, it| it.agent == agent) {
            self.peers.refund(&transfer, owners);
        }
        self.finished.retain(|_, it| it.agent != agent);
        if self.arriving.is_empty() {
            (self.arriving, self.peers) = Default::default();
        }
        if self.finished.is_empty() {
            (self.finished, self.finish_order) = Default::default();
        }
    }

    pub fn clear(&mut self, owners: &mut Owners) {
        for transfer in core::mem::take(self).arriving.into_values() {
            owners.refund(transfer.owner, transfer.charged);
        }
    }
}
