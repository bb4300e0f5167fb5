//! Turns a send WQE of a UD QP into a packet. The card builds every header.

use super::{qp::Qp, wqe::Wqe};
use crate::{
    Card, Host,
    be::{field, get16, get32, put16, put32},
    port::GUIDS,
    rule::Checked,
    wire::{self, Datagram, GRH, MULTICAST_QP},
};

const SEND: u32 = 0x0a;
const SEND_WITH_IMMEDIATE: u32 = 0x0b;
const LARGE_SEND: u32 = 0x0e;
const CHECKSUMS: u32 = 3 << 4;
const SOLICITED: u32 = 1 << 1;
/// In a Q_Key: send the QP's own instead.
const OWN_QKEY: u32 = 1 << 31;
/// The control segment and the datagram segment come first.
const DATA: usize = 64;
/// No limit, and 2.5 Gb/s. QUERY_DEV_CAP's mask of further rates is 0 on every profile.
const STATIC_RATES: [u8; 2] = [0, 7];

/// A datagram segment: the address vector, then the destination QP and its Q_Key.
struct Destination<'a>(&'a [u8]);

impl Destination<'_> {
    fn lid(&self) -> u16 {
        get16(self.0, 0x06)
    }

    fn qp(&self) -> u32 {
        field(self.0, 0x20, 23, 0)
    }

    fn has_grh(&self) -> bool {
        self.0[0x05] & 0x80 != 0
    }

    fn gid_index(&self) -> usize {
        self.0[0x09].into()
    }

    fn check(&self, qp: &Qp) -> Checked {
        let (port, pd) = (field(self.0, 0, 25, 24), field(self.0, 0, 23, 0));
        let (lid, rate) = (self.lid(), self.0[0x0a]);
        require!(
            port as usize == qp.port + 1,
            AddressVector,
            "port {port}, on a QP of port {}",
            qp.port + 1
        );
        require!(
            pd == qp.pd(),
            Protection,
            "the address vector is of PD {pd}, and the QP of PD {}",
            qp.pd()
        );
        require!(lid != 0, AddressVector, "destination LID 0");
        require!(
            STATIC_RATES.contains(&rate),
            AddressVector,
            "static rate {rate}, which QUERY_DEV_CAP's mask at 0x3c does not offer"
        );
        require!(
            !self.has_grh() || self.gid_index() < GUIDS,
            AddressVector,
            "source GID index {}",
            self.gid_index()
        );
        let multicast = wire::is_multicast(lid);
        require!(
            multicast == (self.qp() == MULTICAST_QP)
                && multicast == (self.has_grh() && self.0[0x10] == 0xff),
            AddressVector,
            "LID {lid:#x}, QP {:#x} and the GRH disagree on whether this is multicast",
            self.qp()
        );
        Ok(())
    }

    /// Without the payload's length.
    fn grh(&self, source: [u8; 16]) -> [u8; GRH] {
        let mut grh = [0; GRH];
        put32(&mut grh, 0, 6 << 28 | field(self.0, 0x0c, 27, 0));
        put16(&mut grh, 6, 0x1b00 | u16::from(self.0[0x0b]));
        grh[8..24].copy_from_slice(&source);
        grh[24..].copy_from_slice(&self.0[0x10..0x20]);
        grh
    }
}

impl Card {
    pub(super) fn build_datagram(
        &self,
        host: &mut dyn Host,
        (number, qp): (u32, &Qp),
        wqe: &Wqe,
        packet: &mut Vec<u8>,
    ) -> Checked {
        let wqe = wqe.bytes();
        let (opcode, flags) = (field(wqe, 0, 4, 0), get32(wqe, 0x08));
        require!(
            opcode != LARGE_SEND && flags & CHECKSUMS == 0,
            NotModelled,
            "checksum or segmentation offload"
        );
        require!(
            matches!(opcode, SEND | SEND_WITH_IMMEDIATE),
            WqeFormat,
            "opcode {opcode:#x}"
        );
        require!(
            wqe.len() >= DATA,
            WqeFormat,
            "{} bytes have no room for the datagram segment",
            wqe.len()
        );
        let (to, port) = (Destination(&wqe[0x10..DATA]), &self.ports[qp.port]);
        to.check(qp)?;
        let mut payload = Vec::new();
        let longest = qp.longest_message().min(port.mtu_cap());
        self.gather(host, qp, wqe, DATA, longest, &mut payload)?;
        let (sl, qkey) = (to.0[0x0c] >> 4, get32(to.0, 0x24));
        let grh = to.has_grh().then(|| to.grh(port.gid(to.gid_index())));
        let datagram = Datagram {
            vl: port.lane(sl),
            sl,
            dlid: to.lid(),
            slid: port.source_lid((to.0[0x05] & 0x7f).into()),
            grh: grh.as_ref().map(|grh| &grh[..]),
            solicited: flags & SOLICITED != 0,
            pkey: port.pkey(qp.pkey_index()),
            dest_qp: to.qp(),
            qkey: if qkey & OWN_QKEY != 0 {
                qp.qkey()
            } else {
                qkey
            },
            source_qp: number,
            immediate: (opcode == SEND_WITH_IMMEDIATE).then(|| get32(wqe, 0x0c)),
            payload: &payload,
        };
        datagram.write(qp.psn(), packet);
        Ok(())
    }
}
