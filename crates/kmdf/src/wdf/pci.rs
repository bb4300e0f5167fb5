//! PCI config space, through the bus driver's `BUS_INTERFACE_STANDARD`.

use core::ptr::null_mut;

use wdk_sys::{BUS_INTERFACE_STANDARD, GUID, PCI_WHICHSPACE_CONFIG};

use super::device::Hold;
use super::resources::Resources;
use crate::nt::guid;
use crate::{Passive, Result, irql};

const GUID_BUS_INTERFACE_STANDARD: GUID = guid(0x496b8280_6f25_11d0_beaf_08002be2092f);
const VERSION: u16 = 1;

/// The config space of a device. `EvtDeviceReleaseHardware` waits until it is dropped.
pub struct ConfigSpace {
    bus: BUS_INTERFACE_STANDARD,
    _hold: Hold,
}

// SAFETY: the bus driver serialises access, and takes calls from any thread.
unsafe impl Send for ConfigSpace {}
// SAFETY: as for `Send`.
unsafe impl Sync for ConfigSpace {}

impl ConfigSpace {
    /// Opens it, during `EvtDevicePrepareHardware`.
    pub fn open(_: &Passive, resources: &Resources<'_>) -> Result<Self> {
        let _hold = resources.device.hold(|state| &state.hardware)?;
        let mut bus = BUS_INTERFACE_STANDARD::default();
        // SAFETY: the handle is valid, and the size is the structure's.
        resources.device.while_alive(|device| unsafe {
            try_wdf!(
                WdfFdoQueryForInterface,
                device,
                &GUID_BUS_INTERFACE_STANDARD,
                (&raw mut bus).cast(),
                size_of::<BUS_INTERFACE_STANDARD>() as u16,
                VERSION,
                null_mut(),
            )
        })?;
        Ok(Self { bus, _hold })
    }

    /// Fills `data` from `offset`, and returns whether all of it was read.
    pub fn read(&self, offset: u32, data: &mut [u8]) -> bool {
        irql::assert_at_most_dispatch();
        let Ok(length) = u32::try_from(data.len()) else {
            return false;
        };
        self.bus.GetBusData.is_some_and(|get| {
            // SAFETY: the interface is referenced, and the length is at most the buffer's.
            length
                == unsafe {
                    get(
                        self.bus.Context,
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
        irql::assert_at_most_dispatch();
        let Ok(length) = u32::try_from(data.len()) else {
            return false;
        };
        self.bus.SetBusData.is_some_and(|set| {
            // SAFETY: the interface is referenced, and the routine only reads the buffer.
            length
                == unsafe {
                    set(
                        self.bus.Context,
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
        irql::assert_at_most_dispatch();
        if let Some(dereference) = self.bus.InterfaceDereference {
            // SAFETY: this releases the reference that the query took.
            unsafe { dereference(self.bus.Context) };
        }
    }
}
