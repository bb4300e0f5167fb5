//! Plugs a card model into the kernel host. Neither knows the other.

use std::{collections::VecDeque, time::Duration};

use ib_mad::Mad;
use ib_wire::{UdHeader, UdPacket};
use mlx4_card::{Activity, Card, DmaFault, Event, Fate, Host, MsixMessage, Packet, Violation};
use mlx4_fabric::Cables;
use mlx4_kernel::{Bus, PciDevice};

/// Without a sink, this many of the latest packets are kept.
const KEPT_PACKETS: usize = 1 << 17;
/// The fabric's packets reach the card a few at a time, so that the driver runs in between. As
/// this is simulated time, a busy computer cannot make a switch's reply late.
const BURST: usize = 8;
const BURST_INTERVAL: Duration = Duration::from_micros(20);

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

/// Everything that watches a card.
#[derive(Default)]
pub struct Taps {
    pub kept: VecDeque<Sent>,
    pub sink: Option<PacketSink>,
    pub observer: Option<Observer>,
}

pub struct Slot {
    card: Card,
    pub taps: Taps,
    pub cables: Option<Cables>,
    next_burst: Option<Duration>,
}

impl Slot {
    pub fn new(config: mlx4_card::Config) -> Self {
        Self {
            card: Card::new(config),
            taps: Taps::default(),
            cables: None,
            next_burst: None,
        }
    }

    pub fn with_card<R>(
        &mut self,
        bus: &mut dyn Bus,
        action: impl FnOnce(&mut Card, &mut dyn Host) -> R,
    ) -> R {
        let (now, taps, cables) = (bus.now(), &mut self.taps, self.cables.as_ref());
        let host = &mut Surroundings { bus, taps, cables };
        let result = action(&mut self.card, host);
        let burst_is_due = self.next_burst.take_if(|due| *due <= now).is_some();
        if let Some(cables) = cables {
            cables.report(&self.card);
            let mut room = if burst_is_due { BURST } else { 0 };
            while room > 0 && cables.exchange(&mut self.card, host) {
                room -= 1;
            }
            if cables.has_arrivals() {
                self.next_burst.get_or_insert(now + BURST_INTERVAL);
            }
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
        let card = self.card.next_deadline();
        card.into_iter().chain(self.next_burst).min()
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
    cables: Option<&'a Cables>,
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
        if self.cables.is_some_and(|cables| cables.transmit(packet)) {
            self.bus.expect_outside_event();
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
