//! Work that moves from any level up to `DISPATCH_LEVEL` to a system worker thread.

use core::ptr::null_mut;

use wdk_sys::WDFWORKITEM;

use super::device::Device;
use super::object::{Context, Handle, child_attributes, context};
use crate::nt::spin_lock::SpinLock;
use crate::nt::status::Result;

/// What a work item does.
pub trait Job {
    /// The context of the item's device.
    type Owner: Context;

    /// Where the owner keeps the item.
    fn item(owner: &Self::Owner) -> &WorkItem;
    /// Runs at `PASSIVE_LEVEL`.
    fn run(owner: &Self::Owner);
}

#[derive(Default)]
struct State {
    enabled: bool,
    /// Queued or running.
    busy: bool,
    /// Asked for since the last run began.
    wanted: bool,
}

/// A job that runs after every request and never twice at once, which the framework's own work
/// items can.
pub struct WorkItem {
    item: Handle<WDFWORKITEM>,
    state: SpinLock<State>,
}

impl WorkItem {
    /// The item starts disabled.
    pub fn new<J: Job>(device: Device) -> Result<Self> {
        let mut config = sized!(WDF_WORKITEM_CONFIG {
            EvtWorkItemFunc: Some(run::<J>)
        });
        let mut attributes = child_attributes(device.handle().cast());
        let mut item = null_mut();
        // SAFETY: the parent is alive, and the pointers are valid for the call.
        unsafe {
            try_wdf!(
                WdfWorkItemCreate,
                &raw mut config,
                &raw mut attributes,
                &raw mut item
            )
        }?;
        Ok(Self {
            item: Handle(item),
            state: SpinLock::new(State::default()),
        })
    }

    /// Lets the job run, at once if it was requested meanwhile.
    pub fn enable(&self) {
        self.update(|state| state.enabled = true);
    }

    /// Holds back further runs and waits for the current one. `PASSIVE_LEVEL`.
    ///
    /// An item that was enabled must be disabled before its device is deleted.
    pub fn disable(&self) {
        self.update(|state| state.enabled = false);
        // SAFETY: the item is alive.
        unsafe { wdf!(WdfWorkItemFlush, self.item.0) };
    }

    pub fn request(&self) {
        self.update(|state| state.wanted = true);
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        self.state.with(|state| {
            change(state);
            if state.enabled && state.wanted && !state.busy {
                state.busy = true;
                // SAFETY: an enabled item is alive.
                unsafe { wdf!(WdfWorkItemEnqueue, self.item.0) };
            }
        });
    }
}

unsafe extern "C" fn run<J: Job>(item: WDFWORKITEM) {
    // SAFETY: a running item is alive, and so is its parent, the device.
    let owner = unsafe { context::<J::Owner>(wdf!(WdfWorkItemGetParentObject, item)) };
    if let Some(owner) = owner {
        J::item(owner).update(|state| state.wanted = false);
        J::run(owner);
        J::item(owner).update(|state| state.busy = false);
    }
}
