//! Windows, as the card's objects see it.

use core::sync::atomic::AtomicU32;
use core::time::Duration;

use kmdf::nt::time;
use kmdf::sync::Event;
use kmdf::wdf::device::Device;
use kmdf::wdf::dma::{CommonBuffer, DmaEnabler};
use kmdf::{Passive, Result};
use mlx4_hca::platform::{Clock, DmaAllocator, DmaBuffer, MAX_DMA_BYTES, Platform};

use crate::hardware::Hardware;

pub type Adapter = mlx4_adapter::Adapter<Host>;
pub type Owner = mlx4_adapter::Owner<Host>;

/// The `Platform` for Windows.
pub struct Host(DmaEnabler);

impl Host {
    pub fn new(passive: &Passive, device: &Device) -> Result<Self> {
        DmaEnabler::new(passive, device, MAX_DMA_BYTES).map(Self)
    }
}

impl Platform for Host {
    type Pci = Hardware;
}

impl Clock for Host {
    #[inline]
    fn uptime(&self) -> Duration {
        time::since_boot()
    }

    fn sleep(&self, passive: &Passive, time: Duration) {
        passive.sleep(time);
    }

    fn wait(&self, passive: &Passive, event: &Event, limit: Duration) {
        event.wait(passive, Some(limit));
    }

    fn stall(&self, time: Duration) {
        time::stall(time);
    }
}

impl DmaAllocator for Host {
    type Buffer = Buffer;

    fn allocate_dma(&self, passive: &Passive, bytes: usize) -> Option<Buffer> {
        self.0.allocate(passive, bytes).ok().map(Buffer)
    }
}

pub struct Buffer(CommonBuffer);

impl DmaBuffer for Buffer {
    #[inline]
    fn bus_address(&self) -> u64 {
        self.0.bus_address()
    }

    #[inline]
    fn words(&self) -> &[AtomicU32] {
        self.0.words()
    }

    fn leak(&self) {
        self.0.leak();
    }
}
