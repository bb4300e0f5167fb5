//! The seam between the host and a modelled PCI function.

use std::any::Any;
use std::time::Duration;

/// A bus-master access that the host refused. The host has already stopped the machine for it,
/// so a device only needs to give up what it was doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("DMA to memory that is not a live common buffer")]
pub struct DmaFault;

/// What a device can do to the machine that it is plugged into.
pub trait Bus {
    /// Simulated time since boot.
    fn now(&self) -> Duration;
    /// Reads memory at a bus address.
    fn dma_read(&mut self, address: u64, data: &mut [u8]) -> Result<(), DmaFault>;
    /// Writes memory at a bus address.
    fn dma_write(&mut self, address: u64, data: &[u8]) -> Result<(), DmaFault>;
    /// Sends the message held in an MSI-X table entry.
    fn message(&mut self, address: u64, data: u32);
    /// Drives the INTx line.
    fn set_line(&mut self, asserted: bool);
    /// Stops the machine because the driver broke a rule of the device. The host adds the stack.
    fn rule_broken(&mut self, message: String);
    /// The device has sent something that takes real time to answer, so a real-time clock should
    /// not skip for a while.
    fn expect_outside_event(&mut self);
}

/// A PCI function. It is passive: it acts only inside these calls.
///
/// The host is its bus driver: it sizes and programs the BARs, sets the command register, and
/// programs MSI-X through config space and the BAR that holds the table. Data is in bus order,
/// and an access is 1, 2, 4 or 8 bytes.
pub trait PciDevice: Any + Send {
    /// Reads config space.
    fn config_read(&mut self, bus: &mut dyn Bus, offset: u16, data: &mut [u8]);
    /// Writes config space.
    fn config_write(&mut self, bus: &mut dyn Bus, offset: u16, data: &[u8]);
    /// Reads a register. `bar` is the index of the BAR's first dword: 0, 2 or 4 for 64-bit BARs.
    fn bar_read(&mut self, bus: &mut dyn Bus, bar: u8, offset: u64, data: &mut [u8]);
    /// Writes a register.
    fn bar_write(&mut self, bus: &mut dyn Bus, bar: u8, offset: u64, data: &[u8]);
    /// When the device next needs [`run`](Self::run). Asked again after every other call.
    fn deadline(&self) -> Option<Duration>;
    /// Does the work that has become due.
    fn run(&mut self, bus: &mut dyn Bus);
    /// The slot lost power (sleep, shutdown or unplugging): return to the power-on state.
    fn power_cycle(&mut self, bus: &mut dyn Bus);
    /// What the device may still use this range of bus addresses for. Asked when it is freed.
    fn holds(&self, _address: u64, _length: usize) -> Option<String> {
        None
    }
}
