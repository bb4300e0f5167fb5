//! The command register. One command runs at a time, and none after one has failed to finish.

use core::time::Duration;

use connectx::PAGE;
use connectx::command::{self, Command, Opcode, Status};
use connectx::icm::BLOCKS_PER_LIST;
use connectx::mailbox::{self, Arrival};
use connectx::registers::{HCR, HCR_CONTROL, HCR_RESULT};
use ib_mad::Mad;

use super::area::Area;
use super::{Card, Memory};
use crate::hardware::{ALL_ONES, Registers, Shared};
use crate::{Bar, DmaBuffer, Fault, Platform};

const TIMEOUT: Duration = Duration::from_secs(10);
/// How long a command waits for its event before it looks for a lost interrupt or a dead card.
const EVENT_SLICE: Duration = Duration::from_millis(50);

/// The input mailbox is the first page, the output mailbox the second.
pub const MAILBOX_BYTES: usize = 2 * PAGE;
const OUTPUT: usize = PAGE;
/// No input but a page list is longer.
const INPUT_BYTES: usize = 512;
/// No output that the driver reads is longer.
pub const OUTPUT_BYTES: usize = 256;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Completion {
    #[default]
    Polled,
    /// By an event, for which only an interrupt counts.
    InterruptTest,
    Event,
}

#[derive(Default)]
pub struct Channel {
    pub completion: Completion,
    toggle: bool,
    token: u16,
}

/// Calls `check` until it has an answer: at first spinning, as most commands take microseconds,
/// then sleeping ever longer. The last call is made after `limit` is over.
pub fn poll<R>(
    platform: &impl Platform,
    limit: Duration,
    mut check: impl FnMut() -> Option<R>,
) -> Option<R> {
    const SPINS: u32 = 8;
    let deadline = platform.uptime().saturating_add(limit);
    for round in 0..u32::MAX {
        let is_late = platform.uptime() >= deadline;
        match check() {
            None if !is_late => {}
            answer => return answer,
        }
        match round.checked_sub(SPINS) {
            None => platform.stall(Duration::from_micros(10)),
            Some(sleeps) => platform.sleep(Duration::from_millis(1 << (sleeps / 4).min(6))),
        }
    }
    None
}

impl<P: Platform> Card<'_, P> {
    /// Runs a command without mailboxes, and returns its immediate result.
    pub fn run(&mut self, command: Command) -> Result<u64, Fault> {
        self.control.fault.map_or(Ok(()), Err)?;
        let began = self.platform().uptime();
        let outcome = self
            .execute(&command)
            .inspect_err(|fault| self.control.fault = Some(*fault));
        // Dropping a bad MAD is the firmware's job, not its failure.
        let failed = !matches!(outcome, Ok((Status::OK | Status::BAD_PACKET, _)));
        let time = self.platform().uptime().saturating_sub(began);
        self.adapter
            .statistics
            .count_command(command.opcode.0, time, failed);
        match outcome? {
            (Status::OK, result) => Ok(result),
            (status, _) => Err(Fault::Refused(command.opcode, status)),
        }
    }

    /// Runs a command with a zeroed input mailbox that `fill` has written to.
    pub fn run_with(
        &mut self,
        command: Command,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), Fault> {
        let mut input = [0; INPUT_BYTES];
        fill(&mut input);
        let mailboxes = self.mailboxes()?;
        mailboxes.copy_in(0, &input);
        self.run(command.input(mailboxes.bus_address())).map(drop)
    }

    /// Runs a command and returns its output mailbox.
    pub fn query(&mut self, command: Command) -> Result<[u8; OUTPUT_BYTES], Fault> {
        let mailboxes = self.mailboxes()?;
        mailboxes.zero(OUTPUT, OUTPUT_BYTES);
        self.run(Command {
            output: mailboxes.bus_address() + OUTPUT as u64,
            ..command
        })?;
        Ok(self.mailboxes()?.array(OUTPUT))
    }

    /// Hands `mad` to the firmware's agents, and replaces it with their reply.
    pub fn run_mad(
        &mut self,
        port: u8,
        arrival: Option<&Arrival>,
        mad: &mut Mad,
    ) -> Result<(), Fault> {
        let mailboxes = self.mailboxes()?;
        mailboxes.copy_in(0, &mad.0);
        mailboxes.zero(Arrival::OFFSET, INPUT_BYTES - Arrival::OFFSET);
        if let Some(arrival) = arrival {
            mailboxes.copy_in(Arrival::OFFSET, &arrival.to_bytes());
        }
        mad.0 = self.query(mailbox::mad_command(port, arrival).input(mailboxes.bus_address()))?;
        Ok(())
    }

    /// Gives the firmware `pages` pages of an area, in as many page lists as it takes.
    pub(super) fn map(
        &mut self,
        opcode: Opcode,
        area: fn(&Memory<P>) -> &Area<P>,
        (first_page, pages): (usize, usize),
        icm_address: Option<u64>,
    ) -> Result<(), Fault> {
        let mut mapped = 0;
        loop {
            let mailboxes = self.mailboxes()?;
            mailboxes.zero(0, PAGE);
            let blocks = area(&self.control.memory).blocks(first_page, pages, icm_address);
            let mut listed = 0;
            for block in blocks
                .skip(mapped)
                .take(BLOCKS_PER_LIST)
                .map(|block| block.to_bytes())
            {
                mailboxes.copy_in(listed * block.len(), &block);
                listed += 1;
            }
            if listed == 0 {
                return Ok(());
            }
            self.run(Command::on(opcode, listed as u32).input(mailboxes.bus_address()))?;
            mapped += listed;
        }
    }

    /// Refused after a timeout, since the firmware may yet read or write them.
    fn mailboxes(&self) -> Result<&P::Dma, Fault> {
        self.control.fault.map_or(Ok(()), Err)?;
        self.control
            .memory
            .mailboxes
            .as_ref()
            .ok_or(Fault::NoMemory("the mailboxes"))
    }

    fn execute(&mut self, command: &Command) -> Result<(Status, u64), Fault> {
        self.wait_until_idle(command.opcode)?;
        let platform = self.platform();
        let channel = &mut self.control.run.channel;
        channel.toggle = !channel.toggle;
        channel.token = channel.token.wrapping_add(1);
        let token = (channel.completion != Completion::Polled).then_some(channel.token);

        let (arguments, go) = command.words(channel.toggle, token);
        for (offset, word) in (HCR..).step_by(4).zip(arguments) {
            platform.write(Bar::Control, offset, word);
        }
        platform.write(Bar::Control, HCR_CONTROL, go);

        if let Some(token) = token {
            return self.wait_for_event(command.opcode, token);
        }
        let status = self.wait_until_idle(command.opcode)?;
        let result = |offset| u64::from(platform.read(Bar::Control, HCR_RESULT + offset));
        Ok((
            status,
            if command.opcode.has_result() {
                result(0) << 32 | result(4)
            } else {
                0
            },
        ))
    }

    fn wait_until_idle(&self, opcode: Opcode) -> Result<Status, Fault> {
        let (platform, toggle) = (self.platform(), self.control.run.channel.toggle);
        let check = || match platform.read(Bar::Control, HCR_CONTROL) {
            ALL_ONES => Some(Err(Fault::Gone(opcode.name()))),
            control => command::finished(control, toggle).map(Ok),
        };
        poll(platform, TIMEOUT, check).unwrap_or(Err(Fault::Timeout(opcode)))
    }

    fn wait_for_event(&mut self, opcode: Opcode, token: u16) -> Result<(Status, u64), Fault> {
        let (platform, events) = (self.platform(), &self.adapter.events);
        let is_test = self.control.run.channel.completion == Completion::InterruptTest;
        let began = platform.uptime();
        let mut next_look = began.saturating_add(EVENT_SLICE);
        // Counting slices as well as time keeps a stop in the debugger from passing for a timeout.
        let mut looks = 0;
        loop {
            events.wait_for_command(next_look.saturating_sub(platform.uptime()));
            if let Some(outcome) = events.take_outcome(token) {
                return Ok((outcome.status, outcome.result));
            }
            let now = platform.uptime();
            if now < next_look {
                continue;
            }
            next_look = now.saturating_add(EVENT_SLICE);
            looks += 1;
            self.check_alive(opcode.name())?;
            if looks > 8 && now.saturating_sub(began) >= TIMEOUT {
                let lacks_interrupt = is_test && events.waiting().is_some();
                return Err(if lacks_interrupt {
                    Fault::NoInterrupt
                } else {
                    Fault::Timeout(opcode)
                });
            }
            if !is_test {
                self.recover_lost_interrupt();
            }
        }
    }
}
