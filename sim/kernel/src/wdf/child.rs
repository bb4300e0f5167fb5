//! Static children, and the interfaces that their drivers query.

use super::Structure;
use super::device::Device;
use crate::error::{Step, broken, ensure};
use crate::functions::{Call, Function, SUCCESS};
use crate::host::{Host, State};
use crate::memory::{self, Purpose};
use crate::pnp::PCI_SERVICE;
use crate::{Child, Guid, Irql, Status};

// WDF_QUERY_INTERFACE_CONFIG.
const CONFIG_SIZE: usize = 48;
const TEMPLATE: usize = 8;
const INTERFACE_TYPE: usize = 16;
const SEND_TO_PARENT: usize = 24;
const EVT_PROCESS: usize = 32;
const IMPORT: usize = 40;
// INTERFACE.
const INTERFACE_SIZE: usize = 32;
const VERSION: usize = 2;
const CONTEXT: usize = 8;
const REFERENCE: usize = 16;
const DEREFERENCE: usize = 24;
/// `MAX_DEVICE_ID_LEN`
const LONGEST_ID: usize = 200;

pub const FUNCTIONS: &[Function] = &[
    Function::new("WdfFdoAddStaticChild", Irql::DISPATCH, add_static_child)
        .wdf(133)
        .allocates(),
    Function::new("WdfPdoInitAllocate", Irql::PASSIVE, allocate_init)
        .wdf(210)
        .allocates_or_null(),
    Function::new("WdfPdoInitAssignDeviceID", Irql::PASSIVE, |state, call| {
        identity(state, call)?.device_id = read_id(call)?;
        SUCCESS
    })
    .wdf(212)
    .allocates(),
    Function::new(
        "WdfPdoInitAssignInstanceID",
        Irql::PASSIVE,
        |state, call| {
            let id = read_id(call)?;
            ensure!(
                !id.contains('\\'),
                Parameter,
                "the instance ID {id:?} has a backslash"
            );
            identity(state, call)?.instance_id = id;
            SUCCESS
        },
    )
    .wdf(213)
    .allocates(),
    Function::new("WdfPdoInitAddHardwareID", Irql::PASSIVE, |state, call| {
        identity(state, call)?.hardware_ids.push(read_id(call)?);
        SUCCESS
    })
    .wdf(214)
    .allocates(),
    Function::new("WdfPdoInitAddDeviceText", Irql::PASSIVE, |state, call| {
        identity(state, call)?.description = memory::read_unicode_string(call.arg(1))?;
        memory::read_unicode_string(call.arg(2)).and(SUCCESS)
    })
    .wdf(216)
    .allocates(),
    Function::new(
        "WdfPdoInitSetDefaultLocale",
        Irql::PASSIVE,
        |state, call| identity(state, call).and(SUCCESS),
    )
    .wdf(217),
    Function::new("WdfPdoInitAssignRawDevice", Irql::PASSIVE, |state, call| {
        identity(state, call)?.raw = true;
        memory::read_array::<16>(call.arg(1)).and(SUCCESS)
    })
    .wdf(218),
    Function::new("WdfDeviceAddQueryInterface", Irql::PASSIVE, add_interface)
        .wdf(228)
        .allocates(),
];

#[derive(Clone)]
pub struct ExportedInterface {
    guid: Guid,
    template: Structure,
    process: u64,
}

/// An interface that a child's driver has queried.
pub struct InterfaceUse {
    child: u64,
    context: u64,
    dereference: u64,
    /// The child has been removed, and its driver has let go of the interface.
    revoked: bool,
}

fn identity<'a>(state: &'a mut State, call: &Call) -> Step<&'a mut Child> {
    let child = state.device_init(call)?.child.as_mut();
    child.ok_or_else(|| broken!(Handle, "this WDFDEVICE_INIT is not from WdfPdoInitAllocate"))
}

/// Plug and Play bug checks on an ID with an illegal character.
fn read_id(call: &Call) -> Step<String> {
    let id = memory::read_unicode_string(call.arg(1))?;
    let legal = id.chars().all(|c| c.is_ascii_graphic() && c != ',');
    ensure!(
        legal && (1..LONGEST_ID).contains(&id.len()),
        Parameter,
        "{id:?} is not a legal ID"
    );
    Ok(id)
}

fn allocate_init(state: &mut State, call: &Call) -> Step<u64> {
    let slot = state.slot_of_fdo(call.arg(0))?;
    let init = state.new_device_init(Device::child_of(slot))?;
    state.wdf.object(init)?.origin = Some(state.origin(call));
    Ok(init)
}

fn add_static_child(state: &mut State, call: &Call) -> Step<u64> {
    let (slot, handle) = (state.slot_of_fdo(call.arg(0))?, call.arg(1));
    let device = state.wdf.get::<Device>(handle)?;
    let child = device.child.clone().filter(|_| device.slot == slot);
    let child = Child {
        handle,
        ..child.ok_or_else(|| broken!(Handle, "that is not a child of this device"))?
    };
    let siblings = &mut state.slots[slot].node.children;
    let same = |other: &Child| {
        (&other.device_id, &other.instance_id) == (&child.device_id, &child.instance_id)
    };
    ensure!(
        !siblings.iter().any(same),
        Parameter,
        "two children have the same IDs"
    );
    siblings.push(child);
    let object = state.wdf.object(handle)?;
    (object.deletable, object.origin) = (false, None);
    SUCCESS
}

fn add_interface(state: &mut State, call: &Call) -> Step<u64> {
    let config = Structure::read(call.arg(1), "WDF_QUERY_INTERFACE_CONFIG", CONFIG_SIZE)?;
    let one_way = !config.flag(IMPORT) && !config.flag(SEND_TO_PARENT);
    ensure!(
        one_way,
        Unimplemented,
        "the host lacks ImportInterface and SendQueryToParentStack"
    );
    let template = config.pointer(TEMPLATE);
    let size = memory::read_u16(template)?.into();
    ensure!(
        size >= INTERFACE_SIZE,
        Parameter,
        "the interface has Size {size}"
    );
    let interface = ExportedInterface {
        guid: Guid(memory::read_array(config.pointer(INTERFACE_TYPE))?),
        template: Structure(memory::read_vec(template, size)?),
        process: config.pointer(EVT_PROCESS),
    };
    state
        .wdf
        .get::<Device>(call.arg(0))?
        .exported
        .push(interface);
    SUCCESS
}

impl Host {
    /// `IRP_MN_QUERY_INTERFACE`, as the framework handles it.
    pub async fn query_interface(
        &self,
        child: u64,
        guid: Guid,
        version: u16,
        size: u16,
    ) -> Step<Result<Vec<u8>, Status>> {
        let exported = match self.state().wdf.find::<Device>(child) {
            Some(device) => device
                .exported
                .iter()
                .find(|interface| interface.guid == guid)
                .cloned(),
            None => return Ok(Err(Status::NO_SUCH_DEVICE)),
        };
        let Some(ExportedInterface {
            template, process, ..
        }) = exported
        else {
            return Ok(Err(Status::NOT_SUPPORTED));
        };
        if template.0.len() > size.into() || u16::from_le_bytes(template.bytes(VERSION)) > version {
            return Ok(Err(Status::INVALID_BUFFER_SIZE));
        }
        let guid = self.state().heap.store(&guid.0);
        let buffer = self.state().heap.allocate(Purpose::Kernel, size.into());
        memory::write(buffer, &template.0)?;
        let name = "EvtDeviceProcessQueryInterfaceRequest";
        let status = self
            .call_optional(name, process, &[child, guid, buffer, 0])
            .await?;
        let interface = Structure(memory::read_vec(buffer, size.into())?);
        self.state().heap.free(Purpose::Kernel, buffer)?;
        self.state().heap.free(Purpose::Kernel, guid)?;
        if !status.is_success() {
            return Ok(Err(status));
        }
        let (reference, context) = (interface.pointer(REFERENCE), interface.pointer(CONTEXT));
        self.call("InterfaceReference", reference, &[context])
            .await?;
        Ok(Ok(interface.0))
    }

    /// The same for a caller of the host, whose reference the host drops if the child is removed.
    pub async fn query_interface_for_caller(
        &self,
        child: u64,
        guid: Guid,
        version: u16,
        size: u16,
    ) -> Step<Result<Vec<u8>, Status>> {
        let interface = match self.query_interface(child, guid, version, size).await? {
            Ok(interface) => Structure(interface),
            refused => return Ok(refused),
        };
        let (context, dereference) = (interface.pointer(CONTEXT), interface.pointer(DEREFERENCE));
        let uses = &mut self.state().wdf.interface_uses;
        uses.retain(|old| !(old.revoked && old.context == context));
        uses.push(InterfaceUse {
            child,
            context,
            dereference,
            revoked: false,
        });
        Ok(Ok(interface.0))
    }

    /// Calls a function of the driver as a child's driver would, unless that child has gone.
    pub async fn call_as_child(&self, function: u64, arguments: &[u64]) -> Step<Option<u64>> {
        {
            let mut state = self.state();
            let loaded = state
                .drivers()
                .any(|(_, driver)| driver.image.owns_code(function));
            let uses = &mut state.wdf.interface_uses;
            let found = uses
                .iter()
                .position(|known| Some(&known.context) == arguments.first());
            let revoked = found.is_some_and(|index| uses[index].revoked);
            if let Some(index) = found.filter(|&index| uses[index].dereference == function) {
                uses.remove(index);
            }
            if revoked || !loaded {
                return Ok(None);
            }
        }
        self.call("a call from a child's driver", function, arguments)
            .await
            .map(Some)
    }

    /// Removes a child. Its driver is removed first, and gives back the interfaces that it holds.
    pub async fn remove_child(&self, child: u64) -> Step<()> {
        self.wait_for_outside_calls(PCI_SERVICE).await?;
        self.state().wdf.get::<Device>(child)?.exported.clear();
        let careless = self.state().config.careless_children;
        let mut held = Vec::new();
        for used in self
            .state()
            .wdf
            .interface_uses
            .iter_mut()
            .filter(|used| used.child == child && !careless)
        {
            used.revoked = true;
            held.push((used.dereference, used.context));
        }
        for (dereference, context) in held {
            self.call("InterfaceDereference", dereference, &[context])
                .await?;
        }
        self.delete_object(child).await
    }
}
