//! Work that moves from any level up to `DISPATCH_LEVEL` to a system worker thread.

use alloc::boxed::Box;
use core::ptr::null_mut;

use triomphe::Arc;
use wdk_sys::{WDF_OBJECT_ATTRIBUTES, WDFOBJECT, WDFWORKITEM};

use super::device::Device;
use super::object::{Handle, context, context_attributes, replace_context};
use crate::sync::{Revocable, SpinLock};
use crate::{Passive, Result, boxed, shared};

/// A job that runs after every request and never twice at once, which the framework's own work
/// items can. It lasts as long as its device, and is queued only while that is started. Clones share it.
#[derive(Clone)]
pub struct WorkItem(Arc<State>);

type Job = Box<dyn Fn(&Passive) + Send + Sync>;

struct State {
    item: Handle<WDFWORKITEM>,
    device: Device,
    job: Revocable<Job>,
    flags: SpinLock<Flags>,
}

#[derive(Default)]
struct Flags {
    enabled: bool,
    /// Queued or running.
    busy: bool,
    /// Asked for since the last run began.
    wanted: bool,
}

impl WorkItem {
    /// An item that is disabled, and has no job.
    pub fn new(device: &Device) -> Result<Self> {
        let mut config = sized!(WDF_WORKITEM_CONFIG {
            EvtWorkItemFunc: Some(run)
        });
        device.while_alive(|parent| {
            let mut attributes = WDF_OBJECT_ATTRIBUTES {
                ParentObject: parent.cast(),
                EvtCleanupCallback: Some(cleanup),
                ..context_attributes::<Self>()
            };
            let mut item = null_mut();
            // SAFETY: the handle and the pointers are valid for the call.
            unsafe {
                try_wdf!(
                    WdfWorkItemCreate,
                    &raw mut config,
                    &raw mut attributes,
                    &raw mut item
                )
            }?;
            let this = Self(shared(State {
                item: Handle(item),
                device: device.clone(),
                job: Revocable::empty(),
                flags: SpinLock::new(Flags::default()),
            })?);
            // SAFETY: the item has room for it, and has never been queued.
            unsafe { replace_context(item.cast(), Some(this.clone())) };
            Ok(this)
        })
    }

    /// Sets the job. It is dropped with the device, so it may own the context that owns the item.
    pub fn connect(
        &self,
        passive: &Passive,
        job: impl Fn(&Passive) + Send + Sync + 'static,
    ) -> Result {
        self.0.job.replace(passive, Some(boxed(job)?));
        Ok(())
    }

    /// Lets the job run, at once if it was requested meanwhile.
    pub fn enable(&self) {
        self.update(|flags| flags.enabled = true);
    }

    /// Holds back further runs and waits for the current one. From the job itself it never returns.
    pub fn disable(&self, _: &Passive) {
        self.update(|flags| flags.enabled = false);
        // SAFETY: the item is alive while the device is started.
        self.0
            .device
            .while_started(|| unsafe { wdf!(WdfWorkItemFlush, self.0.item.0) });
    }

    /// Asks for a run that begins after this call.
    pub fn request(&self) {
        self.update(|flags| flags.wanted = true);
    }

    fn update(&self, change: impl FnOnce(&mut Flags) + Send) {
        self.0.flags.with(|flags| {
            change(flags);
            if flags.enabled && flags.wanted && !flags.busy {
                // SAFETY: the item is alive while the device is started.
                let enqueue = || unsafe { wdf!(WdfWorkItemEnqueue, self.0.item.0) };
                flags.busy = self.0.device.while_started(enqueue).is_some();
            }
        });
    }
}

unsafe extern "C" fn run(item: WDFWORKITEM) {
    // SAFETY: a running item is alive, `WorkItem::new` made it, and a worker is at `PASSIVE_LEVEL`.
    let (this, passive) = unsafe { (context::<WorkItem>(item.cast()), Passive::assume()) };
    if let Some(this) = this {
        this.update(|flags| flags.wanted = false);
        this.0.job.with(|job| job(&passive));
        this.update(|flags| flags.busy = false);
    }
}

unsafe extern "C" fn cleanup(item: WDFOBJECT) {
    // SAFETY: the item is alive until it is destroyed, and `WorkItem::new` made it.
    if let Some((this, passive)) = unsafe { context::<WorkItem>(item) }.zip(Passive::current()) {
        this.0.job.replace(&passive, None);
    }
}
