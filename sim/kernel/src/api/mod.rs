//! The host's interface.
#![allow(unused_variables, clippy::todo)]

use std::path::Path;
use std::time::Duration;

use crate::*;

/// A driver file, parsed once and shared by any number of kernels.
#[derive(Clone)]
pub struct Image(());

impl Image {
    /// Reads a `.sys`, and the PDB beside it if there is one.
    pub fn open(path: &Path) -> Result<Self> {
        todo!()
    }
}

/// One simulated Windows machine. Clones share it, and any thread may call it.
///
/// The driver runs on the thread of whoever calls. Each call that gives the machine work returns
/// once the machine is idle again, having skipped waits of up to a millisecond.
#[derive(Clone)]
pub struct Kernel(());

impl Kernel {
    /// Boots a machine. The driver loads with its first device and unloads with its last.
    pub fn new(image: &Image, config: Config) -> Result<Self> {
        todo!()
    }
    /// Puts a device in a new slot. [`PnpEvent::Enable`] starts it.
    pub fn add_device(&self, device: Box<dyn PciDevice>, slot: SlotConfig) -> DeviceId {
        todo!()
    }
    /// Acts on a device from outside (a packet arrives, a link drops), then lets the driver react.
    /// `action` runs even if the machine has stopped, and must not call the kernel.
    pub fn with_device<D: PciDevice, R>(
        &self,
        id: DeviceId,
        action: impl FnOnce(&mut D, &mut dyn Bus) -> R,
    ) -> R {
        todo!()
    }
    /// Runs a Plug and Play transition to its end. A failed start or a veto is [`Error::Refused`].
    pub fn pnp(&self, id: DeviceId, event: PnpEvent) -> Result<()> {
        todo!()
    }
    /// Queues a transition, so that it races with whatever else is queued.
    pub fn begin_pnp(&self, id: DeviceId, event: PnpEvent) -> Pending<()> {
        todo!()
    }
    /// Changes the machine's power state.
    pub fn power(&self, event: PowerEvent) -> Result<()> {
        todo!()
    }
    /// Queues a change of power state.
    pub fn begin_power(&self, event: PowerEvent) -> Pending<()> {
        todo!()
    }
    /// Where a device stands.
    pub fn device_state(&self, id: DeviceId) -> DeviceState {
        todo!()
    }
    /// Wakes the machine, closes every handle, removes every device, unloads, and checks for leaks.
    pub fn finish(&self) -> Result<()> {
        todo!()
    }
    /// Whether the driver is in memory.
    pub fn is_loaded(&self) -> bool {
        todo!()
    }
    /// The rule that stopped the machine, if one has.
    pub fn violation(&self) -> Option<Violation> {
        todo!()
    }

    /// Simulated time since boot.
    pub fn now(&self) -> Duration {
        todo!()
    }
    /// Moves the clock, firing timers on the way.
    pub fn advance(&self, time: Duration) -> Result<()> {
        todo!()
    }
    /// Moves the clock until `done`, which may call the kernel, or for `limit`. Says whether it held.
    pub fn run_until(&self, limit: Duration, done: impl FnMut() -> bool) -> Result<bool> {
        todo!()
    }

    /// Sets a registry value, or deletes it.
    pub fn set_registry(&self, key: RegistryKey, name: &str, value: Option<RegistryValue>) {
        todo!()
    }
    /// Reads a registry value.
    pub fn registry(&self, key: RegistryKey, name: &str) -> Option<RegistryValue> {
        todo!()
    }

    /// The devices on which this device interface is enabled.
    pub fn interfaces(&self, class: Guid) -> Vec<DeviceId> {
        todo!()
    }
    /// Opens a device as `CreateFile` would.
    pub fn open(&self, id: DeviceId) -> Result<Handle> {
        todo!()
    }

    /// The children that a device has reported.
    pub fn children(&self, id: DeviceId) -> Vec<Child> {
        todo!()
    }
    /// Sends `IRP_MN_QUERY_INTERFACE` to a child and returns the `size` bytes of the interface.
    /// It has been referenced: call its `InterfaceDereference` when done.
    pub fn query_interface(
        &self,
        child: &Child,
        interface: Guid,
        version: u16,
        size: u16,
    ) -> Result<Vec<u8>> {
        todo!()
    }
    /// Calls a function of the driver as another driver would, and returns RAX.
    pub fn call(&self, irql: Irql, function: u64, arguments: &[u64]) -> Result<u64> {
        todo!()
    }
    /// Queues such a call, so that it races with whatever else is queued.
    pub fn begin_call(&self, irql: Irql, function: u64, arguments: &[u64]) -> Pending<u64> {
        todo!()
    }
    /// Makes a function pointer for the driver to call. `body` gets the first four arguments and
    /// must not call the kernel.
    pub fn callback(&self, body: impl FnMut([u64; 4]) -> u64 + Send + 'static) -> Result<u64> {
        todo!()
    }
    /// Zeroed kernel memory for the arguments of [`call`](Self::call). It lasts as long as the kernel.
    pub fn allocate(&self, length: usize) -> u64 {
        todo!()
    }

    /// The address of an export or a global such as `g_stat`, while the driver is loaded.
    pub fn symbol(&self, name: &str) -> Option<u64> {
        todo!()
    }
    /// Reads kernel memory as a debugger would.
    pub fn read(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        todo!()
    }
    /// Writes kernel memory as a debugger would.
    pub fn write(&self, address: u64, data: &[u8]) -> Result<()> {
        todo!()
    }

    /// Sends debugger output to `sink`, which must not call the kernel, instead of keeping it.
    pub fn on_debug_print(&self, sink: impl FnMut(DebugPrint) + Send + 'static) {
        todo!()
    }
    /// The debugger output kept since the last call.
    pub fn take_debug_prints(&self) -> Vec<DebugPrint> {
        todo!()
    }
    /// The event-log entries written since the last call.
    pub fn take_event_log(&self) -> Vec<LogEntry> {
        todo!()
    }
    /// Starts an ETW session for every provider at this level and keyword mask; `None` stops it.
    pub fn set_etw_session(&self, session: Option<(u8, u64)>) -> Result<()> {
        todo!()
    }
    /// The ETW events written since the last call.
    pub fn take_etw_events(&self) -> Vec<EtwEvent> {
        todo!()
    }
    /// Runs the driver's bug-check callbacks as if something else had crashed. The machine carries on.
    pub fn crash_dump(&self) -> Result<CrashDump> {
        todo!()
    }
    /// The PnP and power callbacks that a device has had since the last call (the latest 256).
    pub fn take_callbacks(&self, id: DeviceId) -> Vec<&'static str> {
        todo!()
    }

    /// Arms a fault.
    pub fn inject(&self, fault: Fault) {
        todo!()
    }
    /// Disarms every fault, and returns the functions that were made to fail since the last call.
    pub fn clear_faults(&self) -> Vec<&'static str> {
        todo!()
    }
    /// Counts for the machine.
    pub fn statistics(&self) -> Statistics {
        todo!()
    }
    /// Counts for one device.
    pub fn device_statistics(&self, id: DeviceId) -> DeviceStatistics {
        todo!()
    }
}

/// Work that has been queued. It runs during any later call that runs the machine.
#[must_use]
pub struct Pending<T>(std::marker::PhantomData<T>);

impl<T> Pending<T> {
    /// Runs the machine, skipping waits, until the work is done.
    pub fn wait(self) -> Result<T> {
        todo!()
    }
}

/// An open handle. Any thread may use it. Dropping it closes it.
pub struct Handle(());

impl Handle {
    /// Sends a device-control request and waits for it, as [`Request::wait`] does.
    pub fn ioctl(&self, code: u32, input: &[u8], output_length: usize) -> Result<Completion> {
        todo!()
    }
    /// Queues a device-control request, as overlapped I/O.
    pub fn submit(&self, code: u32, input: &[u8], output_length: usize) -> Request {
        todo!()
    }
    /// Closes the handle when Windows announces a removal, as a program that has registered for
    /// device notifications does. Later requests complete with `STATUS_INVALID_HANDLE`.
    pub fn close_on_removal(&self) {
        todo!()
    }
    /// Cancels the handle's requests, and sends cleanup and close.
    pub fn close(&self) -> Result<()> {
        todo!()
    }
}

/// A request in flight. Any thread may use it. Dropping it does not cancel it.
pub struct Request(());

impl Request {
    /// Runs the machine until it is idle, and returns the completion if there is one.
    pub fn poll(&self) -> Result<Option<Completion>> {
        todo!()
    }
    /// Waits for the completion. With a real-time clock this blocks until it comes. With a manual
    /// clock it moves the clock, and gives up with [`Error::Usage`] after two simulated minutes.
    pub fn wait(&self) -> Result<Completion> {
        todo!()
    }
    /// `CancelIoEx`.
    pub fn cancel(&self) -> Result<()> {
        todo!()
    }
}
