//! pcapng, with an interface for each port, directions, losses and notes.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Write};
use std::time::Duration;

use ib_mad::{Keys, MAD_SIZE, Mad};
use ib_wire::{ICRC_LEN, UdHeader};
use pcap_file::pcapng::blocks::enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption};
use pcap_file::pcapng::blocks::interface_description::{
    InterfaceDescriptionBlock, InterfaceDescriptionOption, InterfaceTsResolution,
};
use pcap_file::pcapng::blocks::interface_statistics::{
    InterfaceStatisticsBlock, InterfaceStatisticsOption,
};
use pcap_file::pcapng::blocks::opt_common::CommonOption;
use pcap_file::pcapng::blocks::section_header::{SectionHeaderBlock, SectionHeaderOption};
use pcap_file::pcapng::{PcapNgBlock, PcapNgWriter};
use pcap_file::{DataLink, Endianness};

use crate::{Direction, Note, Origin, erf};

const APPLICATION: &str = concat!("mlx4ctl ", env!("CARGO_PKG_VERSION"));

struct Interface {
    origin: Origin,
    packets: u64,
    dropped: u64,
}

/// Writes MADs and notes as pcapng, with one interface for each port. Each block reaches the output
/// in one write, and the file is valid after every block.
pub struct Writer<W> {
    out: W,
    /// Assembles one block at a time.
    blocks: PcapNgWriter<Vec<u8>>,
    size: u64,
    keys: Keys,
    interfaces: Vec<Interface>,
    /// Each adapter's losses that no packet has carried yet.
    unreported: BTreeMap<u32, u64>,
}

impl<W: Write> Writer<W> {
    /// Starts a capture. With [`Keys::Masked`], keys are overwritten before the ICRC is computed.
    pub fn new(out: W, keys: Keys) -> io::Result<Self> {
        let section = SectionHeaderBlock {
            endianness: Endianness::Little,
            options: vec![SectionHeaderOption::UserApplication(APPLICATION.into())],
            ..SectionHeaderBlock::default()
        };
        let blocks = PcapNgWriter::with_section_header(Vec::new(), section);
        let mut writer = Self {
            out,
            blocks: blocks.map_err(io::Error::other)?,
            size: 0,
            keys,
            interfaces: Vec::new(),
            unreported: BTreeMap::new(),
        };
        writer.emit()?;
        Ok(writer)
    }

    /// Describes a port, with a note on what holds there as the capture begins. Call it at the
    /// start for every port: Wireshark, on a pipe, waits for the first one.
    pub fn add_port(&mut self, origin: Origin, note: Option<&Note>) -> io::Result<()> {
        let mut options = vec![
            InterfaceDescriptionOption::IfName(origin.to_string().into()),
            InterfaceDescriptionOption::IfTsResol(InterfaceTsResolution::NANO),
        ];
        let comment = note.map(|note| CommonOption::Comment(note.to_comment().into()));
        options.extend(comment.map(InterfaceDescriptionOption::Common));
        self.put(InterfaceDescriptionBlock {
            linktype: DataLink::ERF,
            snaplen: 0,
            options,
        })?;
        self.interfaces.push(Interface {
            origin,
            packets: 0,
            dropped: 0,
        });
        Ok(())
    }

    /// Counts records that were missed. The adapter's next packet carries the count.
    pub fn add_lost(&mut self, adapter: u32, count: u64) {
        *self.unreported.entry(adapter).or_default() += count;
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
        let length = (mad.0.get(..payload.len()))
            .and_then(|payload| header.pack_packet(payload, &mut packet).ok())
            .ok_or_else(|| {
                io::Error::new(ErrorKind::InvalidInput, "a MAD has at most 256 bytes")
            })?;

        let index = self.interface(origin)?;
        let lost = self.unreported.remove(&origin.adapter).unwrap_or(0);
        self.interfaces[index].packets += 1;
        self.interfaces[index].dropped += lost;
        let packet = &packet[..length];
        let record = erf::record(erf::INFINIBAND, time_ns, origin.port, lost, packet)?;
        let options = vec![
            EnhancedPacketOption::Flags(direction.flags()),
            EnhancedPacketOption::DropCount(lost),
        ];
        self.put_frame(index, time_ns, record, options)
    }

    /// Writes a note as a frame: an ERF metadata record, so that the file keeps a single link type
    /// and can still be saved as pcap. Its text is also the frame's comment.
    pub fn write_note(&mut self, time_ns: u64, note: &Note) -> io::Result<()> {
        let index = self.interface(note.origin)?;
        let body = erf::metadata(&note.to_comment());
        let record = erf::record(erf::METADATA, time_ns, note.origin.port, 0, &body)?;
        let comment = CommonOption::Comment(note.text.as_str().into());
        let options = vec![EnhancedPacketOption::Common(comment)];
        self.put_frame(index, time_ns, record, options)
    }

    /// The bytes written so far.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The output.
    pub fn get_mut(&mut self) -> &mut W {
        &mut self.out
    }

    /// Writes each port's totals, with losses that no packet followed, and flushes the output.
    pub fn finish(&mut self, time_ns: u64) -> io::Result<()> {
        while let Some((adapter, lost)) = self.unreported.pop_first() {
            let index = self.interface(Origin { adapter, port: 0 })?;
            self.interfaces[index].dropped += lost;
        }
        for index in 0..self.interfaces.len() {
            let Interface {
                packets, dropped, ..
            } = self.interfaces[index];
            self.put(InterfaceStatisticsBlock {
                interface_id: index as u32,
                timestamp: Duration::from_nanos(time_ns),
                options: vec![
                    InterfaceStatisticsOption::IsbIfRecv(packets + dropped),
                    InterfaceStatisticsOption::IsbIfDrop(dropped),
                ],
            })?;
        }
        self.out.flush()
    }

    /// The index of a port, which is described now if it is new. Port 0 is the adapter's first.
    fn interface(&mut self, origin: Origin) -> io::Result<usize> {
        let known = self.interfaces.iter().position(|interface| {
            let Origin { adapter, port } = interface.origin;
            adapter == origin.adapter && (port == origin.port || origin.port == 0)
        });
        if let Some(index) = known {
            return Ok(index);
        }
        let port = origin.port.max(1);
        self.add_port(Origin { port, ..origin }, None)?;
        Ok(self.interfaces.len() - 1)
    }

    fn put_frame(
        &mut self,
        interface: usize,
        time_ns: u64,
        record: Vec<u8>,
        options: Vec<EnhancedPacketOption<'_>>,
    ) -> io::Result<()> {
        self.put(EnhancedPacketBlock {
            interface_id: interface as u32,
            timestamp: Duration::from_nanos(time_ns),
            original_len: record.len() as u32,
            data: record.into(),
            options,
        })
    }

    fn put<'a>(&mut self, block: impl PcapNgBlock<'a>) -> io::Result<()> {
        (self.blocks.write_pcapng_block(block)).map_err(io::Error::other)?;
        self.emit()
    }

    fn emit(&mut self) -> io::Result<()> {
        let block = self.blocks.get_mut();
        self.size += block.len() as u64;
        let written = self.out.write_all(block);
        block.clear();
        written
    }
}
