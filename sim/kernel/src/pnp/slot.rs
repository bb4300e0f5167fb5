//! A slot, and every way into the device in it.

use std::fmt;
use std::time::{Duration, Instant};

use super::bus_driver::Assignment;
use super::link::Link;
use super::loader::{Driver, PCI_SERVICE};
use super::{Attachment, History, Node};
use crate::error::{Step, broken, ensure};
use crate::host::State;
use crate::ndis::Binding;
use crate::{Bus, DeviceStatistics, PciDevice, SlotConfig};

pub struct Slot {
    device: Box<dyn PciDevice>,
    /// The number of its driver.
    pub service: usize,
    /// Where it hangs, if it is a child.
    pub attachment: Option<Attachment>,
    /// The protocol above it, if its driver is a miniport.
    pub binding: Binding,
    pub config: SlotConfig,
    pub link: Link,
    deadline: Option<Duration>,
    /// The device has not been pulled out.
    pub(super) present: bool,
    pub(super) powered: bool,
    pub(super) assignment: Option<Assignment>,
    /// Changes the addresses and the vector at each rebalance.
    pub(super) rebalances: u64,
    pub node: Node,
    pub history: History,
    pub statistics: DeviceStatistics,
}

/// A place in a device's BARs.
#[derive(Clone, Copy)]
pub struct Register {
    pub slot: usize,
    pub bar: u8,
    pub offset: u64,
}

impl fmt::Display for Register {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "BAR {} + {:#x} of device {}",
            self.bar, self.offset, self.slot
        )
    }
}

impl Slot {
    pub fn new(index: usize, device: Box<dyn PciDevice>, config: SlotConfig) -> Self {
        Self {
            device,
            service: PCI_SERVICE,
            attachment: None,
            binding: Binding::default(),
            config,
            link: Link::new(index),
            deadline: None,
            present: true,
            powered: true,
            assignment: None,
            rebalances: 0,
            node: Node::default(),
            history: History::default(),
            statistics: DeviceStatistics::default(),
        }
    }

    pub fn uses_messages(&self) -> bool {
        self.link.granted_message.is_some()
    }

    /// Whether the device may still use this range of bus addresses.
    pub fn holds(&self, bus_address: u64, length: usize) -> bool {
        self.device.holds(bus_address, length).is_some()
    }

    /// Takes a common buffer away from the device, which must have let go of it.
    pub fn unmap_dma(&mut self, bus_address: u64) -> Step<()> {
        let length = self.link.dma.unmap(bus_address);
        match self.device.holds(bus_address, length) {
            Some(user) => Err(broken!(
                Dma,
                "a common buffer is freed while the device holds it: {user}"
            )),
            None => Ok(()),
        }
    }
}

impl State {
    pub fn driver_of_slot(&mut self, slot: usize) -> Step<&mut Driver> {
        self.driver(self.slots[slot].service)
    }

    /// Lets the device act, and takes up what it did. The result comes even if it broke a rule.
    pub fn try_device<R>(
        &mut self,
        index: usize,
        action: impl FnOnce(&mut dyn PciDevice, &mut dyn Bus) -> R,
    ) -> (R, Step<()>) {
        let slot = &mut self.slots[index];
        slot.link.now = self.clock.now();
        let result = action(slot.device.as_mut(), &mut slot.link);
        slot.deadline = slot.device.deadline();
        self.clock.wake_by(slot.deadline);
        slot.node.interrupt.pending |= std::mem::take(&mut slot.link.message_arrived);
        if std::mem::take(&mut slot.link.expects_outside_event) {
            self.clock.last_exchange = Some(Instant::now());
        }
        let verdict = slot.link.violation.take().map_or(Ok(()), Err);
        self.deliver_interrupt(index);
        (result, verdict)
    }

    pub(super) fn with_device(
        &mut self,
        index: usize,
        action: impl FnOnce(&mut dyn PciDevice, &mut dyn Bus),
    ) -> Step<()> {
        self.try_device(index, action).1
    }

    /// Runs the devices whose deadlines have come, and notes those of the others.
    pub fn run_devices(&mut self) -> Step<()> {
        for index in 0..self.slots.len() {
            match self.slots[index].deadline {
                Some(due) if due <= self.clock.now() => {
                    self.with_device(index, |device, bus| device.run(bus))?
                }
                later => self.clock.wake_by(later),
            }
        }
        Ok(())
    }

    /// A load or a store by the driver.
    pub fn driver_access(
        &mut self,
        register: Register,
        size: usize,
        store: Option<u64>,
    ) -> Step<u64> {
        let Register {
            slot: index,
            bar,
            offset,
        } = register;
        let slot = &mut self.slots[index];
        ensure!(
            slot.powered,
            Register,
            "access to {register} while the device is out of D0"
        );
        slot.statistics.register_reads += u64::from(store.is_none());
        slot.statistics.register_writes += u64::from(store.is_some());
        let mut bytes = store.unwrap_or(u64::MAX >> (64 - 8 * size)).to_le_bytes();
        if slot.present {
            self.with_device(index, |device, bus| match store {
                Some(_) => device.bar_write(bus, bar, offset, &bytes[..size]),
                None => device.bar_read(bus, bar, offset, &mut bytes[..size]),
            })?;
        }
        Ok(u64::from_le_bytes(bytes))
    }

    /// Reads config space, in naturally aligned pieces of at most a dword.
    pub(super) fn read_config(&mut self, index: usize, offset: u16, data: &mut [u8]) -> Step<()> {
        data.fill(0xFF);
        for (at, piece) in pieces(offset, data.len()) {
            if self.slots[index].present {
                self.with_device(index, |device, bus| {
                    device.config_read(bus, at, &mut data[piece])
                })?;
            }
        }
        Ok(())
    }

    pub(super) fn write_config(&mut self, index: usize, offset: u16, data: &[u8]) -> Step<()> {
        for (at, piece) in pieces(offset, data.len()) {
            if self.slots[index].present {
                self.with_device(index, |device, bus| {
                    device.config_write(bus, at, &data[piece])
                })?;
            }
        }
        Ok(())
    }
}

/// Splits an access into config cycles: the offset of each, and its part of the data.
fn pieces(offset: u16, length: usize) -> impl Iterator<Item = (u16, std::ops::Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let at = usize::from(offset) + done;
        let size = [4, 2, 1]
            .into_iter()
            .find(|&size| at % size == 0 && done + size <= length)?;
        done += size;
        Some((at as u16, done - size..done))
    })
}
