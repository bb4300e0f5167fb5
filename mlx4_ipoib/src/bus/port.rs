//! The connection to a port: its state, its events, and an agent for the subnet administrator.

use core::ffi::c_void;
use core::ptr::null_mut;

use ib_mad::{MAD_SIZE, Mad};
use ib_wire::{GSI_QKEY, PKey, Qpn};
use kmdf::nt::guid;
use kmdf::sync::Event;
use kmdf::wdf::miniport::Device;
use kmdf::{Arc, Passive, Result};
use mlx4_abi::bus::{INTERFACE_GUID, INTERFACE_VERSION, PortInterface, PortState};
use mlx4_abi::mad::{self, Address, MadSend, PortEvents, Received, Registration};

/// The entry of the P_Key table whose partition the interface is in, as for Linux's `ib0`.
pub(super) const PKEY_INDEX: u16 = 0;

/// A client of the bus driver. Drop it at `PASSIVE_LEVEL`, before the device is halted.
pub struct Bus {
    pub(super) table: PortInterface,
    agent: u32,
    /// Set whenever there is an event or a response to fetch.
    wake: Arc<Event>,
}

// SAFETY: the interface's routines take calls from any thread.
unsafe impl Send for Bus {}
// SAFETY: as for `Send`.
unsafe impl Sync for Bus {}

impl Bus {
    pub fn open(passive: &Passive, device: &Device, wake: Arc<Event>) -> Result<Self> {
        // SAFETY: this is the structure of that GUID and version.
        let table =
            unsafe { device.query_interface(passive, &guid(INTERFACE_GUID), INTERFACE_VERSION) }?;
        let mut this = Self {
            table,
            agent: 0,
            wake,
        };
        // The protocol does its own timeouts and retries.
        let registration = Registration {
            flags: mad::AGENT_ALL_RESPONSES,
            ..Registration::default()
        };
        // SAFETY: the pointers are valid for the calls, and the event until `drop` ends the callback.
        unsafe {
            call!(this, register_agent, &registration, &raw mut this.agent)?;
            call!(
                this,
                set_notify,
                Some(notify),
                Arc::as_ptr(&this.wake).cast_mut().cast()
            )?;
        }
        Ok(this)
    }

    pub fn state(&self) -> Result<PortState> {
        let mut state = PortState::default();
        // SAFETY: the pointer is valid for the call.
        unsafe { call!(self, query_port, &raw mut state) }.map(|()| state)
    }

    pub fn pkey(&self) -> Result<PKey> {
        let mut pkey = 0;
        // SAFETY: the pointer is valid for the call.
        unsafe { call!(self, query_pkey, PKEY_INDEX, &raw mut pkey) }.map(|()| PKey(pkey))
    }

    pub fn take_events(&self) -> Result<PortEvents> {
        let mut events = 0;
        // SAFETY: the pointer is valid for the call.
        unsafe { call!(self, take_events, &raw mut events) }
            .map(|()| PortEvents::from_bits_retain(events))
    }

    /// Sends `request` to the subnet administrator, once.
    pub fn ask(&self, request: &Mad) -> Result {
        let port = self.state()?;
        let to = Address {
            lid: port.sm_lid,
            service_level: port.sm_sl,
            qpn: Qpn::GSI.get(),
            qkey: GSI_QKEY,
            pkey_index: PKEY_INDEX,
            ..Address::default()
        };
        let send = MadSend {
            agent: self.agent,
            to,
            ..MadSend::default()
        };
        // SAFETY: the pointers are valid for the call, and the length is the MAD's.
        unsafe {
            call!(
                self,
                send_mad,
                &send,
                request.0.as_ptr(),
                MAD_SIZE as u32,
                null_mut()
            )
        }
    }

    /// The oldest response, with the LID that it came from.
    pub fn next_response(&self) -> Option<(u16, Mad)> {
        let (mut received, mut response) = (Received::default(), Mad([0; MAD_SIZE]));
        while ![mad::RECEIVED_MAD, mad::RECEIVED_RESPONSE].contains(&received.kind) {
            // SAFETY: the pointers are valid for the call, and the capacity is the MAD's.
            unsafe {
                call!(
                    self,
                    next_received,
                    &raw mut received,
                    response.0.as_mut_ptr(),
                    MAD_SIZE as u32
                )
            }
            .ok()?;
        }
        Some((received.address.lid, response))
    }
}

unsafe extern "C" fn notify(wake: *mut c_void) {
    // SAFETY: `open` passed an event that lives until the callback has ended.
    unsafe { &*wake.cast::<Event>() }.set();
}

impl Drop for Bus {
    fn drop(&mut self) {
        // SAFETY: this is the query's reference. If the first call fails, the bus driver is gone and
        // has ended the callback itself.
        unsafe {
            let _ = call!(self, set_notify, None, null_mut());
            (self.table.dereference)(self.table.context);
        }
    }
}
