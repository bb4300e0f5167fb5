//! The send queue: ownership, prefetch, and the way of a packet out of the port.

use super::{
    cq::{error_completion, send_completion, syndrome},
    qp::{PREFETCH, Qp, State},
    wqe::{PIECE, Wqe},
};
use crate::{
    Activity, Card, Fate, Host, Packet, Rule, Violation, dma,
    rule::{Checked, report},
    wire::{self, Datagram},
};

const STAMP: u32 = 0xffff_ffff;

impl Qp {
    fn is_posted(&self, host: &mut dyn Host, count: u32) -> Checked<bool> {
        let owner = dma::read_word(host, "a send ring", self.address(&self.send, count))? >> 31;
        Ok(owner == count / self.send.entries % 2)
    }

    /// Checks that nothing in an entry would look valid to a card that read ahead.
    pub(super) fn require_unused(&self, host: &mut dyn Host, count: u32) -> Checked {
        let (index, lap) = (count % self.send.entries, count / self.send.entries);
        require!(
            !self.is_posted(host, count)?,
            OwnerBit,
            "unused send entry {index} looks posted for lap {lap}"
        );
        for offset in (PIECE..self.send.stride).step_by(PIECE as usize) {
            let word = dma::read_word(
                host,
                "a send ring",
                self.address(&self.send, count) + u64::from(offset),
            )?;
            require!(
                word == STAMP,
                Stamp,
                "unused send entry {index} has {word:#010x} at {offset:#x}, before lap {lap}"
            );
        }
        Ok(())
    }

    /// Checks the entries that have come within the card's reach. The first unposted one is left
    /// out, since another processor may be filling it.
    fn check_headroom(&mut self, host: &mut dyn Host) -> Checked {
        let (head, checked) = (self.send.taken, self.stamps_checked);
        let unchecked = |count: &u32| count.wrapping_sub(checked).cast_signed() >= 0;
        for count in (1..PREFETCH / self.send.stride)
            .map(|ahead| head.wrapping_add(ahead))
            .filter(unchecked)
        {
            let outcome = self.require_unused(host, count);
            if outcome.is_err() && self.is_posted(host, head)? {
                // That processor has moved on meanwhile.
                return Ok(());
            }
            self.stamps_checked = count.wrapping_add(1);
            outcome?;
        }
        Ok(())
    }
}

impl Card {
    /// Takes every WQE whose owner bit is set, doorbell or not, as a real card may at any moment.
    /// A host that calls this between the driver's stores finds WQEs that were handed over too soon.
    pub fn prefetch(&mut self, host: &mut dyn Host) {
        self.poll(host);
        if !self.can_reach_memory() {
            return;
        }
        for number in self.qps_in(State::Rts) {
            let outcome = self.take_sends_unasked(host, number);
            report(host, outcome);
        }
    }

    /// Takes what is posted without a doorbell, which may then still come.
    pub(super) fn take_sends_unasked(&mut self, host: &mut dyn Host, number: u32) -> Checked {
        let taken = self.take_sends(host, number)?;
        let qp = self.live_qp(number)?;
        qp.taken_early = qp.taken_early.saturating_add(taken);
        Ok(())
    }

    pub(crate) fn send_doorbell(&mut self, host: &mut dyn Host, page: u32, value: u32) -> Checked {
        let number = value >> 8;
        let qp = self.live_qp(number)?;
        require!(
            page == qp.uar(),
            UarPage,
            "QP {number:#x} of UAR page {} was rung on page {page}",
            qp.uar()
        );
        require!(
            !matches!(qp.state, State::Init | State::Rtr),
            QpState,
            "QP {number:#x} was rung in {:?}",
            qp.state
        );
        if qp.stalled && qp.state != State::Error || qp.state == State::Drained {
            return Ok(());
        }
        let taken = self.take_sends(host, number)?;
        let qp = self.live_qp(number)?;
        let (index, lap) = (
            qp.send.taken % qp.send.entries,
            qp.send.taken / qp.send.entries,
        );
        let announced = if taken > 0 { taken } else { qp.taken_early };
        require!(
            announced > 0,
            OwnerBit,
            "QP {number:#x} was rung, but entry {index} lacks the owner bit of lap {lap}"
        );
        qp.taken_early = if taken > 0 {
            qp.taken_early.saturating_add(taken)
        } else {
            announced
        } - 1;
        qp.check_headroom(host)
    }

    /// Works through what is posted, and says how many WQEs that was.
    fn take_sends(&mut self, host: &mut dyn Host, number: u32) -> Checked<u32> {
        let mut taken = 0;
        loop {
            let qp = self.live_qp(number)?;
            let (count, cqn) = (qp.send.taken, qp.send.cqn);
            if qp.stalled && qp.state != State::Error || !qp.is_posted(host, count)? {
                return Ok(taken);
            }
            qp.send.taken = count.wrapping_add(1);
            taken += 1;
            let failure = match (qp.state, qp.fail_next_send.take()) {
                (State::Rts, None) => self.send(host, number, count)?,
                (State::Rts, injected) => injected,
                _ => Some(syndrome::FLUSHED),
            };
            if let Some(syndrome) = failure {
                let qp = self.live_qp(number)?;
                if qp.state == State::Rts {
                    qp.state = State::SendError;
                }
                self.complete(
                    host,
                    cqn,
                    error_completion(number, count, true, syndrome),
                    false,
                )?;
            }
        }
    }

    /// Gives the WQE's packet in `packet`, and whether it is signalled and forces loopback.
    fn build(
        &self,
        host: &mut dyn Host,
        number: u32,
        count: u32,
        packet: &mut Vec<u8>,
    ) -> Checked<(bool, bool)> {
        let qp = &self.chip.queues.qps[&number];
        let wqe = Wqe::read(host, qp, count)?;
        let ring_entries = qp.send.entries;
        if let Some(special) = qp.special {
            host.observe(&Activity::SendWqe {
                port: qp.port as u8 + 1,
                qp: special,
                count,
                ring_entries,
                wqe: wqe.bytes(),
            });
            self.build_packet(host, qp, special, &wqe, packet)?;
        } else {
            host.observe(&Activity::DatagramWqe {
                qpn: number,
                count,
                ring_entries,
                wqe: wqe.bytes(),
            });
            self.build_datagram(host, (number, qp), &wqe, packet)?;
        }
        Ok((wqe.is_signalled(), wqe.forces_loopback()))
    }

    /// Reports the rule that a work request broke, and gives the syndrome of its completion.
    pub(super) fn refuse(
        &self,
        host: &mut dyn Host,
        number: u32,
        request: &str,
        mut violation: Violation,
    ) -> u8 {
        let rule = violation.rule;
        let is_owners_mistake = self.chip.queues.qps[&number].special.is_none()
            && matches!(
                rule,
                Rule::LKey | Rule::Protection | Rule::MessageLength | Rule::AddressVector
            );
        if self.config.strict_work_requests || !is_owners_mistake {
            violation.detail = format!("{request} of QP {number:#x}: {}", violation.detail);
            host.violation(violation);
        }
        match rule {
            Rule::MessageLength | Rule::ReceiveBuffer => syndrome::LOCAL_LENGTH,
            Rule::LKey | Rule::Protection | Rule::DmaAddress | Rule::MttEntry => {
                syndrome::LOCAL_PROTECTION
            }
            _ => syndrome::LOCAL_QP_OPERATION,
        }
    }

    /// Sends one WQE, or gives the syndrome with which it fails.
    fn send(&mut self, host: &mut dyn Host, number: u32, count: u32) -> Checked<Option<u8>> {
        let mut packet = std::mem::take(&mut self.chip.queues.packet);
        let (signalled, forced) = match self.build(host, number, count, &mut packet) {
            Ok(flags) => flags,
            Err(violation) => {
                return Ok(Some(self.refuse(
                    host,
                    number,
                    &format!("send WQE {count}"),
                    violation,
                )));
            }
        };
        let datagram =
            Datagram::parse(&packet).map_err(|fault| violation!(PacketHeader, "{fault}"))?;
        let qp = self.live_qp(number)?;
        let (port, cqn, special) = (qp.port, qp.send.cqn, qp.special);
        if special.is_none() {
            qp.advance_psn();
            self.statistics.datagrams_sent += 1;
        }
        let fate = if special == Some(0) && self.config.secure_host {
            Fate::Discarded
        } else {
            self.ports[port].send(&datagram, forced, packet.len())
        };
        self.statistics.sends += 1;
        host.transmit(&Packet {
            port: port as u8 + 1,
            fate,
            bytes: &packet,
        });
        if signalled {
            self.complete(host, cqn, send_completion(number, count), false)?;
        }
        // A switch does not send multicast back to the port that it came from, so the card does.
        if fate == Fate::Loopback || fate == Fate::Wire && wire::is_multicast(datagram.dlid) {
            self.accept(host, port, &datagram, Some(number))?;
        }
        self.chip.queues.packet = packet;
        Ok(None)
    }
}
