//! Requests to other nodes, through the driver's MAD service.

use std::collections::VecDeque;

use anyhow::{Context, Result, bail, ensure};
use connectx::entry::Syndrome;
use ib_diag::{Progress, Request, Session, Target, Transport};
use ib_mad::service::{Address, AgentId, Outcome, Registration, SendOptions};
use ib_mad::{Mad, PERMISSIVE_LID, PortState, class, method, route};
use ib_wire::{Lid, PkeyIndex, ServiceLevel};
use mlx4_abi::ioctl::status::Port;
use mlx4_client::{Device, Event};

use crate::options::Global;
use crate::progress::Bar;
use crate::{device, number};

/// SMPs in flight, unless the user chooses.
pub const WINDOW: u8 = 16;
/// The partition of management, with and without the bit of a full member.
const DEFAULT_PKEYS: [u16; 2] = [0xffff, 0x7fff];

#[derive(Clone, Copy, clap::Args)]
pub struct Timing {
    /// Milliseconds to wait for each try
    #[arg(long, short, value_name = "MS", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=600_000))]
    pub timeout: u32,
    /// How often to send a request
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=100))]
    pub tries: u32,
}

#[derive(clap::Args)]
pub struct MKey {
    /// The M_Key to send
    #[arg(long, value_name = "KEY", default_value = "0", value_parser = number::parse::<u64>)]
    pub m_key: u64,
}

pub fn parse_target(text: &str) -> Result<Target, String> {
    let numbers = text.split(',').map(number::parse);
    Target::from_numbers(&numbers.collect::<Result<Vec<u16>, _>>()?)
        .map_err(|error| error.to_string())
}

pub fn parse_lid(text: &str) -> Result<u16, String> {
    ib_diag::unicast_lid(number::parse(text)?).ok_or("a unicast LID is from 1 to 0xbfff".into())
}

pub fn guid(guid: u64) -> String {
    format!("{guid:#018x}")
}

/// An agent on one port of an adapter.
pub struct Connection {
    device: Device,
    /// The port as it was when it was opened.
    pub port: Port,
    /// The adapter's other InfiniBand ports that had a link then.
    pub other_linked_ports: Vec<u8>,
    agent: AgentId,
    pkey_index: Option<PkeyIndex>,
    timing: Timing,
    asks_firmware: bool,
    /// The tag of each request that has ended, and its whole reply.
    ended: VecDeque<(u64, Option<Vec<u8>>)>,
    bar: Bar,
}

impl Connection {
    /// On `--port`, or else on the first port that has a link. Requests for the port itself go
    /// straight to the firmware, which needs no M_Key and masks it in the reply.
    pub fn for_reading(global: &Global, timing: Timing) -> Result<Self> {
        let mut connection = Self::open(global.adapter, global.port, timing)?;
        connection.asks_firmware = true;
        Ok(connection)
    }

    /// On the port from which `target` can be reached; for the adapter itself, on `own_port`.
    pub fn to(
        global: &Global,
        target: &Target,
        own_port: Option<u8>,
        timing: Timing,
    ) -> Result<Self> {
        let first_hop = target
            .hops()
            .first()
            .copied()
            .filter(|_| target.start().is_none());
        let connection = Self::open(
            global.adapter,
            global.port.or(first_hop).or(own_port),
            timing,
        )?;
        let number = connection.port.port;
        ensure!(
            first_hop.is_none_or(|first| first == number),
            "a route from port {number} starts with 0,{number}"
        );
        ensure!(
            *target == Target::LOCAL || PortState(connection.port.state) > PortState::DOWN,
            "port {number} has no link"
        );
        ensure!(
            target.start().is_none() || ib_diag::unicast_lid(connection.port.lid).is_some(),
            "port {number} has no LID yet; use a directed route, such as 0,{number}"
        );
        Ok(connection)
    }

    /// For the classes of QP1, which need an Active port.
    pub fn active(global: &Global, timing: Timing) -> Result<Self> {
        let connection = Self::open(global.adapter, global.port, timing)?;
        let (number, state) = (connection.port.port, PortState(connection.port.state));
        ensure!(
            state == PortState::ACTIVE,
            "port {number} is {state}, not Active; `mlx4ctl doctor` says why"
        );
        ensure!(
            connection.pkey_index.is_some(),
            "port {number} is not in the default partition"
        );
        Ok(connection)
    }

    /// On `port`, or else on the first that has a link, whatever its state.
    pub fn open(adapter: Option<u32>, port: Option<u8>, timing: Timing) -> Result<Self> {
        let device = device::open_one(adapter)?;
        let ports = device.status()?.1;
        let port = device::select_port(ports.clone(), port)?;
        let others = ports.iter().filter(|other| {
            other.port != port.port
                && other.link_layer == Port::INFINIBAND
                && PortState(other.state) > PortState::DOWN
        });
        device.bind(port.port, 0)?;
        let pkeys = device.pkeys(port.port)?;
        let index =
            (DEFAULT_PKEYS.iter()).find_map(|pkey| pkeys.iter().position(|each| each == pkey));
        Ok(Self {
            agent: device.register(&Registration::default())?,
            pkey_index: index.map(|index| PkeyIndex(index as u16)),
            other_linked_ports: others.map(|other| other.port).collect(),
            device,
            port,
            timing,
            asks_firmware: false,
            ended: VecDeque::new(),
            bar: Bar::new(false),
        })
    }

    pub fn with_progress_bar(mut self) -> Self {
        self.bar = Bar::new(true);
        self
    }

    pub fn session(&mut self) -> Session<'_> {
        Session::new(self, WINDOW.into())
    }

    /// Sends one request, and waits for the whole reply, which may be a transfer of any length.
    pub fn exchange(&mut self, request: &Request) -> Result<Option<Vec<u8>>> {
        let registration = Registration {
            class: request.mad.class(),
            class_version: request.mad.class_version(),
            rmpp: request.mad.class() == class::SUBN_ADM,
            ..Registration::default()
        };
        let agent = self.device.register(&registration)?;
        self.send_as(agent, 1, request)?;
        Ok(self.next_ended()?.1)
    }

    fn send_as(&self, agent: AgentId, tag: u64, request: &Request) -> Result<()> {
        let (mut mad, lid) = (request.mad.clone(), Lid(request.lid));
        mad.set_tid(tag);
        if mad.is_directed() && request.lid != PERMISSIVE_LID {
            mad.set_dr_slid(self.port.lid);
        }
        let address = match mad.is_smp() {
            true => Address::smi(lid),
            false => Address {
                // Without the default partition the request times out, which the caller reports.
                pkey_index: self.pkey_index.unwrap_or_default(),
                service_level: ServiceLevel::from_low_bits(self.port.sm_sl),
                ..Address::gsi(lid)
            },
        };
        let options = SendOptions {
            id: tag,
            timeout_ms: self.timing.timeout,
            retries: self.timing.tries - 1,
            ..SendOptions::default()
        };
        self.device.send(agent, &address, &mad.0, options)?;
        Ok(())
    }

    /// The driver ends every request, so this wait needs no limit of its own.
    fn next_ended(&mut self) -> Result<(u64, Option<Vec<u8>>)> {
        loop {
            if let Some(ended) = self.ended.pop_front() {
                return Ok(ended);
            }
            for event in self.device.receive(None)? {
                let Event::Mad(event) = event else { continue };
                let reply = match event.outcome {
                    Outcome::Response => Some(event.bytes),
                    Outcome::TimedOut => None,
                    Outcome::Received | Outcome::Sent => continue,
                    Outcome::Aborted(status) => {
                        bail!("the transfer of the reply was aborted with RMPP status {status}")
                    }
                    Outcome::Failed(0) | Outcome::Stopped => {
                        bail!("the request was not sent: its queue was stopped")
                    }
                    Outcome::Failed(syndrome) => {
                        bail!("the request was not sent: {}", Syndrome(syndrome).name())
                    }
                };
                self.ended.push_back((event.id, reply));
            }
        }
    }
}

impl Transport for Connection {
    fn send(&mut self, tag: u64, request: &Request) -> Result<()> {
        let mad = &request.mad;
        let is_local = request.lid == PERMISSIVE_LID && mad.hop_count() == 0;
        if !(self.asks_firmware
            && is_local
            && mad.method() == method::GET
            && route::is_for_firmware(mad))
        {
            return self.send_as(self.agent, tag, request);
        }
        let local = Mad::get(class::SUBN_LID_ROUTED, mad.attribute(), mad.modifier(), tag);
        let reply =
            (self.device.local_mad(self.port.port, &local)).context("cannot ask the firmware")?;
        self.ended.push_back((tag, Some(reply.0.into())));
        Ok(())
    }

    fn receive(&mut self) -> Result<(u64, Option<Mad>)> {
        let (tag, reply) = self.next_ended()?;
        Ok((tag, reply.as_deref().map(Mad::padded)))
    }

    fn progress(&mut self, Progress { step, done, total }: Progress) {
        (self.bar).update(
            done as u64,
            total as u64,
            format_args!("reading {step}: {done} of {total}"),
        );
    }
}

impl std::fmt::Display for Timing {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} x {} ms", self.tries, self.timeout)
    }
}
