//! A run: from running firmware to open ports, the work while they are open, and back.

use alloc::boxed::Box;
use core::time::Duration;

use connectx::command::{ConfigureMadDemux, QueryMadDemux, QueryPort, SetNode};
use connectx::entry::EventType;
use connectx::number::{PerPort, PortNumber};
use connectx::query::PortAnswer;
use kmdf::sync::WaitLock;
use mlx4_abi::counters::AdapterCounter;
use mlx4_hca::platform::Platform;
use mlx4_hca::{Arc, Fault, Hca, Mr, Pd, passive};
use mlx4_trace::PortType;

use super::agent::Agent;
use super::open_port::OpenPort;
use super::port_type::{self, SENSING_TIME};
use super::sma::Sma;
use super::watchdog::Watchdog;
use crate::error::Error;
use crate::events::Events;
use crate::inspect::Objects;
use crate::monitor::{Monitor, Severity, Warning};
use crate::port::LinkLayer;

/// What the registry and the system say about an adapter.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Clear the card's port counters before they fill, which other observers will notice.
    pub clear_counters: bool,
    /// The link layers of ports that can have either.
    pub port_types: [PortType; 2],
    /// The NodeDescription, in place of the firmware's.
    pub description: Option<[u8; 64]>,
}

pub struct Run<P: Platform> {
    pub hca: Arc<Hca<P>>,
    pd: Arc<Pd<P>>,
    /// Covers all memory, for QP0 and QP1.
    region: Mr<P>,
    ports: PerPort<Option<Arc<OpenPort<P>>>>,
    description: Option<[u8; 64]>,
    watchdog: WaitLock<Watchdog>,
}

impl<P: Platform> Run<P> {
    /// Opens every InfiniBand port. It fails if there are some and the firmware refuses them all.
    #[inline(never)]
    pub fn open(
        hca: &Arc<Hca<P>>,
        events: &Events<P>,
        options: &Options,
    ) -> Result<Box<Self>, Fault> {
        let monitor = &events.monitor;
        hca.enable_events()?;
        configure_node(hca, monitor, options)?;
        let mut run = Self::new(hca, options)?;
        let (deadline, mut refusals) = (
            monitor.now().saturating_add(SENSING_TIME),
            PerPort([None; 2]),
        );
        for number in hca.description().capabilities.ports() {
            let sma = Sma {
                hca: hca.clone(),
                monitor: monitor.clone(),
                port: events.ports[number].clone(),
                number,
            };
            match run.open_port(sma, PerPort(options.port_types)[number], deadline) {
                Err(fault @ (Fault::Refused(..) | Fault::BadAnswer(_))) => {
                    refusals[number] = Some(fault)
                }
                result => result?,
            }
            events.ports[number]
                .with(|port| port.link.status.open_failed = refusals[number].is_some().into());
        }
        for number in PortNumber::ALL {
            match refusals[number] {
                Some(fault) if run.open_ports().next().is_none() => return Err(fault),
                Some(fault) => {
                    monitor.log_failure(&format_args!("port {number} is not served: {fault}"))
                }
                None => {}
            }
        }
        let watchdog = Watchdog::new(monitor.now(), options.clear_counters, run.open_ports());
        run.watchdog.with(&passive()?, |place| *place = watchdog);
        monitor.update_identity(|identity| identity.lkey = run.region.lkey().0);
        Ok(run)
    }

    /// Lets the open ports take sends.
    pub fn start_ports(&self) {
        self.open_ports()
            .for_each(|open| open.sma.port.with(|port| port.start()));
    }

    /// Undoes [`Self::open`] step by step. After a failure only a reset stops the card.
    pub fn close(self: Box<Self>) -> Result<(), Fault> {
        self.open_ports().try_for_each(OpenPort::close)?;
        let Self { hca, region, .. } = *self;
        region.destroy()?;
        hca.disable_events()
    }

    /// Carries waiting MADs to the firmware.
    pub fn serve_agents(&self) -> Result<(), Fault> {
        self.open_ports()
            .try_for_each(|port| self.agent(port).take_turn())
    }

    /// Handles deferred events, and runs the checks that are due. It fails only if the card
    /// must be restarted.
    pub fn check_health(&self, events: &Events<P>) -> Result<(), Fault> {
        let (hca, monitor) = (&self.hca, &events.monitor);
        hca.commands().fault().map_or(Ok(()), Err)?;
        let pending = events.take_pending();
        if pending.has_overflowed {
            monitor.totals.add(AdapterCounter::EventOverflows, 1);
            return Err(Fault::EventQueue);
        }
        if let Some((kind, count)) = pending.to_log {
            (0..count).for_each(|_| monitor.warn(Warning::Event(kind)));
            if kind == EventType::DEVICE_FATAL {
                hca.commands().check_alive("the health check")?;
            }
        }
        self.watchdog.with(&passive()?, |watchdog| {
            watchdog.mask_storms(hca, monitor, pending.storms)?;
            self.open_ports().try_for_each(OpenPort::maintain)?;
            for _ in (0..pending.firmware_requests).take_while(|_| !hca.function().is_leaving()) {
                monitor.tolerate(hca.serve_firmware_request())?;
            }
            watchdog.check(hca, events, self.open_ports())
        })
    }

    /// Reads the card's counters into the totals.
    pub fn read_counters(&self) -> Result<(), Fault> {
        self.open_ports()
            .map(|port| port.counters.read(&port.sma))
            .fold(Ok(()), Result::and)
    }

    pub fn port(&self, number: PortNumber) -> Result<&OpenPort<P>, Error> {
        self.ports[number].as_deref().ok_or(Error::NotRunning)
    }

    pub fn agent<'a>(&'a self, port: &'a OpenPort<P>) -> Agent<'a, P> {
        Agent {
            port,
            all: &self.ports,
            description: self.description.as_ref(),
        }
    }

    /// Shows the driver's own objects to `visit`: those of no port, then each port's.
    pub fn visit_objects(
        &self,
        mut visit: impl FnMut(Option<PortNumber>, &Objects<'_, P>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (pds, regions) = (
            core::slice::from_ref(&self.pd),
            core::slice::from_ref(&self.region),
        );
        visit(
            None,
            &Objects {
                pds,
                regions,
                ..Objects::NONE
            },
        )?;
        self.open_ports().try_for_each(|port| {
            port.with_queues(|queues| visit(Some(port.sma.number), &queues.objects()))
        })
    }

    fn open_ports(&self) -> impl Iterator<Item = &OpenPort<P>> {
        self.ports.0.iter().flatten().map(|port| &**port)
    }

    #[inline(never)]
    fn new(hca: &Arc<Hca<P>>, options: &Options) -> Result<Box<Self>, Fault> {
        let (pd, no_memory) = (Pd::create(hca)?, Fault::NoMemory("the card's state"));
        let run = Self {
            hca: hca.clone(),
            region: Mr::all_memory(&pd)?,
            pd,
            ports: PerPort([None, None]),
            description: options.description,
            watchdog: WaitLock::new(Watchdog::default()).ok_or(no_memory)?,
        };
        trybox::or_drop(run).map_err(|_| no_memory)
    }

    /// Finds the port's link layer, and opens it if that is InfiniBand.
    #[inline(never)]
    fn open_port(
        &mut self,
        sma: Sma<P>,
        wanted: PortType,
        deadline: Duration,
    ) -> Result<(), Fault> {
        let (number, monitor) = (sma.number, &sma.monitor);
        let answer = sma.hca.commands().run(&QueryPort { port: number })?;
        let (link_layer, source) =
            port_type::decide(&sma.hca, monitor, (number, &answer), wanted, deadline)?;
        let chosen = port_type::chosen(wanted);
        sma.port.with(|port| {
            let status = &mut port.link.status;
            (status.link_layer, status.link_layer_source) = (link_layer as u8, source);
            status.registry_link_layer = chosen.map_or(0, |chosen| chosen as u8);
            port.link
                .set_pkey_count(1 << answer.get(PortAnswer::LOG_PKEYS).get());
        });
        if let Some(chosen) = chosen.filter(|chosen| *chosen != link_layer) {
            monitor.log(Severity::Warning, format_args!("Port{number}Type is ignored: the firmware does not let port {number} be {chosen:?}"));
        }
        if link_layer == LinkLayer::Ethernet {
            monitor.notice(format_args!(
                "port {number} is an Ethernet port and is left alone"
            ));
            return Ok(());
        }
        let port = OpenPort::new(sma, &self.pd, self.region.lkey())?;
        port.open(answer.get(PortAnswer::MTU))?;
        self.ports[number] = Some(port);
        Ok(())
    }
}

/// Sets up what both ports share.
#[inline(never)]
fn configure_node<P: Platform>(
    hca: &Hca<P>,
    monitor: &Monitor<P>,
    options: &Options,
) -> Result<(), Fault> {
    let commands = hca.commands();
    let mut secure_host = false;
    // Secure-host firmware passes no MAD on until it has been given its own restrictions back.
    if hca.description().capabilities.mad_demux
        && let Some(restrictions) = monitor.tolerate(commands.run(&QueryMadDemux))?
    {
        secure_host = restrictions.is_firewall();
        monitor.tolerate(commands.run(&ConfigureMadDemux { restrictions }))?;
    }
    monitor.update_identity(|identity| identity.secure_host = secure_host);
    if secure_host {
        monitor.notice(format_args!(
            "the firmware is in secure host mode, and keeps QP0's traffic to itself"
        ));
    }
    match options
        .description
        .map(|description| commands.run(&SetNode { description }))
    {
        // Older firmware refuses this. The agent puts the description in its replies anyway.
        None | Some(Err(Fault::Refused(..))) => Ok(()),
        Some(result) => result,
    }
}
