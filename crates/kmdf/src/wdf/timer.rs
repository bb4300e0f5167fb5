//! Timers.

use alloc::boxed::Box;
use core::ptr::null_mut;
use core::time::Duration;

use triomphe::Arc;
use wdk_sys::{STATUS_INVALID_PARAMETER, WDF_OBJECT_ATTRIBUTES, WDFOBJECT, WDFTIMER};

use super::device::Device;
use super::object::{Handle, context, context_attributes, replace_context};
use crate::sync::{Revocable, WaitLock};
use crate::sys::relative_ticks;
use crate::{Error, Passive, Result, boxed, shared};

/// A timer, which lasts as long as its device and runs only while that is started. Clones share it.
#[derive(Clone)]
pub struct Timer(Arc<State>);

struct State {
    timer: Handle<WDFTIMER>,
    device: Device,
    callback: Revocable<Box<dyn Fn() + Send + Sync>>,
    /// The framework lets only one thread wait for a timer to stop.
    stopping: WaitLock<()>,
}

impl Timer {
    /// A timer that fires every `period`, of whole milliseconds, to within a clock tick.
    pub fn periodic(device: &Device, period: Duration) -> Result<Self> {
        let milliseconds = u32::try_from(period.as_millis()).ok().filter(|&ms| ms != 0);
        let period =
            milliseconds.ok_or(Error::new("a timer's period", STATUS_INVALID_PARAMETER))?;
        Self::new(device, period, false)
    }

    /// A timer that fires once for each start, to within a millisecond.
    pub fn one_shot(device: &Device) -> Result<Self> {
        Self::new(device, 0, true)
    }

    fn new(device: &Device, period: u32, high_resolution: bool) -> Result<Self> {
        let mut config = sized!(WDF_TIMER_CONFIG {
            EvtTimerFunc: Some(fire),
            Period: period,
            UseHighResolutionTimer: high_resolution.into(),
        });
        device.while_alive(|parent| {
            let mut attributes = WDF_OBJECT_ATTRIBUTES {
                ParentObject: parent.cast(),
                EvtCleanupCallback: Some(cleanup),
                ..context_attributes::<Self>()
            };
            let mut timer = null_mut();
            // SAFETY: the handle and the pointers are valid for the call.
            unsafe {
                try_wdf!(
                    WdfTimerCreate,
                    &raw mut config,
                    &raw mut attributes,
                    &raw mut timer
                )
            }?;
            let this = Self(shared(State {
                timer: Handle(timer),
                device: device.clone(),
                callback: Revocable::empty(),
                stopping: WaitLock::new(()).ok_or(Error::no_memory("creating a timer"))?,
            })?);
            // SAFETY: the timer has room for it, and has never been started.
            unsafe { replace_context(timer.cast(), Some(this.clone())) };
            Ok(this)
        })
    }

    /// Sets what runs, at `DISPATCH_LEVEL`, when the timer fires. It is dropped with the device, so it
    /// may own the context that owns the timer.
    pub fn connect(
        &self,
        passive: &Passive,
        callback: impl Fn() + Send + Sync + 'static,
    ) -> Result {
        self.0.callback.replace(passive, Some(boxed(callback)?));
        Ok(())
    }

    /// Has it fire after `delay`, in place of any earlier time.
    pub fn start(&self, delay: Duration) {
        // Zero would be an absolute time, which a high-resolution timer does not take.
        let due = relative_ticks(delay).min(-1);
        // SAFETY: the timer is alive while the device is started.
        self.0
            .device
            .while_started(|| unsafe { wdf!(WdfTimerStart, self.0.timer.0, due) });
    }

    /// Stops it, and waits for a callback that is under way.
    pub fn stop(&self, passive: &Passive) {
        self.0.stopping.with(passive, |()| {
            // SAFETY: the timer is alive while the device is started, and its callback is not passive.
            self.0
                .device
                .while_started(|| unsafe { wdf!(WdfTimerStop, self.0.timer.0, 1) });
        });
    }
}

unsafe extern "C" fn fire(timer: WDFTIMER) {
    // SAFETY: a timer that fires is alive, and `Timer::new` made it.
    if let Some(this) = unsafe { context::<Timer>(timer.cast()) } {
        this.0.callback.with(|callback| callback());
    }
}

unsafe extern "C" fn cleanup(timer: WDFOBJECT) {
    // SAFETY: the timer is alive until it is destroyed, and `Timer::new` made it.
    if let Some((this, passive)) = unsafe { context::<Timer>(timer) }.zip(Passive::current()) {
        this.0.callback.replace(&passive, None);
    }
}
