//! What the two cards have sent.

use std::{
    collections::HashSet,
    io::BufWriter,
    process::Command,
    sync::{Arc, Mutex},
};

use anyhow::{Result, ensure};
use ib_capture::PcapWriter;
use ib_mad::Keys;
use mlx4_fabric::Tools;
use mlx4sim::{Adapter, lock};

use crate::{journal::Action, linux::Slot};

const SA: u8 = 3;
const DATA: u8 = 1;
const ACK: u8 = 2;

pub struct Capture<'a> {
    ours: Arc<Mutex<Vec<Vec<u8>>>>,
    linux: &'a Slot,
}

impl<'a> Capture<'a> {
    pub fn start(adapter: &Adapter, linux: &'a Slot) -> Self {
        let ours = Arc::<Mutex<Vec<_>>>::default();
        let packets = ours.clone();
        adapter.on_send(move |_, packet| lock(&packets).push(packet.bytes.to_vec()));
        Self { ours, linux }
    }

    /// Ours, then Linux's.
    fn packets(&self) -> Vec<Vec<u8>> {
        let mut packets = lock(&self.ours).clone();
        for entry in &self.linux.lock().board.journal.entries {
            if let Action::Send(send) = &entry.action {
                packets.push(send.packet.clone());
            }
        }
        packets
    }

    /// The transaction ID and the segment number of each RMPP packet of one type.
    fn segments(&self, kind: u8) -> Vec<([u8; 8], [u8; 4])> {
        let segment = |packet: &Vec<u8>| {
            let mad: &[u8; 256] = packet.split_last_chunk::<4>()?.0.last_chunk()?;
            let is_wanted = mad[1] == SA && mad[25] == kind && mad[26] & 1 != 0;
            is_wanted.then_some((*mad[8..].first_chunk()?, *mad[28..].first_chunk()?))
        };
        self.packets().iter().filter_map(segment).collect()
    }

    /// How often a segment with a number above `after` has been sent again.
    pub fn repeated_segments(&self, after: u32) -> usize {
        let mut segments = self.segments(DATA);
        segments.retain(|(_, number)| u32::from_be_bytes(*number) > after);
        segments.len() - segments.iter().collect::<HashSet<_>>().len()
    }

    /// How often a requester has opened the window for a response, by acknowledging segment 0.
    pub fn turns(&self) -> usize {
        let acks = self.segments(ACK);
        acks.iter()
            .filter(|(_, segment)| *segment == [0; 4])
            .count()
    }

    /// tshark must find the same segments, no Stop or Abort, and nothing malformed.
    pub fn dissect(&self) -> Result<String> {
        let file = tempfile::NamedTempFile::new()?;
        let mut writer = PcapWriter::new(BufWriter::new(file.as_file()), Keys::Shown)?;
        let packets = self.packets();
        for packet in &packets {
            writer.write(0, 1, packet)?;
        }
        writer.flush()?;
        let output = Command::new(Tools::find().program("tshark")?)
            .args("-n -T fields -e infiniband.rmpp.rmpptype -e _ws.malformed -r".split(' '))
            .arg(file.path())
            .output()?;
        ensure!(
            output.status.success(),
            "tshark: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        let mut segments = 0;
        for (frame, line) in (1..).zip(String::from_utf8(output.stdout)?.lines()) {
            match line.trim() {
                "0x01" => segments += 1,
                "" | "0x00" | "0x02" => {}
                _ => anyhow::bail!(
                    "tshark says of packet {frame}: {line}\n{:02x?}",
                    packets[frame - 1]
                ),
            }
        }
        let sent = self.segments(DATA).len();
        ensure!(
            segments == sent,
            "tshark finds {segments} of {sent} segments"
        );
        Ok(format!(
            "tshark finds nothing malformed or aborted in {} packets, of which {segments} are segments",
            packets.len()
        ))
    }
}
