//! The kernel host with card models in its slots.

mod adapter;
mod builder;
mod child;
mod plain;
mod program;
mod slot;

use std::time::Duration;

use mlx4_kernel::{Kernel, RegistryKey, RegistryValue, Result};

pub use adapter::{Adapter, SM_LID};
pub use builder::Builder;
pub use child::{Buffer, ChildDriver, Posted, Work};
pub use program::{CallError, Program};
pub use slot::Sent;

/// Longer than the pauses of the driver's printer, and than its wait for a reply.
const PRINTER_SILENCE: Duration = Duration::from_secs(3);
/// A full ring of the default size takes three hours on a serial line. Some drivers never stop.
const LONGEST_DRAIN: Duration = Duration::from_secs(8 * 3600);

/// One simulated computer. Clones share it, and any thread may use it.
#[derive(Clone)]
pub struct Machine {
    kernel: Kernel,
    adapters: Vec<Adapter>,
}

impl Machine {
    /// Starts from one two-port ConnectX-3 with MSI-X, the built driver, and a manual clock.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// The kernel host: power, clock, faults, memory, logs and statistics.
    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    /// The adapters, in slot order.
    pub fn adapters(&self) -> &[Adapter] {
        &self.adapters
    }

    /// One adapter. Panics if the machine has no such slot.
    pub fn adapter(&self, number: usize) -> &Adapter {
        &self.adapters[number]
    }

    /// Stores a value under the driver's `Parameters` key.
    pub fn set_parameter(&self, name: &str, value: RegistryValue) {
        self.kernel
            .set_registry(RegistryKey::Parameters, name, Some(value));
    }

    /// Moves the clock until the driver has stopped printing.
    pub fn drain(&self) -> Result<()> {
        let prints = || self.kernel.statistics().debug_prints;
        let deadline = self.kernel.now() + LONGEST_DRAIN;
        loop {
            let before = prints();
            self.kernel.advance(PRINTER_SILENCE)?;
            if prints() == before || self.kernel.now() > deadline {
                return Ok(());
            }
        }
    }

    /// What the driver has printed since the last call.
    pub fn take_debug_text(&self) -> String {
        let prints = self.kernel.take_debug_prints();
        prints.into_iter().map(|print| print.text).collect()
    }

    /// [`drain`](Self::drain), then [`take_debug_text`](Self::take_debug_text).
    pub fn drain_debug_text(&self) -> Result<String> {
        self.drain()?;
        Ok(self.take_debug_text())
    }

    /// Removes the adapters and unloads the driver. Fails if any rule was broken or anything leaked.
    pub fn finish(&self) -> Result<()> {
        self.kernel.finish()
    }
}
