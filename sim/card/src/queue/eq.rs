//! Event queues, and the events that go into them.

use std::time::Duration;

use super::{
    Context, context_of, find,
    ring::{Entry, Ring},
};
use crate::{
    Card, Command, Host,
    be::{field, put16, put32, put64},
    icm::Kind,
    pci::VECTORS,
    port::Change,
    profile::flag,
    rule::Checked,
};

pub const COMPLETION: u8 = 0x00;
pub const CQ_ERROR: u8 = 0x04;
const CATASTROPHE: u8 = 0x08;
const PORT_CHANGE: u8 = 0x09;
const COMMAND_DONE: u8 = 0x0a;
const PORT_MANAGEMENT: u8 = 0x1d;

const ARMED: u8 = 0x9;
const FIRED: u8 = 0xa;
const ALWAYS_ARMED: u8 = 0xb;

/// How long an EQE lags an interrupt that overtook it.
const LAG: Duration = Duration::from_micros(5);
const STORM_INTERVAL: Duration = Duration::from_millis(1);

pub struct Eq {
    context: Context,
    pub ring: Ring,
    vector: u16,
    state: u8,
    /// An entry whose interrupt has gone ahead, and when it will be written.
    late: Option<(Entry, Duration)>,
}

impl Eq {
    pub fn query(&self) -> Context {
        let mut context = self.context;
        self.ring.describe(&mut context, 0, self.state);
        context
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.late.map(|(_, time)| time)
    }

    /// The count that the next new entry will have.
    pub fn next_count(&self) -> u32 {
        self.ring.produced.wrapping_add(self.late.is_some().into())
    }

    fn write_late_entry(&mut self, host: &mut dyn Host) -> Checked {
        self.late
            .take()
            .map_or(Ok(()), |(entry, _)| self.ring.push(host, entry))
    }

    /// Uses up the arming, if there is one.
    fn fires(&mut self) -> bool {
        let armed = self.state != FIRED;
        if self.state == ARMED {
            self.state = FIRED;
        }
        armed
    }
}

pub struct Storm {
    event_type: u8,
    left: u32,
    next: Duration,
}

impl Storm {
    pub fn new(event_type: u8, count: u32, next: Duration) -> Option<Self> {
        (count > 0).then_some(Self {
            event_type,
            left: count,
            next,
        })
    }

    pub fn deadline(&self) -> Duration {
        self.next
    }
}

/// An entry of a type whose first word of payload is `word`.
pub fn event(event_type: u8, word: u32) -> Entry {
    let mut entry = Entry::default();
    entry[1] = event_type;
    put32(&mut entry, 4, word);
    entry
}

fn port_change(port: u8, active: bool) -> Entry {
    let mut entry = event(PORT_CHANGE, 0);
    entry[3] = if active { 4 } else { 1 };
    entry[0x0c] = port << 4;
    entry
}

impl Card {
    pub(crate) fn create_eq(
        &mut self,
        host: &mut dyn Host,
        number: u32,
        mailbox: &[u8],
    ) -> Checked {
        self.require_new(Kind::Eq, number, self.chip.queues.eqs.contains_key(&number))?;
        let (state, vector) = (
            field(mailbox, 0, 11, 8) as u8,
            field(mailbox, 0x14, 9, 0) as u16,
        );
        require!(
            u64::from(number) < self.function_eqs(),
            IndexRange,
            "EQ {number} is another function's"
        );
        require!(
            (ARMED..=ALWAYS_ARMED).contains(&state),
            CommandParameter,
            "EQ state {state:#x}"
        );
        require!(
            usize::from(vector) < VECTORS,
            Interrupt,
            "the card has no MSI-X vector {vector}"
        );
        let ring = self.create_ring(host, Kind::Eq, mailbox, false)?;
        self.chip.queues.eqs.insert(
            number,
            Eq {
                context: context_of(mailbox),
                ring,
                vector,
                state,
                late: None,
            },
        );
        Ok(())
    }

    pub(crate) fn map_events(&mut self, modifier: u32, mask: u64) -> Checked {
        let (unmap, number) = (modifier >> 31 != 0, modifier & 0x7fff_ffff);
        let queues = &mut self.chip.queues;
        find(&mut queues.eqs, Kind::Eq, number)?;
        for event_type in (0..64).filter(|bit| mask >> bit & 1 != 0) {
            if unmap {
                queues.routes.remove(&event_type);
            } else {
                queues.routes.insert(event_type, number);
            }
        }
        Ok(())
    }

    pub(crate) fn eq_doorbell(&mut self, host: &mut dyn Host, number: u32, value: u32) -> Checked {
        let eq = find(&mut self.chip.queues.eqs, Kind::Eq, number)?;
        eq.ring.consume_to(value)?;
        eq.write_late_entry(host)?;
        if value >> 31 == 0 {
            return Ok(());
        }
        if eq.state == FIRED {
            eq.state = ARMED;
        }
        let vector = eq.vector;
        if eq.ring.waiting() > 0 && eq.fires() {
            self.interrupt(host, vector)
        } else {
            Ok(())
        }
    }

    pub(super) fn push_event(&mut self, host: &mut dyn Host, number: u32, entry: Entry) -> Checked {
        if !self.can_reach_memory() {
            return Ok(());
        }
        let every = u64::from(self.config.early_interrupt_every);
        let overtakes =
            !self.drops_interrupts && (self.statistics.interrupts + 1).is_multiple_of(every);
        let eq = find(&mut self.chip.queues.eqs, Kind::Eq, number)?;
        eq.write_late_entry(host)?;
        require!(
            !eq.ring.is_full(),
            Overflow,
            "EQ {number:#x} has {} entries unconsumed",
            eq.ring.entries
        );
        let (fires, vector) = (eq.fires(), eq.vector);
        if fires && overtakes {
            eq.late = Some((entry, host.now() + LAG));
        } else {
            eq.ring.push(host, entry)?;
        }
        if fires {
            self.interrupt(host, vector)
        } else {
            Ok(())
        }
    }

    /// Sends an event to the EQ that its type is mapped to, if any.
    pub(crate) fn announce(&mut self, host: &mut dyn Host, entry: Entry) -> Checked {
        match self.chip.queues.routes.get(&entry[1]) {
            Some(&number) if self.is_working() => self.push_event(host, number, entry),
            _ => Ok(()),
        }
    }

    pub(crate) fn announce_command(
        &mut self,
        host: &mut dyn Host,
        command: &Command,
        status: u8,
        immediate: u64,
    ) -> Checked {
        let mapped = self.chip.queues.routes.contains_key(&COMMAND_DONE);
        require!(
            mapped,
            CommandEvent,
            "{} asked for an event that no EQ takes",
            command.opcode
        );
        let mut entry = event(
            COMMAND_DONE,
            u32::from(command.opcode.0) << 16 | u32::from(command.token),
        );
        put32(&mut entry, 0x08, command.in_mod);
        entry[0x0f] = status;
        put64(&mut entry, 0x10, immediate);
        self.announce(host, entry)
    }

    pub(crate) fn announce_catastrophe(&mut self, host: &mut dyn Host) -> Checked {
        self.announce(host, event(CATASTROPHE, 0))?;
        self.chip
            .queues
            .eqs
            .values_mut()
            .try_for_each(|eq| eq.write_late_entry(host))
    }

    /// Turns what has happened to the ports into events, and their traps into receives.
    pub(crate) fn announce_port_changes(&mut self, host: &mut dyn Host) -> Checked {
        for index in 0..self.ports.len() {
            let number = index as u8 + 1;
            for change in std::mem::take(&mut self.ports[index].changes) {
                let mut entry = event(PORT_MANAGEMENT, number.into());
                match change {
                    Change::Trap { mad, source_qp } => {
                        self.deliver_trap(host, index, &*mad, source_qp)?;
                        continue;
                    }
                    Change::Down => entry = port_change(number, false),
                    Change::Active => entry = port_change(number, true),
                    _ if !self.has(flag::PORT_MANAGEMENT_EVENTS) => continue,
                    Change::Lanes(_) if !self.is_pro() => continue,
                    Change::Lanes(table) => {
                        entry[3] = 0x17;
                        entry[0x08..0x10].copy_from_slice(&table);
                    }
                    Change::Guids { block } => {
                        entry[3] = 0x14;
                        put32(&mut entry, 0x08, block / 4);
                        put32(&mut entry, 0x0c, 0xff << (8 * (block % 4)));
                    }
                    Change::Info { attributes } => {
                        let port = &self.ports[index];
                        entry[3] = 0x15;
                        put16(&mut entry, 0x08, port.status().sm_lid);
                        put16(&mut entry, 0x0a, port.status().lid);
                        put32(&mut entry, 0x0c, attributes);
                        entry[0x13] = port.sm_sl();
                        put64(&mut entry, 0x14, port.gid_prefix());
                    }
                    Change::PKeys { block } => {
                        entry[3] = 0x16;
                        put32(&mut entry, 0x08, block);
                        put32(&mut entry, 0x0c, u32::MAX);
                    }
                }
                self.announce(host, entry)?;
            }
        }
        Ok(())
    }

    pub(crate) fn write_due_events(&mut self, host: &mut dyn Host, now: Duration) -> Checked {
        let queues = &mut self.chip.queues;
        if !self.pci.is_bus_master() {
            queues.eqs.values_mut().for_each(|eq| eq.late = None);
        }
        for eq in queues
            .eqs
            .values_mut()
            .filter(|eq| eq.deadline().is_some_and(|time| time <= now))
        {
            eq.write_late_entry(host)?;
        }
        let Some(Storm {
            event_type,
            left,
            next,
        }) = queues.storm.take_if(|storm| storm.next <= now)
        else {
            return Ok(());
        };
        queues.storm = Storm::new(event_type, left - 1, next + STORM_INTERVAL);
        let eq = queues
            .routes
            .get(&event_type)
            .and_then(|number| queues.eqs.get(number));
        if eq.is_none_or(|eq| eq.ring.waiting() >= eq.ring.entries / 2) {
            return Ok(());
        }
        let entry = match event_type {
            PORT_CHANGE => port_change(1, self.ports[0].state == crate::PortState::Active),
            PORT_MANAGEMENT => {
                let mut entry = event(PORT_MANAGEMENT, 1);
                entry[3] = 0x16;
                entry
            }
            _ => event(event_type, 0),
        };
        self.announce(host, entry)
    }
}
