//! The device's side of QEMU's multi-process protocol, which is little-endian.

use std::{
    fs::File,
    io::{IoSliceMut, Read, Write},
    mem::MaybeUninit,
    os::unix::net::UnixStream,
};

use anyhow::{Result, bail, ensure};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

use super::slot::{Ram, Slot};

const RAM_MAP: u64 = 0;
const REPLY: u64 = 1;
const CONFIG_WRITE: u64 = 2;
const CONFIG_READ: u64 = 3;
const BAR_WRITE: u64 = 4;
const BAR_READ: u64 = 5;
const INTERRUPT_FDS: u64 = 6;
const DEVICE_RESET: u64 = 7;

const MOST_REGIONS: usize = 8;

struct Message {
    command: u64,
    payload: [u8; 3 * 8 * MOST_REGIONS],
    files: Vec<File>,
}

impl Message {
    /// `None` once QEMU has gone.
    fn receive(mut socket: &UnixStream) -> Result<Option<Self>> {
        let mut header = [0; 16];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_REGIONS))];
        let mut ancillary = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::WAITALL | RecvFlags::CMSG_CLOEXEC;
        match recvmsg(
            socket,
            &mut [IoSliceMut::new(&mut header)],
            &mut ancillary,
            flags,
        ) {
            Ok(received) if received.bytes == header.len() => {}
            Ok(_) | Err(rustix::io::Errno::CONNRESET) => return Ok(None),
            Err(error) => return Err(error.into()),
        }
        let mut message = Self {
            command: number(&header, 0, 4),
            payload: [0; _],
            files: Vec::new(),
        };
        for item in ancillary.drain() {
            if let RecvAncillaryMessage::ScmRights(descriptors) = item {
                message.files.extend(descriptors.map(File::from));
            }
        }
        let length = number(&header, 8, 8) as usize;
        ensure!(
            length <= message.payload.len(),
            "QEMU sent a message of {length} bytes"
        );
        socket.read_exact(&mut message.payload[..length])?;
        Ok(Some(message))
    }
}

fn number(bytes: &[u8], offset: usize, size: usize) -> u64 {
    bytes[offset..][..size]
        .iter()
        .rev()
        .fold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// Answers QEMU until it ends.
pub fn serve(mut socket: &UnixStream, slot: &Slot) -> Result<()> {
    while let Some(Message {
        command,
        payload,
        files,
    }) = Message::receive(socket)?
    {
        let field = |offset, size| number(&payload, offset, size);
        let answer = match command {
            RAM_MAP => {
                let regions = files.into_iter().enumerate().map(|(index, file)| {
                    let [address, size, offset] =
                        [0, 1, 2].map(|array| field(8 * (MOST_REGIONS * array + index), 8));
                    Ram {
                        address,
                        size,
                        file,
                        offset,
                    }
                });
                slot.lock().board.ram = regions.collect();
                continue;
            }
            // They deliver nothing without KVM; interrupts go through qtest instead.
            INTERRUPT_FDS => continue,
            DEVICE_RESET => 0,
            CONFIG_READ | CONFIG_WRITE => slot.with_card(|card, host| {
                let (offset, value, size) =
                    (field(0, 4) as u16, field(4, 4) as u32, field(8, 4) as u8);
                if command == CONFIG_READ {
                    return card.config_read(host, offset, size).into();
                }
                card.config_write(host, offset, size, value);
                0
            }),
            BAR_READ | BAR_WRITE => slot.with_card(|card, host| {
                let (value, size) = (field(8, 8), field(16, 4) as u8);
                // After a reset the BARs are blank, and the card reports an access to either.
                let (bar, offset) = card.decode_address(field(0, 8)).unwrap_or((0, field(0, 8)));
                if command == BAR_READ {
                    return card.bar_read(host, bar, offset, size);
                }
                card.bar_write(host, bar, offset, size, value);
                0
            }),
            _ => bail!("QEMU sent command {command}"),
        };
        socket.write_all([REPLY, 8, answer].map(u64::to_le_bytes).as_flattened())?;
    }
    Ok(())
}
