//! Loads the driver for its first device, and unloads it after its last.

use crate::Status;
use crate::error::{Step, broken, ensure};
use crate::host::{Host, State};
use crate::image::Loaded;
use crate::memory::{self, Purpose};
use crate::scheduler::Signal;

// DRIVER_OBJECT.
const OBJECT_SIZE: u32 = 336;
const IO_TYPE_DRIVER: u32 = 4;
const DRIVER_START: u64 = 24;
const DRIVER_SIZE: u64 = 32;
pub const DRIVER_UNLOAD: u64 = 104;

/// The driver, in memory.
pub struct Driver {
    pub image: Loaded,
    /// Its `DRIVER_OBJECT`.
    pub object: u64,
    /// The devices that keep it loaded.
    devices: usize,
    /// Calls from other drivers that have not returned.
    outside_calls: usize,
}

impl State {
    pub fn driver(&mut self) -> Step<&mut Driver> {
        self.driver
            .as_mut()
            .ok_or_else(|| broken!(Sequence, "the driver has unloaded"))
    }

    fn map_driver(&mut self) -> Step<(u64, u64)> {
        let image = Loaded::new(&self.image, self.scheduler.random.u64(1 << 32..))?;
        let object = self.heap.allocate(Purpose::Kernel, OBJECT_SIZE as usize);
        memory::write_u32(object, IO_TYPE_DRIVER | OBJECT_SIZE << 16)?;
        memory::write_u64(object + DRIVER_START, image.base())?;
        memory::write_u32(object + DRIVER_SIZE, image.size() as u32)?;
        let entry = image.entry();
        self.driver = Some(Driver {
            image,
            object,
            devices: 0,
            outside_calls: 0,
        });
        self.statistics.loads += 1;
        Ok((entry, object))
    }

    fn unmap_driver(&mut self) -> Step<()> {
        ensure!(
            self.wdf.globals.is_none(),
            Leak,
            "the driver unloaded without WdfVersionUnbind"
        );
        self.check_executive_leaks()?;
        if let Some(driver) = self.driver.take() {
            self.heap.free(Purpose::Kernel, driver.object)?;
            self.unloaded = Some(driver.image.unload());
        }
        Ok(())
    }
}

impl Host {
    async fn with_loader<T>(&self, work: impl AsyncFnOnce() -> Step<T>) -> Step<T> {
        let take = |state: &mut State| !std::mem::replace(&mut state.loader_busy, true);
        self.wait_unbounded(Signal::Driver, take).await;
        let result = work().await;
        let mut state = self.state();
        state.loader_busy = false;
        state.scheduler.wake(Signal::Driver);
        result
    }

    /// Takes a reference on the driver for a device, and loads it if need be.
    pub(super) async fn reference_driver(&self) -> Step<Status> {
        self.with_loader(async || {
            if self.state().driver.is_none() {
                let (entry, object) = self.state().map_driver()?;
                let service = self.state().config.service.clone();
                let path = format!(r"\REGISTRY\MACHINE\SYSTEM\ControlSet001\Services\{service}");
                let path = self.state().heap.store_unicode_string(&path);
                let status = self
                    .call_optional("DriverEntry", entry, &[object, path])
                    .await?;
                self.state().heap.free(Purpose::Kernel, path)?;
                if !status.is_success() {
                    return self.state().unmap_driver().and(Ok(status));
                }
                let created = self.state().wdf.driver.is_some();
                ensure!(
                    created,
                    Sequence,
                    "DriverEntry succeeded without WdfDriverCreate"
                );
            }
            self.state().driver()?.devices += 1;
            Ok(Status::SUCCESS)
        })
        .await
    }

    /// Drops a device's reference. The last one unloads the driver.
    pub(super) async fn dereference_driver(&self) -> Step<()> {
        self.with_loader(async || {
            self.state().driver()?.devices -= 1;
            if self.state().driver()?.devices > 0 {
                return Ok(());
            }
            self.wait_for_outside_calls().await?;
            let object = self.state().driver()?.object;
            self.call(
                "DriverUnload",
                memory::read_u64(object + DRIVER_UNLOAD)?,
                &[object],
            )
            .await?;
            self.state().unmap_driver()
        })
        .await
    }

    /// Runs `work` for another driver, which keeps this one and its children from going away.
    /// Returns `None` if this one has gone already.
    pub async fn outside_call<T>(
        &self,
        work: impl AsyncFnOnce() -> Step<Option<T>>,
    ) -> Step<Option<T>> {
        match &mut self.state().driver {
            Some(driver) if driver.devices > 0 => driver.outside_calls += 1,
            _ => return Ok(None),
        }
        let result = work().await?;
        let mut state = self.state();
        state.driver()?.outside_calls -= 1;
        state.scheduler.wake(Signal::Driver);
        Ok(result)
    }

    pub async fn wait_for_outside_calls(&self) -> Step<()> {
        let quiet = |state: &mut State| Ok(state.driver()?.outside_calls == 0);
        self.wait_until(
            Signal::Driver,
            "a call from a child's driver to return",
            quiet,
        )
        .await
    }
}
