//! MAD_IFC, through which the host carries MADs to the firmware's agents.

use std::time::Duration;

use crate::{
    Card, Command, Host,
    be::{get16, get32, put16},
    command::{Outcome, Output, Refusal, status},
    wire::MAD,
};

pub const SUBNET: u8 = 0x01;
pub const DIRECTED: u8 = 0x81;
pub const PERFORMANCE: u8 = 0x04;

const GET: u8 = 0x01;
const SET: u8 = 0x02;
pub const TRAP_REPRESS: u8 = 0x07;
const GET_RESPONSE: u8 = 0x81;

pub const SL_TO_VL: u16 = 0x0017;

const BAD_VERSION: u16 = 0x0004;
pub const UNSUPPORTED: u16 = 0x000c;
pub const BAD_VALUE: u16 = 0x001c;

const SKIP_MKEY_CHECK: u8 = 1;
const HAS_DETAILS: u8 = 4;

/// Success, or the status of the response.
pub type Answer = Result<(), u16>;

/// A Get or a Set.
pub struct Request {
    /// The index of the port that it came in by.
    pub port: usize,
    pub is_set: bool,
    pub attribute: u16,
    pub modifier: u32,
}

/// Where a MAD is from, as far as the M_Key check cares.
#[derive(Clone, Copy)]
pub enum Sender {
    /// The host, which has asked to skip the check.
    Trusted,
    /// Nobody that a trap could name.
    Unknown,
    Lid(u16),
}

impl Card {
    /// The response to a directed-route SMP has the direction bit and the hop pointer as they came:
    /// those are the host's to set.
    pub(crate) fn mad_interface(
        &mut self,
        host: &mut dyn Host,
        command: &Command,
        mailbox: &[u8],
    ) -> Outcome {
        let port = self.any_port(command.in_mod & 0xff)?;
        let (mad, details) = mailbox.split_at(MAD);
        let class = mad[1];
        let is_smp = matches!(class, SUBNET | DIRECTED);
        if command.op_mod & HAS_DETAILS != 0 {
            let (qp, pkey_index) = (get32(details, 0), get16(details, 0x12));
            require!(
                qp == u32::from(!is_smp),
                MadDetails,
                "a MAD of class {class:#04x} is said to have come to QP {qp:#x}"
            );
            require!(
                usize::from(pkey_index) < super::PKEYS,
                MadDetails,
                "P_Key index {pkey_index}"
            );
        }
        if is_smp && get16(mad, 16) == SL_TO_VL && self.ports[port].config.refuses_sl_to_vl {
            return Err(Refusal::Status(status::BAD_PARAMETER));
        }
        if is_smp && mad[3] == SET && self.config.secure_host {
            return Err(Refusal::Status(status::BAD_MAD));
        }
        let sender = if command.op_mod & SKIP_MKEY_CHECK != 0 {
            Sender::Trusted
        } else if command.op_mod & HAS_DETAILS != 0 {
            Sender::Lid((command.in_mod >> 16) as u16)
        } else {
            Sender::Unknown
        };
        let response = self.process_mad(port, mad, sender, host.now());
        response
            .map(Output::Mailbox)
            .ok_or(Refusal::Status(status::BAD_MAD))
    }

    /// The agents' response, or `None` if they drop the MAD.
    pub(super) fn process_mad(
        &mut self,
        port: usize,
        mad: &[u8],
        sender: Sender,
        now: Duration,
    ) -> Option<Vec<u8>> {
        let (class, method) = (mad[1], mad[3]);
        let is_smp = matches!(class, SUBNET | DIRECTED);
        if mad[0] != 1 || !(matches!(method, GET | SET) || is_smp && method == TRAP_REPRESS) {
            return None;
        }
        let mut response = mad.to_vec();
        if method == TRAP_REPRESS {
            return Some(response);
        }
        let request = Request {
            port,
            is_set: method == SET,
            attribute: get16(mad, 16),
            modifier: get32(mad, 20),
        };
        let mut check = |lid| self.ports[port].check_mkey(mad, request.is_set, lid, now);
        let shows_mkey = match sender {
            Sender::Unknown if is_smp => check(None)?,
            Sender::Lid(lid) if is_smp => check(Some(lid))?,
            _ => !self.config.secure_host,
        };
        let answer = match class {
            SUBNET | DIRECTED | PERFORMANCE if mad[2] != 1 => Err(BAD_VERSION),
            SUBNET | DIRECTED => {
                self.subnet_agent(&request, &mut response[64..128], shows_mkey, now)
            }
            PERFORMANCE => self.performance_agent(&request, &mut response[64..], now),
            _ => Err(UNSUPPORTED),
        };
        response[3] = GET_RESPONSE;
        put16(&mut response, 4, answer.err().unwrap_or(0));
        Some(response)
    }
}
