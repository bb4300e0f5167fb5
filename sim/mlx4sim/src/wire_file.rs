//! The card models' own record of what they sent: pcap, link type ERF, as Wireshark reads it.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    path::Path,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use crate::{Machine, lock};

const NANOSECOND_PCAP: u32 = 0xa1b2_3c4d;
const VERSION_2_4: u32 = 0x0004_0002;
const SNAP_LENGTH: u32 = 0xffff;
const LINKTYPE_ERF: u32 = 197;
const ERF_HEADER: usize = 16;
const ERF_INFINIBAND: u8 = 21;
const ERF_VARYING_LENGTH: u8 = 4;
/// The link layer adds this CRC after the card model has let go of a packet.
const VCRC: [u8; 2] = [0; 2];

/// A capture of every packet that a machine's cards take from their send queues.
pub struct WireFile {
    /// The first failure ends the capture.
    output: Arc<Mutex<io::Result<BufWriter<File>>>>,
}

impl WireFile {
    /// Creates the file and starts capturing. The ERF interface number is the port's, less one.
    pub fn create(path: &Path, machine: &Machine) -> io::Result<Self> {
        let mut file = BufWriter::new(File::create(path)?);
        let header = [
            NANOSECOND_PCAP,
            VERSION_2_4,
            0,
            0,
            SNAP_LENGTH,
            LINKTYPE_ERF,
        ];
        file.write_all(header.map(u32::to_le_bytes).as_flattened())?;
        file.flush()?;
        let output = Arc::new(Mutex::new(Ok(file)));

        let today = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let boot = today.saturating_sub(machine.kernel().now());
        for adapter in machine.adapters() {
            let output = output.clone();
            adapter.on_send(move |time, packet| {
                attempt(&mut lock(&output), |file| {
                    write_record(file, boot + time, packet.port, packet.bytes)
                });
            });
        }
        Ok(Self { output })
    }

    /// Writes out what has been captured. Fails if any packet could not be written.
    pub fn flush(&self) -> io::Result<()> {
        let mut output = lock(&self.output);
        attempt(&mut output, Write::flush);
        match &*output {
            Ok(_) => Ok(()),
            Err(error) => Err(io::Error::new(error.kind(), error.to_string())),
        }
    }
}

fn attempt<W>(output: &mut io::Result<W>, write: impl FnOnce(&mut W) -> io::Result<()>) {
    if let Ok(Err(error)) = output.as_mut().map(write) {
        *output = Err(error);
    }
}

fn write_record(file: &mut impl Write, time: Duration, port: u8, packet: &[u8]) -> io::Result<()> {
    let on_wire = packet.len() + VCRC.len();
    let record = ERF_HEADER + on_wire;
    let (seconds, nanoseconds) = (time.as_secs() as u32, time.subsec_nanos());
    let pcap = [seconds, nanoseconds, record as u32, record as u32];
    file.write_all(pcap.map(u32::to_le_bytes).as_flattened())?;

    let fraction = (u64::from(nanoseconds) << 32) / 1_000_000_000;
    file.write_all(&(u64::from(seconds) << 32 | fraction).to_le_bytes())?;
    file.write_all(&[ERF_INFINIBAND, ERF_VARYING_LENGTH | (port - 1)])?;
    let lost = 0;
    let counts = [record as u16, lost, on_wire as u16];
    file.write_all(counts.map(u16::to_be_bytes).as_flattened())?;
    file.write_all(packet)?;
    file.write_all(&VCRC)
}
