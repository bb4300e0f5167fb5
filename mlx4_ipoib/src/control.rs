//! What needs `PASSIVE_LEVEL`: following the port, keeping a queue pair, and the protocol's actions.

use core::fmt::Display;

use ib_mad::{PortInfo, PortState};
use ib_wire::{Lid, PKey};
use ipoib::{Action, Interface, Link, LinkDown, Mac, Port};
use kmdf::nt::image::DriverObject;
use kmdf::nt::time;
use kmdf::{Arc, Passive};
use mlx4_abi::bus;
use mlx4_abi::mad::PortEvents;

use crate::bus::{Bus, Queues};
use crate::data_path::DataPath;
use crate::log::{Severity, report};
use crate::ndis::sys::NDIS_LINK_SPEED_UNKNOWN;

/// The bits a second that a lane carries, after its line code.
const LANE_RATES: [(&str, u64); 4] = [
    ("SDR", 2_000_000_000),
    ("DDR", 4_000_000_000),
    ("QDR", 8_000_000_000),
    ("FDR", FDR),
];
const FDR: u64 = 13_636_363_636;
pub const HIGHEST_SPEED: u64 = 4 * FDR;
/// The bits of a P_Key that name its partition. An entry without any is unused.
const PARTITION: u16 = 0x7fff;
/// The most responses taken in one round, so that a flood of them cannot keep the lock for ever.
const RESPONSE_BUDGET: usize = 1024;

pub struct Control {
    driver: DriverObject,
    bus: Arc<Bus>,
    path: Arc<DataPath>,
    mac: Mac,
    /// With the P_Key that was in the table when they were made.
    queues: Option<(Queues<DataPath>, PKey)>,
    /// Making them has failed, and that has been reported.
    lacks_queues: bool,
    /// What NDIS was last told.
    speed: Option<u64>,
    /// Why the link was last reported to be down, since it was last up.
    reported: Option<LinkDown>,
    pub is_asleep: bool,
}

impl Control {
    pub fn new(driver: DriverObject, bus: Arc<Bus>, path: Arc<DataPath>, mac: Mac) -> Self {
        Self {
            driver,
            bus,
            path,
            mac,
            queues: None,
            lacks_queues: false,
            speed: None,
            reported: None,
            is_asleep: false,
        }
    }

    fn interface<R>(&self, work: impl FnOnce(&mut Interface) -> R + Send) -> R {
        self.path.state.with(|state| work(&mut state.interface))
    }

    fn warn(&self, message: impl Display) {
        report(
            self.driver,
            Severity::Warning,
            format_args!("{}: {message}", self.mac),
        );
    }

    /// Does all that is due.
    pub fn service(&mut self, passive: &Passive) {
        // The events come first, so that a change after them brings another round.
        let events = self.bus.take_events().unwrap_or(PortEvents::STOPPED);
        let port = self
            .bus
            .state()
            .ok()
            .filter(|port| port.running != 0 && !self.is_asleep);
        self.follow_port(passive, events, port.as_ref());
        for (from, response) in
            core::iter::from_fn(|| self.bus.next_response()).take(RESPONSE_BUDGET)
        {
            if port.is_some_and(|port| port.sm_lid == from) {
                self.interface(|interface| interface.sa_response(&response));
            }
        }
        self.act(passive, port.as_ref());
        self.path.flush();
    }

    /// Leaves every group, and destroys the queue pair.
    pub fn close(&mut self, passive: &Passive) {
        self.interface(Interface::close);
        self.act(passive, None);
        self.destroy_queues();
    }

    fn follow_port(
        &mut self,
        passive: &Passive,
        events: PortEvents,
        port: Option<&bus::PortState>,
    ) {
        let pkey = port.and_then(|_| self.bus.pkey().ok());
        let has_failed = events.intersects(PortEvents::STOPPED | PortEvents::OBJECT_FAILED)
            || self.path.state.with(|state| state.rings.has_failed);
        // The card may cache a queue pair's P_Key, so another needs a new one.
        if has_failed || self.queues.as_ref().map(|&(_, pkey)| pkey) != pkey {
            self.destroy_queues();
        }
        let active = port.zip(pkey).filter(|(port, pkey)| {
            PortState(port.state) == PortState::ACTIVE && pkey.0 & PARTITION != 0
        });
        // After a failure this waits for the next round, or one that recurs would never let the thread rest.
        if let Some((_, pkey)) = active.filter(|_| self.queues.is_none() && !has_failed) {
            self.create_queues(passive, pkey);
        }
        let port = active
            .zip(self.queues.as_ref())
            .map(|((port, pkey), (queues, _))| Port {
                gid: (u128::from(port.gid_prefix) << 64 | u128::from(port.port_guid)).to_be_bytes(),
                lid: Lid(port.lid),
                pkey,
                qpn: queues.qpn(),
            });
        self.interface(|interface| {
            // A port that has been down, however briefly, has lost its groups.
            if events.contains(PortEvents::STATE) {
                interface.set_port(None);
            }
            interface.set_port(port);
            if events.intersects(PortEvents::REREGISTER | PortEvents::MANAGER) {
                interface.reregister();
            }
        });
    }

    fn create_queues(&mut self, passive: &Passive, pkey: PKey) {
        let memory = self.path.state.with(|state| state.rings.memory());
        match Queues::create(passive, &self.bus, &memory, &self.path) {
            Ok(queues) => {
                let pair = queues.pair();
                self.path.state.with(|state| state.rings.start(pair));
                self.queues = Some((queues, pkey));
            }
            Err(error) if !self.lacks_queues => self.warn(format_args!("{error}; trying again")),
            Err(_) => {}
        }
        self.lacks_queues = self.queues.is_none();
    }

    fn destroy_queues(&mut self) {
        self.path.state.with(|state| {
            state.interface.set_port(None);
            state.rings.stop();
        });
        // Before the firmware commands, which can take long on a card that is dying.
        self.path.flush();
        self.queues = None;
    }

    fn act(&mut self, passive: &Passive, port: Option<&bus::PortState>) {
        while let Some(action) = self.interface(|interface| interface.poll(time::since_boot())) {
            let queues = self.queues.as_ref().map(|(queues, _)| queues);
            let outcome = match &action {
                Action::Query(request) => Some(self.bus.ask(request)),
                Action::SetQKey(qkey) => queues.map(|queues| queues.set_qkey(passive, *qkey)),
                Action::Attach(group, _) => queues.map(|queues| queues.attach(passive, group)),
                Action::Detach(group, _) => queues.map(|queues| queues.detach(passive, group)),
                Action::Link(link) => {
                    self.report_link(passive, *link, port);
                    continue;
                }
            };
            if !matches!(outcome, Some(Ok(()))) {
                self.interface(|interface| interface.failed(&action));
            }
        }
    }

    fn report_link(&mut self, passive: &Passive, link: Link, port: Option<&bus::PortState>) {
        let speed =
            (link == Link::Up).then(|| port.and_then(speed).unwrap_or(NDIS_LINK_SPEED_UNKNOWN));
        if core::mem::replace(&mut self.speed, speed) != speed {
            self.path.handle.indicate_link(passive, speed);
        }
        match link {
            Link::Up => self.reported = None,
            Link::Down(LinkDown::NoPort | LinkDown::Joining) => {}
            Link::Down(why) if self.reported.replace(why) != Some(why) => {
                self.warn(format_args!("the link is down: {why}"))
            }
            Link::Down(_) => {}
        }
    }
}

/// In bits a second.
fn speed(port: &bus::PortState) -> Option<u64> {
    let mut link = PortInfo([0; _]);
    link.set_link_width_active(port.width);
    link.set_link_speed_active(port.speed);
    link.set_link_speed_ext_active(port.extended_speed);
    link.set_capability_mask(port.capability_mask);
    let name = link.speed_name()?;
    let (_, rate) = LANE_RATES.iter().find(|(known, _)| *known == name)?;
    Some(u64::from(link.lanes()?) * rate)
}
