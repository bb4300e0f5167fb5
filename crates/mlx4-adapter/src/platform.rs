//! What the adapter needs from the operating system.

use core::fmt;
use core::sync::atomic::AtomicU32;
use core::time::Duration;

pub use connectx::registers::Bar;
use mlx4_trace::StatFlags;

use crate::client::ClientSlot;

/// The largest buffer that the adapter asks for; larger ones can fail on a fragmented system.
pub const MAX_DMA_BYTES: usize = 256 * 1024;

/// How much a message matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// Goes to the debugger and to the event log. Only logged at `PASSIVE_LEVEL`.
    Failure,
    /// Goes to the debugger, visible with the default filter masks.
    Notice,
    /// Goes to the debugger, hidden by the default filter masks.
    Debug,
}

/// The services of the host. Unless a method says otherwise it is called at up to
/// `DISPATCH_LEVEL`.
pub trait Platform: Send + Sync + Sized {
    /// Memory that the card can reach.
    type Dma: DmaBuffer;
    /// Held briefly, at `DISPATCH_LEVEL`.
    type SpinLock<T: Send>: Lock<T>;
    /// Taken at `PASSIVE_LEVEL`; its holder sleeps, logs and allocates DMA memory.
    type WaitLock<T: Send>: Lock<T>;
    /// Wakes the one thread that waits for a firmware command.
    type Signal: Signal;

    /// Puts `value` under a spin lock, or returns `None` if resources are short.
    fn spin_lock<T: Send>(&self, value: T) -> Option<Self::SpinLock<T>>;
    /// Puts `value` under a wait lock, or returns `None` if resources are short.
    fn wait_lock<T: Send>(&self, value: T) -> Option<Self::WaitLock<T>>;
    /// Makes a signal that is not raised, or returns `None` if resources are short.
    fn signal(&self) -> Option<Self::Signal>;
    /// Allocates `bytes` (whole pages, at most [`MAX_DMA_BYTES`]) whose bus address is aligned
    /// to 4096. The content may be anything. `PASSIVE_LEVEL`, and so is every drop.
    fn allocate_dma(&self, bytes: usize) -> Option<Self::Dma>;

    /// One 32-bit load, with no byte swap. Outside the mapping it gives all ones.
    fn read_register(&self, bar: Bar, offset: usize) -> u32;
    /// One 32-bit store, with no byte swap. Also called from the ISR.
    fn write_register(&self, bar: Bar, offset: usize, value: u32);
    /// One 64-bit store, with no byte swap.
    fn write_register64(&self, bar: Bar, offset: usize, value: u64);
    /// How many bytes of `bar` are mapped.
    fn mapped_bytes(&self, bar: Bar) -> usize;
    /// Reads PCI configuration space; `false` if fewer bytes came. `PASSIVE_LEVEL`.
    fn read_config(&self, offset: u8, bytes: &mut [u8]) -> bool;
    /// Writes PCI configuration space; `false` if fewer bytes went. `PASSIVE_LEVEL`.
    fn write_config(&self, offset: u8, bytes: &[u8]) -> bool;

    /// Time since boot, precise enough for round-trip times.
    fn uptime(&self) -> Duration;
    /// Gives up the processor for at least `time`. `PASSIVE_LEVEL`.
    fn sleep(&self, time: Duration);
    /// Spins for less than 50 microseconds.
    fn stall(&self, time: Duration);

    /// Prints one line; the platform adds the adapter's name and the line end.
    fn log(&self, severity: Severity, message: fmt::Arguments<'_>);
    /// Prints whole lines of trace text, at most 511 bytes, at once and unpaced.
    fn print(&self, text: &str);
    /// The flags in the adapter's `g_stat` slot, or `None` while it has no slot. Read for every
    /// packet.
    fn trace_flags(&self) -> Option<StatFlags>;
    /// Tells the printer, and the readers if there are any, that the ring has new records. No spin
    /// lock is held.
    fn trace_recorded(&self, has_readers: bool);

    /// Asks for [`Adapter::service`](crate::Adapter::service) to run soon; again, if it is
    /// running now. No spin lock is held.
    fn request_service(&self);
    /// Asks for [`Adapter::timer_expired`](crate::Adapter::timer_expired) after `delay`, to the
    /// millisecond, in place of any earlier request. A spin lock is held.
    fn set_timer(&self, delay: Duration);
    /// Asks for the failed adapter to be removed and started anew. Called at most once for each
    /// start, at `PASSIVE_LEVEL`, from `service`.
    fn request_restart(&self);
    /// Tells a client that it has something to fetch. No spin lock is held, so the call can
    /// come just after the client has closed, or reach the next holder of its slot. The client
    /// may call whatever is allowed at `DISPATCH_LEVEL`, and nothing else.
    fn notify(&self, client: ClientSlot);
}

/// Physically contiguous, cache-coherent memory that is freed on drop.
pub trait DmaBuffer: Send + Sync {
    /// The address that the card uses.
    fn bus_address(&self) -> u64;
    /// The memory. It is atomic because the card reads and writes it at any time.
    fn words(&self) -> &[AtomicU32];
}

/// Exclusive access to a value. Not recursive.
pub trait Lock<T>: Send + Sync {
    /// Runs `action` with the lock held.
    fn with<R>(&self, action: impl FnOnce(&mut T) -> R) -> R;
}

/// An event that resets itself when a wait ends.
pub trait Signal: Send + Sync {
    /// Ends the current wait, or else the next one.
    fn raise(&self);
    /// Waits for at most `limit`. `PASSIVE_LEVEL`.
    fn wait(&self, limit: Duration);
}
