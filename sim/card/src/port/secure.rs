//! Secure-host firmware, which keeps QP0's traffic for itself.
//!
//! The host's SMPs go nowhere, and it cannot set attributes through MAD_IFC. Once the driver has
//! sent MAD_DEMUX, the firmware answers the subnet manager and sends its own traps; until then
//! nothing does, and the port stays in Init.

use super::mad::{DIRECTED, SUBNET, Sender, TRAP_REPRESS};
use crate::{
    Card, Fate, Host, Packet,
    be::{get16, get32, put16, put32},
    command::{Outcome, Output},
    wire::{Datagram, PERMISSIVE_LID},
};

/// Where MAD_DEMUX has its masks of the attributes that the firmware keeps: those of Set, GetResp,
/// Trap and TrapRepress.
const MASKS: [usize; 4] = [0x10, 0x20, 0x40, 0x70];
const QUERY_RESTRICTIONS: u8 = 2;
const DIRECTION: u16 = 0x8000;

impl Card {
    pub(crate) fn has_mad_demux(&self) -> bool {
        self.config.secure_host || self.is_pro()
    }

    pub(crate) fn mad_demux(&mut self, op_mod: u8, class: u32, mailbox: &[u8]) -> Outcome {
        require!(
            class == SUBNET.into(),
            CommandParameter,
            "management class {class:#x}"
        );
        let mask = if self.config.secure_host { u32::MAX } else { 0 };
        if op_mod == QUERY_RESTRICTIONS {
            let mut out = vec![0; 0x100];
            MASKS.into_iter().for_each(|at| put32(&mut out, at, mask));
            return Ok(Output::Mailbox(out));
        }
        require!(
            MASKS.into_iter().all(|at| get32(mailbox, at) == mask),
            CommandParameter,
            "the masks are not the restrictions that the firmware gave"
        );
        self.chip.demux_configured = true;
        Ok(Output::None)
    }

    /// Answers an SMP from the wire, without the host.
    pub(crate) fn answer_smp(&mut self, host: &mut dyn Host, port: usize, smp: &Datagram<'_>) {
        let Ok(mut mad) = <[u8; 256]>::try_from(smp.payload) else {
            return;
        };
        let (directed, hop_pointer, hops) = (mad[1] == DIRECTED, mad[6], mad[7]);
        let ends_here = get16(&mad, 4) & DIRECTION == 0 && hop_pointer == hops && hops < 64;
        if !self.chip.demux_configured || !(mad[1] == SUBNET || directed && ends_here) {
            return;
        }
        if directed {
            mad[192 + usize::from(hops)] = port as u8 + 1;
        }
        let answered = self.process_mad(port, &mad, Sender::Lid(smp.slid), host.now());
        let Some(mut response) = answered.filter(|_| mad[3] != TRAP_REPRESS) else {
            return;
        };
        if directed {
            let status = get16(&response, 4) | DIRECTION;
            put16(&mut response, 4, status);
        }
        self.send_smp(host, port, smp.slid, &response);
    }

    pub(crate) fn send_smp(&mut self, host: &mut dyn Host, index: usize, dlid: u16, mad: &[u8]) {
        let port = &mut self.ports[index];
        let smp = Datagram {
            vl: 15,
            dlid,
            slid: if dlid == PERMISSIVE_LID {
                dlid
            } else {
                port.status().lid
            },
            pkey: 0xffff,
            payload: mad,
            ..Datagram::default()
        };
        let mut bytes = Vec::new();
        smp.write(0, &mut bytes);
        if port.send(&smp, false, bytes.len()) == Fate::Wire {
            host.transmit(&Packet {
                port: index as u8 + 1,
                fate: Fate::Wire,
                bytes: &bytes,
            });
        }
    }
}
