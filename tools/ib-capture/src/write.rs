//! Writes pcapng with an ERF header on each packet, the form that Wireshark decodes.

use std::io::{self, ErrorKind, Write};

use ib_mad::{Keys, MAD_SIZE, Mad};
use ib_wire::{ICRC_LEN, UdHeader};

use crate::pcapng::{BYTE_ORDER_MAGIC, INBOUND, OUTBOUND, block, option};
use crate::{Direction, LinkType, Origin, erf};

const APPLICATION: &str = concat!("mlx4ctl ", env!("CARGO_PKG_VERSION"));
const VERSION_1_0: u32 = 1;
const UNKNOWN_SECTION_LENGTH: u64 = u64::MAX;
const NO_SNAPSHOT_LENGTH: u32 = 0;
const NANOSECOND_RESOLUTION: u8 = 9;

struct Interface {
    origin: Origin,
    packets: u64,
    dropped: u64,
}

/// Writes MADs as pcapng, with one interface for each port. Each block reaches the output in one
/// write, and the file is valid after every block.
pub struct Writer<W> {
    out: W,
    keys: Keys,
    block: Block,
    interfaces: Vec<Interface>,
    /// Each adapter's losses that no packet has carried yet.
    unreported: Vec<(u32, u64)>,
}

impl<W: Write> Writer<W> {
    /// Starts a capture. With [`Keys::Masked`], keys are overwritten before the ICRC is computed.
    pub fn new(mut out: W, keys: Keys) -> io::Result<Self> {
        let mut block = Block(Vec::new());
        block
            .start(block::SECTION)
            .word(BYTE_ORDER_MAGIC)
            .word(VERSION_1_0)
            .bytes(&UNKNOWN_SECTION_LENGTH.to_le_bytes())
            .option(option::SECTION_APPLICATION, APPLICATION.as_bytes())
            .write_to(&mut out)?;
        Ok(Self {
            out,
            keys,
            block,
            interfaces: Vec::new(),
            unreported: Vec::new(),
        })
    }

    /// Describes a port, unless that is done already, and returns its interface number.
    /// Call it at the start for every port: Wireshark, on a pipe, waits for the first one.
    pub fn add_port(&mut self, origin: Origin) -> io::Result<usize> {
        if let Some(index) = self.interfaces.iter().position(|i| i.origin == origin) {
            return Ok(index);
        }
        self.block
            .start(block::INTERFACE)
            .word(LinkType::PCAP_ERF.into())
            .word(NO_SNAPSHOT_LENGTH)
            .option(option::INTERFACE_NAME, origin.to_string().as_bytes())
            .option(option::INTERFACE_TIME_RESOLUTION, &[NANOSECOND_RESOLUTION])
            .write_to(&mut self.out)?;
        self.interfaces.push(Interface {
            origin,
            packets: 0,
            dropped: 0,
        });
        Ok(self.interfaces.len() - 1)
    }

    /// Notes records that were missed. The adapter's next packet carries the count.
    pub fn note_lost(&mut self, adapter: u32, count: u64) {
        let count = count + self.take_lost(adapter);
        self.unreported.push((adapter, count));
    }

    /// Writes one packet, with its ICRC. `time_ns` counts from 1970; `payload` is the MAD, of at
    /// most 256 bytes.
    pub fn write(
        &mut self,
        origin: Origin,
        direction: Direction,
        time_ns: u64,
        header: &UdHeader,
        payload: &[u8],
    ) -> io::Result<()> {
        let mut mad = Mad::padded(payload);
        if self.keys == Keys::Masked {
            mad.mask_keys();
        }
        let mut packet = [0; UdHeader::MAX_LEN + MAD_SIZE + ICRC_LEN];
        let length = mad
            .0
            .get(..payload.len())
            .and_then(|payload| header.pack_packet(payload, &mut packet).ok())
            .ok_or_else(|| {
                io::Error::new(ErrorKind::InvalidInput, "a MAD has at most 256 bytes")
            })?;

        let index = self.add_port(origin)?;
        let lost = self.take_lost(origin.adapter);
        self.interfaces[index].packets += 1;
        self.interfaces[index].dropped += lost;
        let flags = match direction {
            Direction::Sent => OUTBOUND,
            Direction::Received => INBOUND,
        };
        let captured = (erf::HEADER_SIZE + length) as u32;
        self.block
            .start(block::ENHANCED_PACKET)
            .word(index as u32)
            .time(time_ns)
            .word(captured)
            .word(captured)
            .bytes(&erf::Header::infiniband(time_ns, origin.port, lost, length as u16).0)
            .bytes(&packet[..length])
            .option(option::PACKET_FLAGS, &flags.to_le_bytes())
            .option(option::PACKET_DROP_COUNT, &lost.to_le_bytes())
            .write_to(&mut self.out)
    }

    /// Flushes the output.
    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    /// Writes each port's totals, with losses that no packet followed, and returns the output.
    pub fn finish(mut self, time_ns: u64) -> io::Result<W> {
        while let Some((adapter, lost)) = self.unreported.pop() {
            let known = self
                .interfaces
                .iter()
                .position(|i| i.origin.adapter == adapter);
            let index = known.map_or_else(|| self.add_port(Origin { adapter, port: 1 }), Ok)?;
            self.interfaces[index].dropped += lost;
        }
        for (index, interface) in self.interfaces.iter().enumerate() {
            let seen = interface.packets + interface.dropped;
            self.block
                .start(block::STATISTICS)
                .word(index as u32)
                .time(time_ns)
                .option(option::STATISTICS_RECEIVED, &seen.to_le_bytes())
                .option(option::STATISTICS_DROPPED, &interface.dropped.to_le_bytes())
                .write_to(&mut self.out)?;
        }
        self.flush()?;
        Ok(self.out)
    }

    fn take_lost(&mut self, adapter: u32) -> u64 {
        let index = self.unreported.iter().position(|&(a, _)| a == adapter);
        index.map_or(0, |index| self.unreported.swap_remove(index).1)
    }
}

/// A little-endian block under construction.
struct Block(Vec<u8>);

impl Block {
    fn start(&mut self, kind: u32) -> &mut Self {
        self.0.clear();
        self.word(kind).word(0)
    }

    fn word(&mut self, word: u32) -> &mut Self {
        self.bytes(&word.to_le_bytes())
    }

    fn time(&mut self, ticks: u64) -> &mut Self {
        self.word((ticks >> 32) as u32).word(ticks as u32)
    }

    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }

    fn option(&mut self, code: u16, value: &[u8]) -> &mut Self {
        self.word(u32::from(code) | (value.len() as u32) << 16)
            .bytes(value)
    }

    fn write_to(&mut self, out: &mut impl Write) -> io::Result<()> {
        self.option(option::END, &[]);
        let length = (self.0.len() + 4) as u32;
        self.0[4..8].copy_from_slice(&length.to_le_bytes());
        self.word(length);
        out.write_all(&self.0)
    }
}
