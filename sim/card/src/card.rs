//! The card as a whole: its life across resets and power, and the passing of time.

use std::time::Duration;

use crate::{
    Assignment, CommandFault, Config, Counter, Event, Host, Profile, Statistics,
    command::{Hcr, Stage, bmc},
    fault::Faults,
    icm::Icm,
    pci::Pci,
    port::Port,
    queue::{Queues, Storm},
    rule::{Checked, report},
};

/// How long config space reads as all ones in a reset.
const RESET_TIME: Duration = Duration::from_millis(400);

/// A ConnectX adapter. Every method that takes a [`Host`] first catches up with its clock.
pub struct Card {
    pub(crate) config: Config,
    pub(crate) pci: Pci,
    pub(crate) presence: Presence,
    pub(crate) owned: bool,
    pub(crate) flash_update: bool,
    /// Whether an interrupt waits to be cleared, and whether the line shows it.
    pub(crate) intx_pending: bool,
    pub(crate) line_asserted: bool,
    pub(crate) drops_interrupts: bool,
    pub(crate) chip: Chip,
    pub(crate) ports: Vec<Port>,
    pub(crate) faults: Faults,
    pub(crate) statistics: Statistics,
}

/// Whether the card answers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Presence {
    Present,
    ResetBegins(Duration),
    ResetEnds(Duration),
    Gone,
}

/// Everything but config space and the ports that a reset returns to its default.
#[derive(Default)]
pub(crate) struct Chip {
    pub stage: Stage,
    pub dead: bool,
    pub flash_semaphore: bool,
    /// Whether anyone has taken it, even if they have given it back.
    pub flash_touched: bool,
    /// When RUN_FW ended.
    pub started: Duration,
    pub demux_configured: bool,
    /// What SET_NODE gave.
    pub description: Option<Vec<u8>>,
    pub bmc: bmc::Requests,
    pub hcr: Hcr,
    pub icm: Icm,
    pub queues: Queues,
}

impl Card {
    /// A card that has just been given power. Its config space is blank until [`Self::assign`] or
    /// the host's own config writes.
    ///
    /// # Panics
    ///
    /// Unless `config` has one or two ports.
    pub fn new(mut config: Config) -> Self {
        config.system_eqs |= config.profile == Profile::Cx3Pro;
        assert!(
            matches!(config.ports.len(), 1 | 2),
            "a ConnectX has one or two ports"
        );
        let stage = if config.left_running {
            Stage::Open
        } else {
            Stage::Boot
        };
        Self {
            pci: Pci::new(config.profile),
            presence: Presence::Present,
            owned: false,
            flash_update: false,
            intx_pending: false,
            line_asserted: false,
            drops_interrupts: false,
            chip: Chip {
                stage,
                ..Chip::default()
            },
            ports: config
                .ports
                .iter()
                .map(|port| Port::new(config.profile, *port))
                .collect(),
            faults: Faults::default(),
            statistics: Statistics::default(),
            config,
        }
    }

    /// Places the BARs, turns on memory decoding and bus mastering, and sets up the interrupt.
    pub fn assign(&mut self, assignment: &Assignment) {
        self.pci.assign(assignment);
    }

    /// When the card next does something unasked, by the host's clock.
    pub fn next_deadline(&self) -> Option<Duration> {
        match self.presence {
            Presence::Gone => None,
            Presence::ResetBegins(time) | Presence::ResetEnds(time) => Some(time),
            Presence::Present if self.chip.dead => None,
            Presence::Present => {
                let links = self.ports.iter().filter_map(Port::deadline);
                links
                    .chain(self.chip.hcr.deadline())
                    .chain(self.chip.queues.deadline())
                    .min()
            }
        }
    }

    /// Does whatever has fallen due.
    pub fn poll(&mut self, host: &mut dyn Host) {
        let now = host.now();
        while let Some(due) = self.next_deadline().filter(|&due| due <= now) {
            match self.presence {
                Presence::ResetBegins(_) => {
                    self.wipe(host, due);
                    self.presence = Presence::ResetEnds(due + RESET_TIME);
                }
                Presence::ResetEnds(_) => self.presence = Presence::Present,
                Presence::Present | Presence::Gone => {
                    self.ports.iter_mut().for_each(|port| port.train(due));
                    self.finish_command(host, due);
                    self.advance_record_poll(due);
                    let outcome = self
                        .write_due_events(host, due)
                        .and_then(|()| self.announce_port_changes(host));
                    report(host, outcome);
                }
            }
        }
        let outcome = self.flush_late_receives(host);
        report(host, outcome);
    }

    /// Arms a fault. It outlasts resets.
    pub fn add_fault(&mut self, fault: CommandFault) {
        self.faults.add(fault);
    }

    /// Disarms every [`CommandFault`]. A command that already hangs goes on hanging.
    pub fn clear_faults(&mut self) {
        self.faults = Faults::default();
    }

    /// Makes something happen to the card.
    pub fn inject(&mut self, host: &mut dyn Host, event: Event) {
        self.poll(host);
        let now = host.now();
        let mut outcome = Ok(());
        let mut on_port = |number, change: &dyn Fn(&mut Port)| {
            if let Some(index) = self.port_index(number) {
                change(&mut self.ports[index]);
            }
        };
        match event {
            Event::LinkDown { port } => on_port(port, &|port| port.set_cabled(false, now)),
            Event::LinkUp { port } => on_port(port, &|port| port.set_cabled(true, now)),
            Event::Partner { port, lanes, speed } => {
                on_port(port, &|port| port.set_partner((lanes, speed), now))
            }
            Event::Activate { port, lid, sm_lid } => {
                on_port(port, &|port| port.activate(lid, sm_lid, now))
            }
            Event::SetPKey { port, index, key } => {
                on_port(port, &|port| port.set_pkey(index.into(), key))
            }
            Event::SetMKey {
                port,
                key,
                protection,
            } => on_port(port, &|port| port.set_mkey(key, protection)),
            Event::Traffic { port, bytes } => on_port(port, &|port| {
                port.counters.add(Counter::XmitData, bytes / 4)
            }),
            Event::SteadyTraffic {
                port,
                bytes_per_second,
            } => {
                on_port(port, &|port| port.counters.set_rate(bytes_per_second, now));
            }
            Event::Count {
                port,
                counter,
                amount,
            } => on_port(port, &|port| port.counters.add(counter, amount)),
            Event::ClearCounters { port } => on_port(port, &|port| port.counters.clear_all(now)),
            Event::Reregister { port } => on_port(port, &Port::reregister),
            Event::Trap {
                port,
                qp,
                source_qp,
            } => on_port(port, &|port| port.inject_trap(qp, source_qp)),
            Event::BmcRequest { port, group, join } => {
                if self.port_index(port).is_some() {
                    outcome = self.add_request(host, bmc::Request { port, group, join });
                }
            }
            Event::CqError { cqn } => outcome = self.break_cq(host, cqn),
            Event::QpError { qpn } => outcome = self.break_qp(host, qpn),
            Event::FailNextDatagram { qpn, syndrome } => self.fail_next_send(Some(qpn), syndrome),
            Event::Fatal => outcome = self.die(host),
            Event::DropInterrupts(drop) => self.drops_interrupts = drop,
            Event::StallSends => self
                .chip
                .queues
                .qps
                .values_mut()
                .for_each(|qp| qp.stalled = true),
            Event::FailNextSend { port, qp, syndrome } => {
                self.fail_next_send(self.special_qpn(port, qp), syndrome)
            }
            Event::Storm { event_type, count } => {
                self.chip.queues.storm = Storm::new(event_type, count, now)
            }
            Event::SurpriseRemove => self.vanish(host),
            Event::PowerLoss => {
                self.wipe(host, now);
                self.presence = Presence::Present;
                self.owned = false;
            }
            Event::ForeignOwner(owned) => self.owned = owned,
            Event::FlashUpdate(running) => {
                self.flash_update = running;
                self.chip.flash_touched |= running;
            }
        }
        report(host, outcome);
        let outcome = self.announce_port_changes(host);
        report(host, outcome);
    }

    fn fail_next_send(&mut self, number: Option<u32>, syndrome: u8) {
        if let Some(qp) = number.and_then(|number| self.chip.queues.qps.get_mut(&number)) {
            qp.fail_next_send = Some(syndrome);
        }
    }

    /// Whether QUERY_DEV_CAP has this flag.
    pub(crate) fn has(&self, flag: u64) -> bool {
        self.config.profile.traits().flags & flag == flag
    }

    /// Whether this is the card on which firmware 2.42.5000 was measured.
    pub(crate) fn is_pro(&self) -> bool {
        self.config.profile == Profile::Cx3Pro
    }

    pub(crate) fn port_index(&self, number: u8) -> Option<usize> {
        usize::from(number)
            .checked_sub(1)
            .filter(|&index| index < self.ports.len())
    }

    /// Whether the firmware and the queues can do anything.
    pub(crate) fn is_working(&self) -> bool {
        self.presence == Presence::Present && !self.chip.dead
    }

    /// Without bus mastering, what the card would do unasked is lost, and that breaks no rule.
    pub(crate) fn can_reach_memory(&self) -> bool {
        self.is_working() && self.pci.is_bus_master()
    }

    pub(crate) fn require_bus_master(&self) -> Checked {
        require!(
            self.pci.is_bus_master(),
            BusMaster,
            "the card needs DMA, and bus mastering is off"
        );
        Ok(())
    }

    pub(crate) fn vanish(&mut self, host: &mut dyn Host) {
        let now = host.now();
        self.wipe(host, now);
        self.presence = Presence::Gone;
    }

    fn die(&mut self, host: &mut dyn Host) -> Checked {
        let outcome = self.announce_catastrophe(host);
        self.chip.dead = true;
        outcome
    }

    /// Ownership survives: drivers take it before they reset.
    fn wipe(&mut self, host: &mut dyn Host, now: Duration) {
        self.set_line(host, false);
        self.pci = Pci::new(self.config.profile);
        self.chip = Chip::default();
        self.ports.iter_mut().for_each(|port| port.reset(now));
    }
}
