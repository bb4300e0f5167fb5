//! Plugs a card model into the kernel host. Neither knows the other.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
    time::Duration,
};

use ib_mad::Mad;
use ib_wire::{UdHeader, UdPacket};
use mlx4_card::{Activity, Card, DmaFault, Event, Fate, Host, MsixMessage, Packet, Violation};
use mlx4_fabric::{Link, LinkState, PortStatus};
use mlx4_kernel::{Bus, PciDevice};

use crate::lock;

/// Without a sink, this many of the latest packets are kept.
const KEPT_PACKETS: usize = 1 << 17;

pub type PacketSink = Box<dyn FnMut(Duration, &Packet<'_>) + Send>;
pub type Observer = Box<dyn FnMut(Duration, &Activity<'_>) + Send>;

/// A packet that a card took from a send queue.
#[derive(Clone, Debug)]
pub struct Sent {
    /// Simulated time since boot.
    pub time: Duration,
    /// 1 or 2.
    pub port: u8,
    /// Where it went.
    pub fate: Fate,
    /// From the LRH through the ICRC.
    pub bytes: Vec<u8>,
}

impl Sent {
    /// The headers. Panics if they are not those of a datagram.
    pub fn header(&self) -> UdHeader {
        self.parsed().header
    }

    /// The payload, padded to a MAD. Panics if the packet is not a datagram.
    pub fn mad(&self) -> Mad {
        Mad::padded(self.parsed().payload)
    }

    fn parsed(&self) -> UdPacket<'_> {
        UdPacket::parse(&self.bytes).expect("the card sent a malformed packet")
    }
}

/// Port 1's connection to a fabric.
pub struct Cable {
    pub link: Arc<Link>,
    /// Kept up to date, so that the link never has to wait for the machine.
    pub status: Arc<Mutex<PortStatus>>,
}

/// Everything that watches a card.
#[derive(Default)]
pub struct Taps {
    pub kept: VecDeque<Sent>,
    pub sink: Option<PacketSink>,
    pub observer: Option<Observer>,
    pub cable: Option<Cable>,
}

pub struct Slot {
    card: Card,
    pub taps: Taps,
}

impl Slot {
    pub fn new(config: mlx4_card::Config) -> Self {
        Self {
            card: Card::new(config),
            taps: Taps::default(),
        }
    }

    pub fn with_card<R>(
        &mut self,
        bus: &mut dyn Bus,
        action: impl FnOnce(&mut Card, &mut dyn Host) -> R,
    ) -> R {
        let taps = &mut self.taps;
        let result = action(&mut self.card, &mut Surroundings { bus, taps });
        if let (Some(cable), Some(port)) = (&self.taps.cable, self.card.port(1)) {
            *lock(&cable.status) = PortStatus {
                state: LinkState::from_code(port.state as u8),
                lid: port.lid,
                lmc: port.lmc,
                sm_lid: port.sm_lid,
            };
        }
        result
    }
}

impl PciDevice for Slot {
    fn config_read(&mut self, bus: &mut dyn Bus, offset: u16, data: &mut [u8]) {
        let size = data.len() as u8;
        let value = self.with_card(bus, |card, host| card.config_read(host, offset, size));
        store(value.into(), data);
    }

    fn config_write(&mut self, bus: &mut dyn Bus, offset: u16, data: &[u8]) {
        let (size, value) = (data.len() as u8, load(data) as u32);
        self.with_card(bus, |card, host| {
            card.config_write(host, offset, size, value);
        });
    }

    fn bar_read(&mut self, bus: &mut dyn Bus, bar: u8, offset: u64, data: &mut [u8]) {
        let size = data.len() as u8;
        let value = self.with_card(bus, |card, host| card.bar_read(host, bar, offset, size));
        store(value, data);
    }

    fn bar_write(&mut self, bus: &mut dyn Bus, bar: u8, offset: u64, data: &[u8]) {
        let (size, value) = (data.len() as u8, load(data));
        self.with_card(bus, |card, host| {
            card.bar_write(host, bar, offset, size, value);
        });
    }

    fn deadline(&self) -> Option<Duration> {
        self.card.next_deadline()
    }

    fn run(&mut self, bus: &mut dyn Bus) {
        self.with_card(bus, |card, host| card.poll(host));
    }

    fn holds(&self, address: u64, length: usize) -> Option<String> {
        self.card.holds(address, length as u64).map(str::to_owned)
    }

    fn power_cycle(&mut self, bus: &mut dyn Bus) {
        self.with_card(bus, |card, host| card.inject(host, Event::PowerLoss));
    }
}

fn load(data: &[u8]) -> u64 {
    let mut bytes = [0; 8];
    bytes[..data.len()].copy_from_slice(data);
    u64::from_le_bytes(bytes)
}

fn store(value: u64, data: &mut [u8]) {
    data.copy_from_slice(&value.to_le_bytes()[..data.len()]);
}

/// The machine, as a card sees it during one call.
struct Surroundings<'a> {
    bus: &'a mut dyn Bus,
    taps: &'a mut Taps,
}

impl Host for Surroundings<'_> {
    fn now(&self) -> Duration {
        self.bus.now()
    }

    fn dma_read(&mut self, address: u64, buffer: &mut [u8]) -> Result<(), DmaFault> {
        self.bus.dma_read(address, buffer).map_err(|_| DmaFault)
    }

    fn dma_write(&mut self, address: u64, data: &[u8]) -> Result<(), DmaFault> {
        self.bus.dma_write(address, data).map_err(|_| DmaFault)
    }

    fn message_interrupt(&mut self, _vector: u16, message: MsixMessage) {
        self.bus.message(message.address, message.data);
    }

    fn line_interrupt(&mut self, asserted: bool) {
        self.bus.set_line(asserted);
    }

    fn transmit(&mut self, packet: &Packet<'_>) {
        let time = self.bus.now();
        if let Some(sink) = &mut self.taps.sink {
            sink(time, packet);
        } else {
            if self.taps.kept.len() == KEPT_PACKETS {
                self.taps.kept.pop_front();
            }
            self.taps.kept.push_back(Sent {
                time,
                port: packet.port,
                fate: packet.fate,
                bytes: packet.bytes.to_vec(),
            });
        }
        if let (Some(cable), 1, Fate::Wire) = (&self.taps.cable, packet.port, packet.fate) {
            cable.link.transmit(packet.bytes);
        }
    }

    fn violation(&mut self, violation: Violation) {
        self.bus.rule_broken(violation.to_string());
    }

    fn observe(&mut self, activity: &Activity<'_>) {
        if let Some(observer) = &mut self.taps.observer {
            observer(self.bus.now(), activity);
        }
    }
}
