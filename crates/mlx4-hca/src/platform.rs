//! What the card's objects need from the operating system. Every call goes down: none of these
//! traits calls back. A method works at up to `DISPATCH_LEVEL` unless it says otherwise.

use core::sync::atomic::AtomicU32;
use core::time::Duration;

pub use connectx::registers::{Bar, Register};
use kmdf::Passive;
use kmdf::sync::Event;

/// The largest DMA buffer that is asked for; larger ones can fail on a fragmented system.
pub const MAX_DMA_BYTES: usize = 256 * 1024;

/// An operating system's services for one device.
pub trait Platform: Clock + DmaAllocator + Send + Sync + Sized + 'static {
    /// The PCI function, while its registers are mapped.
    type Pci: Registers + ConfigSpace + Send + Sync;
}

/// The card's memory BARs. No method swaps bytes, and all work at any IRQL.
pub trait Registers {
    /// One 32-bit load. Outside the mapping it gives all ones, as a missing card does.
    fn read32(&self, register: Register) -> u32;
    /// One 32-bit store.
    fn write32(&self, register: Register, value: u32);
    /// One 64-bit store.
    fn write64(&self, register: Register, value: u64);
    /// How many bytes of `bar` are mapped.
    fn mapped_bytes(&self, bar: Bar) -> usize;
}

/// PCI configuration space. Each method returns whether all the bytes were transferred.
pub trait ConfigSpace {
    /// Fills `bytes` from `offset`.
    fn read_config(&self, offset: u8, bytes: &mut [u8]) -> bool;
    /// Stores `bytes` at `offset`.
    fn write_config(&self, offset: u8, bytes: &[u8]) -> bool;
}

/// Time and waiting. A host without threads lets the card work during these calls.
pub trait Clock {
    /// Time since boot, precise enough for round-trip times.
    fn uptime(&self) -> Duration;
    /// Gives up the processor for at least `time`.
    fn sleep(&self, passive: &Passive, time: Duration);
    /// Waits until `event` is set, for at most `limit`.
    fn wait(&self, passive: &Passive, event: &Event, limit: Duration);
    /// Spins for less than 50 microseconds.
    fn stall(&self, time: Duration);
}

/// Memory that the card can reach.
pub trait DmaAllocator {
    /// One allocation.
    type Buffer: DmaBuffer;

    /// Allocates whole pages, at most [`MAX_DMA_BYTES`], that start a page on the bus. Their
    /// content may be anything.
    fn allocate_dma(&self, passive: &Passive, bytes: usize) -> Option<Self::Buffer>;
}

/// Cache-coherent memory that is contiguous on the bus, and is freed on a drop at `PASSIVE_LEVEL`.
pub trait DmaBuffer: Send + Sync + 'static {
    /// The address that the card uses.
    fn bus_address(&self) -> u64;
    /// The memory. It is atomic because the card reads and writes it at any time.
    fn words(&self) -> &[AtomicU32];
    /// Keeps the memory from ever being freed, because a card that is out of control may use it.
    fn leak(&self);
}
