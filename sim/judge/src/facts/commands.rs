//! The commands of bring-up and teardown: their arguments, their mailboxes and their order.

use mlx4_card::{Command, Opcode, be::get32};

use super::{layouts, table::Facts};
use crate::{
    journal::{self, Entry},
    script::Recording,
};

pub fn is_qp_transition(opcode: Opcode) -> bool {
    (Opcode::RST2INIT_QP..=Opcode::TO_RST_QP).contains(&opcode) || opcode == Opcode::INIT2INIT_QP
}

/// A command with the QP or port that it is for. Special QPs start at a multiple of 8.
fn label(command: &Command) -> String {
    let Command {
        opcode,
        op_mod,
        in_mod,
        ..
    } = *command;
    match opcode {
        _ if is_qp_transition(opcode) => {
            format!("{opcode} QP{} port {}", in_mod % 8 / 2, in_mod % 2 + 1)
        }
        Opcode::SET_PORT
        | Opcode::INIT_PORT
        | Opcode::CLOSE_PORT
        | Opcode::QUERY_PORT
        | Opcode::SENSE_PORT => {
            format!("{opcode} port {in_mod}")
        }
        Opcode::MAP_EQ if in_mod >> 31 != 0 => "MAP_EQ to unmap".into(),
        Opcode::CONF_SPECIAL_QP if in_mod == 0 => "CONF_SPECIAL_QP to release".into(),
        Opcode::MOD_STAT_CFG if op_mod != 0 => "MOD_STAT_CFG to query".into(),
        Opcode::MAD_DEMUX if op_mod != 0 => "MAD_DEMUX to query".into(),
        Opcode::GET_OP_REQ if op_mod != 0 => "GET_OP_REQ to acknowledge".into(),
        _ => opcode.to_string(),
    }
}

fn phases(recording: &Recording) -> [(&'static str, &[Entry]); 3] {
    [
        ("bring-up", &recording.bring_up),
        ("BMC", &recording.bmc),
        ("teardown", &recording.teardown),
    ]
}

/// Linux senses its ports again every three seconds, whatever else it is doing.
fn commands_of<'a>(
    phase: &str,
    entries: &'a [Entry],
) -> impl Iterator<Item = (&'a Command, &'a [u8], u8)> {
    let senses = phase == "bring-up";
    journal::commands(entries)
        .filter(move |(command, ..)| senses || command.opcode != Opcode::SENSE_PORT)
}

pub fn describe(facts: &mut Facts, recording: &Recording) {
    for (phase, entries) in phases(recording) {
        for (command, input, status) in commands_of(phase, entries) {
            // How often a driver reads the port's attributes for itself is its own affair.
            if command.opcode == Opcode::MAD_IFC {
                facts.add("local MAD_IFC", "op_mod", command.op_mod);
                continue;
            }
            let subject = label(command);
            facts.add(phase, &subject, "sent");
            facts.commands.insert(subject.clone());
            facts.add(&subject, "op_mod", command.op_mod);
            facts.add(&subject, "status", status);
            arguments(facts, &subject, command, input);
        }
    }
    let exchanges = recording
        .exchanges
        .iter()
        .flat_map(|exchange| journal::commands(&exchange.entries));
    for (command, ..) in exchanges.filter(|(command, ..)| command.opcode == Opcode::MAD_IFC) {
        facts.add("running", "commands report by event", command.by_event);
    }
}

pub fn arguments(facts: &mut Facts, subject: &str, command: &Command, input: &[u8]) {
    let layout = match command.opcode {
        Opcode::MAP_EQ => return facts.add(subject, "events", format!("{:#x}", command.in_param)),
        Opcode::NOP => {
            facts.add(subject, "by event", command.by_event);
            return facts.add(subject, "in_mod", format!("{:#x}", command.in_mod));
        }
        opcode if is_qp_transition(opcode) && !input.is_empty() => {
            facts.add(
                subject,
                "optional parameters",
                format!("{:#x}", get32(input, 0)),
            );
            return facts.add_fields(subject, layouts::QP, &input[8..]);
        }
        Opcode::INIT_HCA => layouts::INIT_HCA,
        Opcode::SW2HW_MPT => layouts::MPT,
        Opcode::SW2HW_EQ => layouts::EQ,
        Opcode::SW2HW_CQ => layouts::CQ,
        Opcode::SET_PORT => layouts::SET_PORT,
        Opcode::MOD_STAT_CFG | Opcode::MGID_HASH | Opcode::MAD_DEMUX => &[],
        // Each driver chooses the size of its entries.
        Opcode::WRITE_MCG => return facts.add_fields(subject, &[], &input[..64]),
        Opcode::SET_NODE | Opcode::GET_OP_REQ => {
            return facts.add(subject, "in_mod", format!("{:#x}", command.in_mod));
        }
        _ => return,
    };
    facts.add_fields(subject, layout, input);
}

/// Adds to each side the place of every command that both send, but in a different order. The
/// longest order that they share counts as the same.
pub fn compare_order(sides: [(&mut Facts, &Recording); 2]) {
    let [(linux_facts, linux), (our_facts, ours)] = sides;
    for ((phase, linux), (_, ours)) in phases(linux).into_iter().zip(phases(ours)) {
        let (mut linux, mut ours) = (first_uses(phase, linux), first_uses(phase, ours));
        linux.retain(|label| ours.contains(label));
        ours.retain(|label| linux.contains(label));
        let shared = longest_shared_order(&linux, &ours);
        for (facts, order) in [(&mut *linux_facts, &linux), (&mut *our_facts, &ours)] {
            let mut previous = "the start";
            for label in order {
                let is_shared = shared.contains(&label);
                let place = if is_shared {
                    "in order".into()
                } else {
                    format!("after {previous}")
                };
                facts.add(&format!("{phase} order"), label, place);
                if is_shared {
                    previous = label;
                }
            }
        }
    }
}

fn first_uses(phase: &str, entries: &[Entry]) -> Vec<String> {
    let mut labels = Vec::new();
    for (command, ..) in
        commands_of(phase, entries).filter(|(command, ..)| command.opcode != Opcode::MAD_IFC)
    {
        let label = label(command);
        if !labels.contains(&label) {
            labels.push(label);
        }
    }
    labels
}

/// The longest common subsequence of two orders of the same labels.
fn longest_shared_order<'a>(first: &'a [String], second: &[String]) -> Vec<&'a String> {
    let place = |label: &String| second.iter().position(|other| other == label);
    let mut chains: Vec<Vec<&String>> = Vec::new();
    for label in first {
        let extensible = chains
            .iter()
            .filter(|chain| chain.last().is_some_and(|last| place(last) < place(label)));
        let mut chain = extensible
            .max_by_key(|chain| chain.len())
            .cloned()
            .unwrap_or_default();
        chain.push(label);
        chains.push(chain);
    }
    chains.into_iter().max_by_key(Vec::len).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::longest_shared_order;

    #[test]
    fn only_the_command_that_moved_is_out_of_order() {
        let labels = |text: &str| text.split(' ').map(String::from).collect::<Vec<_>>();
        let first = labels("a b c d e");
        assert_eq!(
            longest_shared_order(&first, &labels("a e b c d")),
            ["a", "b", "c", "d"]
        );
    }
}
