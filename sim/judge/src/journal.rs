//! A record of what one driver did to the card.

use std::time::Duration;

use mlx4_card::{Activity, Command, Packet};

use crate::packet::Mad;

/// One thing that the driver did, by the card's clock.
#[derive(Clone)]
pub struct Entry {
    pub time: Duration,
    pub action: Action,
}

#[derive(Clone)]
pub enum Action {
    ConfigRead {
        offset: u16,
    },
    ConfigWrite {
        offset: u16,
    },
    Read {
        offset: u64,
    },
    /// `bytes` are in the order of ascending address.
    Write {
        bar: u8,
        offset: u64,
        bytes: Vec<u8>,
    },
    Command {
        command: Command,
        input: Vec<u8>,
        status: u8,
    },
    Send(Send),
    /// The same from the UD QP with this number. Its `port` and `qp` are 0.
    Datagram(u32, Send),
}

/// A send WQE and the packet that came of it.
#[derive(Clone)]
pub struct Send {
    pub port: u8,
    pub qp: u8,
    pub count: u32,
    pub ring_entries: u32,
    pub wqe: Vec<u8>,
    /// Empty if the card refused the WQE.
    pub packet: Vec<u8>,
}

impl Send {
    /// The 256 bytes before the ICRC.
    pub fn mad(&self) -> Option<Mad> {
        let (before_icrc, _) = self.packet.split_last_chunk::<4>()?;
        before_icrc.last_chunk().copied().map(Mad)
    }
}

#[derive(Clone, Default)]
pub struct Journal {
    pub entries: Vec<Entry>,
}

impl Journal {
    pub fn observe(&mut self, time: Duration, activity: &Activity<'_>) {
        let action = match *activity {
            Activity::ConfigRead { offset, .. } => Action::ConfigRead { offset },
            Activity::ConfigWrite { offset, .. } => Action::ConfigWrite { offset },
            Activity::RegisterRead { offset, .. } => Action::Read { offset },
            Activity::RegisterWrite {
                bar,
                offset,
                size,
                value,
            } => Action::Write {
                bar,
                offset,
                bytes: value.to_le_bytes().into_iter().take(size.into()).collect(),
            },
            Activity::Command {
                command,
                input,
                status,
            } => Action::Command {
                command,
                input: input.to_vec(),
                status,
            },
            Activity::SendWqe {
                port,
                qp,
                count,
                ring_entries,
                wqe,
            } => Action::Send(Send {
                port,
                qp,
                count,
                ring_entries,
                wqe: wqe.to_vec(),
                packet: Vec::new(),
            }),
            Activity::DatagramWqe {
                qpn,
                count,
                ring_entries,
                wqe,
            } => Action::Datagram(
                qpn,
                Send {
                    port: 0,
                    qp: 0,
                    count,
                    ring_entries,
                    wqe: wqe.to_vec(),
                    packet: Vec::new(),
                },
            ),
        };
        self.entries.push(Entry { time, action });
    }

    /// The card gives a packet straight after its WQE.
    pub fn transmit(&mut self, packet: &Packet<'_>) {
        if let Some(Entry {
            action: Action::Send(send) | Action::Datagram(_, send),
            ..
        }) = self.entries.last_mut()
            && send.packet.is_empty()
        {
            send.packet = packet.bytes.to_vec();
        }
    }
}

pub fn sends(entries: &[Entry]) -> impl Iterator<Item = &Send> {
    entries.iter().filter_map(|entry| match &entry.action {
        Action::Send(send) => Some(send),
        _ => None,
    })
}

/// Each datagram, with the number of its QP.
pub fn datagrams(entries: &[Entry]) -> impl Iterator<Item = (u32, &Send)> {
    entries.iter().filter_map(|entry| match &entry.action {
        Action::Datagram(qpn, send) => Some((*qpn, send)),
        _ => None,
    })
}

/// Each command with its input mailbox and its status.
pub fn commands(entries: &[Entry]) -> impl Iterator<Item = (&Command, &[u8], u8)> {
    entries.iter().filter_map(|entry| match &entry.action {
        Action::Command {
            command,
            input,
            status,
        } => Some((command, input.as_slice(), *status)),
        _ => None,
    })
}
