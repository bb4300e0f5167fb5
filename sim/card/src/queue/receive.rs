//! The way of a packet from the wire into a receive buffer.

use super::{
    cq::{JUNK, completion, error_completion, syndrome},
    multicast::{BLOCK_LOOPBACK, INFINIBAND, QPN_MASK},
    qp::Qp,
    region::{Access, Segment},
};
use crate::{
    Card, Counter, Host, PortState,
    be::{put16, put32},
    command::limits,
    dma,
    port::{PKEYS, SUBNET},
    rule::{Checked, report},
    wire::{self, Datagram, GRH, MAD, MULTICAST_QP},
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
        let Some(index) = self.port_index(port).filter(|_| self.can_reach_memory()) else {
            return;
        };
        let port = &mut self.ports[index];
        if port.state == PortState::Down {
            return;
        }
        let Some(datagram) = Datagram::parse(packet)
            .ok()
            .filter(|datagram| wire::is_sealed(packet) && datagram.payload.len() <= port.mtu())
        else {
            return port.counters.add(Counter::RcvErrors, 1);
        };
        port.counters
            .add_packet(false, wire::is_multicast(datagram.dlid), packet.len());
        if !port.listens_to(datagram.dlid, datagram.vl == 15) {
            return;
        }
        let outcome = if self.config.secure_host && (datagram.vl, datagram.dest_qp) == (15, 0) {
            self.answer_smp(host, index, &datagram);
            self.announce_port_changes(host)
        } else {
            self.accept(host, index, &datagram, None)
        };
        report(host, outcome);
    }

    /// Finds the QPs of a packet that is addressed to the port. `sender` is the QP that it was
    /// looped back from.
    pub(super) fn accept(
        &mut self,
        host: &mut dyn Host,
        port: usize,
        datagram: &Datagram<'_>,
        sender: Option<u32>,
    ) -> Checked {
        let multicast = wire::is_multicast(datagram.dlid);
        match (datagram.dest_qp, datagram.vl == 15, multicast) {
            (0, true, false) => self.accept_mad(host, port, 0, datagram),
            (1, false, false) => self.accept_mad(host, port, 1, datagram),
            (MULTICAST_QP, false, true) => {
                let members = datagram.dgid().map(|mgid| self.members(INFINIBAND, mgid));
                let is_blocked =
                    |word: u32| word & BLOCK_LOOPBACK != 0 && sender == Some(word & QPN_MASK);
                let members = members.into_iter().flatten();
                members
                    .filter(|&word| !is_blocked(word))
                    .try_for_each(|word| {
                        self.accept_datagram(host, port, word & QPN_MASK, datagram)
                    })
            }
            (number, false, false)
                if datagram
                    .dgid()
                    .is_none_or(|gid| self.ports[port].has_gid(gid)) =>
            {
                self.accept_datagram(host, port, number, datagram)
            }
            _ => Ok(()),
        }
    }

    /// The number of a special QP, if it takes packets.
    fn receiving_special_qp(&mut self, port: usize, special: u8) -> Option<u32> {
        let qps = &self.chip.queues.qps;
        let number = self
            .special_qpn(port as u8 + 1, special)
            .filter(|number| qps.get(number).is_some_and(Qp::is_receiving));
        if number.is_none() {
            self.count_missing_buffer(port, Some(special));
        }
        number
    }

    fn accept_mad(
        &mut self,
        host: &mut dyn Host,
        port: usize,
        special: u8,
        datagram: &Datagram<'_>,
    ) -> Checked {
        if datagram.payload.len() > MAD {
            return Ok(());
        }
        let Some(number) = self.receiving_special_qp(port, special) else {
            return Ok(());
        };
        // SMPs are exempt from both keys.
        let pkey_index = if special == 0 {
            Some(0)
        } else {
            let qkey = self.chip.queues.qps[&number].qkey();
            self.ports[port].admit(0..PKEYS, datagram.pkey, datagram.qkey == qkey)
        };
        pkey_index.map_or(Ok(()), |pkey_index| {
            self.deliver(host, number, datagram, pkey_index)
        })
    }

    fn accept_datagram(
        &mut self,
        host: &mut dyn Host,
        port: usize,
        number: u32,
        datagram: &Datagram<'_>,
    ) -> Checked {
        let qp = self.chip.queues.qps.get(&number);
        let Some(qp) = qp.filter(|qp| qp.special.is_none() && qp.is_receiving() && qp.port == port)
        else {
            return Ok(());
        };
        let own = qp.pkey_index()..qp.pkey_index() + 1;
        match self.ports[port].admit(own, datagram.pkey, datagram.qkey == qp.qkey()) {
            // The completion of a UD QP has no P_Key index.
            Some(_) => self.deliver(host, number, datagram, u32::from_be_bytes([JUNK; 4])),
            None => Ok(()),
        }
    }

    /// The firmware's own traps reach the host as receives with source LID 0.
    pub(super) fn deliver_trap(
        &mut self,
        host: &mut dyn Host,
        port: usize,
        mad: &[u8],
        source_qp: u32,
    ) -> Checked {
        let special = u8::from(mad[1] != SUBNET);
        if !self.can_reach_memory() {
            return Ok(());
        }
        if special == 0 && self.config.secure_host {
            if let (true, lid @ 1..) =
                (self.chip.demux_configured, self.ports[port].status().sm_lid)
            {
                self.send_smp(host, port, lid, mad);
            }
            return Ok(());
        }
        let trap = Datagram {
            source_qp,
            payload: mad,
            ..Datagram::default()
        };
        self.receiving_special_qp(port, special)
            .map_or(Ok(()), |number| self.deliver(host, number, &trap, 0))
    }

    fn count_missing_buffer(&mut self, port: usize, special: Option<u8>) {
        match special {
            Some(_) => self.statistics.receives_without_buffer += 1,
            None => self.statistics.datagrams_without_buffer += 1,
        }
        if special == Some(0) {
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
        let qp = self.live_qp(number)?;
        let (port, special, count, cqn) = (qp.port, qp.special, qp.receive.taken, qp.receive.cqn);
        if qp.receives_posted(host)? == 0 {
            self.count_missing_buffer(port, special);
            return Ok(());
        }
        qp.receive.taken = count.wrapping_add(1);

        let data = [datagram.grh.unwrap_or(&[JUNK; GRH]), datagram.payload].concat();
        let failure = match self.scatter(host, &self.chip.queues.qps[&number], count, &data) {
            Ok(room) if room >= data.len() => None,
            // Only the sender knows how long a datagram will be, so this breaks no rule. A real
            // card may drop the packet instead; the model takes the harsher of the two.
            Ok(_) => Some(syndrome::LOCAL_LENGTH),
            Err(violation) => {
                Some(self.refuse(host, number, &format!("receive WQE {count}"), violation))
            }
        };
        if let Some(syndrome) = failure {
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
        self.statistics.datagrams_received += u64::from(special.is_none());
        self.complete(host, cqn, entry, datagram.solicited)
    }

    /// Writes as much as fits, and says how much room there was.
    fn scatter(&self, host: &mut dyn Host, qp: &Qp, count: u32, mut data: &[u8]) -> Checked<usize> {
        let mut wqe = [0; limits::RECEIVE_WQE_BYTES as usize];
        let wqe = &mut wqe[..qp.receive.stride as usize];
        dma::read(host, "a receive ring", qp.address(&qp.receive, count), wqe)?;
        let mut room = 0;
        for segment in wqe
            .chunks_exact(16)
            .map(Segment::parse)
            .take_while(|segment| (segment.length, segment.key) != NO_BUFFER)
        {
            // To the card, a byte count of 0 means 2 GiB.
            require!(
                segment.length != 0,
                WqeFormat,
                "a data segment has a byte count of 0"
            );
            let (now, later) = data.split_at(data.len().min(segment.length as usize));
            let used = Segment {
                length: now.len() as u32,
                ..segment
            };
            self.access(host, qp, used, Access::Write, |host, address, piece| {
                dma::write(host, "a receive buffer", address, &now[piece])
            })?;
            room += segment.length as usize;
            data = later;
        }
        require!(
            room >= GRH + MAD || qp.special.is_none(),
            ReceiveBuffer,
            "its segments hold {room} bytes"
        );
        Ok(room)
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
