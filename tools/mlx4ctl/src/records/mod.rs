//! Reading the rings of several adapters at once, for `trace` and `capture`.

mod child;
mod ring;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ib_mad::exchange::TIMEOUT_NS;
use mlx4_abi::ioctl::status::{Port, Status};
use mlx4_abi::ioctl::trace::Attach;
use mlx4_trace::{Exchanges, Filter};

use crate::options::Global;
use crate::{device, filter, output, stop};
use child::Child;
use ring::Delivery;
pub use ring::{Event, Ring};

/// Exchanges that are kept for each adapter.
pub const EXCHANGES: u16 = 8192;
/// Windows takes some seconds to start an adapter again.
const DEFAULT_WAIT_SECONDS: u32 = 15;
/// How soon the end of a command, or the return of an adapter, is noticed.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Which records to read.
#[derive(clap::Args)]
pub struct Selection {
    /// Take what the ring holds now, and exit
    #[arg(long, conflicts_with = "command")]
    pub ring: bool,
    /// Stop after this many packets
    #[arg(long, short, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// When the last adapter is removed, wait this long for one to come back
    #[arg(long, value_name = "SECONDS", default_value_t = DEFAULT_WAIT_SECONDS, conflicts_with_all = ["ring", "command"])]
    wait: u32,
    /// Run this command, and stop when it ends; its output goes to standard error
    #[arg(last = true)]
    command: Vec<OsString>,
}

impl Selection {
    /// Everything from now on.
    pub const LIVE: Self = Self {
        ring: false,
        count: None,
        wait: DEFAULT_WAIT_SECONDS,
        command: Vec::new(),
    };

    /// Tells the user how to stop, if nothing else will.
    pub fn announce(&self) {
        if !self.ring && self.command.is_empty() {
            output::inform("Listening; Ctrl-C stops.");
        }
    }
}

/// An adapter that is read.
pub struct Adapter {
    /// Its number when the reading began, which it keeps.
    pub number: u32,
    pub status: Status,
    /// The selected InfiniBand ports.
    pub ports: Vec<u8>,
}

/// What an adapter's thread tells the main one.
enum Message {
    Read(Delivery),
    Removed,
    Returned(Filter),
}

/// The selected adapters, attached and recording.
pub struct Source<'a> {
    args: &'a Selection,
    only_port: Option<u8>,
    rings: Vec<Ring>,
    pub adapters: Vec<Adapter>,
    /// The command has ended, or no adapter has come back.
    is_over: AtomicBool,
}

type Sink<'a> = dyn FnMut(u32, Event<'_>) -> Result<()> + 'a;

impl<'a> Source<'a> {
    pub fn attach(args: &'a Selection, global: &Global) -> Result<Self> {
        stop::on_ctrl_c()?;
        let extent = if args.ring {
            Attach::BACKLOG
        } else {
            Attach::FOLLOW
        };
        let (mut rings, mut adapters) = (Vec::new(), Vec::new());
        for device in device::open(global.adapter)? {
            let (number, (status, ports)) = (device.number, device.last_status()?);
            let ports = device::select_ports(ports, global.port)?.into_iter();
            let served = ports.filter(|port| port.link_layer == Port::INFINIBAND);
            adapters.push(Adapter {
                number,
                status,
                ports: served.map(|port| port.port).collect(),
            });

            let filter = Filter::from(status.filter);
            if filter != Filter::default() {
                output::inform(format_args!(
                    "Adapter {number} has a filter: {}.",
                    filter::describe(&filter)
                ));
            }
            if !args.ring && status.slot().is_none() {
                output::warn(format_args!(
                    "adapter {number} records nothing while it has no slot"
                ));
            }
            rings.push(Ring::attach(device, extent | key_option(global))?);
        }
        ensure!(
            adapters.iter().any(|adapter| !adapter.ports.is_empty()),
            "there is no InfiniBand port to listen to"
        );
        Ok(Self {
            args,
            only_port: global.port,
            rings,
            adapters,
            is_over: AtomicBool::new(false),
        })
    }

    /// Passes each event to `sink`, with its adapter's number, until it is time to stop.
    /// An adapter that is removed and stays away does not stop the others, but is an error in the end.
    pub fn read(mut self, sink: &mut Sink<'_>) -> Result<()> {
        let command = self.args.command.split_first();
        let mut child = command
            .map(|(program, arguments)| Child::spawn(program, arguments))
            .transpose()?;
        let rings = std::mem::take(&mut self.rings);
        thread::scope(|scope| {
            let (sender, messages) = mpsc::sync_channel(rings.len());
            let spawn = |(adapter, ring)| {
                let (this, sender) = (&self, sender.clone());
                scope.spawn(move || this.produce(adapter, ring, &sender))
            };
            let readers: Vec<_> = self.adapters.iter().zip(rings).map(spawn).collect();
            drop(sender);
            let consumed = self.consume(messages, child.as_mut(), sink).and_then(|()| {
                let end = |adapter: &Adapter| {
                    sink(adapter.number, Event::End)
                        .and_then(|()| sink(adapter.number, Event::Pause))
                };
                self.adapters.iter().try_for_each(end)
            });
            stop::request();
            let joined = readers
                .into_iter()
                .map(|reader| reader.join().expect("readers do not panic"));
            joined.fold(consumed, Result::and)
        })
    }

    fn produce(
        &self,
        adapter: &Adapter,
        mut ring: Ring,
        sender: &SyncSender<(u32, Message)>,
    ) -> Result<()> {
        let number = adapter.number;
        let send = |message| sender.send((number, message)).is_ok();
        let context = || format!("adapter {number}");
        if self.args.ring {
            return ring
                .drain(|delivery| send(Message::Read(delivery)))
                .with_context(context);
        }
        while let Err(error) = self.follow(&mut ring, &send) {
            if !ring.close_if_removed(&error) {
                output::warn(format_args!(
                    "adapter {number} is no longer read: {error:#}"
                ));
                return Err(error).with_context(context);
            }
            send(Message::Removed);
            let status = loop {
                thread::sleep(POLL_INTERVAL);
                // It is sought once more at the end, since it is no error if it is back by then.
                let is_over = self.is_over();
                match ring.reattach(adapter.status.node_guid) {
                    Some(status) => break status,
                    None if is_over => return Err(error).with_context(context),
                    None => {}
                }
            };
            send(Message::Returned(status.filter.into()));
        }
        Ok(())
    }

    fn is_over(&self) -> bool {
        stop::requested() || self.is_over.load(Relaxed)
    }

    /// After a command has ended, reads on until its last requests are answered or overdue.
    fn follow(&self, ring: &mut Ring, send: &dyn Fn(Message) -> bool) -> Result<()> {
        if self.args.command.is_empty() {
            return ring.follow(&|| self.is_over(), |delivery| send(Message::Read(delivery)));
        }
        let (mut exchanges, is_waiting) = (Exchanges::new(EXCHANGES)?, Cell::new(false));
        let mut deliver = |delivery: Delivery| {
            for event in delivery.events() {
                match event {
                    Event::Record(record) => {
                        exchanges.advance_to(record);
                        exchanges.observe(record, &mut |_, _| {});
                    }
                    Event::CaughtUp(uptime_ns) => exchanges.advance(uptime_ns),
                    _ => {}
                }
            }
            while exchanges.pop_overdue().is_some() {}
            is_waiting.set(exchanges.next_deadline_ns().is_some());
            send(Message::Read(delivery))
        };
        ring.follow(&|| self.is_over(), &mut deliver)?;
        let limit = Instant::now() + Duration::from_nanos(TIMEOUT_NS);
        while is_waiting.get()
            && Instant::now() < limit
            && stop::sleep_until(Instant::now() + POLL_INTERVAL)
        {
            ring.drain(&mut deliver)?;
        }
        Ok(())
    }

    /// Ends when every adapter's thread has, or at `--count`.
    fn consume(
        &self,
        messages: Receiver<(u32, Message)>,
        mut child: Option<&mut Child>,
        sink: &mut Sink<'_>,
    ) -> Result<()> {
        let (mut packets, mut with_packets) = (0, BTreeSet::new());
        let (mut removed, mut last_removal) = (0, Instant::now());
        loop {
            let is_over = match &mut child {
                _ if stop::requested() => false,
                Some(child) => child.has_ended(),
                None => {
                    removed == self.adapters.len()
                        && last_removal.elapsed().as_secs() >= self.args.wait.into()
                }
            };
            self.is_over.fetch_or(is_over, Relaxed);
            let (adapter, message) = match messages.recv_timeout(POLL_INTERVAL) {
                Ok(received) => received,
                Err(RecvTimeoutError::Timeout) => continue,
                Err(RecvTimeoutError::Disconnected) => break,
            };
            match message {
                Message::Read(delivery) => {
                    for event in delivery.events().filter_map(|event| self.select(event)) {
                        if matches!(event, Event::Record(record) if !record.is_hidden() && record.peer_lid().is_some())
                        {
                            packets += 1;
                            with_packets.insert(adapter);
                        }
                        sink(adapter, event)?;
                        if self.args.count == Some(packets) {
                            return Ok(());
                        }
                    }
                }
                Message::Removed => {
                    (removed, last_removal) = (removed + 1, Instant::now());
                    output::warn(format_args!(
                        "adapter {adapter} is gone; waiting for it to come back"
                    ));
                    sink(adapter, Event::Removed)?;
                }
                Message::Returned(filter) => {
                    removed -= 1;
                    output::inform(format_args!("Adapter {adapter} is back."));
                    sink(adapter, Event::Returned(filter))?;
                }
            }
            sink(adapter, Event::Pause)?;
        }
        for Adapter { number, .. } in &self.adapters {
            if self.args.ring && !with_packets.contains(number) {
                output::warn(format_args!(
                    "adapter {number} has recorded nothing of its traffic; `mlx4ctl flags quiet,recv` fills its ring"
                ));
            }
        }
        Ok(())
    }

    /// A record about the whole adapter has port 0, and concerns every port.
    fn select<'e>(&self, event: Event<'e>) -> Option<Event<'e>> {
        match (&event, self.only_port) {
            (Event::Record(record), Some(port)) if ![0, port].contains(&record.origin().port) => {
                (record.follows_gap() || record.precedes_gap()).then_some(Event::Gap)
            }
            _ => Some(event),
        }
    }
}

/// The `Attach` option for `--show-keys`.
pub fn key_option(global: &Global) -> u32 {
    if global.show_keys {
        Attach::SHOW_KEYS
    } else {
        0
    }
}
