//! The commands that move an existing QP from state to state.

use std::time::Duration;

use super::{
    eq::event,
    qp::{MESSAGE_LIMITS, PKEY_INDEX, QKEY, SEND_PSN, State, require_pkey_index},
};
use crate::{Card, Host, Opcode, be::get32, rule::Checked};

const SEND_QUEUE_DRAINED: u8 = 0x03;
const QP_CATASTROPHE: u8 = 0x05;

const COUNTER_INDEX: usize = 0x1c;
const SCHEDULE_QUEUE: usize = 0x38;
/// Bits of the optional-parameter mask.
const SET_PKEY_INDEX: u32 = 1 << 4;
const SET_QKEY: u32 = 1 << 5;
const SET_PATH: u32 = 1 << 7 | 1 << 16;
/// In RTS2SQD's modifier.
const WANTS_EVENT: u32 = 1 << 31;

const FIRST_RECORD_POLL: Duration = Duration::from_micros(100);
const LAST_RECORD_POLL: Duration = Duration::from_secs(2);

/// A receive has no doorbell, so the card polls the records of QPs in error: whenever it is
/// touched, and at growing intervals after a QP has failed.
#[derive(Clone, Copy)]
pub struct RecordPoll {
    pub due: Duration,
    interval: Duration,
}

impl Card {
    pub(crate) fn modify_qp(
        &mut self,
        host: &mut dyn Host,
        opcode: Opcode,
        modifier: u32,
        mailbox: &[u8],
    ) -> Checked {
        let number = modifier & !WANTS_EVENT;
        let (optional, given) = (get32(mailbox, 0), &mailbox[8..]);
        // The states, and the bytes of the context that the transition always takes.
        let (from, to, required): (_, _, &[_]) = match opcode {
            Opcode::INIT2INIT_QP => (State::Init, State::Init, &[]),
            Opcode::INIT2RTR_QP => (
                State::Init,
                State::Rtr,
                &[
                    (MESSAGE_LIMITS, 1),
                    (COUNTER_INDEX, 1),
                    (SCHEDULE_QUEUE, 1),
                    (0x94, 4),
                ],
            ),
            Opcode::RTR2RTS_QP => (State::Rtr, State::Rts, &[(0x70, 4), (SEND_PSN, 4)]),
            Opcode::RTS2RTS_QP => (State::Rts, State::Rts, &[]),
            Opcode::RTS2SQD_QP => (State::Rts, State::Drained, &[]),
            Opcode::SQD2SQD_QP => (State::Drained, State::Drained, &[]),
            Opcode::SQD2RTS_QP => (State::Drained, State::Rts, &[]),
            _ => (State::SendError, State::Rts, &[]),
        };
        let state = self.live_qp(number)?.state;
        require!(state == from, QpState, "QP {number:#x} is in {state:?}");
        require!(
            to != State::Rts || optional & (SET_PKEY_INDEX | SET_PATH) == 0,
            QpContext,
            "mask {optional:#x} changes the P_Key index or the path on the way to RTS"
        );
        if optional & SET_PKEY_INDEX != 0 {
            require_pkey_index(given)?;
        }
        if opcode == Opcode::INIT2RTR_QP {
            self.live_qp(number)?.port = self.scheduled_port(number, given)?;
        }
        let chosen = [(SET_PKEY_INDEX, (PKEY_INDEX, 1)), (SET_QKEY, (QKEY, 4))]
            .into_iter()
            .filter_map(|(bit, bytes)| (optional & bit != 0).then_some(bytes));
        let qp = self.live_qp(number)?;
        for (offset, length) in chosen.chain(required.iter().copied()) {
            qp.context[offset..][..length].copy_from_slice(&given[offset..][..length]);
        }
        qp.state = to;
        match opcode {
            Opcode::RTS2SQD_QP if modifier & WANTS_EVENT != 0 => {
                self.announce(host, event(SEND_QUEUE_DRAINED, number))
            }
            Opcode::SQD2RTS_QP => self.take_sends_unasked(host, number),
            _ => Ok(()),
        }
    }

    /// The schedule queue is a context's only mention of the port.
    fn scheduled_port(&self, number: u32, given: &[u8]) -> Checked<usize> {
        let (qp, schedule) = (&self.chip.queues.qps[&number], given[SCHEDULE_QUEUE]);
        let port = match qp.special {
            Some(_) => qp.port,
            None => self.infiniband_port(u32::from(schedule >> 6 & 1) + 1)?,
        };
        let expected = if qp.special == Some(0) { 0x3f } else { 0x83 } | (port as u8) << 6;
        require!(
            schedule == expected,
            ScheduleQueue,
            "QP {number:#x} of port {} has {schedule:#04x}, not {expected:#04x}",
            port + 1
        );
        let mtu = given[MESSAGE_LIMITS] >> 5;
        require!((1..=5).contains(&mtu), QpContext, "MTU code {mtu}");
        Ok(port)
    }

    pub(crate) fn reset_qp(&mut self, number: u32) -> Checked {
        self.require_qp_entries(number)?;
        self.require_own_tag(number)?;
        self.chip.queues.qps.remove(&number);
        Ok(())
    }

    /// Puts a QP in the error state, which completes everything posted as flushed.
    pub(crate) fn fail_qp(&mut self, host: &mut dyn Host, number: u32) -> Checked {
        self.live_qp(number)?.state = State::Error;
        self.chip.queues.record_poll = Some(RecordPoll {
            due: host.now() + FIRST_RECORD_POLL,
            interval: FIRST_RECORD_POLL,
        });
        self.chip.queues.any_qp_failed = true;
        self.take_sends_unasked(host, number)?;
        self.flush_receives(host, number)
    }

    /// The card fails a QP by itself, and says so with an event.
    pub(crate) fn break_qp(&mut self, host: &mut dyn Host, number: u32) -> Checked {
        let qp = self.chip.queues.qps.get(&number);
        if qp.is_none_or(|qp| qp.state == State::Error) || !self.can_reach_memory() {
            return Ok(());
        }
        self.announce(host, event(QP_CATASTROPHE, number))?;
        self.fail_qp(host, number)
    }

    pub(crate) fn advance_record_poll(&mut self, now: Duration) {
        let poll = &mut self.chip.queues.record_poll;
        if let Some(RecordPoll { due, interval }) = poll.take_if(|poll| poll.due <= now) {
            *poll = (interval < LAST_RECORD_POLL).then_some(RecordPoll {
                due: due + interval,
                interval: 2 * interval,
            });
        }
    }

    /// Flushes the receives that were posted to a QP after it had failed.
    pub(crate) fn flush_late_receives(&mut self, host: &mut dyn Host) -> Checked {
        if !self.chip.queues.any_qp_failed || !self.can_reach_memory() {
            return Ok(());
        }
        let failed = self.qps_in(State::Error);
        if failed.is_empty() {
            self.chip.queues.any_qp_failed = false;
            self.chip.queues.record_poll = None;
        }
        failed
            .into_iter()
            .try_for_each(|number| self.flush_receives(host, number))
    }
}
