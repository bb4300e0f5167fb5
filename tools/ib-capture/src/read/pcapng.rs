//! pcapng: sections, each with its own byte order and interfaces.

use pcap_parser::nom::Offset;
use pcap_parser::traits::PcapNGPacketBlock;
use pcap_parser::{
    Block, CB_MAGIC, DCB_MAGIC, EPB_MAGIC, EnhancedPacketBlock, IDB_MAGIC, ISB_MAGIC,
    InterfaceDescriptionBlock, InterfaceStatisticsBlock, OptionCode, PcapNGOption, SHB_MAGIC,
    SJE_MAGIC, SPB_MAGIC, parse_block_be, parse_block_le, parse_sectionheaderblock,
    parse_unknownblock_be, parse_unknownblock_le,
};

use super::frame::{Clock, Entry, Frame};
use crate::erf::NANOSECONDS;
use crate::input::Parsed;
use crate::{Direction, Error, Input, Note, Origin};

/// These bound the memory that a file can claim.
const MAX_BLOCK: usize = 16 << 20;
const MAX_INTERFACES: usize = 1 << 16;

const OBSOLETE_PACKET: u32 = 2;
const PACKET_FLAGS: OptionCode = OptionCode(2);
const PACKET_DROP_COUNT: OptionCode = OptionCode(4);
const MALFORMED: &str = "a block is shorter than its contents";

struct Interface {
    /// Counts through all sections.
    number: u32,
    link_type: u16,
    ticks_per_second: u64,
    offset_seconds: i64,
    origin: Option<Origin>,
    dropped: u64,
}

impl Interface {
    #[inline]
    fn time_ns(&self, ticks: u64) -> u64 {
        let time = match self.ticks_per_second {
            NANOSECONDS => ticks,
            1_000_000 => ticks.saturating_mul(1000),
            rate => (u128::from(ticks) * u128::from(NANOSECONDS) / u128::from(rate))
                .try_into()
                .unwrap_or(u64::MAX),
        };
        time.saturating_add_signed(self.offset_seconds.saturating_mul(NANOSECONDS as i64))
    }

    /// The frame whose bytes are `data`, a part of `block`.
    #[inline]
    fn frame(&self, block: &[u8], data: &[u8]) -> Frame {
        Frame {
            link_type: self.link_type,
            clock: match self.ticks_per_second {
                1 => Clock::FileSeconds,
                _ => Clock::File,
            },
            interface: self.number,
            origin: self.origin,
            from_end: block.len() - block.offset(data),
            length: data.len(),
            ..Frame::default()
        }
    }
}

#[derive(Default)]
pub(super) struct Pcapng {
    is_big_endian: bool,
    /// Those of the current section.
    interfaces: Vec<Interface>,
    interfaces_in_file: u32,
    dropped: u64,
    end_time_ns: Option<u64>,
}

impl Pcapng {
    pub fn recognise(head: &[u8]) -> bool {
        head.starts_with(&SHB_MAGIC.to_le_bytes())
    }

    /// The drops that statistics blocks have reported.
    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    /// The time of the latest statistics block.
    pub fn end_time_ns(&self) -> Option<u64> {
        self.end_time_ns
    }

    #[inline]
    pub fn next_entry(&mut self, input: &mut Input<'_>) -> Result<Option<Entry>, Error> {
        while let Some((length, kind)) = input.record(MAX_BLOCK, |bytes| self.delimit(bytes))? {
            let entry = kind.and_then(|kind| self.read_block(kind, input.last(length)));
            if let Some(entry) = entry.map_err(|cause| input.damaged(length, cause))? {
                return Ok(Some(entry));
            }
        }
        Ok(None)
    }

    /// Finds the end and the type of a block. Its contents are parsed afterwards, because the
    /// parser cannot tell contents that overrun their block from a block that has yet to arrive.
    #[inline]
    fn delimit(&mut self, bytes: &[u8]) -> Parsed<Result<u32, &'static str>> {
        if Self::recognise(bytes) {
            return Parsed::by(parse_sectionheaderblock, bytes, |section| {
                self.is_big_endian = section.big_endian();
                Ok(SHB_MAGIC)
            });
        }
        let parser = match self.is_big_endian {
            true => parse_unknownblock_be,
            false => parse_unknownblock_le,
        };
        Parsed::by(parser, bytes, |block| {
            if block.block_len1 != block.block_len2 {
                return Err("a block's two lengths differ");
            }
            Ok(u32::from_le_bytes(
                self.reorder(block.block_type.to_le_bytes()),
            ))
        })
    }

    #[inline]
    fn read_block(&mut self, kind: u32, bytes: &[u8]) -> Result<Option<Entry>, &'static str> {
        match kind {
            EPB_MAGIC | SPB_MAGIC | IDB_MAGIC | ISB_MAGIC => {}
            OBSOLETE_PACKET => return self.read_obsolete_packet(bytes),
            SJE_MAGIC | CB_MAGIC | DCB_MAGIC => return Ok(Some(Entry::NumberedBlock(kind))),
            SHB_MAGIC => {
                self.interfaces.clear();
                return Ok(None);
            }
            _ => return Ok(None),
        }
        let parser = match self.is_big_endian {
            true => parse_block_be,
            false => parse_block_le,
        };
        let frame = match &parser(bytes).map_err(|_| MALFORMED)?.1 {
            Block::EnhancedPacket(packet) => self.frame(bytes, packet)?,
            Block::SimplePacket(packet) => self.interface(0)?.frame(bytes, packet.packet_data()),
            Block::InterfaceDescription(description) => return self.add_interface(description),
            Block::InterfaceStatistics(statistics) => {
                self.add_statistics(statistics);
                return Ok(None);
            }
            _ => return Ok(None),
        };
        Ok(Some(Entry::Frame(frame)))
    }

    /// The parser lacks this block. It is an enhanced packet block but for its type, and for an
    /// interface number of 16 bits.
    #[cold]
    fn read_obsolete_packet(&mut self, bytes: &[u8]) -> Result<Option<Entry>, &'static str> {
        let mut block = bytes.to_vec();
        let [kind, _length, interface, ..] = block.as_chunks_mut().0 else {
            return Err(MALFORMED);
        };
        let number = u16::from_le_bytes(self.reorder([interface[0], interface[1]]));
        *kind = self.reorder(EPB_MAGIC.to_le_bytes());
        *interface = self.reorder(u32::from(number).to_le_bytes());
        self.read_block(EPB_MAGIC, &block)
    }

    fn add_interface(
        &mut self,
        description: &InterfaceDescriptionBlock<'_>,
    ) -> Result<Option<Entry>, &'static str> {
        if self.interfaces.len() == MAX_INTERFACES {
            return Err("a section has more than 65536 interfaces");
        }
        let options = &description.options;
        let resolution = description.if_tsresol;
        let base: u64 = if resolution & 0x80 == 0 { 10 } else { 2 };
        let number = self.interfaces_in_file;
        self.interfaces_in_file = number.saturating_add(1);
        self.interfaces.push(Interface {
            number,
            link_type: description.linktype.0 as u16,
            ticks_per_second: (base.checked_pow((resolution & 0x7f).into()))
                .ok_or("an interface's time resolution is out of range")?,
            offset_seconds: (self.number(options, OptionCode::IfTsoffset))
                .map_or(0, i64::from_le_bytes),
            origin: values(options, OptionCode::IfName).find_map(Origin::from_name),
            dropped: 0,
        });
        let note = values(options, OptionCode::Comment).find_map(Note::from_comment);
        Ok(note.map(|note| Entry::InterfaceNote(number, note.into())))
    }

    /// An interface's counts are totals since the start of its section.
    fn add_statistics(&mut self, statistics: &InterfaceStatisticsBlock<'_>) {
        let total = self.number(&statistics.options, OptionCode::IsbIfDrop);
        let Some(interface) = self.interfaces.get_mut(statistics.if_id as usize) else {
            return;
        };
        let time_ns = interface.time_ns(ticks(statistics.ts_high, statistics.ts_low));
        self.end_time_ns = self.end_time_ns.max(Some(time_ns));
        let new = (total.map_or(0, u64::from_le_bytes)).saturating_sub(interface.dropped);
        interface.dropped += new;
        self.dropped = self.dropped.saturating_add(new);
    }

    #[inline]
    fn frame(&self, block: &[u8], packet: &EnhancedPacketBlock<'_>) -> Result<Frame, &'static str> {
        let interface = self.interface(packet.if_id)?;
        let flags = self.number(&packet.options, PACKET_FLAGS);
        Ok(Frame {
            time_ns: interface.time_ns(ticks(packet.ts_high, packet.ts_low)),
            direction: flags
                .map(u32::from_le_bytes)
                .and_then(Direction::from_flags),
            lost: (self.number(&packet.options, PACKET_DROP_COUNT)).map(u64::from_le_bytes),
            ..interface.frame(block, packet.packet_data())
        })
    }

    #[inline]
    fn interface(&self, index: u32) -> Result<&Interface, &'static str> {
        (self.interfaces.get(index as usize))
            .ok_or("a packet names an interface that was not described")
    }

    /// The little-endian bytes of a numeric option. The parser's own accessors take every section
    /// for little-endian.
    #[inline]
    fn number<const N: usize>(
        &self,
        options: &[PcapNGOption<'_>],
        code: OptionCode,
    ) -> Option<[u8; N]> {
        let bytes = values(options, code).next()?.try_into().ok()?;
        Some(self.reorder(bytes))
    }

    /// Converts between the section's byte order and little-endian.
    #[inline]
    fn reorder<const N: usize>(&self, mut bytes: [u8; N]) -> [u8; N] {
        if self.is_big_endian {
            bytes.reverse();
        }
        bytes
    }
}

#[inline]
fn ticks(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

#[inline]
fn values<'a>(options: &'a [PcapNGOption<'_>], code: OptionCode) -> impl Iterator<Item = &'a [u8]> {
    let matching = options.iter().filter(move |option| option.code == code);
    matching.filter_map(|option| option.as_bytes().ok())
}
