//! Each owner's events, and its share of the memory.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use super::{AgentId, Error, Event, Outcome, Owner, limits};
use crate::capability;

struct Account {
    owner: Owner,
    /// Has room for the end of every send, so that none is ever lost.
    events: VecDeque<Event>,
    /// Sends that have not ended.
    sends: usize,
    /// Events that end a send.
    ends: usize,
    send_bytes: usize,
    received_bytes: usize,
    capabilities: u32,
    overrun: bool,
    woken: bool,
}

impl Account {
    fn push(&mut self, event: Event) {
        self.ends += usize::from(event.outcome != Outcome::Received);
        self.received_bytes += event.message.footprint();
        self.events.push_back(event);
        self.woken = true;
    }
}

#[derive(Default)]
pub struct Owners {
    all: Vec<Account>,
    any_woken: bool,
}

impl Owners {
    fn get(&mut self, owner: Owner) -> Option<&mut Account> {
        self.all.iter_mut().find(|account| account.owner == owner)
    }

    pub fn open(&mut self, owner: Owner) -> Result<(), Error> {
        if self.get(owner).is_none() {
            self.all.try_reserve(1)?;
            self.all.push(Account {
                owner,
                events: VecDeque::new(),
                sends: 0,
                ends: 0,
                send_bytes: 0,
                received_bytes: 0,
                capabilities: 0,
                overrun: false,
                woken: false,
            });
        }
        Ok(())
    }

    pub fn close(&mut self, owner: Owner) {
        self.all.retain(|account| account.owner != owner);
        if self.all.is_empty() {
            self.all = Vec::new();
        }
    }

    pub fn set_capabilities(&mut self, owner: Owner, bits: u32) -> Result<u32, Error> {
        if bits & !limits::CAPABILITIES != 0 {
            return Err(Error::Invalid("this capability bit describes the hardware"));
        }
        let mut others = self.all.iter().filter(|account| account.owner != owner);
        if others.any(|other| other.capabilities & bits & capability::IS_SM != 0) {
            return Err(Error::InUse("another subnet manager runs on this port"));
        }
        self.open(owner)?;
        let account = self.get(owner).ok_or(Error::Invalid("no such owner"))?;
        Ok(core::mem::replace(&mut account.capabilities, bits))
    }

    pub fn capabilities(&self) -> u32 {
        (self.all.iter()).fold(0, |bits, account| bits | account.capabilities)
    }

    pub fn begin_send(
        &mut self,
        owner: Owner,
        bytes: usize,
        is_transfer: bool,
    ) -> Result<(), Error> {
        let account = self.get(owner).ok_or(Error::Invalid("no such agent"))?;
        let (reserved, reserved_bytes) = match is_transfer {
            true => (limits::RESERVED_SENDS, limits::RESERVED_SEND_BYTES),
            false => (0, 0),
        };
        if account.sends + account.ends + reserved >= limits::SENDS
            || account.send_bytes + bytes + reserved_bytes > limits::SEND_BYTES
        {
            return Err(Error::Busy);
        }
        account.events.try_reserve(account.sends + 1)?;
        account.sends += 1;
        account.send_bytes += bytes;
        Ok(())
    }

    /// Undoes [`Self::begin_send`], and uses the room that it set aside.
    pub fn end_send(&mut self, owner: Owner, bytes: usize, event: Option<Event>) {
        self.any_woken |= event.is_some();
        if let Some(account) = self.get(owner) {
            account.sends -= 1;
            account.send_bytes -= bytes;
            if let Some(event) = event {
                account.push(event);
            }
        }
    }

    /// Queues an event for which no room was set aside. Returns whether there was some.
    pub fn deliver(&mut self, owner: Owner, event: Event) -> bool {
        self.any_woken = true;
        let Some(account) = self.get(owner) else {
            return false;
        };
        let has_room = account.events.len() - account.ends < limits::RECEIVED
            && account.ends < 2 * limits::SENDS
            && account.received_bytes + event.message.footprint() <= limits::RECEIVED_BYTES
            && account.events.try_reserve(account.sends + 1).is_ok();
        if has_room {
            account.push(event);
        } else {
            self.note_overrun(owner);
        }
        has_room
    }

    pub fn note_overrun(&mut self, owner: Owner) {
        self.any_woken = true;
        if let Some(account) = self.get(owner) {
            (account.overrun, account.woken) = (true, true);
        }
    }

    /// Counts bytes that are being reassembled for `owner`. Returns whether it has room for them.
    pub fn charge(&mut self, owner: Owner, bytes: usize) -> bool {
        self.get(owner)
            .filter(|account| account.received_bytes + bytes <= limits::RECEIVED_BYTES)
            .map(|account| account.received_bytes += bytes)
            .is_some()
    }

    pub fn refund(&mut self, owner: Owner, bytes: usize) {
        if let Some(account) = self.get(owner) {
            account.received_bytes -= bytes;
        }
    }

    pub fn remove_agent(&mut self, owner: Owner, agent: AgentId) {
        let Some(account) = self.get(owner) else {
            return;
        };
        account.events.retain(|event| {
            if event.agent == agent {
                account.ends -= usize::from(event.outcome != Outcome::Received);
                account.received_bytes -= event.message.footprint();
            }
            event.agent != agent
        });
    }

    pub fn peek(&self, owner: Owner) -> Option<&Event> {
        let account = self.all.iter().find(|account| account.owner == owner)?;
        account.events.front()
    }

    pub fn pop(&mut self, owner: Owner) -> Option<Event> {
        let account = self.get(owner)?;
        let event = account.events.pop_front()?;
        account.ends -= usize::from(event.outcome != Outcome::Received);
        account.received_bytes -= event.message.footprint();
        Some(event)
    }

    pub fn take_overrun(&mut self, owner: Owner) -> bool {
        self.get(owner)
            .is_some_and(|account| core::mem::take(&mut account.overrun))
    }

    #[inline]
    pub fn next_woken(&mut self) -> Option<Owner> {
        if !self.any_woken {
            return None;
        }
        let account = self.all.iter_mut().find(|account| account.woken);
        self.any_woken = account.is_some();
        account.map(|account| {
            account.woken = false;
            account.owner
        })
    }
}
