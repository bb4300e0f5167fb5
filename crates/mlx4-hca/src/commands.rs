//! The command register. One command runs at a time, and none after one has failed to finish.

use core::fmt;
use core::time::Duration;

use connectx::PAGE;
use connectx::command::{self, Command, Header, Opcode, Reply, ReplyChannel, Status};
use connectx::query::Firmware;
use connectx::registers::{HCR, HCR_CONTROL, HCR_RESULT};
use kmdf::Passive;
use kmdf::sync::{SpinLock, WaitLock};
use triomphe::Arc;

use crate::device_owned::DeviceOwned;
use crate::dma::Access;
use crate::eq::EventQueue;
use crate::fault::{Fault, passive};
use crate::function::{ALL_ONES, Function};
use crate::platform::{DmaBuffer, Platform};

/// What the firmware's specification, and Linux, give every command.
const LIMIT_SECONDS: u8 = 60;
/// For the interrupt test, for the register to come free, and while a power-down or a removal
/// waits. Giving up early is safe, because a reset follows.
const SHORT_LIMIT_SECONDS: u8 = 10;
/// How often a waiting command looks for a lost interrupt or a dead card.
const CHECK_PERIOD: Duration = Duration::from_millis(50);

/// The input mailbox is the first page, the output mailbox the second.
const OUTPUT: usize = PAGE;
/// No input but a page list is longer; the firmware reads a list only up to its count.
const INPUT_BYTES: usize = 512;
/// No output that the driver reads is longer.
const OUTPUT_BYTES: usize = 256;

/// How the end of a command is found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Completion {
    Polled,
    /// By an event, for which only an interrupt counts.
    InterruptTest,
    Event,
}

/// Which of the waiting commands runs next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// After those that were asked for earlier.
    Ordinary,
    /// Somebody on the fabric is waiting: it overtakes the ordinary ones.
    Urgent,
}

struct Channel {
    completion: Completion,
    toggle: bool,
    token: u16,
}

/// The way to the firmware. `PASSIVE_LEVEL`.
pub struct Commands<P: Platform> {
    function: Arc<Function<P>>,
    mailboxes: Arc<P::Buffer>,
    /// Ordinary commands queue here, so that at most one of them is ever ahead of an urgent one.
    turnstile: WaitLock<()>,
    channel: WaitLock<Channel>,
    fault: SpinLock<Option<Fault>>,
    /// Set once the firmware runs. Until then its error buffer means nothing.
    pub(crate) firmware: Option<Firmware>,
    pub(crate) events: Option<Arc<EventQueue<P>>>,
}

impl<P: Platform> Commands<P> {
    /// For a card that has just been reset.
    pub(crate) fn new(
        function: &Arc<Function<P>>,
        device_owned: &DeviceOwned<P>,
    ) -> Result<Self, Fault> {
        let no_memory = Fault::NoMemory("the command channel");
        let channel = Channel {
            completion: Completion::Polled,
            toggle: false,
            token: 0,
        };
        Ok(Self {
            function: function.clone(),
            mailboxes: device_owned.allocate(2 * PAGE, "the mailboxes")?,
            turnstile: WaitLock::new(()).ok_or(no_memory)?,
            channel: WaitLock::new(channel).ok_or(no_memory)?,
            fault: SpinLock::new(None),
            firmware: None,
            events: None,
        })
    }

    /// Runs a command, after those that were asked for earlier.
    pub fn run<C: Command>(&self, command: &C) -> Result<C::Reply, Fault> {
        self.run_then(Priority::Ordinary, command, |reply| reply)
    }

    /// Runs a command, and gives its reply to `then` before the next one starts. So a copy of the
    /// firmware's state that `then` updates is never overwritten by an older reply.
    pub fn run_then<C: Command, R>(
        &self,
        priority: Priority,
        command: &C,
        then: impl FnOnce(C::Reply) -> R,
    ) -> Result<R, Fault> {
        let passive = passive()?;
        let run = |channel: &mut Channel| {
            let mut header = command.header();
            self.fill_mailboxes(command, &mut header)?;
            let result = self.execute(&passive, channel, &header, C::Reply::CHANNEL)?;
            let mut copied = Ok(());
            let reply = C::Reply::read(result, |offset, bytes| {
                copied = self.mailboxes.read(OUTPUT + offset, bytes)
            });
            copied.map(|()| then(reply))
        };
        self.in_turn(priority, || self.channel.with(&passive, run))
    }

    /// Runs `work` once it is the turn of a command of this priority, and keeps ordinary commands
    /// waiting meanwhile. The commands of `work` itself must be urgent.
    #[inline(always)]
    pub fn in_turn<R>(
        &self,
        priority: Priority,
        work: impl FnOnce() -> Result<R, Fault>,
    ) -> Result<R, Fault> {
        match priority {
            Priority::Urgent => work(),
            Priority::Ordinary => self.turnstile.with(&passive()?, |()| work()),
        }
    }

    /// The fault that has ended all commands, if one has. Up to `DISPATCH_LEVEL`.
    pub fn fault(&self) -> Option<Fault> {
        self.fault.with(|fault| *fault)
    }

    /// Refuses every later command with `fault`, unless an earlier one has. Up to `DISPATCH_LEVEL`.
    pub fn fail(&self, fault: Fault) {
        self.fault.with(|latched| _ = latched.get_or_insert(fault));
    }

    /// Looks at the error buffer, which costs one register read and needs no working firmware.
    pub fn check_alive(&self, step: &'static str) -> Result<(), Fault> {
        match self
            .firmware
            .map(|firmware| self.function.read(firmware.error_buffer))
        {
            None | Some(0) => Ok(()),
            Some(ALL_ONES) => Err(Fault::Gone(step)),
            Some(_) => Err(Fault::FirmwareDied(step)),
        }
    }

    /// Reports a fault that ends this run, with the error buffer if the firmware has died.
    pub fn report(&self, fault: Fault) {
        const WORDS_PER_LINE: usize = 4;
        const MAX_WORDS: usize = 64;
        self.function.sink.step_failed(fault);
        let (Fault::FirmwareDied(_), Some(firmware)) = (fault, self.firmware) else {
            return;
        };
        let words = firmware.error_words.min(MAX_WORDS);
        for first in (0..words).step_by(WORDS_PER_LINE) {
            let line = fmt::from_fn(|f| {
                (first..words.min(first + WORDS_PER_LINE)).try_for_each(|word| {
                    write!(
                        f,
                        " {:08x}",
                        self.function.read(firmware.error_buffer.word(word))
                    )
                })
            });
            self.function
                .sink
                .notice(format_args!("error buffer[{first:02x}]:{line}"));
        }
    }

    pub(crate) fn complete_by(&self, completion: Completion) -> Result<(), Fault> {
        self.channel
            .with(&passive()?, |channel| channel.completion = completion);
        Ok(())
    }

    fn fill_mailboxes<C: Command>(&self, command: &C, header: &mut Header) -> Result<(), Fault> {
        // After a timeout the firmware may yet read or write them.
        self.fault().map_or(Ok(()), Err)?;
        let mut written = None;
        command.write_mailbox(&mut |offset, bytes| {
            let so_far = written.unwrap_or_else(|| self.mailboxes.zero(0, INPUT_BYTES));
            written = Some(so_far.and_then(|()| self.mailboxes.write(offset, bytes)));
        });
        if written.transpose()?.is_some() {
            header.input = self.mailboxes.bus_address();
        }
        if C::Reply::CHANNEL == ReplyChannel::Mailbox {
            self.mailboxes.zero(OUTPUT, OUTPUT_BYTES)?;
            header.output = self.mailboxes.bus_address() + OUTPUT as u64;
        }
        Ok(())
    }

    #[inline(never)]
    fn execute(
        &self,
        passive: &Passive,
        channel: &mut Channel,
        header: &Header,
        reply: ReplyChannel,
    ) -> Result<u64, Fault> {
        let platform = &self.function.platform;
        let began = platform.uptime();
        let outcome = self
            .post_and_wait(passive, channel, header, reply)
            .inspect_err(|fault| self.fail(*fault));
        // Dropping a bad MAD is the firmware's job, not its failure.
        let has_failed = !matches!(outcome, Ok((Status::OK | Status::BAD_PACKET, _)));
        self.function.sink.command_ended(
            header.opcode,
            platform.uptime().saturating_sub(began),
            has_failed,
        );
        match outcome? {
            (Status::OK, result) => Ok(result),
            (status, _) => Err(Fault::Refused(header.opcode, status)),
        }
    }

    fn post_and_wait(
        &self,
        passive: &Passive,
        channel: &mut Channel,
        header: &Header,
        reply: ReplyChannel,
    ) -> Result<(Status, u64), Fault> {
        self.wait_until_idle(passive, header.opcode, channel.toggle, SHORT_LIMIT_SECONDS)?;
        channel.toggle = !channel.toggle;
        channel.token = channel.token.wrapping_add(1);
        let events = self
            .events
            .as_ref()
            .filter(|_| channel.completion != Completion::Polled);
        let (arguments, control) = header.words(channel.toggle, events.map(|_| channel.token));
        for (index, word) in arguments.into_iter().enumerate() {
            self.function.write(HCR.word(index), word);
        }
        self.function.write(HCR_CONTROL, control);

        if let Some(events) = events {
            return self.wait_for_event(passive, events, header.opcode, channel);
        }
        let status = self.wait_until_idle(passive, header.opcode, channel.toggle, LIMIT_SECONDS)?;
        let half = |index| u64::from(self.function.read(HCR_RESULT.word(index)));
        Ok((
            status,
            if reply == ReplyChannel::Immediate {
                half(0) << 32 | half(1)
            } else {
                0
            },
        ))
    }

    fn wait_until_idle(
        &self,
        passive: &Passive,
        opcode: Opcode,
        toggle: bool,
        seconds: u8,
    ) -> Result<Status, Fault> {
        self.function
            .poll(passive, |waited| match self.function.read(HCR_CONTROL) {
                ALL_ONES => Some(Err(Fault::Gone(opcode.name()))),
                control => match command::finished(control, toggle) {
                    Some(status) => Some(Ok(status)),
                    None if waited < CHECK_PERIOD => None,
                    None => self
                        .check_alive(opcode.name())
                        .and(self.check_time(opcode, waited, seconds))
                        .err()
                        .map(Err),
                },
            })
    }

    fn wait_for_event(
        &self,
        passive: &Passive,
        events: &EventQueue<P>,
        opcode: Opcode,
        channel: &Channel,
    ) -> Result<(Status, u64), Fault> {
        /// Counting checks as well as time keeps a stop in the debugger from passing for a timeout.
        const FEWEST_CHECKS: u32 = 8;
        let platform = &self.function.platform;
        let is_test = channel.completion == Completion::InterruptTest;
        let began = platform.uptime();
        let (mut next_check, mut checks) = (began.saturating_add(CHECK_PERIOD), 0);
        loop {
            if let Some(end) = events.wait_for_command(
                passive,
                channel.token,
                next_check.saturating_sub(platform.uptime()),
            ) {
                return Ok((end.status, end.result));
            }
            let now = platform.uptime();
            if now < next_check {
                continue;
            }
            (next_check, checks) = (now.saturating_add(CHECK_PERIOD), checks + 1);
            let unannounced = events.find_command(channel.token);
            if let Some(end) = unannounced.filter(|_| !is_test) {
                return Ok((end.status, end.result));
            }
            self.check_alive(opcode.name())?;
            if checks > FEWEST_CHECKS {
                let seconds = if is_test {
                    SHORT_LIMIT_SECONDS
                } else {
                    LIMIT_SECONDS
                };
                self.check_time(opcode, now.saturating_sub(began), seconds)
                    .map_err(|timeout| unannounced.map_or(timeout, |_| Fault::NoInterrupt))?;
            }
        }
    }

    fn check_time(&self, opcode: Opcode, waited: Duration, seconds: u8) -> Result<(), Fault> {
        let seconds = if self.function.is_leaving() {
            SHORT_LIMIT_SECONDS
        } else {
            seconds
        };
        if waited.as_secs() < seconds.into() {
            Ok(())
        } else {
            Err(Fault::Timeout(opcode, seconds))
        }
    }
}
