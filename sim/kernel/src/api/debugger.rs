//! What a debugger, DbgView, the event viewer and a trace session would show.

use super::Kernel;
use crate::{CrashDump, DebugPrint, DeviceId, Error, EtwEvent, Irql, LogEntry, Result, memory};

impl Kernel {
    /// The address of an export or a global such as `g_stat`, while a driver that has it is loaded.
    pub fn symbol(&self, name: &str) -> Option<u64> {
        self.state(|state| {
            state
                .drivers()
                .find_map(|(_, driver)| driver.image.symbol(name))
        })
    }

    /// Reads the driver's image, its pool, a context, a common buffer or allocated memory.
    pub fn read(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        self.access(address, length, || memory::read_vec(address, length).ok())
    }

    /// Writes to the same places, but not to the image's code and constants.
    pub fn write(&self, address: u64, data: &[u8]) -> Result<()> {
        self.access(address, data.len(), || memory::write(address, data).ok())
    }

    fn access<T>(
        &self,
        address: u64,
        length: usize,
        copy: impl FnOnce() -> Option<T>,
    ) -> Result<T> {
        self.state(|state| {
            let last = address.checked_add(length.saturating_sub(1) as u64)?;
            let mut images = state.drivers().map(|(_, driver)| &driver.image);
            let in_image = images.any(|image| image.contains(address) && image.contains(last));
            (in_image || state.heap.holds(address, length)).then(copy)?
        })
        .ok_or_else(|| Error::Usage(format!("{length} bytes at {address:#x} are not accessible")))
    }

    /// Sends debugger output to `sink`, which must not call the kernel, instead of keeping it.
    pub fn on_debug_print(&self, sink: impl FnMut(DebugPrint) + Send + 'static) {
        self.state(|state| state.nt.debugger.sink = Some(Box::new(sink)));
    }

    /// The debugger output kept since the last call.
    pub fn take_debug_prints(&self) -> Vec<DebugPrint> {
        self.state(|state| std::mem::take(&mut state.nt.debugger.kept))
    }

    /// The event-log entries written since the last call.
    pub fn take_event_log(&self) -> Vec<LogEntry> {
        self.state(|state| std::mem::take(&mut state.nt.event_log.written))
    }

    /// Starts an ETW session for every provider at this level and keyword mask; `None` stops it.
    pub fn set_etw_session(&self, session: Option<(u8, u64)>) -> Result<()> {
        self.begin(Irql::PASSIVE, async move |host| {
            Ok(host.set_etw_session(session).await?)
        })
        .wait()
    }

    /// The ETW events written since the last call.
    pub fn take_etw_events(&self) -> Vec<EtwEvent> {
        self.state(|state| std::mem::take(&mut state.nt.etw.events))
    }

    /// Runs the driver's bug-check callbacks as if something else had crashed. The machine carries on.
    pub fn crash_dump(&self) -> Result<CrashDump> {
        self.begin(Irql::HIGH, async |host| {
            Ok(host.collect_dump_data().await?)
        })
        .wait()
    }

    /// The PnP and power callbacks that a device has had since the last call (the latest 256).
    pub fn take_callbacks(&self, id: DeviceId) -> Vec<&'static str> {
        self.state(|state| state.slots[id.0].history.callbacks.drain(..).collect())
    }
}
