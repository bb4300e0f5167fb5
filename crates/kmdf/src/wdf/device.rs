//! A function device, and the three phases of its life that guard what is stored.
//!
//! | Phase | Begins | Ends | Guards |
//! |---|---|---|---|
//! | Alive | Creation | After `cleanup` | The device's own handle |
//! | Started | The first `prepare_hardware` | After `removing`, or after a failed first start | Timers, work items, queues, common buffers |
//! | Hardware | Each `prepare_hardware` | After `release_hardware` | Mappings, config space |
//!
//! Outside its phase a call fails or does nothing. A mapping or buffer instead holds its phase open, so
//! that using it costs nothing: the transition waits until it is dropped.

use core::ptr::null;
use core::sync::atomic::AtomicBool;

use triomphe::Arc;
use wdk_sys::_WDF_DEVICE_FAILED_ACTION::{WdfDeviceFailedAttemptRestart, WdfDeviceFailedNoRestart};
use wdk_sys::{GUID, STATUS_INVALID_DEVICE_STATE, WDFDEVICE};

use super::dma_block::FreeList;
use super::object::Handle;
use crate::nt::event_log::EventLog;
use crate::sync::{Protection, Rundown};
use crate::{Error, Passive, Result, irql, shared};

/// A function device. It may be kept after the device has gone.
#[derive(Clone)]
pub struct Device(pub(super) Arc<State>);

pub(super) struct State {
    handle: Handle<WDFDEVICE>,
    pub alive: Rundown,
    pub started: Rundown,
    pub hardware: Rundown,
    /// `EvtDeviceSelfManagedIoInit` has been called, so `EvtDeviceSelfManagedIoCleanup` will be.
    pub has_started: AtomicBool,
    /// Common buffers that were dropped above `PASSIVE_LEVEL`.
    pub dropped_buffers: FreeList,
}

/// What Plug and Play does after it has removed a failed device.
#[derive(Clone, Copy)]
pub enum Recovery {
    /// Adds it again, at most five times a minute.
    Restart,
    /// Leaves it failed.
    None,
}

impl Device {
    pub(super) fn new(handle: WDFDEVICE) -> Result<Self> {
        let state = State {
            handle: Handle(handle),
            alive: Rundown::opened(),
            started: Rundown::closed(),
            hardware: Rundown::closed(),
            has_started: AtomicBool::new(false),
            dropped_buffers: FreeList::new(),
        };
        shared(state).map(Self)
    }

    /// Runs `call` with the handle, which is valid meanwhile.
    pub(super) fn while_alive<R>(&self, call: impl FnOnce(WDFDEVICE) -> Result<R>) -> Result<R> {
        irql::assert_at_most_dispatch();
        let _protection = self.0.alive.acquire().ok_or(WRONG_STATE)?;
        call(self.0.handle.0)
    }

    /// Runs `call` at a time when no object of the device is being deleted.
    pub(super) fn while_started<R>(&self, call: impl FnOnce() -> R) -> Option<R> {
        irql::assert_at_most_dispatch();
        self.0.started.with(call)
    }

    /// Keeps one of the device's phases open.
    pub(super) fn hold(&self, phase: fn(&State) -> &Rundown) -> Result<Hold> {
        // SAFETY: the `Hold` keeps the state alive, and drops the protection first.
        let state: &'static State = unsafe { &*Arc::as_ptr(&self.0) };
        Ok(Hold {
            _protection: phase(state).acquire().ok_or(WRONG_STATE)?,
            device: self.clone(),
        })
    }

    /// The handle's value, for the debugger. Any IRQL.
    pub fn address(&self) -> usize {
        self.0.handle.0 as usize
    }

    /// Lets programs find the device. The framework enables the interface while it is started.
    pub fn create_interface(&self, _: &Passive, class: &GUID) -> Result {
        // SAFETY: the handle is valid, and the reference string is optional.
        self.while_alive(|device| unsafe {
            try_wdf!(WdfDeviceCreateDeviceInterface, device, class, null())
        })
    }

    /// Has Plug and Play remove the device by surprise, unless it has gone.
    pub fn set_failed(&self, recovery: Recovery) {
        let action = match recovery {
            Recovery::Restart => WdfDeviceFailedAttemptRestart,
            Recovery::None => WdfDeviceFailedNoRestart,
        };
        let _ = self.while_alive(|device| {
            // SAFETY: the handle is valid.
            unsafe { wdf!(WdfDeviceSetFailed, device, action) };
            Ok(())
        });
    }

    /// Runs `write` with the device's event log, unless the device has gone.
    pub fn with_event_log(&self, write: impl FnOnce(EventLog<'_>)) {
        let _ = self.while_alive(|device| {
            // SAFETY: the device object lives as long as the handle, and so until `write` returns.
            write(unsafe { EventLog::new(wdf!(WdfDeviceWdmGetDeviceObject, device).cast()) });
            Ok(())
        });
    }
}

const WRONG_STATE: Error = Error::new("using the device", STATUS_INVALID_DEVICE_STATE);

/// Protection that owns its device.
pub(super) struct Hold {
    _protection: Protection<'static>,
    pub device: Device,
}
