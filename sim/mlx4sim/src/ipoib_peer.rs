//! Stands in for a subnet administrator and one IPoIB host on port 1, under a manual clock.
//!
//! The host answers ARP, and sends back every IPv4 packet that it gets. The offsets are those of
//! RFC 4391 and of the SA's records, written here apart from the driver's.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ib_mad::{Mad, class, method};
use ib_wire::{UdAddress, UdPacket};
use mlx4_card::{
    Fate, PortState,
    be::{get16, put16, put32},
};
use mlx4_kernel::Nic;

use crate::{Adapter, SM_LID, packet};

/// The host's LID.
pub const LID: u16 = 0x30;
/// The Q_Key of OpenSM's default broadcast group.
pub const QKEY: u32 = 0x0b1b;
const QPN: u32 = 0x48;
const GID: u128 = 0xfe80_0000_0000_0000_0002_c903_0000_0031;
const PEER_IP: [u8; 4] = [10, 0, 0, 1];
const OWN_IP: [u8; 4] = [10, 0, 0, 2];
/// What [`Peer::connect`] gives a port that is not Active.
const OWN_LID: u16 = 3;

const IPV4: [u8; 2] = [0x08, 0x00];
const ARP: [u8; 2] = [0x08, 0x06];
const PATH_RECORD: u16 = 0x35;
const MEMBER_RECORD: u16 = 0x38;
/// Where a MAD of the SA has its record.
const RECORD: usize = 56;
/// Exactly 2048 bytes, and exactly 10 Gb/s.
const MTU_CODE: u8 = 0x84;
const RATE_CODE: u8 = 0x83;
const STEP: Duration = Duration::from_millis(20);
/// Longer than a command's timeout, the adapter's restart and the longest pause between two joins.
const LONGEST_WAIT: Duration = Duration::from_secs(120);

/// It takes the adapter's sent packets and the miniport's received frames.
pub struct Peer {
    adapter: Adapter,
    nic: Nic,
    /// The miniport's QPN, from its last datagram.
    qpn: Option<u32>,
    /// The MAC that the miniport has made up for the host, from the last ARP reply.
    mac: Option<[u8; 6]>,
    mgids: Vec<[u8; 16]>,
    frames: Vec<Vec<u8>>,
}

impl Peer {
    /// The machine must have been built with [`ipoib`](crate::Builder::ipoib).
    pub fn new(adapter: &Adapter) -> Self {
        Self {
            adapter: adapter.clone(),
            nic: adapter.nic(1),
            qpn: None,
            mac: None,
            mgids: Vec::new(),
            frames: Vec::new(),
        }
    }

    /// Makes the port Active if it is not, then waits for the miniport's link and an ARP reply.
    pub fn connect(&mut self) -> Result<()> {
        self.serve();
        self.mac = None;
        let deadline = self.adapter.kernel().now() + LONGEST_WAIT;
        while self.mac.is_none() {
            let link = self.nic.link();
            ensure!(
                self.adapter.kernel().now() < deadline,
                "no ARP reply within {LONGEST_WAIT:?}; the link is {link:?}"
            );
            if self
                .adapter
                .port(1)
                .is_none_or(|port| port.state != PortState::Active)
            {
                self.adapter.activate(1, OWN_LID)?;
            }
            if let Some(link) = link.filter(|link| link.connected) {
                let request = [
                    &[0xff; 6][..],
                    &link.mac,
                    &ARP,
                    &[0, 1, 8, 0, 6, 4, 0, 1],
                    &link.mac,
                    &OWN_IP,
                    &[0; 6],
                    &PEER_IP,
                ];
                self.nic.send(&request.concat())?;
            }
            self.run(5 * STEP)?;
        }
        Ok(())
    }

    /// Answers whatever the adapter has sent. It does not move the clock.
    pub fn serve(&mut self) {
        for sent in self.adapter.take_sent() {
            let Ok(UdPacket { header, payload }) = UdPacket::parse(&sent.bytes) else {
                continue;
            };
            let is_on_wire = (sent.port, sent.fate) == (1, Fate::Wire);
            match header.deth.source_qpn {
                1 if is_on_wire
                    && sent.mad().class() == class::SUBN_ADM
                    && !sent.mad().is_response() =>
                {
                    self.answer_query(sent.mad())
                }
                qpn @ 2.. if is_on_wire => {
                    self.qpn = Some(qpn);
                    self.answer_datagram(payload);
                }
                _ => {}
            }
        }
        for frame in self.nic.take_received() {
            if frame.get(12..14) == Some(&ARP) {
                self.mac = frame[6..].first_chunk().copied();
            } else {
                self.frames.push(frame);
            }
        }
    }

    /// Moves the clock, and answers meanwhile.
    pub fn run(&mut self, time: Duration) -> Result<()> {
        for _ in 0..time.as_nanos().div_ceil(STEP.as_nanos()) {
            self.serve();
            self.adapter.kernel().advance(STEP)?;
        }
        self.serve();
        Ok(())
    }

    /// The frames that the miniport has indicated, but for ARP.
    pub fn take_frames(&mut self) -> Vec<Vec<u8>> {
        self.serve();
        std::mem::take(&mut self.frames)
    }

    /// An Ethernet frame for the host, with `data` in UDP. `None` while either MAC is unknown.
    pub fn frame(&self, data: &[u8]) -> Option<Vec<u8>> {
        let header = [&self.mac?[..], &self.nic.link()?.mac, &IPV4].concat();
        Some([header, udp(OWN_IP, PEER_IP, data)].concat())
    }

    /// An IPoIB datagram from the host, with `data` in UDP.
    pub fn datagram(data: &[u8]) -> Vec<u8> {
        [&IPV4[..], &[0, 0], &udp(PEER_IP, OWN_IP, data)].concat()
    }

    /// The packet that takes `datagram` to the miniport's last known QP.
    pub fn packet(&self, datagram: &[u8]) -> Option<Vec<u8>> {
        let address = UdAddress {
            source_lid: LID,
            destination_lid: self.adapter.port(1)?.lid,
            pkey: 0xffff,
            source_qpn: QPN,
            destination_qpn: self.qpn?,
            qkey: QKEY,
            ..UdAddress::default()
        };
        Some(packet::build(&address, datagram))
    }

    /// Sends `datagram` to the miniport, if it has ever sent one itself.
    pub fn deliver(&self, datagram: &[u8]) {
        if let Some(packet) = self.packet(datagram) {
            self.adapter.receive(1, &packet);
        }
    }

    /// Starts a few packets each way, whatever state the miniport is in.
    pub fn load(&mut self) -> Result<()> {
        self.take_frames();
        self.deliver(&Self::datagram(b"load"));
        if let Some(frame) = self.frame(b"load") {
            self.nic.send_all(&[frame.clone(), frame])?;
        }
        Ok(())
    }

    /// Fails unless packets up to the MTU come back from the host whole, in order, and once each.
    pub fn check_echoes(&mut self) -> Result<()> {
        self.run(5 * STEP)?;
        self.take_frames();
        let data = [18, 1001, 2016].map(|length| {
            (0..length)
                .map(|index: u32| (index % 251) as u8)
                .collect::<Vec<_>>()
        });
        let frames: Option<Vec<_>> = data.iter().map(|data| self.frame(data)).collect();
        self.nic
            .send_all(&frames.context("the miniport is not connected")?)?;
        self.run(5 * STEP)?;
        let echoes = self.take_frames();
        let lengths: Vec<_> = echoes.iter().map(Vec::len).collect();
        let expected = data.iter().map(|data| udp(PEER_IP, OWN_IP, data));
        ensure!(
            echoes.iter().map(|frame| frame[14..].to_vec()).eq(expected),
            "three frames were sent, and these came back: {lengths:?} bytes"
        );
        Ok(())
    }

    /// Every group exists or is created, and every path leads to the host.
    fn answer_query(&mut self, mut mad: Mad) {
        let attribute = get16(&mad.0, 16);
        let record = &mut mad.0[RECORD..];
        if attribute == MEMBER_RECORD {
            let mgid = std::array::from_fn(|index| record[index]);
            if !self.mgids.contains(&mgid) {
                self.mgids.push(mgid);
            }
            let place = self
                .mgids
                .iter()
                .take_while(|&&known| known != mgid)
                .count();
            put32(record, 32, QKEY);
            put16(record, 36, 0xc000 + place as u16);
            (record[38], record[42]) = (MTU_CODE, RATE_CODE);
            record[48] |= 0x20;
        } else if attribute == PATH_RECORD {
            put16(record, 40, LID);
            put16(record, 42, self.adapter.port(1).map_or(0, |port| port.lid));
            (record[54], record[55]) = (MTU_CODE, RATE_CODE);
        }
        mad.0[3] = method::RESPONSE
            | if mad.method() == method::SET {
                method::GET
            } else {
                mad.method()
            };
        self.adapter.receive_mad(1, SM_LID, &mad);
    }

    fn answer_datagram(&self, datagram: &[u8]) {
        match datagram.split_first_chunk() {
            Some((&ARP, [0, 0, 0, 32, 8, 0, 20, 4, 0, 1, addresses @ ..]))
                if addresses.get(44..) == Some(&PEER_IP) =>
            {
                let reply = [
                    &ARP[..],
                    &[0, 0, 0, 32, 8, 0, 20, 4, 0, 2],
                    &QPN.to_be_bytes(),
                    &GID.to_be_bytes(),
                    &PEER_IP,
                    &addresses[..24],
                ];
                self.deliver(&reply.concat());
            }
            Some((&IPV4, [0, 0, packet @ ..]))
                if packet.len() >= 28 && packet[16..20] == PEER_IP =>
            {
                self.deliver(&Self::datagram(&packet[28..]))
            }
            _ => {}
        }
    }
}

/// An IPv4 packet from and to the echo port, without a UDP checksum.
fn udp(source: [u8; 4], destination: [u8; 4], data: &[u8]) -> Vec<u8> {
    let mut packet = [
        &[0x45, 0, 0, 0, 0, 0, 0, 0, 64, 17, 0, 0][..],
        &source,
        &destination,
        &[0, 7, 0, 7, 0, 0, 0, 0],
        data,
    ]
    .concat();
    put16(&mut packet, 2, data.len() as u16 + 28);
    put16(&mut packet, 24, data.len() as u16 + 8);
    let sum: u32 = (0..10)
        .map(|word| u32::from(get16(&packet, 2 * word)))
        .sum();
    put16(&mut packet, 10, !(sum % 0xffff) as u16);
    packet
}
