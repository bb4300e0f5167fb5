//! `mlx4_ipoib.sys` as NDIS sees it. The kernel host stops the machine for a breach of NDIS's rules.

mod buffer_lists;
mod layouts;
mod life_cycle;
mod oids;
mod traffic;
mod traffic_sweeps;

use mlx4_kernel::{Nic, ndis_number};
use mlx4sim::ipoib_peer::Peer;
use mlx4sim::{Builder, Machine};

/// A constant of `ndis.h`.
fn ndis(name: &str) -> u32 {
    ndis_number(name) as u32
}

/// A machine whose port 1 has its link, and has heard from the peer.
fn connected(builder: Builder) -> (Machine, Nic, Peer) {
    let machine = builder.ipoib().set("TraceRecords", 256).start().unwrap();
    let mut peer = Peer::new(machine.adapter(0));
    peer.connect().unwrap();
    peer.check_echoes().unwrap();
    let nic = machine.adapter(0).nic(1);
    (machine, nic, peer)
}

/// How many frames have been completed with a status.
fn completed(nic: &Nic, status: &str) -> u64 {
    nic.counts()
        .completed
        .get(&ndis(status))
        .copied()
        .unwrap_or(0)
}

/// A field of `OID_GEN_STATISTICS`.
fn statistic(nic: &Nic, field: &str) -> u64 {
    let reply = nic.query(ndis("OID_GEN_STATISTICS"), 152).unwrap();
    let offset = ndis(&format!("NDIS_STATISTICS_INFO::{field}")) as usize;
    u64::from_le_bytes(*reply.data[offset..].first_chunk().unwrap())
}
