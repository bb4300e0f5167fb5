//! The MAD service of one port, without I/O: agents, transaction IDs, timeouts, retries and RMPP.
//! It behaves as Linux's MAD layer does, within the [`limits`].
//!
//! Nothing here waits, and every allocation can fail, so a [`Service`] can live under a spin lock.
//! A large [`Message`] is built before the lock is taken, and read after it is released.
//!
//! After any call, the host
//! 1. posts what [`Service::next_packet`] gives, for as long as its send queues have room;
//! 2. wakes each owner that [`Service::next_woken`] names;
//! 3. sets its timer to [`Service::next_deadline`], and calls [`Service::expire`] from it.
//!
//! Times are counted from any fixed moment.
//!
//! ```
//! use core::time::Duration;
//! use ib_mad::service::{Address, Message, Outcome, Owner, Path, Registration, SendOptions, Service};
//! use ib_mad::{Mad, attribute, class};
//! use ib_wire::Lid;
//!
//! let (mut service, owner) = (Service::new(1), Owner(0));
//! let agent = service.register(owner, &Registration::default())?;
//! let request = Message::new(&Mad::get(class::PERFORMANCE, attribute::PORT_COUNTERS, 0, 7).0)?;
//! let options = SendOptions { timeout_ms: 100, ..SendOptions::default() };
//! service.send(owner, agent, &Address::gsi(Lid(2)), request, options)?;
//!
//! let mut mad = Mad::ZERO;
//! assert!(service.next_packet(Path::Gsi, Duration::ZERO, &mut mad).is_some());
//! assert_eq!(service.next_deadline(), Some(Duration::from_millis(100)));
//! service.expire(Duration::from_millis(100));
//! assert_eq!(service.next_event(owner).map(|event| event.outcome), Some(Outcome::TimedOut));
//! # Ok::<(), ib_mad::service::Error>(())
//! ```

mod agents;
mod message;
mod owners;
mod reassembly;
mod receive;
mod send;
mod sends;
mod timers;
mod types;

use core::time::Duration;

use crate::Mad;
use agents::Agents;
pub use message::Message;
use owners::Owners;
use reassembly::Transfers;
use send::Send;
use sends::Sends;
use timers::{Timer, Timers};
pub use types::{
    Address, AgentId, Arrival, Error, Event, Origin, Outcome, Owner, Packet, Path, Registration,
    SendOptions,
};

type Map<K, V> = hashbrown::HashMap<K, V, rustc_hash::FxBuildHasher>;

/// What a service allows. Beyond a limit a call fails, or an arriving transfer is stopped.
pub mod limits {
    use core::time::Duration;

    /// The capability bits that an owner may ask for: IsSM, IsSMdisabled, and those that announce
    /// an agent for CM, SNMP tunnelling, device management, a vendor's class or boot management.
    pub const CAPABILITIES: u32 =
        1 << 1 | 1 << 10 | 1 << 16 | 1 << 17 | 1 << 19 | 1 << 20 | 1 << 23;
    /// Agents of one owner.
    pub const AGENTS: usize = 32;
    /// OUIs registered in one class and version.
    pub const OUIS: usize = 8;
    /// Bytes in a message: about 520,000 path records.
    pub const MESSAGE_BYTES: usize = 32 << 20;
    /// One owner's sends that have not ended, or whose end it has not fetched.
    pub const SENDS: usize = 8192;
    /// Bytes in those sends.
    pub const SEND_BYTES: usize = 64 << 20;
    /// Of those, what transfers must leave to single MADs: a subnet manager's sweep goes on however
    /// many of its tables wait for an acknowledgement.
    pub const RESERVED_SENDS: usize = SENDS / 2;
    /// The same in bytes.
    pub const RESERVED_SEND_BYTES: usize = 4 << 20;
    /// One owner's unfinished transfers to one LID. Together they may be as long as one message.
    pub const PEER_TRANSFERS: usize = 1024;
    /// Messages that wait for one owner, not counting the ends of its sends.
    pub const RECEIVED: usize = 16384;
    /// Bytes in the messages that wait for one owner or are being reassembled for it.
    pub const RECEIVED_BYTES: usize = 64 << 20;
    /// Bytes in the unfinished transfers that one LID has started unasked.
    pub const PEER_BYTES: usize = 8 << 20;
    /// The same for all LIDs together, which leaves every owner room for other messages.
    pub const ALL_PEERS_BYTES: usize = 32 << 20;
    /// What an unfinished transfer counts for, besides its bytes.
    pub const TRANSFER_OVERHEAD: usize = 16 << 10;
    /// The time that a transfer has, in either direction.
    pub const TRANSFER_TIME: Duration = Duration::from_secs(40);
}

/// The MAD service of one port.
pub struct Service {
    port: u8,
    agents: Agents,
    owners: Owners,
    sends: Sends,
    transfers: Transfers,
    timers: Timers,
}

impl Service {
    /// The service of the port with this number. It allocates nothing yet.
    pub fn new(port: u8) -> Self {
        Self {
            port,
            agents: Agents::default(),
            owners: Owners::default(),
            sends: Sends::default(),
            transfers: Transfers::default(),
            timers: Timers::default(),
        }
    }

    /// Tells the service the port's LMC. A response must come to the LID that its request left by.
    pub fn set_lmc(&mut self, lmc: u8) {
        self.sends.path_mask = !(u8::MAX << lmc.min(7));
    }

    /// Adds an agent.
    pub fn register(&mut self, owner: Owner, wanted: &Registration) -> Result<AgentId, Error> {
        self.owners.open(owner)?;
        self.agents.add(owner, wanted)
    }

    /// Removes an agent with its transfers and unfetched events. Of its sends, only single MADs
    /// that wait for no response still go out.
    pub fn unregister(&mut self, owner: Owner, agent: AgentId) -> Result<(), Error> {
        self.agents.remove(owner, agent)?;
        self.transfers.remove_agent(agent, &mut self.owners);
        self.sends.remove_agent(agent, &mut self.owners);
        self.owners.remove_agent(owner, agent);
        if self.sends.is_empty() && self.transfers.is_empty() {
            self.timers = Timers::default();
        }
        Ok(())
    }

    /// Ends all that an owner has: agents, events and capability bits.
    pub fn close(&mut self, owner: Owner) {
        while let Some(agent) = self.agents.first_of(owner) {
            let _ = self.unregister(owner, agent);
        }
        self.owners.close(owner);
    }

    /// Replaces the bits that `owner` wants in the port's capability mask. IsSM has one holder.
    /// Returns its earlier bits.
    pub fn set_capabilities(&mut self, owner: Owner, bits: u32) -> Result<u32, Error> {
        self.owners.set_capabilities(owner, bits)
    }

    /// The bits that any owner wants in the port's capability mask.
    pub fn capabilities(&self) -> u32 {
        self.owners.capabilities()
    }

    /// Queues a message, and returns the transaction ID that it has on the wire.
    ///
    /// The high half of that ID is the agent's number, unless the message answers another.
    /// The message is segmented if the agent has RMPP and the message's RMPP header is active.
    pub fn send(
        &mut self,
        owner: Owner,
        agent: AgentId,
        to: &Address,
        message: Message,
        options: SendOptions,
    ) -> Result<u64, Error> {
        self.reserve_timer()?;
        let agent = self.agents.owned(owner, agent)?;
        let mut send = Send::new(agent, self.port, to, message, options)?;
        send.set_first_window(self.transfers.reply_window(send.message.mad(), to));
        let tid = send.message.mad().tid();
        self.sends.add(send, &mut self.owners).map(|()| tid)
    }

    /// Whether [`Self::next_packet`] may have something for `path`.
    #[inline]
    pub fn has_packet(&self, path: Path) -> bool {
        self.sends.has_packet(path)
    }

    /// Writes the next MAD for `path` to `mad`. Its timeout runs from `now`.
    ///
    /// Acknowledgements come first, and transfers take turns. A directed route's hop pointer is
    /// already advanced.
    pub fn next_packet(&mut self, path: Path, now: Duration, mad: &mut Mad) -> Option<Packet> {
        let mut packet = self.sends.next_unowned(path, mad);
        while packet.is_none() && self.has_packet(path) {
            self.prune_timers();
            packet = (self.sends).take_turn(path, now, mad, &mut self.owners, &mut self.timers);
        }
        packet
    }

    /// Says that a packet did not reach the wire. Its send ends as [`Outcome::Failed`] with
    /// `code`, or as [`Outcome::Stopped`] without one.
    pub fn packet_failed(&mut self, origin: Origin, code: Option<u8>) {
        let outcome = code.map_or(Outcome::Stopped, Outcome::Failed);
        self.sends
            .fail(origin, outcome, &self.agents, &mut self.owners);
    }

    /// For a port that stops: every send ends as [`Outcome::Stopped`], and unfinished transfers
    /// are dropped. Agents and unfetched events stay.
    pub fn stop(&mut self) {
        self.transfers.clear(&mut self.owners);
        self.sends.stop(&mut self.owners);
        self.timers = Timers::default();
    }

    /// When [`Self::expire`] next has something to do.
    pub fn next_deadline(&mut self) -> Option<Duration> {
        self.timers.next(|timer| match timer {
            Timer::Send(serial) => self.sends.timer(serial),
            Timer::Transfer(key) => self.transfers.timer(&key),
        })
    }

    /// Repeats or ends what has timed out by `now`.
    pub fn expire(&mut self, now: Duration) {
        while self.next_deadline().is_some_and(|deadline| deadline <= now) {
            match self.timers.pop() {
                Some(Timer::Send(serial)) => self.sends.expire(serial, &mut self.owners),
                Some(Timer::Transfer(key)) => self.expire_transfer(&key),
                None => break,
            }
        }
    }

    /// The event that [`Self::next_event`] would give.
    pub fn peek_event(&self, owner: Owner) -> Option<&Event> {
        self.owners.peek(owner)
    }

    /// Takes the oldest event of `owner`.
    pub fn next_event(&mut self, owner: Owner) -> Option<Event> {
        self.owners.pop(owner)
    }

    /// Whether `owner` has lost a message for lack of room since the last call.
    pub fn take_overrun(&mut self, owner: Owner) -> bool {
        self.owners.take_overrun(owner)
    }

    /// An owner that has had an event or an overrun since it was last named.
    #[inline]
    pub fn next_woken(&mut self) -> Option<Owner> {
        self.owners.next_woken()
    }

    /// Makes room for the timer of one more send or transfer.
    fn reserve_timer(&mut self) -> Result<(), Error> {
        self.prune_timers();
        self.timers
            .reserve(self.sends.len() + self.transfers.len() + 1)
    }

    /// Makes sure that a timer can be set without allocating.
    fn prune_timers(&mut self) {
        self.timers.prune(|timer| match timer {
            Timer::Send(serial) => self.sends.timer(serial),
            Timer::Transfer(key) => self.transfers.timer(&key),
        });
    }
}
