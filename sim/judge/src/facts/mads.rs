//! What a driver gave MAD_IFC and the send queue for one MAD.

use mlx4_card::{
    Command,
    be::{field, get32},
};

use super::{layouts, table::Facts};
use crate::{
    journal::Send,
    script::{Exchange, mad_commands},
};

pub fn describe(facts: &mut Facts, exchange: &Exchange) {
    let name = exchange.name;
    if let Some(transaction) = exchange.received {
        let subject = format!("{name}, MAD_IFC");
        facts.add(
            &subject,
            "times",
            mad_commands(&exchange.entries, transaction).count(),
        );
        for (command, mailbox) in mad_commands(&exchange.entries, transaction) {
            let mad = mad_interface(facts, &subject, command, mailbox);
            facts.add_fields(&format!("{subject} MAD"), layouts::MAD, mad);
        }
        facts.add(name, "packets sent", exchange.sends().count());
    }
    // A program repeats a request that gets no answer.
    if let Some(send) = exchange.sends().next() {
        facts.add(
            name,
            "sent on",
            format!("QP{} of port {}", send.qp, send.port),
        );
        wqe(facts, &format!("{name}, WQE"), send);
        let mad = headers(facts, &format!("{name}, wire"), &send.packet, send.count);
        let mut mad = mad[..mad.len().saturating_sub(4)].to_vec();
        // In a program's request, each driver puts an agent number of its own choice here.
        if let Some(agent) = mad.get_mut(8..12).filter(|_| exchange.received.is_none()) {
            agent.fill(0);
        }
        facts.add_fields(&format!("{name}, wire MAD"), layouts::MAD, &mad);
    }
}

/// Describes all of a MAD_IFC command but its MAD, and gives that.
pub fn mad_interface<'a>(
    facts: &mut Facts,
    subject: &str,
    command: &Command,
    mailbox: &'a [u8],
) -> &'a [u8] {
    facts.add(subject, "op_mod", command.op_mod);
    facts.add(subject, "in_mod", format!("{:#x}", command.in_mod));
    let (mad, mut details) = mailbox.split_at(256);
    // Without the GRH flag, the GRH's place holds whatever the receive buffer did.
    if details.get(0x0d).is_some_and(|flag| flag & 0x80 == 0) {
        details = &details[..0x40];
    }
    facts.add_fields(&format!("{subject} details"), layouts::MAD_DETAILS, details);
    mad
}

fn wqe(facts: &mut Facts, subject: &str, send: &Send) {
    facts.add_fields(subject, layouts::MLX_SEGMENT, &send.wqe[..16]);
    let (mut segments, mut inline, mut offset) = (Vec::new(), Vec::new(), 16);
    while offset < send.wqe.len() {
        let length = field(&send.wqe, offset, 30, 0) as usize;
        if get32(&send.wqe, offset) >> 31 == 0 {
            segments.push(format!("data {length} at {offset:#x}"));
            offset += 16;
        } else {
            segments.push(format!("inline {length} at {offset:#x}"));
            inline.extend(send.wqe.iter().skip(offset + 4).take(length));
            offset += (4 + length).next_multiple_of(16);
        }
    }
    facts.add(subject, "segments", segments.join(", "));
    let rest = headers(facts, subject, &inline, send.count);
    facts.add(
        subject,
        "inline data after the headers",
        format!("{rest:02x?}"),
    );
}

/// Describes the headers at the start of a packet, and gives what follows them.
pub fn headers<'a>(facts: &mut Facts, subject: &str, packet: &'a [u8], count: u32) -> &'a [u8] {
    let grh = if packet.get(1).is_some_and(|byte| byte & 3 == 3) {
        40
    } else {
        0
    };
    let Some((headers, rest)) = packet.split_at_checked(28 + grh) else {
        return packet;
    };
    let transport = &headers[8 + grh..];
    facts.add_fields(&format!("{subject} LRH"), layouts::LRH, &headers[..8]);
    facts.add_fields(
        &format!("{subject} GRH"),
        layouts::GRH,
        &headers[8..][..grh],
    );
    facts.add_fields(
        &format!("{subject} BTH and DETH"),
        layouts::BTH_AND_DETH,
        transport,
    );
    facts.add(
        &format!("{subject} BTH and DETH"),
        "PSN less earlier WQEs",
        field(transport, 8, 23, 0).wrapping_sub(count),
    );
    rest
}
