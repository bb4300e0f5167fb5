//! The machine as one device sees it: its DMA address space and its interrupt wires.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use crate::error::{Step, Violation, broken};
use crate::mapping::PAGE;
use crate::memory;
use crate::{Bus, DmaFault};

const REMEMBERED_BUFFERS: usize = 1024;

/// Bus addresses, as an IOMMU would hand them out: above 4 GiB, unlike the processor's, never
/// next to each other, and never used twice.
pub struct DmaSpace {
    next: u64,
    /// The processor's address and the length, by bus address.
    buffers: BTreeMap<u64, (u64, usize)>,
    freed: VecDeque<Range<u64>>,
}

impl DmaSpace {
    /// Maps a buffer at an address that has this alignment and no more.
    pub fn map(&mut self, address: u64, length: usize, alignment: usize) -> u64 {
        let bus_address =
            self.next.next_multiple_of((2 * alignment).max(PAGE) as u64) + alignment as u64;
        self.next = bus_address + (length + PAGE) as u64;
        self.buffers.insert(bus_address, (address, length));
        bus_address
    }

    /// Returns the buffer's length.
    pub(super) fn unmap(&mut self, bus_address: u64) -> usize {
        let length = self
            .buffers
            .remove(&bus_address)
            .map_or(0, |(_, length)| length);
        self.freed.truncate(REMEMBERED_BUFFERS);
        self.freed
            .push_front(bus_address..bus_address + length as u64);
        length
    }

    pub fn bytes(&self) -> usize {
        self.buffers.values().map(|(_, length)| length).sum()
    }

    fn translate(&self, verb: &str, bus_address: u64, length: usize) -> Step<u64> {
        if let Some((&start, &(address, size))) = self.buffers.range(..=bus_address).next_back()
            && (bus_address - start).saturating_add(length as u64) <= size as u64
        {
            return Ok(address + (bus_address - start));
        }
        let place = match self
            .freed
            .iter()
            .any(|buffer| buffer.contains(&bus_address))
        {
            true => "in a common buffer that has been freed",
            false => "not inside one of its common buffers",
        };
        Err(broken!(
            Dma,
            "the device {verb} {length} bytes at bus address {bus_address:#x}, {place}"
        ))
    }
}

pub struct Link {
    pub now: Duration,
    pub dma: DmaSpace,
    pub line: bool,
    /// The address and data of the message that the device was given.
    pub(super) granted_message: Option<(u64, u32)>,
    pub(super) message_arrived: bool,
    pub(super) expects_outside_event: bool,
    pub(super) violation: Option<Box<Violation>>,
}

impl Link {
    pub fn new(slot: usize) -> Self {
        let next = 0x1_2000_0000 + ((slot as u64) << 40);
        Self {
            now: Duration::ZERO,
            dma: DmaSpace {
                next,
                buffers: BTreeMap::new(),
                freed: VecDeque::new(),
            },
            line: false,
            granted_message: None,
            message_arrived: false,
            expects_outside_event: false,
            violation: None,
        }
    }

    fn report(&mut self, violation: Box<Violation>) -> DmaFault {
        self.violation.get_or_insert(violation);
        DmaFault
    }
}

impl Bus for Link {
    fn now(&self) -> Duration {
        self.now
    }

    fn dma_read(&mut self, address: u64, data: &mut [u8]) -> Result<(), DmaFault> {
        let source = self.dma.translate("read", address, data.len());
        source
            .and_then(|source| memory::read(source, data))
            .map_err(|broken| self.report(broken))
    }

    fn dma_write(&mut self, address: u64, data: &[u8]) -> Result<(), DmaFault> {
        let target = self.dma.translate("wrote", address, data.len());
        target
            .and_then(|target| memory::write(target, data))
            .map_err(|broken| self.report(broken))
    }

    fn message(&mut self, address: u64, data: u32) {
        if self.granted_message == Some((address, data)) {
            self.message_arrived = true;
        } else {
            self.report(broken!(
                Interrupt,
                "the device sent {data:#x} to {address:#x}, which is not its message"
            ));
        }
    }

    fn set_line(&mut self, asserted: bool) {
        self.line = asserted;
    }

    fn expect_outside_event(&mut self) {
        self.expects_outside_event = true;
    }

    fn rule_broken(&mut self, message: String) {
        self.report(broken!(Device, "{message}"));
    }
}
