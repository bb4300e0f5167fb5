//! A port's clients and the queues that they fetch from.

use alloc::boxed::Box;

use ib_mad::service::Owner;

use super::queue_pair::{PendingSend, Sender};
use crate::heap::{self, Fifo};
use crate::{
    CLIENT_SEND_DEPTH, ClientId, Completion, Error, MAX_CLIENTS_PER_PORT, PortEvents, Qp,
    SendStatus,
};

pub struct Client {
    generation: u32,
    in_flight: usize,
    pub completions: Fifo<Completion>,
    pub events: PortEvents,
}

impl Client {
    pub fn new() -> Option<Self> {
        Some(Self {
            generation: 0,
            in_flight: 0,
            completions: Fifo::new(CLIENT_SEND_DEPTH)?,
            events: PortEvents::empty(),
        })
    }

    pub fn has_news(&self) -> bool {
        !(self.completions.is_empty() && self.events.is_empty())
    }

    /// Sets a place aside for a send's completion, so that none is ever dropped.
    #[inline]
    pub fn reserve_completion(&mut self) -> bool {
        let has_room = self.in_flight + self.completions.len() < CLIENT_SEND_DEPTH;
        self.in_flight += usize::from(has_room);
        has_room
    }
}

pub struct Clients {
    port: u8,
    table: Box<[Option<Client>]>,
    opened: u32,
    /// A bit for each client that has not been told of something new.
    news: u32,
}

const _: () = assert!(MAX_CLIENTS_PER_PORT <= u32::BITS as usize);

impl Clients {
    pub fn new(port: u8) -> Option<Self> {
        Some(Self {
            port,
            table: heap::table(MAX_CLIENTS_PER_PORT, || None)?,
            opened: 0,
            news: 0,
        })
    }

    /// Takes `client` if there is room.
    pub fn insert(&mut self, client: &mut Option<Client>) -> Result<ClientId, Error> {
        let free = (0..)
            .zip(&mut self.table)
            .find(|(_, place)| place.is_none());
        let (index, place) = free.ok_or(Error::Limit("clients on this port; the limit is 32"))?;
        self.opened = self.opened.wrapping_add(1);
        *place = client.take().map(|client| Client {
            generation: self.opened,
            ..client
        });
        Ok(ClientId {
            port: self.port,
            index,
            generation: self.opened,
        })
    }

    pub fn remove(&mut self, id: ClientId) -> Result<Client, Error> {
        let place = self.table.get_mut(usize::from(id.index));
        place
            .and_then(|place| place.take_if(|client| client.generation == id.generation))
            .ok_or(Error::NoSuchClient)
    }

    #[inline]
    pub fn get(&mut self, id: ClientId) -> Result<&mut Client, Error> {
        let client = self
            .table
            .get_mut(usize::from(id.index))
            .and_then(Option::as_mut);
        client
            .filter(|client| client.generation == id.generation)
            .ok_or(Error::NoSuchClient)
    }

    #[inline]
    pub fn take_news(&mut self) -> u32 {
        core::mem::take(&mut self.news)
    }

    pub fn complete(&mut self, send: &PendingSend, qp: Qp, status: SendStatus) {
        let Sender::Client(id) = send.sender else {
            return;
        };
        let Ok(client) = self.get(id) else { return };
        client.in_flight = client.in_flight.saturating_sub(1);
        let is_reported = send.signaled || status != SendStatus::Sent;
        if is_reported
            && client.completions.push(Completion {
                id: send.id,
                qp,
                status,
            })
        {
            self.news |= 1 << id.index;
        }
    }

    /// The MAD service has something for `owner`.
    pub fn wake(&mut self, owner: Owner, events: PortEvents) {
        if let Some(Some(client)) = self.table.get_mut(owner.0 as usize) {
            client.events |= events;
            self.news |= 1 << owner.0;
        }
    }

    pub fn announce(&mut self, events: PortEvents) {
        if !events.is_empty() {
            (0..MAX_CLIENTS_PER_PORT as u32).for_each(|index| self.wake(Owner(index), events));
        }
    }
}
