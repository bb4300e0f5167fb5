//! Messages to the debugger and the event log.

use core::fmt;
use core::time::Duration;

use connectx::dump::{self, Kind};
use connectx::entry::{EventType, Syndrome};

use super::Card;
use crate::hardware::Registers;
use crate::{Fault, Platform, Qp, Severity};

/// Something wrong that the adapter lives with, and that may happen again and again.
#[derive(Clone, Copy, PartialEq, thiserror::Error, Debug)]
pub enum Complaint {
    #[error(transparent)]
    Fault(Fault),
    #[error("the card reported event {0}")]
    Event(EventType),
    #[error("an interrupt was lost; its events have been handled")]
    LostInterrupt,
    #[error("port {port} QP{}: no send has completed for 30 s; restarting the queue", qp.number())]
    Stalled { port: u8, qp: Qp },
    #[error("port {port} QP{}: error completion: {} ({:#04x})", qp.number(), syndrome.name(), syndrome.0)]
    ErrorCompletion {
        port: u8,
        qp: Qp,
        syndrome: Syndrome,
    },
}

impl<P: Platform> Card<'_, P> {
    /// Logs a fault that ends a start, a stop or the adapter's run.
    pub fn report(&self, fault: Fault) {
        self.log_with_version(&fault);
        if let Fault::FirmwareDied(_) = fault {
            self.print_error_buffer();
        }
    }

    /// Logs the first of a kind; repeats are counted and summed up once a minute.
    pub fn complain(&mut self, complaint: Complaint) {
        if !self
            .control
            .complaints
            .admit(complaint, self.adapter.platform.uptime())
        {
            return;
        }
        match complaint {
            Complaint::Fault(fault) => self.log_with_version(&fault),
            _ => self
                .platform()
                .log(Severity::Notice, format_args!("{complaint}")),
        }
    }

    pub fn summarize_complaints(&mut self, now: Duration) {
        let platform = self.platform();
        self.control.complaints.summarize(now, |complaint, count| {
            platform.log(
                Severity::Notice,
                format_args!("repeated {count} times: {complaint}"),
            );
        });
    }

    /// Turns the failure of a step that the adapter can do without into a complaint and `None`.
    pub fn tolerate<T>(&mut self, result: Result<T, Fault>) -> Result<Option<T>, Fault> {
        match result {
            Err(fault) if !fault.is_fatal() => {
                self.complain(Complaint::Fault(fault));
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    /// Runs a step that the adapter can do without.
    pub fn attempt<T>(
        &mut self,
        step: impl FnOnce(&mut Self) -> Result<T, Fault>,
    ) -> Result<Option<T>, Fault> {
        let result = step(self);
        self.tolerate(result)
    }

    fn log_with_version(&self, what: &dyn fmt::Display) {
        self.platform().log(
            Severity::Failure,
            format_args!("{what}; firmware {}", self.control.version),
        );
    }

    fn print_error_buffer(&self) {
        const WORDS_PER_LINE: usize = 4;
        const MAX_WORDS: usize = 64;
        let (platform, firmware) = (self.platform(), &self.control.run.firmware);
        let (buffer, words) = (firmware.error_buffer, firmware.error_words.min(MAX_WORDS));
        for first in (0..words).step_by(WORDS_PER_LINE) {
            let line = fmt::from_fn(|f| {
                (first..words.min(first + WORDS_PER_LINE)).try_for_each(|word| {
                    write!(
                        f,
                        " {:08x}",
                        platform.read(buffer.bar, buffer.offset + 4 * word)
                    )
                })
            });
            platform.log(
                Severity::Notice,
                format_args!("error buffer[{first:02x}]:{line}"),
            );
        }
    }
}

/// Prints an object as rows of hex, then field by field.
pub fn print_dump(platform: &impl Platform, kind: Kind, address: u64, bytes: &[u8]) {
    let name = kind.name();
    for row in dump::rows(address, bytes) {
        platform.log(Severity::Notice, format_args!("{name} {row}"));
    }
    dump::decode(kind, bytes, &mut |value| {
        platform.log(Severity::Notice, format_args!("{name} {value}"))
    });
}
