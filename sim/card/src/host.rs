//! Everything that the card needs from the machine around it, and everything it gives back.

use std::time::Duration;

use crate::{Opcode, Violation};

/// The machine that a [`Card`](crate::Card) is plugged into.
///
/// The card calls these only from inside one of its own methods, so they must not call back into
/// it: note the interrupt or the packet, and act once the card has returned.
pub trait Host {
    /// The time since any fixed moment. It never goes backwards, and it may jump.
    fn now(&self) -> Duration;

    /// Reads memory by bus address.
    fn dma_read(&mut self, address: u64, buffer: &mut [u8]) -> Result<(), DmaFault>;

    /// Writes memory by bus address. The word with an entry's owner bit comes in a later call than
    /// the rest of the entry, so a host with threads must make the calls visible in order.
    fn dma_write(&mut self, address: u64, data: &[u8]) -> Result<(), DmaFault>;

    /// Delivers an MSI-X message.
    fn message_interrupt(&mut self, vector: u16, message: MsixMessage);

    /// Changes the level of the INTx line.
    fn line_interrupt(&mut self, asserted: bool);

    /// Takes each packet that the card took from a send queue, whatever became of it, and each SMP
    /// that secure-host firmware sends.
    fn transmit(&mut self, packet: &Packet<'_>);

    /// Learns of a broken rule, at the moment when the card notices it.
    fn violation(&mut self, violation: Violation);

    /// Watches what the driver does to the card.
    fn observe(&mut self, _activity: &Activity<'_>) {}
}

/// The bus address is not memory that the card may reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DmaFault;

/// What an MSI-X table entry writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MsixMessage {
    /// Where.
    pub address: u64,
    /// What.
    pub data: u32,
}

/// A packet built from a send WQE.
#[derive(Clone, Copy, Debug)]
pub struct Packet<'a> {
    /// 1 or 2.
    pub port: u8,
    /// Where it went.
    pub fate: Fate,
    /// From the LRH through the ICRC. There is no VCRC.
    pub bytes: &'a [u8],
}

/// What became of a [`Packet`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// It left the port: the host should carry it to the fabric.
    Wire,
    /// The card delivered it to the same port by itself.
    Loopback,
    /// The link is down, or cannot carry it: it is not Active, or its MTU is too small. Or it is an
    /// SMP, and the firmware keeps QP0 for itself.
    Discarded,
}

/// One thing that the driver did to the card. Register values are as a little-endian processor
/// loads and stores them.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the variants' descriptions cover their fields")]
pub enum Activity<'a> {
    /// A read of `size` bytes of config space.
    ConfigRead { offset: u16, size: u8, value: u32 },
    /// A write of `size` bytes of config space.
    ConfigWrite { offset: u16, size: u8, value: u32 },
    /// A read of `size` bytes of BAR 0 or 2.
    RegisterRead {
        bar: u8,
        offset: u64,
        size: u8,
        value: u64,
    },
    /// A write of `size` bytes of BAR 0 or 2. Doorbells are the writes of BAR 2.
    RegisterWrite {
        bar: u8,
        offset: u64,
        size: u8,
        value: u64,
    },
    /// A command has finished. `input` is the part of its mailbox that the firmware read.
    Command {
        command: Command,
        input: &'a [u8],
        status: u8,
    },
    /// The card took a send WQE from `port`'s QP `qp` (0 or 1). `count` WQEs came before it, and
    /// the ring holds `ring_entries`. Its packet goes to [`Host::transmit`] next.
    SendWqe {
        port: u8,
        qp: u8,
        count: u32,
        ring_entries: u32,
        wqe: &'a [u8],
    },
    /// The same for the UD QP `qpn`.
    DatagramWqe {
        qpn: u32,
        count: u32,
        ring_entries: u32,
        wqe: &'a [u8],
    },
}

/// A command, as written to the command register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Command {
    /// What to do.
    pub opcode: Opcode,
    /// The opcode modifier.
    pub op_mod: u8,
    /// The input modifier.
    pub in_mod: u32,
    /// An immediate, or the bus address of the input mailbox.
    pub in_param: u64,
    /// The bus address of the output mailbox.
    pub out_param: u64,
    /// Comes back in the completion event.
    pub token: u16,
    /// Whether completion is reported by an event, not in the register.
    pub by_event: bool,
}
