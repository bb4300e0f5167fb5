//! Things that go wrong, or happen around the card, when a test says so.

use std::{str::FromStr, time::Duration};

use crate::{Counter, Opcode, Speed};

/// Something that happens to the card. Ports are numbered from 1; a port that the card lacks is
/// ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the variants' descriptions cover their fields")]
pub enum Event {
    /// The cable is pulled.
    LinkDown { port: u8 },
    /// The cable is plugged in. The link trains to Init, for which there is no event.
    LinkUp { port: u8 },
    /// The most that the cable and the far end allow from now on, resets included. The port trains
    /// to the lesser of that and what it has enabled; a link that is up trains again if that differs.
    Partner { port: u8, lanes: u8, speed: Speed },
    /// Stands in for a subnet manager: gives the port these LIDs and makes it Active.
    Activate { port: u8, lid: u16, sm_lid: u16 },
    /// Stands in for a subnet manager: writes one entry of the P_Key table.
    SetPKey { port: u8, index: u8, key: u16 },
    /// Stands in for a subnet manager: sets the M_Key and its protection level, 0 to 3.
    SetMKey { port: u8, key: u64, protection: u8 },
    /// Stands in for a subnet manager: asks the port's clients to register again. Only a
    /// ConnectX-3 has an event for it.
    Reregister { port: u8 },
    /// The firmware hands the host a trap to forward, as a receive on QP 0 or 1 from LID 0 and
    /// `source_qp`. On QP0 it is trap 144, and on QP1 a performance management trap.
    Trap { port: u8, qp: u8, source_qp: u32 },
    /// On behalf of a BMC, the firmware asks the driver to attach one of its QPs to the Ethernet
    /// address 01:00:5e:00:00:`group`, or to detach it. See
    /// [`Card::bmc_receives`](crate::Card::bmc_receives).
    BmcRequest { port: u8, group: u8, join: bool },
    /// A write to this CQ fails: it raises an error event and takes no more completions. Each QP
    /// that then has one for it fails too, as with [`Self::QpError`].
    CqError { cqn: u32 },
    /// This QP goes to the error state, flushes its work and raises event 0x05.
    QpError { qpn: u32 },
    /// The next send on this UD QP fails, leaving it in send-queue error.
    FailNextDatagram { qpn: u32, syndrome: u8 },
    /// The firmware dies until the next reset: the error buffer fills, and nothing else answers.
    Fatal,
    /// While true, interrupts are lost. EQEs are still written.
    DropInterrupts(bool),
    /// Every send queue stops, until its QP has been through the reset state.
    StallSends,
    /// The next send on the port's QP 0 or 1 fails, leaving the QP in send-queue error.
    FailNextSend { port: u8, qp: u8, syndrome: u8 },
    /// `count` asynchronous events of one type, a millisecond apart. Those that come while the type
    /// is unmapped or the EQ is nearly full are not written.
    Storm { event_type: u8, count: u32 },
    /// Adds `bytes` / 4 to the transmit data counter.
    Traffic { port: u8, bytes: u64 },
    /// From now on the port sends and receives this much, in packets of 2048 bytes; 0 stops it.
    SteadyTraffic { port: u8, bytes_per_second: u64 },
    /// Adds to any counter.
    Count {
        port: u8,
        counter: Counter,
        amount: u64,
    },
    /// Clears both counter attributes, as a remote manager would.
    ClearCounters { port: u8 },
    /// The card is pulled out: reads return ones, and writes, DMA and interrupts stop.
    SurpriseRemove,
    /// Power goes and comes back: all state is lost, config space and ownership too. It also puts
    /// back a card that was removed or has vanished. Follow it with [`Card::assign`](crate::Card::assign).
    PowerLoss,
    /// Someone else takes the ownership semaphore, or gives it back.
    ForeignOwner(bool),
    /// A flash update takes its semaphore, or gives it back. On a ConnectX-3 Pro, RUN_FW hangs if
    /// anyone has taken it since the reset.
    FlashUpdate(bool),
}

/// Makes commands go wrong. The text form is `cmd=NAME:status=N`, `cmd=NAME:delay=SECONDS`,
/// `cmd=NAME:hang` or `cmd=NAME:vanish`, where `NAME` may also be `#N` for the Nth command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CommandFault {
    /// Which commands.
    pub trigger: Trigger,
    /// What happens to them.
    pub effect: Effect,
}

/// Picks the commands of a [`CommandFault`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// Every command with this opcode.
    Every(Opcode),
    /// The next command with this opcode.
    Next(Opcode),
    /// The Nth command, from 1, after the fault was added.
    Nth(u64),
}

/// What a [`CommandFault`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// The command does nothing and ends with this status.
    Status(u8),
    /// The command never ends, nor does any after it, until a reset.
    Hang,
    /// As [`Event::SurpriseRemove`].
    Vanish,
    /// The command works, but takes this long.
    Delay(Duration),
    /// The command works, but this byte of its output mailbox is wrong.
    Corrupt {
        /// Which byte.
        offset: u16,
        /// What it holds instead.
        value: u8,
    },
}

impl FromStr for CommandFault {
    type Err = String;

    fn from_str(spec: &str) -> Result<Self, String> {
        let (name, effect) = spec
            .strip_prefix("cmd=")
            .and_then(|rest| rest.split_once(':'))
            .ok_or_else(|| {
                format!(
                    "{spec:?} is not cmd=NAME: and then status=N, delay=SECONDS, hang or vanish"
                )
            })?;
        let trigger = match name.strip_prefix('#') {
            None => Trigger::Every(name.parse()?),
            Some(count) => match count.parse() {
                Ok(count @ 1..) => Trigger::Nth(count),
                _ => {
                    return Err(format!(
                        "{count:?} is not a command's position, counted from 1"
                    ));
                }
            },
        };
        let effect = match (effect, effect.split_once('=')) {
            ("hang", _) => Effect::Hang,
            ("vanish", _) => Effect::Vanish,
            (_, Some(("status", status))) => Effect::Status(parse_status(status)?),
            (_, Some(("delay", seconds))) => Effect::Delay(parse_delay(seconds)?),
            _ => {
                return Err(format!(
                    "unknown effect {effect:?}: expected status=N, delay=SECONDS, hang or vanish"
                ));
            }
        };
        Ok(Self { trigger, effect })
    }
}

fn parse_delay(text: &str) -> Result<Duration, String> {
    let seconds = text
        .parse()
        .ok()
        .filter(|seconds| (0.0..=3600.0).contains(seconds));
    seconds
        .map(Duration::from_secs_f64)
        .ok_or_else(|| format!("{text:?} is not a delay from 0 to 3600 seconds"))
}

fn parse_status(text: &str) -> Result<u8, String> {
    let parsed = match text.to_ascii_lowercase().strip_prefix("0x") {
        Some(hex) => u8::from_str_radix(hex, 16),
        None => text.parse(),
    };
    parsed
        .ok()
        .filter(|&status| status != 0)
        .ok_or_else(|| format!("{text:?} is not a failure status from 1 to 255"))
}

/// The faults that wait for their command.
#[derive(Default)]
pub(crate) struct Faults(Vec<CommandFault>);

impl Faults {
    pub fn add(&mut self, fault: CommandFault) {
        self.0.push(fault);
    }

    /// Counts a command, and says what is to happen to it.
    pub fn effect_on(&mut self, opcode: Opcode) -> Option<Effect> {
        let mut effect = None;
        self.0.retain_mut(|fault| {
            let (hit, spent) = match &mut fault.trigger {
                Trigger::Every(wanted) => (*wanted == opcode, false),
                Trigger::Next(wanted) => (*wanted == opcode, *wanted == opcode),
                Trigger::Nth(left) => {
                    *left = left.saturating_sub(1);
                    (*left == 0, *left == 0)
                }
            };
            if hit {
                effect.get_or_insert(fault.effect);
            }
            !spent
        });
        effect
    }
}
