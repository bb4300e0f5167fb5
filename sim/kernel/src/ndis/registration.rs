//! What a miniport tells NDIS: its handlers, its adapters' attributes, and their status.

use super::numbers::{header, ndis, read_object};
use super::{MODULE, NicLink, Phase, ndis_number};
use crate::error::{Step, broken, ensure};
use crate::functions::{Call, Function, SUCCESS, address_of, blocking};
use crate::host::{Host, State};
use crate::pnp::DRIVER_UNLOAD;
use crate::wdf::Structure;
use crate::wdf::device::DEVICE_OBJECT;
use crate::{Irql, memory};

/// A driver's handle is its `DRIVER_OBJECT` plus this.
const DRIVER_HANDLE: u64 = 1;

const REQUIRED_HANDLERS: &str = "InitializeHandlerEx HaltHandlerEx UnloadHandler PauseHandler \
    RestartHandler OidRequestHandler SendNetBufferListsHandler ReturnNetBufferListsHandler \
    CancelSendHandler DevicePnPEventNotifyHandler ShutdownHandlerEx CancelOidRequestHandler";
const UNMODELLED_HANDLERS: &str = "SetOptionsHandler CheckForHangHandlerEx ResetHandlerEx \
    DirectOidRequestHandler CancelDirectOidRequestHandler";
/// From "Mandatory OIDs for Miniport Drivers", with Ethernet's list.
const MANDATORY_OIDS: &str = "GEN_CURRENT_LOOKAHEAD GEN_CURRENT_PACKET_FILTER \
    GEN_INTERRUPT_MODERATION GEN_LINK_PARAMETERS GEN_MAXIMUM_TOTAL_SIZE GEN_RCV_OK \
    GEN_RECEIVE_BLOCK_SIZE GEN_RECEIVE_BUFFER_SPACE GEN_STATISTICS GEN_TRANSMIT_BLOCK_SIZE \
    GEN_TRANSMIT_BUFFER_SPACE GEN_VENDOR_DESCRIPTION GEN_VENDOR_DRIVER_VERSION GEN_VENDOR_ID \
    GEN_XMIT_OK 802_3_MULTICAST_LIST";

pub const FUNCTIONS: &[Function] = &[
    Function::new("NdisMRegisterMiniportDriver", Irql::PASSIVE, register)
        .exported_by(MODULE)
        .allocates(),
    Function::new("NdisMDeregisterMiniportDriver", Irql::PASSIVE, deregister).exported_by(MODULE),
    blocking!("ndisMUnloadEx", Irql::PASSIVE, unload).unexported(),
    Function::new("NdisMSetMiniportAttributes", Irql::PASSIVE, set_attributes)
        .exported_by(MODULE)
        .allocates(),
    Function::new("NdisMGetDeviceProperty", Irql::PASSIVE, device_property).exported_by(MODULE),
    Function::new("NdisMIndicateStatusEx", Irql::DISPATCH, indicate_status).exported_by(MODULE),
];

fn register(state: &mut State, call: &Call) -> Step<u64> {
    let object = call.arg(0);
    let service = state.service_of_object(object)?;
    memory::read_unicode_string(call.arg(1))?;
    let expected = header(
        ndis!(NDIS_OBJECT_TYPE_MINIPORT_DRIVER_CHARACTERISTICS),
        2,
        ndis!(NDIS_SIZEOF_MINIPORT_DRIVER_CHARACTERISTICS_REVISION_2),
    );
    let handlers = read_object(call.arg(3), "characteristics", expected)?;
    let offset =
        |name| ndis_number(&format!("NDIS_MINIPORT_DRIVER_CHARACTERISTICS::{name}")) as usize;
    let version = handlers.bytes(offset("MajorNdisVersion"));
    ensure!(
        version == [6, 30] && call.arg(2) == 0,
        Unimplemented,
        "the host has only NDIS 6.30, without a driver context"
    );
    for name in REQUIRED_HANDLERS.split(' ') {
        ensure!(
            handlers.pointer(offset(name)) != 0,
            Ndis,
            "{name} is required"
        );
    }
    for name in UNMODELLED_HANDLERS.split(' ') {
        handlers.refuse(&[(offset(name), name)])?;
    }
    let earlier = state.driver(service)?.miniport.replace(handlers);
    ensure!(
        earlier.is_none(),
        Sequence,
        "the driver is already registered"
    );
    memory::write_u64(object + DRIVER_UNLOAD, address_of("ndisMUnloadEx"))?;
    memory::write_u64(call.arg(4), object + DRIVER_HANDLE).and(SUCCESS)
}

fn deregister(state: &mut State, call: &Call) -> Step<u64> {
    let service = state.service_of_object(call.arg(0).wrapping_sub(DRIVER_HANDLE))?;
    let handlers = state.driver(service)?.miniport.take();
    ensure!(handlers.is_some(), Sequence, "the driver is not registered");
    SUCCESS
}

async fn unload(host: &Host, call: &Call<'_>) -> Step<u64> {
    let service = host.state().service_of_object(call.arg(0))?;
    let handlers = host
        .state()
        .driver(service)?
        .miniport
        .clone()
        .unwrap_or_default();
    let function =
        handlers.pointer(ndis!(NDIS_MINIPORT_DRIVER_CHARACTERISTICS::UnloadHandler) as usize);
    host.call("MiniportDriverUnload", function, &[call.arg(0)])
        .await
}

fn set_attributes(state: &mut State, call: &Call) -> Step<u64> {
    let (slot, address) = (state.slot_of_miniport(call.arg(0))?, call.arg(1));
    let miniport = state.miniport(slot)?;
    ensure!(
        miniport.phase == Phase::Initializing,
        Sequence,
        "attributes are set only in MiniportInitializeEx"
    );
    match (miniport.context, miniport.link) {
        (None, _) => miniport.context = Some(read_registration(address)?),
        (Some(_), None) => miniport.link = Some(read_general(address)?),
        _ => return Err(broken!(Unimplemented, "the host lacks further attributes")),
    }
    SUCCESS
}

/// Returns the adapter's context.
fn read_registration(address: u64) -> Step<u64> {
    let expected = header(
        ndis!(NDIS_OBJECT_TYPE_MINIPORT_ADAPTER_REGISTRATION_ATTRIBUTES),
        2,
        ndis!(NDIS_SIZEOF_MINIPORT_ADAPTER_REGISTRATION_ATTRIBUTES_REVISION_2),
    );
    let fields = read_object(
        address,
        "registration attributes, which come first,",
        expected,
    )?;
    let flags =
        fields.u32(ndis!(NDIS_MINIPORT_ADAPTER_REGISTRATION_ATTRIBUTES::AttributeFlags) as usize);
    let modelled = ndis!(NDIS_MINIPORT_ATTRIBUTES_NDIS_WDM)
        | ndis!(NDIS_MINIPORT_ATTRIBUTES_SURPRISE_REMOVE_OK)
        | ndis!(NDIS_MINIPORT_ATTRIBUTES_NO_HALT_ON_SUSPEND);
    ensure!(
        u64::from(flags) == modelled,
        Unimplemented,
        "the host has only the AttributeFlags {modelled:#x}, not {flags:#x}"
    );
    Ok(fields.pointer(
        ndis!(NDIS_MINIPORT_ADAPTER_REGISTRATION_ATTRIBUTES::MiniportAdapterContext) as usize,
    ))
}

fn read_general(address: u64) -> Step<NicLink> {
    let expected = header(
        ndis!(NDIS_OBJECT_TYPE_MINIPORT_ADAPTER_GENERAL_ATTRIBUTES),
        2,
        ndis!(NDIS_SIZEOF_MINIPORT_ADAPTER_GENERAL_ATTRIBUTES_REVISION_2),
    );
    let fields = read_object(address, "general attributes", expected)?;
    let at =
        |name| ndis_number(&format!("NDIS_MINIPORT_ADAPTER_GENERAL_ATTRIBUTES::{name}")) as usize;
    let mac: [u8; 6] = fields.bytes(at("CurrentMacAddress"));
    let is_ethernet = u64::from(fields.u32(at("MediaType"))) == ndis!(NdisMedium802_3)
        && fields.bytes(at("MacAddressLength")) == [6, 0]
        && fields.bytes(at("IfType")) == [ndis!(IF_TYPE_ETHERNET_CSMACD) as u8, 0];
    ensure!(is_ethernet, Unimplemented, "the host has only Ethernet");
    ensure!(
        mac[0] & 1 == 0 && mac != [0; 6],
        Ndis,
        "{mac:02x?} is no unicast address"
    );

    let power = fields.pointer(at("PowerManagementCapabilitiesEx"));
    ensure!(
        power != 0 && fields.pointer(at("PowerManagementCapabilities")) == 0,
        Ndis,
        "from NDIS 6.20, PowerManagementCapabilitiesEx takes the place of PowerManagementCapabilities"
    );
    let size = ndis!(NDIS_SIZEOF_NDIS_PM_CAPABILITIES_REVISION_2);
    read_object(
        power,
        "power capabilities",
        header(ndis!(NDIS_OBJECT_TYPE_DEFAULT), 2, size),
    )?;

    let length = fields.u32(at("SupportedOidListLength")).min(1 << 16) as usize;
    let list = memory::read_vec(fields.pointer(at("SupportedOidList")), length)?;
    for name in MANDATORY_OIDS.split(' ') {
        let oid = (ndis_number(&format!("OID_{name}")) as u32).to_le_bytes();
        ensure!(
            list.as_chunks().0.contains(&oid),
            Ndis,
            "OID_{name} is mandatory"
        );
    }
    Ok(NicLink {
        mac,
        mtu: fields.u32(at("MtuSize")),
        connected: is_connected(&fields, at("MediaConnectState")),
        speed: fields.pointer(at("XmitLinkSpeed")),
    })
}

fn is_connected(fields: &Structure, offset: usize) -> bool {
    u64::from(fields.u32(offset)) == ndis!(MediaConnectStateConnected)
}

fn device_property(state: &mut State, call: &Call) -> Step<u64> {
    let slot = state.slot_of_miniport(call.arg(0))?;
    let physical = state.physical_device(slot).unwrap_or_default() + DEVICE_OBJECT;
    let properties = [physical, call.arg(0) + DEVICE_OBJECT, physical, 0, 0];
    for (index, value) in (1..).zip(properties) {
        memory::write_optional(call.arg(index), &value.to_le_bytes())?;
    }
    SUCCESS
}

fn indicate_status(state: &mut State, call: &Call) -> Step<u64> {
    let slot = state.slot_of_miniport(call.arg(0))?;
    state.check_upcall(call, false)?;
    let expected = header(
        ndis!(NDIS_OBJECT_TYPE_STATUS_INDICATION),
        1,
        ndis!(NDIS_SIZEOF_STATUS_INDICATION_REVISION_1),
    );
    let fields = read_object(call.arg(1), "status indication", expected)?;
    let source = fields.pointer(ndis!(NDIS_STATUS_INDICATION::SourceHandle) as usize);
    ensure!(
        source == call.arg(0),
        Ndis,
        "SourceHandle is not the adapter's"
    );
    let code = fields.u32(ndis!(NDIS_STATUS_INDICATION::StatusCode) as usize);
    ensure!(
        u64::from(code) == ndis!(NDIS_STATUS_LINK_STATE),
        Unimplemented,
        "the host lacks the status {code:#x}"
    );
    let size = ndis!(NDIS_SIZEOF_LINK_STATE_REVISION_1);
    let given = fields.u32(ndis!(NDIS_STATUS_INDICATION::StatusBufferSize) as usize);
    ensure!(
        u64::from(given) >= size,
        Ndis,
        "StatusBufferSize is {given}"
    );
    let buffer = fields.pointer(ndis!(NDIS_STATUS_INDICATION::StatusBuffer) as usize);
    let indicated = read_object(
        buffer,
        "link state",
        header(ndis!(NDIS_OBJECT_TYPE_DEFAULT), 1, size),
    )?;

    let link = state.miniport(slot)?.link.as_mut();
    let link = link.ok_or_else(|| broken!(Sequence, "the attributes must be set first"))?;
    link.connected = is_connected(
        &indicated,
        ndis!(NDIS_LINK_STATE::MediaConnectState) as usize,
    );
    link.speed = indicated.pointer(ndis!(NDIS_LINK_STATE::XmitLinkSpeed) as usize);
    state.slots[slot].binding.announce_link();
    SUCCESS
}
