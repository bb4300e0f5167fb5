//! The way of a packet from the wire into a receive buffer.

use super::{
    cq::{JUNK, completion, error_completion, syndrome},
    qp::{Qp, State},
    region::{Access, Segment},
};
use crate::{
    Card, Counter, Host, PortState, Rule,
    be::{put16, put32},
    command::limits,
    dma,
    rule::{Checked, report},
    wire::{self, Datagram, GRH, MAD},
};

/// The byte count and the L_Key that end a short list of segments.
const NO_BUFFER: (u32, u32) = (0, 0x100);

impl Qp {
    /// How many receive WQEs wait, by the doorbell record.
    fn receives_posted(&self, host: &mut dyn Host) -> Checked<u32> {
        let count = dma::read_word(host, "a QP's doorbell record", self.record)?;
        let posted = count.wrapping_sub(self.receive.taken) & 0xffff;
        require!(
            posted <= self.receive.entries,
            DoorbellRecord,
            "{posted} receives are posted in a ring of {}",
            self.receive.entries
        );
        Ok(posted)
    }
}

impl Card {
    /// Takes a packet from the wire, from its LRH through its ICRC (see [`seal`](crate::seal)).
    /// Like a real port, it drops what is damaged, misaddressed, has a wrong key or finds no buffer.
    pub fn receive(&mut self, host: &mut dyn Host, port: u8, packet: &[u8]) {
        self.poll(host);
        let Some(index) = self.port_index(port).filter(|_| self.is_working()) else {
            return;
        };
        let port = &mut self.ports[index];
        if port.state == PortState::Down {
            return;
        }
        let Some(datagram) = Datagram::parse(packet)
            .ok()
            .filter(|_| wire::is_sealed(packet))
        else {
            return port.counters.add(Counter::RcvErrors, 1);
        };
        port.counters.add(Counter::RcvData, packet.len() as u64 / 4);
        port.counters.add(Counter::RcvPackets, 1);
        if port.listens_to(datagram.dlid, datagram.vl == 15) {
            let outcome = self.accept(host, index, &datagram);
            report(host, outcome);
        }
    }

    /// Checks the keys of a packet that is addressed to the port, and delivers it.
    pub(super) fn accept(
        &mut self,
        host: &mut dyn Host,
        port: usize,
        datagram: &Datagram<'_>,
    ) -> Checked {
        let special = u8::from(datagram.vl != 15);
        if datagram.dest_qp != special.into() || datagram.payload.len() > MAD {
            return Ok(());
        }
        let number = self.special_qpn(port as u8 + 1, special);
        let qp = number.and_then(|number| self.chip.queues.qps.get(&number));
        let Some((number, qp)) = number
            .zip(qp)
            .filter(|(_, qp)| !matches!(qp.state, State::Init | State::Error))
        else {
            self.count_missing_buffer(port, special);
            return Ok(());
        };
        // SMPs are exempt from both keys.
        let pkey_index = if special == 0 {
            Some(0)
        } else {
            self.ports[port].admit(datagram.pkey, datagram.qkey == qp.qkey())
        };
        pkey_index.map_or(Ok(()), |pkey_index| {
            self.deliver(host, number, datagram, pkey_index)
        })
    }

    /// The firmware's own traps reach the host as receives with source LID 0.
    pub(super) fn deliver_trap(&mut self, host: &mut dyn Host, port: usize, mad: &[u8]) -> Checked {
        if !self.is_working() {
            return Ok(());
        }
        self.accept(
            host,
            port,
            &Datagram {
                vl: 15,
                payload: mad,
                ..Datagram::default()
            },
        )
    }

    fn count_missing_buffer(&mut self, port: usize, special: u8) {
        self.statistics.receives_without_buffer += 1;
        if special == 0 {
            self.ports[port].counters.add(Counter::Vl15Dropped, 1);
        }
    }

    fn deliver(
        &mut self,
        host: &mut dyn Host,
        number: u32,
        datagram: &Datagram<'_>,
        pkey_index: u32,
    ) -> Checked {
        self.require_bus_master()?;
        let qp = self.live_qp(number)?;
        let (port, special, count, cqn) = (qp.port, qp.special, qp.receive.taken, qp.receive.cqn);
        if qp.receives_posted(host)? == 0 {
            self.count_missing_buffer(port, special);
            return Ok(());
        }
        qp.receive.taken = count.wrapping_add(1);

        let mut data = [JUNK; GRH + MAD];
        let data = &mut data[..GRH + datagram.payload.len()];
        data[GRH..].copy_from_slice(datagram.payload);
        if let Some(grh) = datagram.grh {
            data[..GRH].copy_from_slice(grh);
        }
        if let Err(mut violation) = self.scatter(host, &self.chip.queues.qps[&number], count, data)
        {
            let too_short = violation.rule == Rule::ReceiveBuffer;
            let syndrome = if too_short {
                syndrome::LOCAL_LENGTH
            } else {
                syndrome::LOCAL_PROTECTION
            };
            violation.detail = format!(
                "receive WQE {count} of QP {number:#x}: {}",
                violation.detail
            );
            host.violation(violation);
            self.complete(
                host,
                cqn,
                error_completion(number, count, false, syndrome),
                false,
            )?;
            return self.fail_qp(host, number);
        }

        let path_bits = u32::from(self.ports[port].path_bits(datagram.dlid));
        let mut entry = completion(number, count);
        put32(&mut entry, 0x04, datagram.immediate.unwrap_or(pkey_index));
        put32(
            &mut entry,
            0x08,
            u32::from(datagram.grh.is_some()) << 31 | path_bits << 24 | datagram.source_qp,
        );
        put16(&mut entry, 0x0c, u16::from(datagram.sl) << 12);
        put16(&mut entry, 0x0e, datagram.slid);
        put32(&mut entry, 0x10, 0);
        put32(&mut entry, 0x14, data.len() as u32);
        entry[0x1f] = if datagram.immediate.is_some() { 2 } else { 1 };
        self.statistics.receives += 1;
        self.complete(host, cqn, entry, datagram.solicited)
    }

    fn scatter(&self, host: &mut dyn Host, qp: &Qp, count: u32, mut data: &[u8]) -> Checked {
        let mut wqe = [0; limits::RECEIVE_WQE_BYTES as usize];
        let wqe = &mut wqe[..qp.receive.stride as usize];
        dma::read(host, "a receive ring", qp.address(&qp.receive, count), wqe)?;
        let mut room = 0;
        for segment in wqe
            .chunks_exact(16)
            .map(Segment::parse)
            .take_while(|segment| (segment.length, segment.key) != NO_BUFFER)
        {
            let (now, later) = data.split_at(data.len().min(segment.length as usize));
            let used = Segment {
                length: now.len() as u32,
                ..segment
            };
            self.access(
                host,
                qp.pd(),
                used,
                Access::Write,
                |host, address, piece| dma::write(host, "a receive buffer", address, &now[piece]),
            )?;
            room += segment.length as usize;
            data = later;
        }
        require!(
            room >= GRH + MAD,
            ReceiveBuffer,
            "its segments hold {room} bytes"
        );
        Ok(())
    }

    pub(super) fn flush_receives(&mut self, host: &mut dyn Host, number: u32) -> Checked {
        for _ in 0..self.live_qp(number)?.receives_posted(host)? {
            let queue = &mut self.live_qp(number)?.receive;
            let (count, cqn) = (queue.taken, queue.cqn);
            queue.taken = count.wrapping_add(1);
            self.complete(
                host,
                cqn,
                error_completion(number, count, false, syndrome::FLUSHED),
                false,
            )?;
        }
        Ok(())
    }
}
