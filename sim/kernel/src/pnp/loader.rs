//! Loads a driver for its first device, and unloads it after its last.

use crate::error::{Step, broken, ensure};
use crate::host::{Host, State};
use crate::image::Loaded;
use crate::mapping::Mapping;
use crate::memory::{self, Purpose};
use crate::scheduler::Signal;
use crate::wdf::Structure;
use crate::{Image, Status};

// DRIVER_OBJECT.
const OBJECT_SIZE: u32 = 336;
const IO_TYPE_DRIVER: u32 = 4;
const DRIVER_START: u64 = 24;
const DRIVER_SIZE: u64 = 32;
pub const DRIVER_UNLOAD: u64 = 104;

/// The number of the service that drives the PCI devices. The others drive their children.
pub const PCI_SERVICE: usize = 0;

/// An installed driver.
pub struct Service {
    name: String,
    /// The children that it drives.
    pub hardware_id: Option<String>,
    pub image: Image,
    /// The driver, while it is in memory.
    pub driver: Option<Driver>,
    /// Where it was before it was last unloaded.
    pub unloaded: Option<Mapping>,
    /// Whether a task is loading or unloading it.
    pub loader_busy: bool,
}

impl Service {
    pub fn new(name: &str, hardware_id: Option<&str>, image: &Image) -> Self {
        Self {
            name: name.to_owned(),
            hardware_id: hardware_id.map(str::to_owned),
            image: image.clone(),
            driver: None,
            unloaded: None,
            loader_busy: false,
        }
    }
}

/// A driver in memory.
pub struct Driver {
    pub image: Loaded,
    /// Its `DRIVER_OBJECT`.
    pub object: u64,
    /// Its `WDF_DRIVER_GLOBALS`, while it is bound to the framework.
    pub globals: Option<u64>,
    /// Its WDFDRIVER.
    pub handle: Option<u64>,
    /// Its `NDIS_MINIPORT_DRIVER_CHARACTERISTICS`, while it is registered as a miniport.
    pub miniport: Option<Structure>,
    /// A device that has been cleaned up, and is destroyed only while the driver unloads.
    pub late_device: Option<u64>,
    /// The devices that keep it loaded.
    pub(super) devices: usize,
    /// Calls from the host's callers that have not returned.
    outside_calls: usize,
}

impl State {
    pub fn driver(&mut self, service: usize) -> Step<&mut Driver> {
        let driver = self.services[service].driver.as_mut();
        driver.ok_or_else(|| broken!(Sequence, "the driver has unloaded"))
    }

    /// The drivers in memory, with the numbers of their services.
    pub fn drivers(&self) -> impl Iterator<Item = (usize, &Driver)> {
        let services = self.services.iter().enumerate();
        services.filter_map(|(number, service)| Some((number, service.driver.as_ref()?)))
    }

    /// The service whose driver has this `DRIVER_OBJECT`.
    pub fn service_of_object(&self, object: u64) -> Step<usize> {
        let found = self.drivers().find(|(_, driver)| driver.object == object);
        let (service, _) = found.ok_or_else(|| broken!(Handle, "that is no driver object"))?;
        Ok(service)
    }

    /// The service whose driver got these globals from `WdfVersionBind`.
    pub fn service_of_globals(&self, globals: u64) -> Option<usize> {
        let mut drivers = self.drivers();
        let (service, _) = drivers.find(|(_, driver)| driver.globals == Some(globals))?;
        Some(service)
    }

    fn map_driver(&mut self, service: usize) -> Step<(u64, u64)> {
        let cookie = self.scheduler.random.u64(1 << 32..);
        let image = Loaded::new(&self.services[service].image, cookie)?;
        let object = self.heap.allocate(Purpose::Kernel, OBJECT_SIZE as usize);
        memory::write_u32(object, IO_TYPE_DRIVER | OBJECT_SIZE << 16)?;
        memory::write_u64(object + DRIVER_START, image.base())?;
        memory::write_u32(object + DRIVER_SIZE, image.size() as u32)?;
        let entry = image.entry();
        self.flow_guards[service] = image.flow_guard();
        self.services[service].driver = Some(Driver {
            image,
            object,
            globals: None,
            handle: None,
            miniport: None,
            late_device: None,
            devices: 0,
            outside_calls: 0,
        });
        self.statistics.loads += u64::from(service == PCI_SERVICE);
        Ok((entry, object))
    }

    fn unmap_driver(&mut self, service: usize) -> Step<()> {
        let driver = self.driver(service)?;
        ensure!(
            driver.globals.is_none(),
            Leak,
            "the driver unloaded without WdfVersionUnbind"
        );
        ensure!(
            driver.miniport.is_none(),
            Leak,
            "the driver unloaded without NdisMDeregisterMiniportDriver"
        );
        self.check_executive_leaks(service)?;
        if let Some(driver) = self.services[service].driver.take() {
            self.heap.free(Purpose::Kernel, driver.object)?;
            self.flow_guards[service] = Default::default();
            self.services[service].unloaded = Some(driver.image.unload());
        }
        Ok(())
    }
}

impl Host {
    async fn with_loader<T>(&self, service: usize, work: impl AsyncFnOnce() -> Step<T>) -> Step<T> {
        let take =
            |state: &mut State| !std::mem::replace(&mut state.services[service].loader_busy, true);
        self.wait_unbounded(Signal::Driver, take).await;
        let result = work().await;
        let mut state = self.state();
        state.services[service].loader_busy = false;
        state.scheduler.wake(Signal::Driver);
        result
    }

    /// Takes a reference on a driver for a device, and loads it if need be.
    pub(super) async fn reference_driver(&self, service: usize) -> Step<Status> {
        self.with_loader(service, async || {
            if self.state().services[service].driver.is_none() {
                let (entry, object) = self.state().map_driver(service)?;
                let name = self.state().services[service].name.clone();
                let path = format!(r"\REGISTRY\MACHINE\SYSTEM\ControlSet001\Services\{name}");
                let path = self.state().heap.store_unicode_string(&path);
                let status = self
                    .call_optional("DriverEntry", entry, &[object, path])
                    .await?;
                let mut state = self.state();
                state.heap.free(Purpose::Kernel, path)?;
                if !status.is_success() {
                    return state.unmap_driver(service).and(Ok(status));
                }
                let driver = state.driver(service)?;
                ensure!(
                    driver.handle.is_some() || driver.miniport.is_some(),
                    Sequence,
                    "DriverEntry succeeded without WdfDriverCreate"
                );
            }
            self.state().driver(service)?.devices += 1;
            Ok(Status::SUCCESS)
        })
        .await
    }

    /// Drops a device's reference. The last one unloads the driver.
    pub(super) async fn dereference_driver(&self, service: usize) -> Step<()> {
        self.with_loader(service, async || {
            self.state().driver(service)?.devices -= 1;
            if self.state().driver(service)?.devices > 0 {
                return self.destroy_late_device(service).await;
            }
            self.wait_for_outside_calls(service).await?;
            let object = self.state().driver(service)?.object;
            let unload = memory::read_u64(object + DRIVER_UNLOAD)?;
            self.call("DriverUnload", unload, &[object]).await?;
            self.state().unmap_driver(service)
        })
        .await
    }

    /// Runs `work` for a caller of the host, and keeps the PCI devices' driver and their children
    /// from going away meanwhile. Returns `None` if that driver has gone already.
    pub async fn outside_call<T>(
        &self,
        work: impl AsyncFnOnce() -> Step<Option<T>>,
    ) -> Step<Option<T>> {
        match &mut self.state().services[PCI_SERVICE].driver {
            Some(driver) if driver.devices > 0 => driver.outside_calls += 1,
            _ => return Ok(None),
        }
        let result = work().await?;
        let mut state = self.state();
        state.driver(PCI_SERVICE)?.outside_calls -= 1;
        state.scheduler.wake(Signal::Driver);
        Ok(result)
    }

    pub async fn wait_for_outside_calls(&self, service: usize) -> Step<()> {
        let quiet = |state: &mut State| Ok(state.driver(service)?.outside_calls == 0);
        self.wait_until(
            Signal::Driver,
            "a call from a child's driver to return",
            quiet,
        )
        .await
    }
}
