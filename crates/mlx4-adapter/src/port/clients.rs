//! A port's clients: what waits for each, apart from MADs, and how each is woken.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::vec::Vec;

use connectx::entry::Syndrome;
use connectx::number::SpecialQp;
use ib_mad::service::Owner;
use mlx4_abi::bus::{COMPLETION_CANCELLED, COMPLETION_FAILED, COMPLETION_SENT, Completion};
use mlx4_abi::mad::PortEvents;

use crate::error::Error;

const MAX_CLIENTS: u32 = 32;
/// One client's raw sends that are in flight or whose completion it has not fetched.
const SEND_DEPTH: usize = 256;

/// Tells an owner that it has something to fetch. It runs under a spin lock, and must only signal.
pub type Wake = Box<dyn Fn() + Send + Sync>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SendEnd {
    Sent,
    /// The card refused it, or flushed it after refusing another.
    Failed(Syndrome),
    /// The queue was stopped first: power-down, a failed card or a stalled queue.
    Cancelled,
}

/// A client's index in the table, and a generation count that tells it from earlier clients there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClientId(u32);

impl ClientId {
    /// What the MAD service calls this client.
    pub fn owner(self) -> Owner {
        Owner(self.0)
    }

    #[inline(always)]
    fn index(self) -> usize {
        (self.0 % MAX_CLIENTS) as usize
    }
}

pub struct Client {
    id: ClientId,
    in_flight: usize,
    pub completions: VecDeque<Completion>,
    pub events: PortEvents,
    wake: Wake,
}

impl Client {
    /// Sets a place aside for a send's completion, so that none is ever dropped.
    #[inline(always)]
    pub(super) fn has_room(&self) -> bool {
        self.in_flight + self.completions.len() < SEND_DEPTH
    }

    #[inline(always)]
    pub(super) fn count_send(&mut self) {
        self.in_flight += 1;
    }

    pub fn signal(&mut self, events: PortEvents) {
        self.events |= events;
        (self.wake)();
    }
}

pub struct Clients {
    table: Vec<Option<Client>>,
    opened: u32,
}

impl Clients {
    pub(super) fn new() -> Result<Self, Error> {
        let mut table = Vec::new();
        table.try_reserve_exact(MAX_CLIENTS as usize)?;
        table.resize_with(MAX_CLIENTS as usize, || None);
        Ok(Self { table, opened: 0 })
    }

    pub fn insert(&mut self, wake: Wake) -> Result<ClientId, Error> {
        let free = (0..)
            .zip(&mut self.table)
            .find(|(_, place)| place.is_none());
        let (index, place) = free.ok_or(Error::Limit("clients on this port; the limit is 32"))?;
        let mut completions = VecDeque::new();
        completions.try_reserve_exact(SEND_DEPTH)?;
        self.opened = self.opened.wrapping_add(MAX_CLIENTS);
        let id = ClientId(self.opened | index);
        *place = Some(Client {
            id,
            in_flight: 0,
            completions,
            events: PortEvents::empty(),
            wake,
        });
        Ok(id)
    }

    pub fn remove(&mut self, id: ClientId) -> Option<Client> {
        self.table
            .get_mut(id.index())?
            .take_if(|client| client.id == id)
    }

    #[inline(always)]
    pub fn get(&mut self, id: ClientId) -> Result<&mut Client, Error> {
        let client = self.table.get_mut(id.index()).and_then(Option::as_mut);
        client.filter(|client| client.id == id).ok_or(Error::Closed)
    }

    pub(super) fn complete(
        &mut self,
        client: ClientId,
        id: u64,
        signaled: bool,
        qp: SpecialQp,
        end: SendEnd,
    ) {
        let Ok(client) = self.get(client) else { return };
        client.in_flight = client.in_flight.saturating_sub(1);
        let (outcome, syndrome) = match end {
            SendEnd::Sent if !signaled => return,
            SendEnd::Sent => (COMPLETION_SENT, 0),
            SendEnd::Failed(syndrome) => (COMPLETION_FAILED, syndrome.0),
            SendEnd::Cancelled => (COMPLETION_CANCELLED, 0),
        };
        client.completions.push_back(Completion {
            id,
            qp: qp.get(),
            outcome,
            syndrome,
            reserved: [0; _],
        });
        (client.wake)();
    }

    /// The MAD service has something for `owner`.
    pub(super) fn wake(&mut self, owner: Owner, events: PortEvents) {
        if let Ok(client) = self.get(ClientId(owner.0)) {
            client.signal(events);
        }
    }

    pub(super) fn announce(&mut self, events: PortEvents) {
        if !events.is_empty() {
            self.table
                .iter_mut()
                .flatten()
                .for_each(|client| client.signal(events));
        }
    }
}
