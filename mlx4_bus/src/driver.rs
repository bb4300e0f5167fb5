//! Load, device add and unload.

use tracelogging::{Guid, Level};

use crate::device::DeviceContext;
use crate::log::Speaker;
use crate::nt::etw::Registration;
use crate::nt::event_log::{EventLog, Severity};
use crate::nt::shared::Shared;
use crate::nt::spin_lock::SpinLock;
use crate::nt::status::{Failure, Result};
use crate::nt::thread::Thread;
use crate::reporter::Reporter;
use crate::wdf::device::DeviceInit;
use crate::wdf::driver::{Driver, DriverEvents};
use crate::{etw, settings, stat};

/// What all adapters share.
#[derive(Clone)]
pub struct Services {
    pub driver: Driver,
    pub log: EventLog,
    pub reporter: Shared<Reporter>,
}

/// Set from load to unload. Values are taken out before they are dropped, at `PASSIVE_LEVEL`.
static SERVICES: SpinLock<Option<Services>> = SpinLock::new(None);
static REPORTER_THREAD: SpinLock<Option<Thread>> = SpinLock::new(None);
static ETW_REGISTRATION: SpinLock<Option<Registration>> = SpinLock::new(None);

fn services() -> Option<Services> {
    SERVICES.with(|services| services.clone())
}

/// The driver's callbacks.
pub struct Mlx4Bus;

impl DriverEvents for Mlx4Bus {
    fn load(driver: Result<Driver>, log: EventLog) -> Result {
        driver
            .and_then(|driver| start(driver, log))
            .inspect_err(|failure| {
                Speaker::Driver.report(
                    log,
                    Severity::Error,
                    format_args!("{failure}; firmware unknown"),
                );
            })
    }

    fn add_device(init: DeviceInit) -> Result {
        let not_loaded = Failure::new("finding the driver", wdk_sys::STATUS_INVALID_DEVICE_STATE);
        let services = services().ok_or(not_loaded)?;
        DeviceContext::add(&services, init).inspect_err(|failure| {
            let message = format_args!("{failure}; firmware unknown");
            Speaker::Driver.report(services.log, Severity::Error, message);
        })
    }

    fn unload() {
        drop(ETW_REGISTRATION.with(Option::take));
        if let Some(services) = SERVICES.with(Option::take) {
            services.reporter.stop();
        }
        drop(REPORTER_THREAD.with(Option::take));
    }
}

fn start(driver: Driver, log: EventLog) -> Result {
    stat::show_driver(driver);
    settings::load(driver, log);
    let reporter = Shared::new(Reporter::new()?)?;
    let thread = Thread::spawn(reporter.clone())?;
    REPORTER_THREAD.with(|place| *place = Some(thread));
    SERVICES.with(|place| {
        *place = Some(Services {
            driver,
            log,
            reporter,
        })
    });
    match Registration::new(etw::PROVIDER, etw_sessions_changed) {
        Ok(registration) => ETW_REGISTRATION.with(|place| *place = Some(registration)),
        Err(failure) => {
            let message = format_args!("{failure}; there will be no ETW events");
            Speaker::Driver.report(log, Severity::Warning, message);
        }
    }
    Ok(())
}

fn etw_sessions_changed(_: &Guid, _: u32, _: Level, _: u64, _: u64, _: usize, _: usize) {
    if let Some(services) = services() {
        services.reporter.follow_etw_sessions();
    }
}
