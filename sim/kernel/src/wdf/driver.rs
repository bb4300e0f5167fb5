//! Binding to the framework, and the driver object.

use super::Structure;
use super::object::{Attributes, Kind};
use crate::error::{Step, broken, ensure};
use crate::functions::{self, Call, Function, SUCCESS, WDF_FUNCTIONS, blocking};
use crate::host::{Host, State};
use crate::memory::{self, Purpose};
use crate::pnp::DRIVER_UNLOAD;
use crate::{Irql, cpu};

// WDF_BIND_INFO. The WDK's stub passes a longer structure that begins with it.
const BIND_COMPONENT: u64 = 8;
const BIND_VERSION: u64 = 16;
const BIND_FUNCTION_COUNT: u64 = 28;
const BIND_FUNCTION_TABLE: u64 = 32;
const COMPONENT: &str = "KmdfLibrary\0";
// WDF_DRIVER_GLOBALS.
const GLOBALS_SIZE: usize = 56;
const DRIVER_FLAGS: u64 = 8;
const DISPLACE_DRIVER_UNLOAD: u64 = 48;
// WDF_DRIVER_CONFIG.
const CONFIG_SIZE: usize = 32;
const EVT_DEVICE_ADD: usize = 8;
const EVT_UNLOAD: usize = 16;
const INIT_FLAGS: usize = 24;
const NO_DISPATCH_OVERRIDE: u32 = 2;

pub const FUNCTIONS: &[Function] = &[
    Function::new("WdfVersionBind", Irql::PASSIVE, bind)
        .exported_by("wdfldr.sys")
        .allocates(),
    blocking!("WdfVersionUnbind", Irql::PASSIVE, unbind).exported_by("wdfldr.sys"),
    Function::new("WdfDriverCreate", Irql::PASSIVE, create)
        .wdf(116)
        .allocates(),
    blocking!("FxDriver::Unload", Irql::PASSIVE, unload).unexported(),
];

pub struct Driver {
    pub device_add: u64,
    unload: u64,
    /// A port driver, and not the framework, gets its requests.
    pub is_miniport: bool,
}

impl Kind for Driver {
    const NAME: &'static str = "WDFDRIVER";
}

fn bind(state: &mut State, call: &Call) -> Step<u64> {
    let (service, info) = (state.service_of_object(call.arg(0))?, call.arg(2));
    ensure!(
        state.driver(service)?.globals.is_none(),
        Sequence,
        "the driver is already bound"
    );
    let component = memory::read_vec(
        memory::read_u64(info + BIND_COMPONENT)?,
        2 * COMPONENT.len(),
    )?;
    ensure!(
        memory::decode_utf16(&component) == COMPONENT,
        Parameter,
        "the component is not KmdfLibrary"
    );
    let (major, minor) = (
        memory::read_u32(info + BIND_VERSION)?,
        memory::read_u32(info + BIND_VERSION + 4)?,
    );
    ensure!(
        (major, minor) == (1, 31),
        Unimplemented,
        "the host has KMDF 1.31, not {major}.{minor}"
    );
    let count = memory::read_u32(info + BIND_FUNCTION_COUNT)? as usize;
    ensure!(
        count == WDF_FUNCTIONS,
        Parameter,
        "KMDF 1.31 has {WDF_FUNCTIONS} functions, not {count}"
    );

    let table = *state.wdf.function_table.get_or_insert_with(|| {
        let entries: Vec<u8> = (0..WDF_FUNCTIONS)
            .map(cpu::thunk)
            .flat_map(u64::to_le_bytes)
            .collect();
        state.heap.store(&entries)
    });
    memory::write_u64(memory::read_u64(info + BIND_FUNCTION_TABLE)?, table)?;
    let globals = state.heap.allocate(Purpose::Kernel, GLOBALS_SIZE);
    state.driver(service)?.globals = Some(globals);
    memory::write_u64(call.arg(3), globals).and(SUCCESS)
}

async fn unbind(host: &Host, call: &Call<'_>) -> Step<u64> {
    let globals = call.arg(2);
    let service = host.state().service_of_globals(globals);
    let service = service.ok_or_else(|| broken!(Parameter, "these are not the bound globals"))?;
    // After a failed DriverEntry the driver object is still there, and EvtDriverUnload is not called.
    delete_driver(host, service).await?;
    let mut state = host.state();
    state.driver(service)?.globals = None;
    state.heap.free(Purpose::Kernel, globals).and(SUCCESS)
}

fn create(state: &mut State, call: &Call) -> Step<u64> {
    let service = state.wdf_caller(call);
    let object = state.driver(service)?.object;
    ensure!(
        call.arg(0) == object,
        Parameter,
        "that is not the driver object"
    );
    ensure!(
        state.driver(service)?.handle.is_none(),
        Sequence,
        "the driver has already been created"
    );
    memory::read_unicode_string(call.arg(1))?;
    let attributes = Attributes::read_without_parent(call.arg(2))?;
    let config = Structure::read(call.arg(3), "WDF_DRIVER_CONFIG", CONFIG_SIZE)?;
    let driver = Driver {
        device_add: config.pointer(EVT_DEVICE_ADD),
        unload: config.pointer(EVT_UNLOAD),
        is_miniport: config.u32(INIT_FLAGS) == NO_DISPATCH_OVERRIDE,
    };
    let is_miniport = driver.is_miniport;
    ensure!(
        is_miniport || config.u32(INIT_FLAGS) == 0 && driver.device_add != 0,
        Unimplemented,
        "the host runs only Plug and Play drivers and miniports"
    );
    let handle = state.create_object(driver, None, attributes)?;
    state.driver(service)?.handle = Some(handle);
    let globals = call.context.registers[cpu::RCX];
    memory::write_u64(globals, handle)?;
    memory::write(
        globals + DRIVER_FLAGS,
        &config.u32(INIT_FLAGS).to_le_bytes(),
    )?;
    if !is_miniport {
        memory::write(globals + DISPLACE_DRIVER_UNLOAD, &[1])?;
        memory::write_u64(
            object + DRIVER_UNLOAD,
            functions::address_of("FxDriver::Unload"),
        )?;
    }
    memory::write_optional(call.arg(4), &handle.to_le_bytes()).and(SUCCESS)
}

async fn unload(host: &Host, call: &Call<'_>) -> Step<u64> {
    let service = host.state().service_of_object(call.arg(0))?;

    let handle = host.state().driver(service)?.handle.unwrap_or_default();
    let callback = host.state().wdf.get::<Driver>(handle)?.unload;
    host.call_optional("EvtDriverUnload", callback, &[handle])
        .await?;
    delete_driver(host, service).await.and(SUCCESS)
}

async fn delete_driver(host: &Host, service: usize) -> Step<()> {
    let Some(handle) = host.state().driver(service)?.handle else {
        return Ok(());
    };
    // An object that the late device deletes is no leak but a use after free, which is told first.
    let leaks = host.state().check_object_leaks(service);
    host.delete_object(handle).await?;
    host.destroy_late_device(service).await?;
    host.state().driver(service)?.handle = None;
    leaks
}
