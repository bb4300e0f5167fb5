//! The command register: posting, the time that a command takes, and its completion.

use std::{collections::VecDeque, ops::Range, time::Duration};

use super::{Outcome, Output, Refusal, status};
use crate::{
    Activity, Card, Command, Effect, Host, Opcode,
    be::bits,
    dma::{PAGE, overlap, span},
    rule::{Checked, report},
};

pub const LOG_OUTSTANDING: u8 = 4;

const CONTROL: usize = 6;
const GO: u32 = 1 << 23;
const BY_EVENT: u32 = 1 << 22;
const TOGGLE: u32 = 1 << 21;
/// What a real card's control word held after a reset.
const JUNK: u32 = 0x2645_1463;
/// For this long after a post, the control word still reads as it did before.
const STALE_TIME: Duration = Duration::from_micros(2);

struct Posted {
    command: Command,
    effect: Option<Effect>,
    had_bus_master: bool,
    /// `None` if it hangs, or waits behind one that does.
    done_at: Option<Duration>,
}

pub struct Hcr {
    words: [u32; 7],
    stale: (u32, Duration),
    /// The firmware works through these in order.
    posted: VecDeque<Posted>,
}

impl Default for Hcr {
    fn default() -> Self {
        Self {
            words: [JUNK; 7],
            stale: (JUNK, Duration::ZERO),
            posted: VecDeque::new(),
        }
    }
}

impl Hcr {
    pub fn read(&self, word: usize, now: Duration) -> u32 {
        let (old_control, until) = self.stale;
        if word == CONTROL && now < until {
            old_control
        } else {
            self.words[word]
        }
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.posted.front()?.done_at
    }

    pub fn holds(&self, range: &Range<u64>) -> Option<&'static str> {
        let mut mailboxes = self
            .posted
            .iter()
            .map(|posted| posted.command.out_param)
            .filter(|&address| address != 0);
        mailboxes
            .any(|address| overlap(&span(address, PAGE), range))
            .then_some("the mailbox of an unfinished command")
    }

    fn command(&self, control: u32) -> Command {
        let double =
            |high: usize| u64::from(self.words[high]) << 32 | u64::from(self.words[high + 1]);
        Command {
            opcode: Opcode(bits(control, 11, 0) as u16),
            op_mod: bits(control, 15, 12) as u8,
            in_mod: self.words[2],
            in_param: double(0),
            out_param: double(3),
            token: (self.words[5] >> 16) as u16,
            by_event: control & BY_EVENT != 0,
        }
    }
}

impl Card {
    pub(crate) fn write_hcr(&mut self, host: &mut dyn Host, word: usize, value: u32) -> Checked {
        let hcr = &mut self.chip.hcr;
        let previous = hcr.words[CONTROL];
        require!(
            previous & GO == 0,
            CommandBusy,
            "word {word} was written while {} runs",
            hcr.command(previous).opcode
        );
        if word != CONTROL {
            hcr.words[word] = value;
            return Ok(());
        }
        if value & GO == 0 {
            return Ok(());
        }
        let command = hcr.command(value);
        let opcode = command.opcode;
        require!(
            (value ^ previous) & TOGGLE != 0,
            CommandToggle,
            "{opcode} repeats toggle {}",
            bits(value, 21, 21)
        );
        require!(
            hcr.posted.len() < 1 << LOG_OUTSTANDING,
            CommandBusy,
            "{opcode} is one outstanding command too many"
        );
        self.statistics.commands += 1;
        let effect = self.faults.effect_on(opcode);
        let takes = match effect {
            Some(Effect::Vanish) => {
                self.vanish(host);
                return Ok(());
            }
            Some(Effect::Hang) => None,
            _ if opcode == Opcode::RUN_FW
                && self.is_pro()
                && (self.chip.flash_touched || self.flash_update) =>
            {
                None
            }
            Some(Effect::Delay(time)) => Some(time),
            _ => Some(self.duration(opcode)),
        };
        let (hcr, now) = (&mut self.chip.hcr, host.now());
        let starts = hcr.posted.back().map_or(Some(now), |last| last.done_at);
        let done_at = starts
            .zip(takes)
            .map(|(starts, takes)| starts.saturating_add(takes));
        hcr.posted.push_back(Posted {
            command,
            effect,
            had_bus_master: self.pci.is_bus_master(),
            done_at,
        });
        // A command that reports by event frees the register as soon as the firmware has taken it.
        if command.by_event && !self.chip.dead {
            hcr.words[CONTROL] = value & !GO;
        } else {
            hcr.words[CONTROL] = value;
            hcr.stale = (previous, now + STALE_TIME);
        }
        Ok(())
    }

    fn duration(&self, opcode: Opcode) -> Duration {
        match opcode {
            Opcode::RUN_FW => self.config.profile.traits().run_fw_time,
            Opcode::INIT_HCA => Duration::from_millis(500),
            Opcode::MAP_FA if self.is_pro() => Duration::from_millis(2),
            Opcode::SW2HW_EQ if self.is_pro() => Duration::from_millis(10),
            Opcode::MAD_IFC => Duration::from_micros(40),
            _ => Duration::from_micros(10),
        }
    }

    pub(crate) fn finish_command(&mut self, host: &mut dyn Host, now: Duration) {
        let due = |posted: &mut Posted| posted.done_at.is_some_and(|time| time <= now);
        let Some(Posted {
            command,
            effect,
            had_bus_master,
            ..
        }) = self.chip.hcr.posted.pop_front_if(due)
        else {
            return;
        };
        // A driver may cut bus mastering under a command that it has given up on.
        let cut_off = had_bus_master && !self.pci.is_bus_master();
        let effect = cut_off
            .then_some(Effect::Status(status::INTERNAL_ERROR))
            .or(effect);
        let mut input = Vec::new();
        let (status, immediate) = match self.run(host, &command, effect, &mut input) {
            Ok(Output::Immediate(value)) => (0, Some(value)),
            Ok(_) => (0, None),
            Err(refusal) => {
                let status = refusal.status();
                if let Refusal::Broken(mut violation) = refusal {
                    violation.detail = format!("{}: {}", command.opcode, violation.detail);
                    host.violation(violation);
                }
                (status, None)
            }
        };
        host.observe(&Activity::Command {
            command,
            input: &input,
            status,
        });
        if command.by_event {
            let outcome = self.announce_command(host, &command, status, immediate.unwrap_or(0));
            report(host, outcome);
        } else {
            let hcr = &mut self.chip.hcr;
            if let Some(value) = immediate {
                hcr.words[3..5].copy_from_slice(&[(value >> 32) as u32, value as u32]);
            }
            hcr.words[CONTROL] = u32::from(status) << 24 | bits(hcr.words[CONTROL], 22, 0);
            hcr.stale.1 = Duration::ZERO;
        }
    }

    fn run(
        &mut self,
        host: &mut dyn Host,
        command: &Command,
        effect: Option<Effect>,
        input: &mut Vec<u8>,
    ) -> Outcome {
        if let Some(Effect::Status(status)) = effect {
            return Err(Refusal::Status(status));
        }
        self.read_mailbox(host, command, input)?;
        let mut output = self.execute(host, command, input)?;
        if let Output::Mailbox(bytes) = &mut output {
            if let Some(Effect::Corrupt { offset, value }) = effect
                && let Some(byte) = bytes.get_mut(usize::from(offset))
            {
                *byte = value;
            }
            self.write_mailbox(host, command, bytes)?;
        }
        Ok(output)
    }
}
