//! Shared receive queues. Linux's IPoIB creates one even in datagram mode; no QP here can use it.

use super::{Context, context_of};
use crate::{
    Card, Host,
    be::{field, get64},
    command::limits,
    dma::{self, Buffer},
    icm::Kind,
    rule::Checked,
};

pub struct Srq {
    pub context: Context,
    pub buffer: Buffer,
    pub record: u64,
}

impl Card {
    pub(crate) fn create_srq(
        &mut self,
        host: &mut dyn Host,
        number: u32,
        mailbox: &[u8],
    ) -> Checked {
        let exists = self.chip.queues.srqs.contains_key(&number);
        self.require_new(Kind::Srq, number, exists)?;
        let (named, log_entries) = (field(mailbox, 0, 23, 0), field(mailbox, 0, 27, 24));
        let stride = 16 << (mailbox[4] & 7);
        require!(
            named == number
                && log_entries <= limits::LOG_WQES.into()
                && stride <= limits::RECEIVE_WQE_BYTES.into(),
            CommandParameter,
            "SRQ {number:#x} is given as {named:#x}, with 2^{log_entries} entries of {stride} bytes"
        );
        self.require_pd(field(mailbox, 0x18, 23, 0))?;
        let record = get64(mailbox, 0x28);
        require!(
            record.is_multiple_of(4),
            DoorbellRecord,
            "the record of SRQ {number:#x} is at {record:#x}"
        );
        dma::read_word(host, "an SRQ's doorbell record", record)?;
        let first_offset = u64::from(field(mailbox, 0x08, 31, 26)) << 6;
        let buffer =
            self.ring_buffer(host, &mailbox[0x10..], first_offset, stride << log_entries)?;
        let context = context_of(mailbox);
        let srq = Srq {
            context,
            buffer,
            record,
        };
        self.chip.queues.srqs.insert(number, srq);
        Ok(())
    }
}
