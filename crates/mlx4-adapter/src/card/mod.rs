//! The card as its firmware presents it: everything under the wait lock.

mod agent;
mod area;
mod command;
mod counters;
mod dump;
mod ports;
mod recovery;
mod report;
mod reset;
mod service;
mod start;
mod stop;
mod watchdog;

use connectx::icm::Layout;
use connectx::query::{Capabilities, Firmware, FirmwareVersion, PortCapabilities};
use mlx4_stats::{LinkReader, Repeats};

use self::area::Area;
use self::command::Channel;
use self::report::Complaint;
pub use self::report::print_dump;
use self::watchdog::Watchdog;
use crate::{Adapter, Fault, MAX_PORTS, Platform};

/// The holder of the wait lock.
pub struct Card<'a, P: Platform> {
    pub adapter: &'a Adapter<P>,
    pub control: &'a mut Control<P>,
}

/// How far the card has been brought up.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Off,
    /// The firmware runs and has its tables and the event queue.
    Started,
    /// The ports are open too.
    Open,
}

/// DMA memory that is kept across sleep, because large buffers can be refused at resume.
struct Memory<P: Platform> {
    mailboxes: Option<P::Dma>,
    firmware: Area<P>,
    auxiliary: Area<P>,
    tables: Area<P>,
    /// Here only while the card does not have it.
    event_ring: Option<P::Dma>,
}

impl<P: Platform> Default for Memory<P> {
    fn default() -> Self {
        Self {
            mailboxes: None,
            firmware: Area::new("the firmware area"),
            auxiliary: Area::new("the auxiliary ICM"),
            tables: Area::new("the ICM tables"),
            event_ring: None,
        }
    }
}

/// What the commands for one port need.
#[derive(Default)]
struct PortControl {
    is_infiniband: bool,
    capabilities: PortCapabilities,
    /// As the firmware had it before the driver changed anything.
    capability_mask: u32,
    announced_capabilities: u32,
    counters: Option<LinkReader>,
}

/// What has been learnt since the last reset.
#[derive(Default)]
struct Run {
    phase: Phase,
    /// A step failed, so that only a reset leaves the card in a known state.
    needs_reset: bool,
    channel: Channel,
    firmware: Firmware,
    capabilities: Capabilities,
    layout: Layout,
    ports: [PortControl; MAX_PORTS],
    watchdog: Watchdog,
}

pub struct Control<P: Platform> {
    /// Once set, no command is sent until the next reset.
    pub fault: Option<Fault>,
    run: Run,
    version: FirmwareVersion,
    memory: Memory<P>,
    complaints: Repeats<Complaint>,
}

impl<P: Platform> Default for Control<P> {
    fn default() -> Self {
        Self {
            fault: None,
            run: Run::default(),
            version: FirmwareVersion::default(),
            memory: Memory::default(),
            complaints: Repeats::default(),
        }
    }
}

/// The element of a pair that belongs to port 1 or 2.
fn of_port<T>([first, second]: &mut [T; MAX_PORTS], port: u8) -> &mut T {
    if port == 2 { second } else { first }
}

impl<'a, P: Platform> Card<'a, P> {
    fn platform(&self) -> &'a P {
        &self.adapter.platform
    }

    fn port(&mut self, port: u8) -> &mut PortControl {
        of_port(&mut self.control.run.ports, port)
    }

    /// The numbers of the InfiniBand ports.
    fn served_ports(&self) -> impl Iterator<Item = u8> + use<P> {
        let served = self
            .control
            .run
            .ports
            .each_ref()
            .map(|port| port.is_infiniband);
        (1..)
            .zip(served)
            .filter_map(|(port, is_served)| is_served.then_some(port))
    }
}
