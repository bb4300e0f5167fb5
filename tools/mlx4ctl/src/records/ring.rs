//! Reading one adapter's ring.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use mlx4_abi::ioctl::Error;
use mlx4_abi::ioctl::status::Status;
use mlx4_abi::ioctl::trace::{Attach, Batch, Read, Record};
use mlx4_trace::{Filter, Tracer};

use crate::device::{self, Device};
use crate::stop;

/// How often a silent adapter is asked for the time, by which requests count as unanswered.
const IDLE_INTERVAL: Duration = Duration::from_millis(500);

/// What a reader learns of an adapter, in order.
pub enum Event<'a> {
    Record(&'a Record),
    /// This many records were overwritten unread.
    Lost(u64),
    /// A record of another port says that packets went unrecorded here.
    Gap,
    /// Everything up to this uptime has been delivered.
    CaughtUp(u64),
    /// Windows has taken the adapter away. What it does from here on goes unseen.
    Removed,
    /// It is back, under this filter. Its sequence numbers may start again.
    Returned(Filter),
    /// There will be no more.
    End,
    /// Nothing more is ready: time to flush.
    Pause,
}

/// The result of one read.
pub struct Delivery {
    /// The sequence number that was expected next.
    first: u64,
    batch: Batch,
    pub records: Vec<Record>,
}

impl Delivery {
    /// The records, with each loss in its place.
    pub fn events(&self) -> impl Iterator<Item = Event<'_>> {
        let lost = |expected, found: u64| (found > expected).then(|| Event::Lost(found - expected));
        let after = |record: &Record| record.sequence() + 1;
        let expected = [self.first]
            .into_iter()
            .chain(self.records.iter().map(after));
        let records = self
            .records
            .iter()
            .zip(expected)
            .flat_map(move |(record, expected)| {
                lost(expected, record.sequence())
                    .into_iter()
                    .chain([Event::Record(record)])
            });
        let Batch {
            next,
            end,
            uptime_ns,
            ..
        } = self.batch;
        records
            .chain(lost(self.records.last().map_or(self.first, after), next))
            .chain((next == end).then_some(Event::CaughtUp(uptime_ns)))
    }
}

/// A handle that is attached to an adapter's ring.
pub struct Ring {
    device: Device,
    options: u32,
    /// The sequence number of the next record.
    next: u64,
    /// The uptime of the last record that was read, or of the attachment.
    last_ns: u64,
    /// Records up to this uptime were read through an earlier handle, or came before it.
    known_ns: Option<u64>,
}

impl Ring {
    /// Attaches to `device`, with `Attach` options.
    pub fn attach(device: Device, options: u32) -> Result<Self> {
        let last_ns = device.last_status()?.0.uptime_ns;
        match device.call(&Attach { options }) {
            Ok(attached) => Ok(Self {
                device,
                options,
                next: attached.first,
                last_ns,
                known_ns: None,
            }),
            Err(error) if error.status() == Some(Error::TOO_MANY) => bail!(
                "adapter {} already has {} trace readers, which is its limit",
                device.number,
                Tracer::MAX_READERS
            ),
            Err(error) => Err(error.into()),
        }
    }

    /// Looks once for the card `node_guid`, and attaches to it again if it is there. It is sought
    /// by its GUID because Windows renumbers the adapters when one leaves.
    pub fn reattach(&mut self, node_guid: u64) -> Option<Status> {
        let driver = mlx4_client::Driver::new().ok()?;
        let identify = |number| {
            let device = driver.open(number).ok()?;
            let (status, _) = device.last_status().ok()?;
            (status.node_guid == node_guid).then_some((device, status))
        };
        let (device, status) = driver.adapters().ok()?.into_iter().find_map(identify)?;
        // The backlog holds what it has recorded since its return.
        let ring = Self::attach(device, self.options | Attach::BACKLOG).ok()?;
        let last_ns = self.last_ns;
        *self = Self {
            last_ns,
            known_ns: Some(last_ns),
            ..ring
        };
        Some(status)
    }

    /// Delivers what is there now, and ends even if records keep coming, or when `deliver` refuses.
    pub fn drain(&mut self, mut deliver: impl FnMut(Delivery) -> bool) -> Result<()> {
        let mut end = None;
        loop {
            let delivery = self.read_now()?;
            let (batch, is_stuck) = (delivery.batch, delivery.batch.next == delivery.first);
            if !deliver(delivery) || is_stuck || batch.next >= *end.get_or_insert(batch.end) {
                return Ok(());
            }
        }
    }

    /// Delivers until `is_over`, or `deliver` refuses.
    pub fn follow(
        &mut self,
        is_over: &dyn Fn() -> bool,
        mut deliver: impl FnMut(Delivery) -> bool,
    ) -> Result<()> {
        while !is_over() {
            let (wait, deadline) = (Read { wait: 1 }, Instant::now() + IDLE_INTERVAL);
            let delivery = match (self.device).wait(&wait, Read::MAX_BATCH, deadline, is_over) {
                Ok(Some(listing)) => self.advance(listing)?,
                Ok(None) => self.read_now()?,
                // A sleeping adapter keeps no request pending, but the reader stays attached.
                Err(error) if error.status() == Some(Error::NOT_READY) => {
                    stop::sleep_until(deadline);
                    self.read_now()?
                }
                Err(error) => return Err(error.into()),
            };
            if !deliver(delivery) {
                return Ok(());
            }
        }
        self.drain(deliver)
    }

    /// Closes the handle if `error` says that the adapter has gone: Windows starts an adapter
    /// again only after its last handle is closed.
    pub fn close_if_removed(&self, error: &anyhow::Error) -> bool {
        let is_removed = [Error::REMOVED, Error::NO_DEVICE]
            .iter()
            .any(|&status| device::failed_with(error, status));
        if is_removed {
            self.device.close();
        }
        is_removed
    }

    fn read_now(&mut self) -> Result<Delivery> {
        let listing = self.device.list(&Read { wait: 0 }, Read::MAX_BATCH)?;
        self.advance(listing)
    }

    fn advance(&mut self, (batch, mut records): (Batch, Vec<Record>)) -> Result<Delivery> {
        ensure!(
            records.iter().all(Record::is_supported),
            "the driver's records are of another version than this program reads"
        );
        let mut first = std::mem::replace(&mut self.next, batch.next);
        // A removal that another program vetoed closed our handle, but left the same ring.
        let is_known = |record: &&Record| Some(record.origin().uptime_ns) <= self.known_ns;
        let known = records.iter().take_while(is_known).count();
        if let Some(last) = records.drain(..known).next_back() {
            first = last.sequence() + 1;
        }
        if let Some(last) = records.last() {
            (self.last_ns, self.known_ns) = (last.origin().uptime_ns, None);
        }
        Ok(Delivery {
            first,
            batch,
            records,
        })
    }
}
