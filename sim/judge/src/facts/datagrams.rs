//! What an IPoIB driver gave the card: its QP, CQs, region and groups, and its WQEs.

use anyhow::{Context, Result};
use mlx4_card::{
    Opcode,
    be::{field, get16, get32},
};

use super::{commands, layouts, mads, table::Facts};
use crate::journal::{self, Entry, Send};

/// In an MPT entry's first word.
const PHYSICAL: u32 = 1 << 9;
const BROADCAST_MGID: u128 = 0xff12_401b_ffff_0000_0000_0000_ffff_ffff;
/// The control segment and the datagram segment.
const SEGMENTS_BEFORE_DATA: usize = 64;

/// Both drivers have sent each of these, to the same peer or group.
const KINDS: [&str; 5] = [
    "ARP request",
    "IPv4 ping",
    "IPv6 ping",
    "IPv4 multicast",
    "IPv6 multicast",
];

pub fn describe(facts: &mut Facts, entries: &[Entry]) -> Result<()> {
    // Under Linux, the QPs of ibv_ud_pingpong came first.
    let (qpn, _) = journal::datagrams(entries)
        .last()
        .context("no datagram was sent")?;
    for (command, input, _) in journal::commands(entries) {
        let opcode = command.opcode;
        let subject = format!("UD {opcode}");
        match opcode {
            _ if commands::is_qp_transition(opcode) && command.in_mod == qpn => {
                facts.add("UD commands", &opcode.to_string(), "sent");
                facts.commands.insert(subject.clone());
                commands::arguments(facts, &subject, command, input);
            }
            Opcode::SW2HW_CQ => facts.add_fields(&subject, layouts::CQ, input),
            // Linux's IPoIB uses a physical region, so this is that of ibv_ud_pingpong.
            Opcode::SW2HW_MPT if get32(input, 0) & PHYSICAL == 0 => {
                facts.add_fields(&subject, layouts::MAPPED_MPT, input)
            }
            Opcode::WRITE_MCG if input[0x10..0x20] == BROADCAST_MGID.to_be_bytes() => {
                facts.add_fields(&subject, layouts::GROUP, &input[..64])
            }
            _ => {}
        }
    }
    for name in KINDS {
        let mut sends = journal::datagrams(entries).filter(|&(sender, _)| sender == qpn);
        let (_, send) = sends
            .find(|(_, send)| kind(&send.packet) == Some(name))
            .with_context(|| format!("no {name} was sent"))?;
        wqe_and_packet(facts, name, send);
    }
    Ok(())
}

fn kind(packet: &[u8]) -> Option<&'static str> {
    let is_multicast = get16(packet.get(..4)?, 2) >= 0xc000;
    let payload = packet.get(if packet[1] & 3 == 3 { 68 } else { 28 }..)?;
    let ip = payload.get(4..48)?;
    // Echo requests of ping's default size, and no other traffic of the stack's own.
    let [arp, ipv4, ipv6, ipv4_group, ipv6_group] = KINDS;
    match get16(payload, 0) {
        0x0806 if is_multicast => Some(arp),
        0x0800 if (get16(ip, 2), ip[9], ip[20]) == (84, 1, 8) => {
            Some(if is_multicast { ipv4_group } else { ipv4 })
        }
        0x86dd if (get16(ip, 4), ip[6], ip[40]) == (64, 58, 128) => {
            Some(if is_multicast { ipv6_group } else { ipv6 })
        }
        _ => None,
    }
}

fn wqe_and_packet(facts: &mut Facts, name: &str, send: &Send) {
    let subject = format!("UD {name}, WQE");
    let (head, data) = send.wqe.split_at(SEGMENTS_BEFORE_DATA);
    facts.add_fields(&subject, layouts::UD_SEGMENTS, head);
    let lengths: Vec<_> = data
        .chunks(16)
        .map(|segment| field(segment, 0, 31, 0))
        .collect();
    facts.add(&subject, "data segments", format!("{lengths:?}"));

    // The card fills in the sender's own LID, GUID and QPN.
    let mut packet = send.packet.clone();
    let grh = if packet[1] & 3 == 3 { 40 } else { 0 };
    packet[6..8].fill(0);
    packet[24 + grh..28 + grh].fill(0);
    if grh != 0 {
        packet[24..32].fill(0);
    }
    let subject = format!("UD {name}, wire");
    let payload = mads::headers(facts, &subject, &packet, send.count);
    // IPoIB's header, and of ARP the types, the lengths and the operation.
    let fixed = if get16(payload, 0) == 0x0806 { 12 } else { 4 };
    facts.add(
        &subject,
        "start of the payload",
        format!("{:02x?}", &payload[..fixed]),
    );
}
