//! What is done about a failed queue pair, and about a failed card.

use connectx::command::Opcode;
use connectx::dump::{Kind, Request};
use connectx::entry::{Syndrome, cqe};
use mlx4_stats::{AdapterCounter, QueueCounter};

use super::command::OUTPUT_BYTES;
use super::{Card, Complaint, print_dump};
use crate::hardware::{ALL_ONES, Registers};
use crate::port::{Failure, RECEIVE_ENTRIES, SEND_ENTRIES};
use crate::{Fault, Platform, Qp, Severity, State};

impl<P: Platform> Card<'_, P> {
    /// Brings a QP back after an error completion, or after an event that said it `has_failed`.
    pub fn recover_from_errors(&mut self, port: u8, qp: Qp, has_failed: bool) -> Result<(), Fault> {
        let Some(failure) = self
            .adapter
            .on_port(port, |port| port.pair(qp)?.failure.take())
        else {
            return if has_failed {
                self.restart_queue_pair(port, qp)
            } else {
                Ok(())
            };
        };
        let syndrome = Syndrome::of(&failure.completion).unwrap_or(Syndrome(0));
        self.complain(Complaint::ErrorCompletion { port, qp, syndrome });
        if self
            .control
            .run
            .watchdog
            .allows_error_dump(port, self.adapter.platform.uptime())
        {
            self.dump_failure(port, qp, &failure);
        }

        // A failed send leaves the receive side working, and flushes the sends behind it.
        self.drain_completions(port);
        let is_flushed = self.adapter.on_port(port, |port| {
            port.pair(qp).is_some_and(|pair| pair.in_flight() == 0)
        });
        if !has_failed
            && is_flushed
            && cqe::IS_SEND.is_set(&failure.completion)
            && self
                .attempt(|card| card.start_sending(port, qp, Opcode::SQERR2RTS_QP))?
                .is_some()
        {
            self.adapter
                .statistics
                .port(port)
                .add(QueueCounter::QueueRestarts, 1);
            return Ok(());
        }
        self.restart_queue_pair(port, qp)
    }

    /// Cancels a QP's sends and makes it anew. If that fails, only a restart of the card is left.
    pub fn restart_queue_pair(&mut self, port: u8, qp: Qp) -> Result<(), Fault> {
        self.adapter
            .statistics
            .port(port)
            .add(QueueCounter::QueueRestarts, 1);
        self.reset_queue_pair(port, qp)?;
        self.start_receiving(port, qp)?;
        self.start_sending(port, qp, Opcode::RTR2RTS_QP)
    }

    #[inline(never)]
    fn dump_failure(&mut self, port: u8, qp: Qp, failure: &Failure) {
        print_dump(
            self.platform(),
            Kind::Cqe,
            failure.completion_address,
            &failure.completion,
        );
        let counter = cqe::WQE_COUNTER.get32(&failure.completion);
        let entry = if cqe::IS_SEND.is_set(&failure.completion) {
            (Kind::Wqe, counter % SEND_ENTRIES)
        } else {
            (Kind::Rq, counter % RECEIVE_ENTRIES)
        };
        for (kind, id) in [entry, (Kind::Qp, qp.number().into())] {
            let mut bytes = [0; OUTPUT_BYTES];
            match self.dump(
                &Request {
                    kind,
                    port,
                    qp: qp.number(),
                    id: id.into(),
                    count: 1,
                },
                &mut bytes,
            ) {
                Ok(extent) => print_dump(
                    self.platform(),
                    kind,
                    extent.address,
                    bytes.get(..extent.length).unwrap_or_default(),
                ),
                Err(error) => self.platform().log(
                    Severity::Notice,
                    format_args!("no {} dump: {error}", kind.name()),
                ),
            }
        }
    }

    /// Looks at the error buffer, which costs one register read and needs no working firmware.
    pub fn check_alive(&self, step: &'static str) -> Result<(), Fault> {
        let buffer = self.control.run.firmware.error_buffer;
        match self.platform().read(buffer.bar, buffer.offset) {
            0 => Ok(()),
            ALL_ONES => Err(Fault::Gone(step)),
            _ => Err(Fault::FirmwareDied(step)),
        }
    }

    /// Gives up on a running card. If a stop has begun, that stop deals with it instead.
    pub fn fail(&mut self, fault: Fault) {
        self.control.fault = Some(fault);
        if !self.adapter.leave_running(State::Failed) {
            return;
        }
        self.control.run.needs_reset = true;
        self.adapter.statistics.add(AdapterCounter::FatalErrors, 1);
        self.close_ports_in_software();
        self.report(fault);
        self.adapter.tracer.request_report();
        self.platform().trace_recorded(false);
        self.platform()
            .log(Severity::Notice, format_args!("restarting the adapter"));
        self.platform().request_restart();
    }
}
