//! Device objects, and the `WDFDEVICE_INIT` that describes one.

use super::child::ExportedInterface;
use super::driver::Driver;
use super::object::{Attributes, Kind};
use super::{Structure, file};
use crate::error::{Step, ensure};
use crate::functions::{Call, Function, SUCCESS, blocking};
use crate::host::{Host, State};
use crate::{Child, Guid, Irql, memory};

// WDF_PNPPOWER_EVENT_CALLBACKS.
const CALLBACKS_SIZE: usize = 144;
const UNMODELLED_CALLBACKS: &[(usize, &str)] = &[
    (120, "EvtDeviceUsageNotification"),
    (128, "EvtDeviceRelationsQuery"),
    (136, "EvtDeviceUsageNotificationEx"),
];
const CAPABILITIES_SIZE: usize = 48;
const BUS_INFORMATION_SIZE: usize = 24;
const IO_BUFFERED: u32 = 2;
const ATTEMPT_RESTART: u32 = 1;
const NO_RESTART: u32 = 2;

pub const FUNCTIONS: &[Function] = &[
    Function::new(
        "WdfDeviceWdmGetDeviceObject",
        Irql::DISPATCH,
        |state, call| {
            state.wdf.get::<Device>(call.arg(0))?;
            Ok(call.arg(0) + DEVICE_OBJECT)
        },
    )
    .wdf(31),
    blocking!("WdfDeviceInitFree", Irql::DISPATCH, free_init).wdf(54),
    Function::new(
        "WdfDeviceInitSetPnpPowerEventCallbacks",
        Irql::DISPATCH,
        |state, call| {
            let callbacks =
                Structure::read(call.arg(1), "WDF_PNPPOWER_EVENT_CALLBACKS", CALLBACKS_SIZE)?;
            callbacks.refuse(UNMODELLED_CALLBACKS)?;
            let device = state.device_init(call)?;
            ensure!(
                device.child.is_none(),
                Unimplemented,
                "the host lacks PnP callbacks on a child"
            );
            device.callbacks = callbacks;
            SUCCESS
        },
    )
    .wdf(55),
    Function::new("WdfDeviceInitSetIoType", Irql::DISPATCH, |state, call| {
        ensure!(
            call.u32(1) == IO_BUFFERED,
            Unimplemented,
            "the host has only buffered I/O"
        );
        state.device_init(call).and(SUCCESS)
    })
    .wdf(61),
    Function::new(
        "WdfDeviceInitSetDeviceType",
        Irql::DISPATCH,
        |state, call| state.device_init(call).and(SUCCESS),
    )
    .wdf(66),
    Function::new(
        "WdfDeviceInitAssignSDDLString",
        Irql::PASSIVE,
        |state, call| {
            memory::read_unicode_string(call.arg(1))?;
            state.device_init(call).and(SUCCESS)
        },
    )
    .wdf(68)
    .allocates(),
    Function::new("WdfDeviceCreate", Irql::PASSIVE, create)
        .wdf(75)
        .allocates(),
    Function::new(
        "WdfDeviceCreateDeviceInterface",
        Irql::PASSIVE,
        |state, call| {
            ensure!(
                call.arg(2) == 0,
                Unimplemented,
                "the host lacks reference strings"
            );
            let class = Guid(memory::read_array(call.arg(1))?);
            state
                .wdf
                .get::<Device>(call.arg(0))?
                .interface_classes
                .push(class);
            SUCCESS
        },
    )
    .wdf(77)
    .allocates(),
    Function::new(
        "WdfDeviceSetPnpCapabilities",
        Irql::DISPATCH,
        |state, call| {
            Structure::read(
                call.arg(1),
                "WDF_DEVICE_PNP_CAPABILITIES",
                CAPABILITIES_SIZE,
            )?;
            state.wdf.get::<Device>(call.arg(0)).and(SUCCESS)
        },
    )
    .wdf(83),
    Function::new(
        "WdfDeviceSetBusInformationForChildren",
        Irql::DISPATCH,
        |state, call| {
            memory::read_array::<BUS_INFORMATION_SIZE>(call.arg(1))?;
            state.slot_of_fdo(call.arg(0)).and(SUCCESS)
        },
    )
    .wdf(85),
    Function::new("WdfDeviceSetFailed", Irql::DISPATCH, |state, call| {
        let (slot, action) = (state.slot_of_fdo(call.arg(0))?, call.u32(1));
        ensure!(
            [ATTEMPT_RESTART, NO_RESTART].contains(&action),
            Parameter,
            "no action {action}"
        );
        state.report_failure(slot, call.arg(0), action == ATTEMPT_RESTART);
        SUCCESS
    })
    .wdf(87),
    Function::new(
        "WdfDeviceMiniportCreate",
        Irql::PASSIVE,
        create_for_miniport,
    )
    .wdf(200)
    .allocates(),
];

/// A DEVICE_OBJECT is opaque here: it is the WDFDEVICE plus this.
pub const DEVICE_OBJECT: u64 = 8;

#[derive(Default)]
pub struct Device {
    pub slot: usize,
    /// Its identity, if it is a child.
    pub child: Option<Child>,
    /// Its `WDF_PNPPOWER_EVENT_CALLBACKS`.
    pub callbacks: Structure,
    pub interface_classes: Vec<Guid>,
    pub(super) exported: Vec<ExportedInterface>,
    pub(super) files: file::Config,
    pub(super) default_queue: Option<u64>,
}

impl Device {
    pub fn in_slot(slot: usize) -> Self {
        Self {
            slot,
            ..Self::default()
        }
    }

    pub(super) fn child_of(slot: usize) -> Self {
        Self {
            child: Some(Child::default()),
            ..Self::in_slot(slot)
        }
    }
}

impl Kind for Device {
    const NAME: &'static str = "WDFDEVICE";
}

/// The device to be, until `WdfDeviceCreate` takes it.
pub struct DeviceInit(Option<Device>);

impl Kind for DeviceInit {
    const NAME: &'static str = "WDFDEVICE_INIT";
}

impl State {
    pub fn new_device_init(&mut self, device: Device) -> Step<u64> {
        let driver = self.driver_of_slot(device.slot)?.handle;
        self.create_object(DeviceInit(Some(device)), driver, Attributes::default())
    }

    /// The device that a call's first argument, a `PWDFDEVICE_INIT`, describes.
    pub(super) fn device_init(&mut self, call: &Call) -> Step<&mut Device> {
        let device = self.wdf.get::<DeviceInit>(call.arg(0))?.0.as_mut();
        device.ok_or_else(|| {
            crate::error::broken!(Sequence, "WdfDeviceCreate has used this WDFDEVICE_INIT")
        })
    }

    pub fn slot_of_fdo(&mut self, handle: u64) -> Step<usize> {
        let device = self.wdf.get::<Device>(handle)?;
        ensure!(
            device.child.is_none(),
            Handle,
            "{handle:#x} is a child, not a function device"
        );
        Ok(device.slot)
    }

    pub fn slot_of_device_object(&self, object: u64) -> Option<usize> {
        self.wdf
            .find::<Device>(object.wrapping_sub(DEVICE_OBJECT))
            .map(|device| device.slot)
    }
}

fn create(state: &mut State, call: &Call) -> Step<u64> {
    let init = memory::read_u64(call.arg(0))?;
    let attributes = Attributes::read_without_parent(call.arg(1))?;
    let device = state.wdf.get::<DeviceInit>(init)?.0.take();
    ensure!(
        device.is_some(),
        Sequence,
        "this WDFDEVICE_INIT has been used"
    );
    let device = device.unwrap_or_default();
    let (slot, is_child) = (device.slot, device.child.is_some());
    let unnamed = device
        .child
        .as_ref()
        .is_some_and(|child| child.device_id.is_empty());
    ensure!(!unnamed, Parameter, "the child has no device ID");
    let driver = state.driver_of_slot(slot)?.handle;
    let handle = state.create_object(device, driver, attributes)?;
    if is_child {
        state.forget_object(init)?;
        // Until it is added as a static child, it is the driver's to delete.
        let origin = state.origin(call);
        let object = state.wdf.object(handle)?;
        (object.deletable, object.origin) = (true, Some(origin));
    } else {
        state.slots[slot].node.fdo = Some(handle);
    }
    memory::write_u64(call.arg(0), 0)?;
    memory::write_u64(call.arg(2), handle).and(SUCCESS)
}

fn create_for_miniport(state: &mut State, call: &Call) -> Step<u64> {
    let is_miniport = state.wdf.get::<Driver>(call.arg(0))?.is_miniport;
    ensure!(
        is_miniport,
        Sequence,
        "the driver did not set WdfDriverInitNoDispatchOverride"
    );
    let attributes = Attributes::read_without_parent(call.arg(1))?;
    let slot = state.slot_of_miniport(call.arg(2).wrapping_sub(DEVICE_OBJECT))?;
    let below = state.physical_device(slot).map(|pdo| pdo + DEVICE_OBJECT);
    ensure!(
        [3, 4].map(|index| Some(call.arg(index))) == [below; 2],
        Parameter,
        "these are not the device objects below the adapter's"
    );
    let handle = state.create_object(Device::in_slot(slot), Some(call.arg(0)), attributes)?;
    // The framework never hears of the removal, so the device is the driver's to delete.
    let origin = state.origin(call);
    let object = state.wdf.object(handle)?;
    (object.deletable, object.origin) = (true, Some(origin));
    memory::write_u64(call.arg(5), handle).and(SUCCESS)
}

async fn free_init(host: &Host, call: &Call<'_>) -> Step<u64> {
    let is_child = host.state().device_init(call)?.child.is_some();
    ensure!(
        is_child,
        Sequence,
        "the framework frees the WDFDEVICE_INIT of EvtDriverDeviceAdd"
    );
    host.delete_object(call.arg(0)).await.and(SUCCESS)
}
