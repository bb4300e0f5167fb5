//! Where an adapter's reports go: the log, the work items, the timer and the trace's readers.

use core::fmt::Arguments;
use core::time::Duration;

use kmdf::nt::debugger::Level;
use kmdf::wdf::device::{Device, Recovery};
use kmdf::wdf::timer::Timer;
use kmdf::wdf::work_item::WorkItem;
use kmdf::{Arc, Result, shared};
use mlx4_adapter::{Severity, Sink, Work};
use mlx4_trace::StatFlags;

use crate::log::{self, DEBUGGER};
use crate::requests::Wakers;
use crate::slot::SlotClaim;
use crate::wake::ReporterWake;

/// Clones share everything.
#[derive(Clone)]
pub struct DeviceSink {
    pub device: Device,
    pub slot: Arc<SlotClaim>,
    pub timer: Timer,
    agent: WorkItem,
    health: WorkItem,
    reporter: Arc<ReporterWake>,
    handles: Arc<Wakers>,
}

impl DeviceSink {
    pub fn new(
        device: &Device,
        flags: StatFlags,
        reporter: Arc<ReporterWake>,
        handles: Arc<Wakers>,
    ) -> Result<Self> {
        Ok(Self {
            device: device.clone(),
            slot: shared(SlotClaim::new(flags))?,
            timer: Timer::one_shot(device)?,
            agent: WorkItem::new(device)?,
            health: WorkItem::new(device)?,
            reporter,
            handles,
        })
    }

    pub fn item(&self, work: Work) -> &WorkItem {
        match work {
            Work::Agent => &self.agent,
            Work::Health => &self.health,
        }
    }
}

impl Sink for DeviceSink {
    fn log(&self, severity: Severity, message: Arguments<'_>) {
        let level = if severity == Severity::Debug {
            Level::Hidden
        } else {
            Level::Visible
        };
        log::print(self.slot.last(), level, message);
        let id = match severity {
            Severity::Failure => log::Severity::Error,
            Severity::Warning => log::Severity::Warning,
            Severity::Notice | Severity::Debug => return,
        };
        self.device
            .with_event_log(|log| log.write(id as u32, message));
    }

    fn print(&self, text: &str) {
        DEBUGGER.print(Level::Visible, text.as_bytes());
    }

    fn recorded(&self, has_readers: bool) {
        if has_readers {
            self.handles.wake_readers();
        }
        self.reporter.recorded();
    }

    fn schedule(&self, work: Work) {
        self.item(work).request();
    }

    fn set_timer(&self, delay: Duration) {
        self.timer.start(delay);
    }

    fn request_restart(&self) {
        self.device.set_failed(Recovery::Restart);
    }
}
