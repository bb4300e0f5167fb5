//! PCI config space, through the bus driver's `BUS_INTERFACE_STANDARD`.

use core::ptr::null_mut;

use wdk_sys::{BUS_INTERFACE_STANDARD, GUID, PCI_WHICHSPACE_CONFIG};

use super::device::Device;
use crate::nt::guid;
use crate::nt::status::Result;

const GUID_BUS_INTERFACE_STANDARD: GUID = guid(0x496b8280_6f25_11d0_beaf_08002be2092f);
const VERSION: u16 = 1;

/// The config space of a device. Open and drop it at `PASSIVE_LEVEL`.
pub struct ConfigSpace(BUS_INTERFACE_STANDARD);

// SAFETY: the bus driver serialises access, and takes calls from any thread.
unsafe impl Send for ConfigSpace {}
// SAFETY: as above.
unsafe impl Sync for ConfigSpace {}

impl ConfigSpace {
    pub fn open(device: Device) -> Result<Self> {
        let mut bus = BUS_INTERFACE_STANDARD::default();
        // SAFETY: the device is alive, and the size is the structure's.
        unsafe {
            try_wdf!(
                WdfFdoQueryForInterface,
                device.handle(),
                &GUID_BUS_INTERFACE_STANDARD,
                (&raw mut bus).cast(),
                size_of::<BUS_INTERFACE_STANDARD>() as u16,
                VERSION,
                null_mut(),
            )
        }?;
        Ok(Self(bus))
    }

    /// Fills `data` from `offset`, and returns whether all of it was read.
    pub fn read(&self, offset: u32, data: &mut [u8]) -> bool {
        let length = data.len() as u32;
        self.0.GetBusData.is_some_and(|get| {
            // SAFETY: the interface is referenced, and the length is at most the buffer's.
            length
                == unsafe {
                    get(
                        self.0.Context,
                        PCI_WHICHSPACE_CONFIG,
                        data.as_mut_ptr().cast(),
                        offset,
                        length,
                    )
                }
        })
    }

    /// Writes `data` at `offset`, and returns whether all of it was written.
    pub fn write(&self, offset: u32, data: &[u8]) -> bool {
        let length = data.len() as u32;
        self.0.SetBusData.is_some_and(|set| {
            // SAFETY: the interface is referenced, and the routine only reads the buffer.
            length
                == unsafe {
                    set(
                        self.0.Context,
                        PCI_WHICHSPACE_CONFIG,
                        data.as_ptr().cast_mut().cast(),
                        offset,
                        length,
                    )
                }
        })
    }
}

impl Drop for ConfigSpace {
    fn drop(&mut self) {
        if let Some(dereference) = self.0.InterfaceDereference {
            // SAFETY: this releases the reference that the query took.
            unsafe { dereference(self.0.Context) };
        }
    }
}
