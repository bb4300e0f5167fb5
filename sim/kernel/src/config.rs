//! What kind of machine the host pretends to be.

use std::time::Duration;

/// How simulated time relates to real time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Clock {
    /// Time passes only while a caller waits for something, and then in jumps. Used from one
    /// thread, a run is a function of its seed.
    #[default]
    Manual,
    /// Time also follows the wall clock, for runs that real programs talk to. Waits are skipped
    /// only while no device expects a reply from such a program, so none looks late.
    RealTime,
}

/// The settings of one simulated machine.
#[derive(Clone, Debug)]
pub struct Config {
    /// Processors in group 0, from 1 to 64.
    pub processors: u32,
    /// Seeds the scheduler.
    pub seed: u64,
    /// How time passes.
    pub clock: Clock,
    /// Waits this short are skipped at the end of each call, so that it returns with its
    /// consequences done. With zero, a call can return in the middle of a firmware command.
    pub settling_time: Duration,
    /// The speed of the debugger's serial line. Each print stops every processor while it is sent.
    pub debugger_baud: Option<u32>,
    /// Larger common buffers are refused, as on a machine with fragmented memory.
    pub largest_common_buffer: usize,
    /// A removed child's driver keeps its interfaces and may go on calling them, which is a bug.
    pub careless_children: bool,
    /// The name of the driver's service.
    pub service: String,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            processors: 8,
            seed: 1,
            clock: Clock::Manual,
            settling_time: Duration::from_millis(1),
            debugger_baud: None,
            largest_common_buffer: 256 * 1024,
            careless_children: false,
            service: "mlx4_bus".to_owned(),
        }
    }
}

/// The resources that Windows gives one device.
#[derive(Clone, Debug)]
pub struct SlotConfig {
    /// Grant one MSI-X message if the device has the capability; otherwise a shared line.
    pub msix: bool,
    /// Place 64-bit BARs above 4 GiB.
    pub high_bars: bool,
    /// An `Affinity Policy` mask left in the registry. It silently overrides the driver's.
    pub registry_affinity: Option<u64>,
}

impl Default for SlotConfig {
    fn default() -> Self {
        Self {
            msix: true,
            high_bars: true,
            registry_affinity: None,
        }
    }
}

/// A failure to inject. Each fires once, and counts from the moment it is injected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The Nth allocation of pool, a common buffer or a framework object fails, counting from 1.
    Allocation(u64),
    /// The Nth kernel call that can fail does, counting from 1. Allocations are among them.
    Call(u64),
    /// The Nth call of one fallible function fails, counting from 1.
    Function(&'static str, u64),
}
