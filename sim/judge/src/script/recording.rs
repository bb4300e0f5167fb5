//! What a driver did at each step of the script.

use mlx4_card::{
    Opcode,
    be::{get16, get64},
};

use super::requests::ZERO_HOP;
use crate::journal::{self, Entry, Send};

/// One MAD, and what the driver did about it.
pub struct Exchange {
    pub name: &'static str,
    /// The transaction ID, if the MAD came from the wire.
    pub received: Option<u64>,
    /// The class and the attribute of what the driver is to send. Linux also sends MADs of its own.
    pub(super) sends: (u8, u16),
    pub entries: Vec<Entry>,
}

impl Exchange {
    pub fn sends(&self) -> impl Iterator<Item = &Send> {
        sends_of(&self.entries, self.sends)
    }
}

pub fn sends_of(entries: &[Entry], kind: (u8, u16)) -> impl Iterator<Item = &Send> {
    journal::sends(entries).filter(move |send| send.mad().is_some_and(|mad| mad.kind() == kind))
}

#[derive(Default)]
pub struct Recording {
    pub bring_up: Vec<Entry>,
    /// What the driver did for the firmware's requests on behalf of a BMC.
    pub bmc: Vec<Entry>,
    pub zero_hop: Vec<Entry>,
    pub exchanges: Vec<Exchange>,
    pub laps: Vec<Entry>,
    pub teardown: Vec<Entry>,
    /// Register accesses for each SMP that the firmware answers.
    pub accesses_per_smp: f64,
    /// The same for a MAD that the driver answers by itself.
    pub accesses_per_mad: f64,
    /// The host memory that the running card holds.
    pub dma_bytes: u64,
}

/// The MAD_IFC commands that carried one transaction, with their mailboxes.
pub fn mad_commands(
    entries: &[Entry],
    transaction: u64,
) -> impl Iterator<Item = (&mlx4_card::Command, &[u8])> {
    let commands = journal::commands(entries).map(|(command, input, _)| (command, input));
    commands.filter(move |(command, input)| {
        command.opcode == Opcode::MAD_IFC && input.len() >= 16 && get64(input, 8) == transaction
    })
}

/// The MAD_IFC command that carried [`ZERO_HOP`], with its mailbox.
pub fn zero_hop_command(entries: &[Entry]) -> Option<(&mlx4_card::Command, &[u8])> {
    let mut commands = journal::commands(entries).map(|(command, input, _)| (command, input));
    commands.find(|(command, input)| {
        command.opcode == Opcode::MAD_IFC
            && input.len() >= 256
            && (input[1], get16(input, 16)) == ZERO_HOP.kind
    })
}
