//! A packet on a cable, from its LRH through its ICRC (InfiniBand Architecture, 5.2).

use ib_wire::{GlobalRoute, ICRC_LEN, Lrh, MANAGEMENT_VL, UdAddress, UdHeader, UdPacket};
use mlx4_card::be::{get16, put16};

use crate::mad::{self, MAD_SIZE, Mad};

pub const PERMISSIVE_LID: u16 = 0xffff;
pub const FIRST_MULTICAST_LID: u16 = 0xc000;
pub const DEFAULT_PKEY: u16 = 0xffff;

#[derive(Clone)]
pub struct Packet(Vec<u8>);

impl Packet {
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        (bytes.len() >= Lrh::LEN + ICRC_LEN).then(|| Self(bytes.to_vec()))
    }

    pub fn with_mad(address: &UdAddress, mad: &Mad) -> Self {
        let mut bytes = vec![0; UdHeader::MAX_LEN + MAD_SIZE + ICRC_LEN];
        let length = UdHeader::build(address, MAD_SIZE)
            .and_then(|header| header.pack_packet(mad, &mut bytes))
            .expect("there is room for the longest header");
        bytes.truncate(length);
        Self(bytes)
    }

    pub fn with_smp(source_lid: u16, destination_lid: u16, smp: &Mad) -> Self {
        let address = UdAddress {
            virtual_lane: MANAGEMENT_VL,
            source_lid,
            destination_lid,
            pkey: DEFAULT_PKEY,
            ..UdAddress::default()
        };
        Self::with_mad(&address, smp)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn is_on_management_lane(&self) -> bool {
        self.0[0] >> 4 == MANAGEMENT_VL
    }

    pub fn destination_lid(&self) -> u16 {
        get16(&self.0, 2)
    }

    pub fn is_multicast(&self) -> bool {
        (FIRST_MULTICAST_LID..PERMISSIVE_LID).contains(&self.destination_lid())
    }

    /// What counts against the MTU. Only a datagram is measured exactly.
    pub fn payload_len(&self) -> usize {
        UdPacket::parse(&self.0).map_or(self.0.len().saturating_sub(UdHeader::MAX_LEN), |packet| {
            packet.payload.len()
        })
    }

    /// The headers and the MAD, if this is one and is on the right lane for its QP and class.
    pub fn mad(&self) -> Option<(UdAddress, Mad)> {
        let UdPacket { header, payload } = UdPacket::parse(&self.0).ok()?;
        let mad: Mad = payload.try_into().ok()?;
        let address = UdAddress {
            virtual_lane: header.lrh.virtual_lane,
            service_level: header.lrh.service_level,
            destination_lid: header.lrh.destination_lid,
            source_lid: header.lrh.source_lid,
            global: header.grh.map(|grh| GlobalRoute {
                traffic_class: grh.traffic_class,
                flow_label: grh.flow_label,
                hop_limit: grh.hop_limit,
                source_gid: grh.source_gid,
                destination_gid: grh.destination_gid,
            }),
            pkey: header.bth.pkey,
            destination_qpn: header.bth.destination_qpn,
            qkey: header.deth.qkey,
            source_qpn: header.deth.source_qpn,
            ..UdAddress::default()
        };
        let is_smp = mad::is_smp(&mad);
        (address.destination_qpn == u32::from(!is_smp) && is_smp == self.is_on_management_lane())
            .then_some((address, mad))
    }

    /// The next hop's packet for a directed SMP, whose ICRC is brought up to date only by
    /// [`seal`](Self::seal).
    pub fn rewrite_smp(&mut self, source_lid: u16, destination_lid: u16, smp: &Mad) {
        put16(&mut self.0, 2, destination_lid);
        put16(&mut self.0, 6, source_lid);
        let start = self.0.len() - ICRC_LEN - MAD_SIZE;
        self.0[start..][..MAD_SIZE].copy_from_slice(smp);
    }

    pub fn seal(&mut self) {
        mlx4_card::seal(&mut self.0);
    }
}
