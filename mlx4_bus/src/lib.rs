//! A KMDF bus driver for Mellanox ConnectX InfiniBand adapters.
//!
//! This crate connects the portable crates to Windows, through the `kmdf` crate. Its own `unsafe` is
//! at the C boundary with child drivers, in `bus`.

#![no_std]
#![debugger_visualizer(natvis_file = "../mlx4_bus.natvis")]
// A panic in the driver is a bug check.
#![deny(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unreachable,
    clippy::unwrap_used
)]

extern crate alloc;
extern crate wdk_panic;

mod bus;
mod control;
mod device;
mod etw;
mod hardware;
mod host;
mod log;
mod reporter;
mod requests;
mod settings;
mod sink;
mod slot;
mod wake;

use core::ffi::c_void;
use core::sync::atomic::Ordering::Relaxed;

use kmdf::allocator::Pool;
use kmdf::nt::etw::Registration;
use kmdf::nt::image::DriverObject;
use kmdf::nt::thread::Thread;
use kmdf::sync::Revocable;
use kmdf::wdf::driver::{self, Driver};
use kmdf::wdf::init::DeviceInit;
use kmdf::{Arc, Error, Passive, Result, shared};
use mlx4_trace::{Settings, Stat};
use tracelogging::{Guid, Level};

use crate::device::{DeviceContext, Services};
use crate::log::{Severity, report};
use crate::reporter::Reporter;

#[global_allocator]
static ALLOCATOR: Pool = Pool::NON_PAGED;

/// The global from which a debugger finds everything else. It is defined here because its typed
/// name in the PDB includes its module.
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
static g_stat: Stat<DeviceContext> = Stat::new();

/// For ETW's callback, which has no context.
static REPORTER: Revocable<Arc<Reporter>> = Revocable::empty();

kmdf::driver_entry!(Mlx4Bus);

struct Mlx4Bus {
    services: Services,
    etw: Option<Registration>,
    reporter_thread: Thread,
}

impl Driver for Mlx4Bus {
    const POOL_TAG: [u8; 4] = *b"Mlx4";

    fn load(passive: &Passive, object: DriverObject) -> Result<Self> {
        g_stat
            .drv
            .driver
            .store(driver::address() as *mut c_void, Relaxed);
        load_settings(passive, object);
        let reporter = shared(Reporter::new()?)?;
        let for_thread = reporter.clone();
        let reporter_thread = Thread::spawn(passive, move |passive| for_thread.run(passive))?;
        REPORTER.replace(passive, Some(reporter.clone()));
        let etw =
            Registration::new(passive, etw::PROVIDER, etw_sessions_changed).inspect_err(|error| {
                report(
                    object,
                    Severity::Warning,
                    format_args!("{error}; there will be no ETW events"),
                );
            });
        Ok(Self {
            services: Services {
                driver: object,
                slots: &g_stat.dev,
                reporter,
            },
            etw: etw.ok(),
            reporter_thread,
        })
    }

    fn load_failed(_: &Passive, object: DriverObject, error: Error) {
        report_failure(object, error);
    }

    fn add_device(&self, passive: &Passive, init: DeviceInit<'_>) -> Result {
        let settings = load_settings(passive, self.services.driver);
        DeviceContext::add(passive, &self.services, &settings, init)
            .inspect_err(|&error| report_failure(self.services.driver, error))
    }

    fn unload(self, passive: &Passive) {
        drop(self.etw);
        REPORTER.replace(passive, None);
        self.services.reporter.stop();
        drop(self.reporter_thread);
    }
}

fn load_settings(passive: &Passive, object: DriverObject) -> Settings {
    let settings = settings::load(passive, object);
    g_stat.drv.set_settings(&settings);
    settings
}

fn report_failure(object: DriverObject, error: Error) {
    report(
        object,
        Severity::Error,
        format_args!("{error}; firmware unknown"),
    );
}

fn etw_sessions_changed(_: &Guid, _: u32, _: Level, _: u64, _: u64, _: usize, _: usize) {
    if let Some(passive) = Passive::current() {
        REPORTER.with(|reporter| reporter.follow_etw_sessions(&passive));
    }
}
