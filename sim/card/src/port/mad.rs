//! MAD_IFC, through which the host carries MADs to the firmware's agents.

use crate::{
    Card, Command, Host,
    be::{get16, get32, put16},
    command::{Outcome, Output, Refusal, status},
    wire::MAD,
};

pub const SUBNET: u8 = 0x01;
pub const DIRECTED: u8 = 0x81;
const PERFORMANCE: u8 = 0x04;

const GET: u8 = 0x01;
const SET: u8 = 0x02;
const TRAP_REPRESS: u8 = 0x07;
const GET_RESPONSE: u8 = 0x81;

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
        let (class, method) = (mad[1], mad[3]);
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
        if mad[0] != 1 || !(matches!(method, GET | SET) || is_smp && method == TRAP_REPRESS) {
            return Err(Refusal::Status(status::BAD_MAD));
        }
        let mut response = mad.to_vec();
        if method == TRAP_REPRESS {
            return Ok(Output::Mailbox(response));
        }
        let request = Request {
            port,
            is_set: method == SET,
            attribute: get16(mad, 16),
            modifier: get32(mad, 20),
        };
        let mut shows_mkey = true;
        if is_smp && command.op_mod & SKIP_MKEY_CHECK == 0 {
            let sender =
                (command.op_mod & HAS_DETAILS != 0).then_some((command.in_mod >> 16) as u16);
            shows_mkey = self.ports[port]
                .check_mkey(mad, request.is_set, sender, host.now())
                .ok_or(Refusal::Status(status::BAD_MAD))?;
        }
        let answer = match class {
            SUBNET | DIRECTED | PERFORMANCE if mad[2] != 1 => Err(BAD_VERSION),
            SUBNET | DIRECTED => {
                self.subnet_agent(&request, &mut response[64..128], shows_mkey, host.now())
            }
            PERFORMANCE => self.performance_agent(&request, &mut response[64..], host.now()),
            _ => Err(UNSUPPORTED),
        };
        response[3] = GET_RESPONSE;
        put16(&mut response, 4, answer.err().unwrap_or(0));
        Ok(Output::Mailbox(response))
    }
}
