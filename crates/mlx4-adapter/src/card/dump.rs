//! Copies of the objects that the driver owns. Rings and translation entries are read from host
//! memory and contexts are asked of the firmware, so no register is ever read for a dump.

use connectx::command::{Command, Opcode};
use connectx::context::{self, QP_CONTEXT_BYTES, QP_CONTEXT_OFFSET, SMALL_CONTEXT_BYTES};
use connectx::dump::{Extent, Kind, Request};
use connectx::entry::ENTRY_BYTES;
use connectx::icm::{MTT_BYTES, Table};
use connectx::wqe::{self, RECEIVE_STRIDE};

use super::Card;
use super::start::MTT_COUNT;
use crate::hardware::Shared;
use crate::port::{CompletionRing, QueuePair, RECEIVE_ENTRIES, SEND_ENTRIES};
use crate::{DmaBuffer, Error, Platform, Qp};

const NOT_OURS: Error = Error::Invalid("the driver owns no object of that number");

fn room(out: &mut [u8], length: usize) -> Result<&mut [u8], Error> {
    out.get_mut(..length)
        .ok_or(Error::Invalid("the buffer is too small for the dump"))
}

/// Checks `count` entries from `first` against an object of `entries`, and returns `first`.
fn span(first: u64, count: u32, entries: u32) -> Result<u32, Error> {
    let first = u32::try_from(first)
        .ok()
        .filter(|first| *first < entries)
        .ok_or(NOT_OURS)?;
    match count {
        0 => Err(Error::Invalid("the count is 0")),
        _ if count > entries - first => {
            Err(Error::Invalid("the length goes past the end of the object"))
        }
        _ => Ok(first),
    }
}

fn copy(
    memory: &impl DmaBuffer,
    offset: usize,
    length: usize,
    out: &mut [u8],
) -> Result<Extent, Error> {
    memory.copy_out(offset, room(out, length)?);
    Ok(Extent {
        address: memory.bus_address() + offset as u64,
        length,
    })
}

impl<P: Platform> Card<'_, P> {
    pub fn dump(&mut self, request: &Request, out: &mut [u8]) -> Result<Extent, Error> {
        let (card, layout) = (&self.control.run.capabilities, &self.control.run.layout);
        let is_asked = |number: &u32| u64::from(*number) == request.id;
        let (opcode, table, number) = match request.kind {
            Kind::Mtt => return self.dump_translations(request, out),
            Kind::Wqe | Kind::Cqe | Kind::Rq => return self.dump_ring(request, out),
            Kind::Mpt => (
                Opcode::QUERY_MPT,
                layout.mpt,
                is_asked(&context::lkey(card.first_mpt)).then_some(card.first_mpt),
            ),
            Kind::Eq => (
                Opcode::QUERY_EQ,
                layout.eq,
                Some(card.first_eq).filter(is_asked),
            ),
            Kind::Cq => (
                Opcode::QUERY_CQ,
                layout.cq,
                self.served_ports()
                    .map(|port| self.cqn(port))
                    .find(is_asked),
            ),
            Kind::Qp => (Opcode::QUERY_QP, layout.qp, self.find_qp(request)?),
        };
        self.dump_context(opcode, table, number.ok_or(NOT_OURS)?, out)
    }

    fn find_qp(&self, request: &Request) -> Result<Option<u32>, Error> {
        if let Some(qp) = request.id.try_into().ok().and_then(Qp::from_number) {
            self.adapter
                .with_port(request.port, |port| port.check_served())?;
            return Ok(Some(self.qpn(request.port, qp)));
        }
        let mut ours = self
            .served_ports()
            .flat_map(|port| Qp::ALL.map(|qp| self.qpn(port, qp)));
        Ok(ours.find(|qpn| u64::from(*qpn) == request.id))
    }

    fn dump_context(
        &mut self,
        opcode: Opcode,
        table: Table,
        number: u32,
        out: &mut [u8],
    ) -> Result<Extent, Error> {
        let (start, length) = match opcode {
            Opcode::QUERY_QP => (QP_CONTEXT_OFFSET, QP_CONTEXT_BYTES),
            _ => (0, SMALL_CONTEXT_BYTES),
        };
        let out = room(out, length)?;
        let mailbox = self.query(Command::on(opcode, number))?;
        out.iter_mut()
            .zip(mailbox.iter().skip(start))
            .for_each(|(to, from)| *to = *from);
        Ok(Extent {
            address: table.address_of(number),
            length,
        })
    }

    fn dump_translations(&self, request: &Request, out: &mut [u8]) -> Result<Extent, Error> {
        if !request.id.is_multiple_of(MTT_BYTES) {
            return Err(Error::Invalid(
                "the offset of a translation entry is a multiple of 8",
            ));
        }
        let (ours, layout) = (
            self.control.run.capabilities.first_mtt,
            &self.control.run.layout,
        );
        let first = ours
            + span(
                (request.id / MTT_BYTES).wrapping_sub(ours.into()),
                request.count,
                MTT_COUNT,
            )?;
        let length = request.count as usize * MTT_BYTES as usize;
        for (index, entry) in (first..).zip(room(out, length)?.chunks_mut(MTT_BYTES as usize)) {
            let (memory, offset) = self
                .control
                .memory
                .tables
                .locate(layout.mtt_position(index))
                .ok_or(NOT_OURS)?;
            memory.copy_out(offset, entry);
        }
        Ok(Extent {
            address: layout.mtt.address_of(first),
            length,
        })
    }

    fn dump_ring(&self, request: &Request, out: &mut [u8]) -> Result<Extent, Error> {
        self.adapter.with_port(request.port, |port| {
            port.check_served()?;
            let queues = port.queues.as_mut().ok_or(Error::NotRunning)?;
            if request.kind == Kind::Cqe {
                let offset = CompletionRing::offset(span(request.id, 1, CompletionRing::ENTRIES)?);
                return copy(&queues.completions.memory, offset, ENTRY_BYTES, out);
            }
            let qp =
                Qp::from_number(request.qp.into()).ok_or(Error::Invalid("the QP is 0 or 1"))?;
            let memory = &queues.pair(qp).memory;
            if request.kind == Kind::Wqe {
                let offset = QueuePair::<P>::send_offset(span(request.id, 1, SEND_ENTRIES)?);
                return copy(
                    memory,
                    offset,
                    wqe::send_length(&memory.array::<16>(offset)),
                    out,
                );
            }
            let offset =
                QueuePair::<P>::receive_offset(span(request.id, request.count, RECEIVE_ENTRIES)?);
            copy(memory, offset, request.count as usize * RECEIVE_STRIDE, out)
        })
    }
}
