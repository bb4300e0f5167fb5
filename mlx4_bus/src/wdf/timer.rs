//! A periodic timer.

use core::time::Duration;

use wdk_sys::WDFTIMER;

use super::device::Device;
use super::object::{Context, child_attributes, context};
use crate::nt::status::{Failure, Result};
use crate::nt::time::relative_ticks;

/// The timer callback of a device's context.
pub trait TimerEvents: Context {
    const PERIOD: Duration;

    /// Runs at `DISPATCH_LEVEL`.
    fn tick(&self);
}

pub struct Timer {
    timer: wdk::wdf::Timer,
    period: Duration,
}

// SAFETY: it holds only a handle, which the framework takes from any thread.
unsafe impl Send for Timer {}
// SAFETY: as above.
unsafe impl Sync for Timer {}

impl Timer {
    pub fn new<T: TimerEvents>(device: Device) -> Result<Self> {
        let mut config = sized!(WDF_TIMER_CONFIG {
            EvtTimerFunc: Some(tick::<T>),
            Period: T::PERIOD.as_millis() as u32,
        });
        wdk::wdf::Timer::try_new(&mut config, &mut child_attributes(device.handle().cast()))
            .map(|timer| Self {
                timer,
                period: T::PERIOD,
            })
            .map_err(|status| Failure::new("WdfTimerCreate", status))
    }

    pub fn start(&self) {
        let _was_running = self.timer.start(relative_ticks(self.period));
    }

    /// Waits for a tick that is under way. `PASSIVE_LEVEL`.
    pub fn stop(&self) {
        let _was_running = self.timer.stop(true);
    }
}

unsafe extern "C" fn tick<T: TimerEvents>(timer: WDFTIMER) {
    // SAFETY: a timer that fires is alive, and so is its parent, the device.
    if let Some(this) = unsafe { context::<T>(wdf!(WdfTimerGetParentObject, timer)) } {
        this.tick();
    }
}
