//! One port's interface in one partition.

mod control;
mod receive;
mod transmit;

use alloc::collections::TryReserveError;
use core::time::Duration;

use ib_wire::QKey;

use crate::dropped::DropCounts;
use crate::groups::Groups;
use crate::held::Held;
use crate::neighbours::Neighbours;
use crate::paths::PathQueries;
use crate::sa::Transactions;
use crate::subscriptions::Subscriptions;
use crate::translate::{Addresses, dhcp};
use crate::{Cast, Dropped, HEADER_SIZE, Link, LinkDown, MAX_DATAGRAM, Mac, Port};
pub use transmit::Datagram;

/// The longest time between two calls of [`Interface::poll`].
pub const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// The least that IPv6 allows.
const MIN_MTU: usize = 1280;

/// What stays the same for an interface's life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Config {
    /// It identifies the host to a DHCP server.
    pub port_guid: u64,
    /// The address that the host uses; usually [`Mac::from_guid`].
    pub mac: Mac,
    /// The longest IP packet; usually [`crate::DEFAULT_MTU`].
    pub mtu: u16,
}

/// Why a request was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("there is no memory for the interface's tables")]
    NoMemory,
    #[error("an MTU of {0} is not from 1280 to 4092")]
    Mtu(u16),
    #[error("{0} is not an address of the kind needed")]
    Mac(Mac),
    #[error("a multicast list has at most {} addresses", crate::MAX_MULTICAST_LIST)]
    ListTooLong,
}

impl From<TryReserveError> for Error {
    fn from(_: TryReserveError) -> Self {
        Self::NoMemory
    }
}

/// See the [crate's description](crate).
pub struct Interface {
    config: Config,
    port: Option<Port>,
    is_closed: bool,
    link: Link,
    reported_link: Link,
    /// What the QP was last given.
    qkey: Option<QKey>,
    wants_poll: bool,
    /// `groups` does not yet reflect `subscriptions`.
    subscriptions_changed: bool,
    /// A held datagram may have a destination now.
    may_release: bool,
    subscriptions: Subscriptions,
    groups: Groups,
    neighbours: Neighbours,
    paths: PathQueries,
    transactions: Transactions,
    held: Held,
    dhcp: dhcp::Client,
    transmit_drops: DropCounts,
    receive_drops: DropCounts,
}

impl Interface {
    /// Allocates all that the interface will ever need: about 1 MiB. Its link starts down.
    pub fn new(config: Config) -> Result<Self, Error> {
        let Config {
            port_guid,
            mac,
            mtu,
        } = config;
        if !(MIN_MTU..=MAX_DATAGRAM - HEADER_SIZE).contains(&mtu.into()) {
            return Err(Error::Mtu(mtu));
        }
        if mac.cast() != Cast::Unicast {
            return Err(Error::Mac(mac));
        }
        Ok(Self {
            config,
            port: None,
            is_closed: false,
            link: Link::Down(LinkDown::NoPort),
            reported_link: Link::Down(LinkDown::NoPort),
            qkey: None,
            wants_poll: false,
            subscriptions_changed: false,
            may_release: false,
            subscriptions: Subscriptions::new()?,
            groups: Groups::new()?,
            neighbours: Neighbours::new(mac)?,
            paths: PathQueries::new()?,
            transactions: Transactions::default(),
            held: Held::new(usize::from(mtu) + HEADER_SIZE)?,
            dhcp: dhcp::Client::new(mac, port_guid),
            transmit_drops: DropCounts::default(),
            receive_drops: DropCounts::default(),
        })
    }

    /// What the interface was made with.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Whether frames are carried now.
    pub fn link(&self) -> Link {
        self.link
    }

    /// Whether [`Self::poll`] should run soon. Ask after any other call.
    pub fn wants_poll(&self) -> bool {
        self.wants_poll
    }

    /// The list last given to [`Self::set_multicast_list`].
    pub fn multicast_list(&self) -> &[Mac] {
        self.subscriptions.list()
    }

    /// How many frames were dropped for `reason`, at once or after being held.
    pub fn transmit_drops(&self, reason: Dropped) -> u64 {
        self.transmit_drops.get(reason)
    }

    /// How many datagrams were dropped for `reason`.
    pub fn receive_drops(&self, reason: Dropped) -> u64 {
        self.receive_drops.get(reason)
    }

    /// The port and its QP's key, while the link is up.
    fn connection(&self) -> Result<(Port, QKey), Dropped> {
        let connection = self.port.zip(self.qkey).filter(|_| self.link == Link::Up);
        connection.ok_or(Dropped::LinkDown)
    }

    fn addresses(&mut self, port: &Port) -> Addresses<'_> {
        Addresses {
            own_mac: self.config.mac,
            own: port.address(),
            neighbours: &mut self.neighbours,
        }
    }
}
