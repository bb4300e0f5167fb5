//! What the firmware asks of the driver on behalf of a management controller (BMC) that shares an
//! Ethernet port: to attach one of the firmware's own QPs to a multicast address, or to detach it.

use std::collections::VecDeque;

use super::{Outcome, Output};
use crate::{
    Card, Host,
    be::{put16, put32},
    queue::{ETHERNET, event},
    rule::Checked,
};

/// The type of the event that announces each request.
pub const OPERATION_REQUIRED: u8 = 0x1a;
const ADD_TO_GROUP: u16 = 0x26;

#[derive(Clone, Copy)]
pub struct Request {
    pub port: u8,
    pub group: u8,
    pub join: bool,
}

#[derive(Default)]
pub struct Requests {
    waiting: VecDeque<Request>,
    /// How many of them have had their event.
    announced: usize,
    /// Whether the driver has read the first.
    fetched: bool,
    acknowledged: u16,
}

/// The Ethernet form of an MGID: the port, and the address 01:00:5e:00:00:`group`.
fn mgid(port: u8, group: u8) -> [u8; 16] {
    [0, 0, 0, 0, 0, port, 0, 0, 0, 0, 1, 0, 0x5e, 0, 0, group]
}

/// One of the reserved QPs.
fn firmware_qpn(port: u8) -> u32 {
    0x20 + u32::from(port)
}

impl Card {
    /// Whether the multicast table now takes the group of an
    /// [`Event::BmcRequest`](crate::Event::BmcRequest) to the firmware's QP.
    pub fn bmc_receives(&self, port: u8, group: u8) -> bool {
        self.members(ETHERNET, &mgid(port, group))
            .contains(&firmware_qpn(port))
    }

    /// How many of the firmware's requests the driver has not acknowledged.
    pub fn bmc_requests_waiting(&self) -> usize {
        self.chip.bmc.waiting.len()
    }

    pub(crate) fn add_request(&mut self, host: &mut dyn Host, request: Request) -> Checked {
        self.chip.bmc.waiting.push_back(request);
        self.announce_requests(host)
    }

    /// A request waits for its type of event to be mapped.
    pub(super) fn announce_requests(&mut self, host: &mut dyn Host) -> Checked {
        while self.chip.queues.is_mapped(OPERATION_REQUIRED)
            && self.chip.bmc.announced < self.chip.bmc.waiting.len()
        {
            self.chip.bmc.announced += 1;
            self.announce(host, event(OPERATION_REQUIRED, 0))?;
        }
        Ok(())
    }

    pub(super) fn fetch_request(&mut self) -> Outcome {
        let requests = &mut self.chip.bmc;
        let first = requests.waiting.front().filter(|_| requests.announced > 0);
        let &Request { port, group, join } =
            first.ok_or_else(|| violation!(CommandOrder, "the firmware has no request"))?;
        requests.fetched = true;
        let mut out = vec![0; 0x100];
        put16(&mut out, 0x14, requests.acknowledged.wrapping_add(1));
        put16(&mut out, 0x1a, ADD_TO_GROUP);
        // A multicast entry with one member follows.
        put32(&mut out, 0x24, ETHERNET << 30 | u32::from(!join) << 24 | 1);
        out[0x30..0x40].copy_from_slice(&mgid(port, group));
        put32(&mut out, 0x40, firmware_qpn(port));
        Ok(Output::Mailbox(out))
    }

    /// The token is not checked: Linux on a little-endian machine and FlexBoot both send 0.
    pub(super) fn acknowledge_request(&mut self) -> Checked {
        let requests = &mut self.chip.bmc;
        require!(
            std::mem::take(&mut requests.fetched),
            CommandOrder,
            "no request has been read"
        );
        requests.waiting.pop_front();
        requests.announced -= 1;
        requests.acknowledged = requests.acknowledged.wrapping_add(1);
        Ok(())
    }
}
