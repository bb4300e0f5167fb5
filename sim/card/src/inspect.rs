//! What tests may read of the card without its noticing.

use crate::{
    Card, Config, Counter, Host, PortState, Speed,
    card::Presence,
    command::Stage,
    dma::{PAGE, span},
    icm::{Area, entry},
};

/// Counts over the card's whole life, resets included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Statistics {
    /// Reads of either BAR.
    pub register_reads: u64,
    /// Writes of either BAR, doorbells included.
    pub register_writes: u64,
    /// Doorbells rung.
    pub doorbells: u64,
    /// Commands posted.
    pub commands: u64,
    /// Software resets.
    pub resets: u64,
    /// Interrupts raised.
    pub interrupts: u64,
    /// Packets taken from send queues.
    pub sends: u64,
    /// Packets put into receive buffers.
    pub receives: u64,
    /// Packets for QP0 or QP1 that found no receive buffer.
    pub receives_without_buffer: u64,
    /// Of `sends`, those from UD QPs.
    pub datagrams_sent: u64,
    /// Of `receives`, those for UD QPs.
    pub datagrams_received: u64,
    /// Packets for a UD QP that found no receive buffer.
    pub datagrams_without_buffer: u64,
}

/// The bytes of host memory that the card holds now. Mailboxes and data buffers are not counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DmaUse {
    /// From MAP_FA.
    pub firmware: u64,
    /// From MAP_ICM_AUX.
    pub auxiliary: u64,
    /// From MAP_ICM.
    pub tables: u64,
    /// The pages of EQs, CQs, SRQs and QPs.
    pub rings: u64,
}

impl DmaUse {
    /// All of it.
    pub fn total(&self) -> u64 {
        self.firmware + self.auxiliary + self.tables + self.rings
    }
}

/// The main fields of a port's PortInfo.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortStatus {
    /// The logical state.
    pub state: PortState,
    /// The base LID.
    pub lid: u16,
    /// How many low bits of a LID are path bits.
    pub lmc: u8,
    /// The subnet manager's LID.
    pub sm_lid: u16,
    /// The port GUID.
    pub guid: u64,
    /// The capability mask.
    pub capabilities: u32,
    /// The link's width, 1 or 4, as it last trained.
    pub lanes: u8,
    /// Its speed, likewise.
    pub speed: Speed,
}

/// A QP that is not in the reset state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QpStatus {
    /// Its whole number, tag included.
    pub number: u32,
    /// 0 or 1 for a special QP, and `None` for a UD QP.
    pub special: Option<u8>,
    /// Its state, numbered as in its context.
    pub state: u8,
    /// Its protection domain.
    pub pd: u32,
    /// Where its sends complete.
    pub send_cq: u32,
    /// Where its receives complete.
    pub receive_cq: u32,
}

/// A multicast group with members.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    /// Its address.
    pub mgid: [u8; 16],
    /// The numbers of its QPs.
    pub members: Vec<u32>,
}

impl Card {
    /// The QPs that are not in the reset state, by number.
    pub fn qps(&self) -> Vec<QpStatus> {
        let qps = self.chip.queues.qps.iter();
        qps.map(|(&number, qp)| QpStatus {
            number,
            special: qp.special,
            state: qp.state as u8,
            pd: qp.pd(),
            send_cq: qp.send.cqn,
            receive_cq: qp.receive.cqn,
        })
        .collect()
    }

    /// The numbers of the CQs.
    pub fn cqs(&self) -> Vec<u32> {
        self.chip.queues.cqs.keys().copied().collect()
    }

    /// The indices of the regions.
    pub fn regions(&self) -> Vec<u32> {
        self.chip.queues.regions.keys().copied().collect()
    }

    /// Whether the command register of config space lets the card reach memory.
    pub fn is_bus_master(&self) -> bool {
        self.pci.is_bus_master()
    }

    /// What the card was made from.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The counts so far.
    pub fn statistics(&self) -> Statistics {
        self.statistics
    }

    /// How much host memory the card holds.
    pub fn dma_use(&self) -> DmaUse {
        let bytes = |area| self.chip.icm.pages(area) * PAGE;
        DmaUse {
            firmware: bytes(Area::Firmware),
            auxiliary: bytes(Area::Auxiliary),
            tables: bytes(Area::Tables),
            rings: self.chip.queues.buffers().map(|buffer| buffer.size()).sum(),
        }
    }

    /// Says what the card uses any part of this memory for. It may write there at any time, so the
    /// memory must not be freed. Cutting bus mastering is not enough: the next start restores it.
    pub fn holds(&self, address: u64, length: u64) -> Option<&'static str> {
        let range = span(address, length);
        let lent = self.chip.icm.area_in(&range).map(Area::name);
        lent.or_else(|| self.chip.queues.holds(&range))
            .or_else(|| self.chip.hcr.holds(&range))
    }

    /// Whether the ownership semaphore is taken.
    pub fn is_owned(&self) -> bool {
        self.owned
    }

    /// Whether the card is between INIT_HCA and CLOSE_HCA, and healthy.
    pub fn is_running(&self) -> bool {
        self.is_working() && self.chip.stage == Stage::Open
    }

    /// Whether the card was pulled out or has vanished.
    pub fn is_gone(&self) -> bool {
        self.presence == Presence::Gone
    }

    /// The state of port 1 or 2, as of the last call that had a host.
    pub fn port(&self, number: u8) -> Option<PortStatus> {
        Some(self.ports[self.port_index(number)?].status())
    }

    /// What a counter would hold had it no limit and were it never cleared. It lasts across resets.
    /// Data counters count 4-byte words. A port that the card lacks counts nothing.
    pub fn true_count(&mut self, host: &mut dyn Host, port: u8, counter: Counter) -> u64 {
        self.poll(host);
        self.port_index(port).map_or(0, |index| {
            self.ports[index].counters.total(counter, host.now())
        })
    }

    /// The real number of a port's QP 0 or 1, once CONF_SPECIAL_QP has set it aside.
    pub fn special_qpn(&self, port: u8, qp: u8) -> Option<u32> {
        let port = self.port_index(port).filter(|_| qp < 2)? as u32;
        Some(self.chip.queues.special_base? + 2 * u32::from(qp) + port)
    }

    /// A QP's context as QUERY_QP gives it, without the 8 bytes before it.
    pub fn qp_context(&self, number: u32) -> Option<Vec<u8>> {
        Some(self.chip.queues.qps.get(&number)?.query().to_vec())
    }

    /// A CQ's context as QUERY_CQ gives it.
    pub fn cq_context(&self, number: u32) -> Option<Vec<u8>> {
        Some(self.chip.queues.cqs.get(&number)?.query().to_vec())
    }

    /// An EQ's context as QUERY_EQ gives it.
    pub fn eq_context(&self, number: u32) -> Option<Vec<u8>> {
        Some(self.chip.queues.eqs.get(&number)?.query().to_vec())
    }

    /// An MPT entry as QUERY_MPT gives it.
    pub fn mpt_entry(&self, index: u32) -> Option<Vec<u8>> {
        Some(self.chip.queues.regions.get(&index)?.entry.to_vec())
    }

    /// An MTT entry, read from the ICM.
    pub fn mtt_entry(&self, host: &mut dyn Host, index: u32) -> Option<u64> {
        let mut bytes = [0; 8];
        host.dma_read(
            self.chip
                .icm
                .mtt_address(u64::from(index) * entry::MTT)
                .ok()?,
            &mut bytes,
        )
        .ok()?;
        Some(u64::from_be_bytes(bytes))
    }

    /// The whole of entry `index` of a QP's send ring.
    pub fn send_entry(&self, host: &mut dyn Host, qpn: u32, index: u32) -> Option<Vec<u8>> {
        let qp = self.chip.queues.qps.get(&qpn)?;
        read(host, qp.address(&qp.send, index), qp.send.stride)
    }

    /// The whole of entry `index` of a QP's receive ring.
    pub fn receive_entry(&self, host: &mut dyn Host, qpn: u32, index: u32) -> Option<Vec<u8>> {
        let qp = self.chip.queues.qps.get(&qpn)?;
        read(host, qp.address(&qp.receive, index), qp.receive.stride)
    }

    /// Entry `index` of a CQ's ring.
    pub fn cq_entry(&self, host: &mut dyn Host, cqn: u32, index: u32) -> Option<Vec<u8>> {
        read(
            host,
            self.chip.queues.cqs.get(&cqn)?.ring.address(index),
            32,
        )
    }
}

fn read(host: &mut dyn Host, address: u64, length: u32) -> Option<Vec<u8>> {
    let mut bytes = vec![0; length as usize];
    host.dma_read(address, &mut bytes).ok()?;
    Some(bytes)
}
