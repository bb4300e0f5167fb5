//! Reading the rings of several adapters at once, for `trace` and `capture`.

use std::ffi::OsString;
use std::process::Command;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, Result, anyhow, ensure};
use mlx4_abi::ioctl::Error;
use mlx4_abi::ioctl::status::Port;
use mlx4_abi::ioctl::trace::{Attach, Batch, Read, Record};
use mlx4_trace::{Filter, Tracer};

use crate::cli::Global;
use crate::device::{self, Device};
use crate::{filter, output, stop};

/// How often a silent adapter is asked for the time, by which requests count as unanswered.
const IDLE_INTERVAL: Duration = Duration::from_millis(500);

/// Which records to read.
#[derive(clap::Args)]
pub struct Selection {
    /// Take what the ring holds now, and exit
    #[arg(long, conflicts_with = "command")]
    pub ring: bool,
    /// Stop after this many packets
    #[arg(long, short, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Run this command, and stop when it ends; its output goes to standard error
    #[arg(last = true)]
    command: Vec<OsString>,
}

/// What a reader learns, in order.
pub enum Event<'a> {
    Record(&'a Record),
    /// This many records were overwritten unread.
    Lost(u64),
    /// Everything up to this uptime has been delivered; `u64::MAX` if there will be no more.
    CaughtUp(u64),
    /// Nothing more is ready: time to flush.
    Pause,
}

/// One adapter's ring.
pub struct Ring {
    device: Device,
    /// The sequence number of the next record.
    next: u64,
}

type Delivery = (Batch, Vec<Record>);

impl Ring {
    /// Attaches to `device`, with `Attach` options.
    pub fn attach(device: Device, options: u32, global: &Global) -> Result<Self> {
        let options = options
            | if global.show_keys {
                Attach::SHOW_KEYS
            } else {
                0
            };
        match device.call(&Attach { options }) {
            Ok(attached) => Ok(Self {
                device,
                next: attached.first,
            }),
            Err(error) if error.status() == Some(Error::TOO_MANY) => Err(anyhow!(
                "adapter {} already has {} trace readers, which is its limit",
                device.number,
                Tracer::MAX_READERS
            )),
            Err(error) => Err(error.into()),
        }
    }

    /// Delivers what is there now, and ends even if records keep coming.
    pub fn drain(&mut self, mut deliver: impl FnMut(Delivery) -> bool) -> Result<()> {
        let mut end = None;
        loop {
            let (batch, records) = self.read_now()?;
            let stuck = records.is_empty() && batch.lost == 0;
            if !deliver((batch, records)) || stuck || batch.next >= *end.get_or_insert(batch.end) {
                return Ok(());
            }
        }
    }

    fn follow(&mut self, mut deliver: impl FnMut(Delivery) -> bool) -> Result<()> {
        while !stop::requested() {
            let deadline = Instant::now() + IDLE_INTERVAL;
            let delivery = match self.device.wait(
                &Read { wait: 1 },
                Read::MAX_BATCH,
                deadline,
                &stop::requested,
            ) {
                Ok(Some(delivery)) => delivery,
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

    fn read_now(&mut self) -> Result<Delivery> {
        Ok(self.device.list(&Read { wait: 0 }, Read::MAX_BATCH)?)
    }
}

/// The selected adapters, attached and recording.
pub struct Source<'a> {
    args: &'a Selection,
    only_port: Option<u8>,
    rings: Vec<Ring>,
    /// Adapter and port of everything that can be read.
    pub ports: Vec<(u32, u8)>,
}

impl<'a> Source<'a> {
    pub fn attach(args: &'a Selection, global: &Global) -> Result<Self> {
        stop::on_ctrl_c()?;
        let mut source = Self {
            args,
            only_port: global.port,
            rings: Vec::new(),
            ports: Vec::new(),
        };
        for device in device::open(global.adapter)? {
            let (number, (status, ports)) = (device.number, device.last_status()?);
            let ports = device::select_ports(ports, global.port)?.into_iter();
            let served = ports.filter(|port| port.link_layer == Port::INFINIBAND);
            source.ports.extend(served.map(|port| (number, port.port)));

            let filter = Filter::from(status.filter);
            if filter != Filter::default() {
                output::remark(format_args!(
                    "Adapter {number} has a filter: {}.",
                    filter::describe(&filter)
                ));
            }
            if args.ring && status.recorded == 0 {
                output::warn(format_args!(
                    "adapter {number} has recorded nothing; `mlx4ctl flags quiet,recv` fills its ring"
                ));
            } else if !args.ring && status.slot().is_none() {
                output::warn(format_args!(
                    "adapter {number} records nothing while it has no slot"
                ));
            }
            let options = if args.ring {
                Attach::BACKLOG
            } else {
                Attach::FOLLOW
            };
            source.rings.push(Ring::attach(device, options, global)?);
        }
        ensure!(
            !source.ports.is_empty(),
            "there is no InfiniBand port to listen to"
        );
        Ok(source)
    }

    /// Passes each event to `sink`, with its adapter's number, until it is time to stop.
    /// An adapter that goes away does not stop the others, but is an error in the end.
    pub fn read(mut self, sink: &mut dyn FnMut(u32, Event<'_>) -> Result<()>) -> Result<()> {
        self.start_command()?;
        let (rings, snapshot) = (std::mem::take(&mut self.rings), self.args.ring);
        let mut positions: Vec<_> = rings
            .iter()
            .map(|ring| (ring.device.number, ring.next))
            .collect();
        thread::scope(|scope| {
            let (sender, deliveries) = mpsc::sync_channel(rings.len());
            let spawn = |(index, mut ring): (usize, Ring)| {
                let sender = sender.clone();
                scope.spawn(move || {
                    let deliver = |delivery| sender.send((index, delivery)).is_ok();
                    let result = if snapshot {
                        ring.drain(deliver)
                    } else {
                        ring.follow(deliver)
                    };
                    result.with_context(|| format!("adapter {}", ring.device.number))
                })
            };
            let readers: Vec<_> = rings.into_iter().enumerate().map(spawn).collect();
            drop(sender);
            let consumed = self.consume(deliveries, &mut positions, sink);
            stop::request();
            let joined = readers
                .into_iter()
                .map(|reader| reader.join().expect("readers do not panic"));
            joined.fold(consumed, Result::and)
        })
    }

    fn consume(
        &self,
        deliveries: mpsc::Receiver<(usize, Delivery)>,
        positions: &mut [(u32, u64)],
        sink: &mut dyn FnMut(u32, Event<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut packets = 0;
        for (index, (batch, records)) in deliveries {
            let (adapter, next) = &mut positions[index];
            let mut emit = |event| sink(*adapter, event);
            for record in &records {
                ensure!(
                    record.is_supported(),
                    "the driver's records are of another version than this program reads"
                );
                if record.sequence() > *next {
                    emit(Event::Lost(record.sequence() - *next))?;
                }
                *next = record.sequence() + 1;
                if self
                    .only_port
                    .is_none_or(|port| port == record.origin().port)
                {
                    emit(Event::Record(record))?;
                    packets += u64::from(!record.is_hidden() && record.peer_lid().is_some());
                    if self.args.count == Some(packets) {
                        return emit(Event::Pause);
                    }
                }
            }
            if batch.next > *next {
                emit(Event::Lost(
                    batch.next - std::mem::replace(next, batch.next),
                ))?;
            }
            if batch.next == batch.end {
                emit(Event::CaughtUp(batch.uptime_ns))?;
            }
            emit(Event::Pause)?;
        }
        positions.iter().try_for_each(|&(adapter, _)| {
            sink(adapter, Event::CaughtUp(u64::MAX))?;
            sink(adapter, Event::Pause)
        })
    }

    fn start_command(&self) -> Result<()> {
        let Some((program, arguments)) = self.args.command.split_first() else {
            if !self.args.ring {
                output::remark("Listening; Ctrl-C stops.");
            }
            return Ok(());
        };
        let name = program.display().to_string();
        let child = Command::new(program)
            .args(arguments)
            .stdout(io::stderr())
            .spawn();
        let mut child = child.with_context(|| format!("cannot run {name}"))?;
        thread::spawn(move || {
            if let Some(status) = child.wait().ok().filter(|status| !status.success()) {
                output::warn(format_args!("{name} failed ({status})"));
            }
            stop::request();
        });
        Ok(())
    }
}
