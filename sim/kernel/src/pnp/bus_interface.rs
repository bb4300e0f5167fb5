//! `BUS_INTERFACE_STANDARD`, a driver's way to config space. Its context is the WDFDEVICE.

use crate::error::{Step, broken, ensure};
use crate::functions::{Call, Function, SUCCESS, address_of, blocking, status};
use crate::host::{Host, State};
use crate::{Guid, Irql, Status, memory};

const GUID: Guid = Guid::from_u128(0x496b8280_6f25_11d0_beaf_08002be2092f);
const SIZE: u16 = 64;
const VERSION: u16 = 1;
const MEMBERS: [&str; 6] = [
    "InterfaceReference",
    "InterfaceDereference",
    "TranslateBusAddress",
    "GetDmaAdapter",
    "SetBusData",
    "GetBusData",
];
const PCI_WHICHSPACE_CONFIG: u32 = 0;
const CONFIG_SPACE: u32 = 4096;

pub const FUNCTIONS: &[Function] = &[
    blocking!("WdfFdoQueryForInterface", Irql::PASSIVE, query)
        .wdf(131)
        .allocates(),
    Function::new("InterfaceReference", Irql::DISPATCH, |state, call| {
        count(state, call, 1)
    })
    .unexported(),
    Function::new("InterfaceDereference", Irql::DISPATCH, |state, call| {
        count(state, call, -1)
    })
    .unexported(),
    Function::new("TranslateBusAddress", Irql::HIGH, missing).unexported(),
    Function::new("GetDmaAdapter", Irql::HIGH, missing).unexported(),
    Function::new("SetBusData", Irql::DISPATCH, |state, call| {
        let (slot, offset, length) = config_range(state, call)?;
        state.write_config(slot, offset, &memory::read_vec(call.arg(2), length)?)?;
        Ok(length as u64)
    })
    .unexported()
    .fails_with_zero(),
    Function::new("GetBusData", Irql::DISPATCH, |state, call| {
        let (slot, offset, length) = config_range(state, call)?;
        let mut data = vec![0; length];
        state.read_config(slot, offset, &mut data)?;
        memory::write(call.arg(2), &data).and(Ok(length as u64))
    })
    .unexported()
    .fails_with_zero(),
];

/// A child's query goes to its bus driver, and any other to the PCI bus driver.
async fn query(host: &Host, call: &Call<'_>) -> Step<u64> {
    let slot = host.state().slot_of_fdo(call.arg(0))?;
    let Some(child) = host.state().physical_device(slot) else {
        return query_pci(&mut host.state(), call);
    };
    let guid = Guid(memory::read_array(call.arg(1))?);
    let (size, version) = (call.arg(3) as u16, call.arg(4) as u16);
    match host.query_interface(child, guid, version, size).await? {
        Ok(interface) => memory::write(call.arg(2), &interface).and(SUCCESS),
        Err(refusal) => status(refusal),
    }
}

fn query_pci(state: &mut State, call: &Call) -> Step<u64> {
    let suitable = call.arg(3) as u16 >= SIZE && call.arg(4) as u16 == VERSION;
    if Guid(memory::read_array(call.arg(1))?) != GUID || !suitable {
        return status(Status::NOT_SUPPORTED);
    }
    let header = [u64::from(SIZE) | u64::from(VERSION) << 16, call.arg(0)];
    let interface = header.into_iter().chain(MEMBERS.map(address_of));
    memory::write(
        call.arg(2),
        &interface.flat_map(u64::to_le_bytes).collect::<Vec<_>>(),
    )?;
    count(state, call, 1)
}

fn count(state: &mut State, call: &Call, change: i32) -> Step<u64> {
    let slot = state.slot_of_fdo(call.arg(0))?;
    let references = &mut state.slots[slot].node.bus_interface_references;
    let changed = references.checked_add_signed(change);
    *references =
        changed.ok_or_else(|| broken!(Handle, "the bus interface has no reference left"))?;
    SUCCESS
}

fn missing(_: &mut State, _: &Call) -> Step<u64> {
    Err(broken!(
        Unimplemented,
        "the host lacks this member of the bus interface"
    ))
}

/// The slot, offset and length of a `GetBusData` or `SetBusData`.
fn config_range(state: &mut State, call: &Call) -> Step<(usize, u16, usize)> {
    let slot = state.slot_of_fdo(call.arg(0))?;
    let referenced = state.slots[slot].node.bus_interface_references > 0;
    ensure!(
        referenced,
        Handle,
        "the bus interface has been dereferenced"
    );
    let (offset, length) = (call.u32(3), call.u32(4));
    let inside =
        call.u32(1) == PCI_WHICHSPACE_CONFIG && offset.saturating_add(length) <= CONFIG_SPACE;
    ensure!(
        inside,
        Parameter,
        "{length} bytes at {offset:#x} are not in config space"
    );
    Ok((slot, offset as u16, length as usize))
}
