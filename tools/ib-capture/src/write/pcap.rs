//! Classic pcap, for whole packets as a card sends them.

use std::io::{self, Write};
use std::time::Duration;

use ib_mad::{Keys, Mad};
use ib_wire::{ICRC_LEN, UdHeader, icrc};
use pcap_file::DataLink;
use pcap_file::pcap::{self, PcapHeader, PcapPacket, PcapTsResolution, PcapWriteError};

use crate::{erf, packet};

/// The link layer adds this CRC, so a capture that is made in a host lacks its value.
const VCRC: [u8; 2] = [0; 2];

/// Writes InfiniBand packets as ibdump does: pcap with link type ERF.
pub struct PcapWriter<W: Write> {
    file: pcap::PcapWriter<W>,
    keys: Keys,
}

impl<W: Write> PcapWriter<W> {
    /// Starts a capture. With [`Keys::Masked`], a MAD's keys are overwritten and its ICRC redone.
    pub fn new(out: W, keys: Keys) -> io::Result<Self> {
        let header = PcapHeader {
            datalink: DataLink::ERF,
            ts_resolution: PcapTsResolution::NanoSecond,
            endianness: pcap_file::Endianness::Little,
            ..PcapHeader::default()
        };
        let file = pcap::PcapWriter::with_header(out, header).map_err(io_error)?;
        Ok(Self { file, keys })
    }

    /// Writes a packet, given from its LRH through its ICRC. `time_ns` counts from 1970.
    pub fn write(&mut self, time_ns: u64, port: u8, packet: &[u8]) -> io::Result<()> {
        let mut packet = packet.to_vec();
        if self.keys == Keys::Masked {
            mask_keys(&mut packet);
        }
        packet.extend(VCRC);
        let record = erf::record(erf::INFINIBAND, time_ns, port, 0, &packet)?;
        let record = PcapPacket::new(Duration::from_nanos(time_ns), record.len() as u32, record);
        let written = self.file.write_packet(&record.map_err(io::Error::other)?);
        written.map(drop).map_err(io_error)
    }

    /// Flushes the output.
    pub fn flush(&mut self) -> io::Result<()> {
        self.file.flush().map_err(io_error)
    }
}

/// A packet without keys stays as it is, even if its ICRC is wrong.
fn mask_keys(packet: &mut [u8]) {
    let Some((covered, checksum)) = packet.split_last_chunk_mut::<ICRC_LEN>() else {
        return;
    };
    let Some(datagram) = UdHeader::parse(covered).ok().and_then(packet::management) else {
        return;
    };
    let mut mad = Mad::padded(datagram.payload);
    mad.mask_keys();
    let masked = &mad.0[..datagram.payload.len().min(mad.0.len())];
    let start = datagram.header.packed_len();
    let payload = &mut covered[start..][..masked.len()];
    if payload != masked {
        payload.copy_from_slice(masked);
        *checksum = icrc(covered);
    }
}

fn io_error(error: PcapWriteError) -> io::Error {
    match error {
        PcapWriteError::Io(error) | PcapWriteError::FieldWriteFailed(_, error) => error,
        other => io::Error::other(other),
    }
}
