//! NDIS's rules. A small miniport that loops each frame back keeps all of them, or breaks the one that
//! a test names.

use std::time::Duration;

use super::driver::{FAILURE, at, at_mut, nt, peek, poke, this, with_string};
use super::*;
use crate::{DeviceState, Image, Nic, PowerEvent, Rule, ndis_number as number};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Bug {
    None,
    NoPauseHandler,
    NoStatisticsOid,
    NoPowerCapabilities,
    NoAttributes,
    CompletesTwice,
    NeverCompletes,
    SetsNoStatus,
    EditsTheFrame,
    CompletesUnderLock,
    SendsWhilePaused,
    IndicatesWhilePaused,
    IndicatesTooMuch,
    MiscountsLists,
    NoSourceHandle,
    EndsPauseEarly,
    FailsPause,
    OverfillsAnOid,
    LeaksAnMdl,
    StaysRegistered,
    RawChild,
}

const FRAME: [u8; 60] = [2; 60];
const MTU: u64 = 1500;
// Offsets in the adapter's context.
const HANDLE: u64 = 8;
const POOL: u64 = 16;
const MDL: u64 = 24;
const LIST: u64 = 32;
const IS_PAUSED: u64 = 40;
const IS_INDICATED: u64 = 48;
const LOCK: u64 = 56;
const BUFFER: u64 = 64;

fn has(bug: Bug) -> bool {
    this().words[0].get() == bug as u64
}

/// A structure of up to 256 bytes.
#[repr(align(8))]
struct Object([u8; 256]);

impl Object {
    fn new(kind: &str, revision: u8, size: &str) -> Self {
        let mut object = Self([0; 256]);
        object.0[..3].copy_from_slice(&[number(kind) as u8, revision, number(size) as u8]);
        object
    }

    fn put(&mut self, field: &str, value: u64, width: usize) {
        self.0[number(field) as usize..][..width].copy_from_slice(&value.to_le_bytes()[..width]);
    }
}

extern "win64" fn entry(object: u64, path: u64) -> u64 {
    let kind = "NDIS_OBJECT_TYPE_MINIPORT_DRIVER_CHARACTERISTICS";
    let mut fields = Object::new(kind, 2, "NDIS_MINIPORT_DRIVER_CHARACTERISTICS");
    fields.0[4..6].copy_from_slice(&[6, 30]);
    let pause = if has(Bug::NoPauseHandler) {
        std::ptr::null()
    } else {
        pause as *const ()
    };
    let (none, nothing) = (std::ptr::null(), nothing as *const ());
    // In the order of the characteristics, from InitializeHandlerEx.
    let handlers = [
        initialize as *const (),
        halt as *const (),
        unload as *const (),
        pause,
        restart as *const (),
        oid_request as *const (),
        send as *const (),
        reclaim as *const (),
        nothing,
        none,
        none,
        nothing,
        nothing,
        nothing,
    ];
    for (place, handler) in fields.0[24..].chunks_mut(8).zip(handlers) {
        place.copy_from_slice(&(handler as u64).to_le_bytes());
    }
    nt(
        "NdisMRegisterMiniportDriver",
        &[object, path, 0, at(&fields), this().words[1].address()],
    )
}

extern "win64" fn unload() {
    if !has(Bug::StaysRegistered) {
        nt("NdisMDeregisterMiniportDriver", &[this().words[1].get()]);
    }
}

extern "win64" fn nothing() {}

extern "win64" fn initialize(handle: u64) -> u64 {
    if has(Bug::NoAttributes) {
        return 0;
    }
    let context = this().pool(BUFFER + 2000);
    poke(context + HANDLE, handle);
    poke(context + IS_PAUSED, 1);
    let kind = "NDIS_OBJECT_TYPE_MINIPORT_ADAPTER_REGISTRATION_ATTRIBUTES";
    let mut fields = Object::new(kind, 2, "NDIS_MINIPORT_ADAPTER_REGISTRATION_ATTRIBUTES");
    fields.put(
        "NDIS_MINIPORT_ADAPTER_REGISTRATION_ATTRIBUTES::MiniportAdapterContext",
        context,
        8,
    );
    fields.put(
        "NDIS_MINIPORT_ADAPTER_REGISTRATION_ATTRIBUTES::AttributeFlags",
        0x26,
        4,
    );
    nt("NdisMSetMiniportAttributes", &[handle, at(&fields)]);

    let oids: [u32; 16] = [
        0x10108, 0x10109, 0x1010a, 0x1010b, 0x1010c, 0x1010d, 0x1010e, 0x1010f, 0x10111, 0x10116,
        0x10208, 0x10209, 0x20101, 0x20102, 0x1010103, 0x20106,
    ];
    let power = Object::new("NDIS_OBJECT_TYPE_DEFAULT", 2, "NDIS_PM_CAPABILITIES");
    let kind = "NDIS_OBJECT_TYPE_MINIPORT_ADAPTER_GENERAL_ATTRIBUTES";
    fields = Object::new(kind, 2, "NDIS_MINIPORT_ADAPTER_GENERAL_ATTRIBUTES");
    macro_rules! put {
        ($($field:ident $width:literal $value:expr,)*) => {$(
            fields.put(concat!("NDIS_MINIPORT_ADAPTER_GENERAL_ATTRIBUTES::", stringify!($field)), $value, $width);
        )*};
    }
    put! {
        MtuSize 4 MTU,
        MacAddressLength 2 6,
        CurrentMacAddress 6 0x0100_0000_0002,
        IfType 2 6,
        SupportedOidList 8 at(&oids),
        SupportedOidListLength 4 if has(Bug::NoStatisticsOid) { 60 } else { 64 },
        PowerManagementCapabilitiesEx 8 if has(Bug::NoPowerCapabilities) { 0 } else { at(&power) },
    }
    nt("NdisMSetMiniportAttributes", &[handle, at(&fields)]);

    fields = Object::new(
        "NDIS_OBJECT_TYPE_DEFAULT",
        1,
        "NET_BUFFER_LIST_POOL_PARAMETERS",
    );
    fields.put("NET_BUFFER_LIST_POOL_PARAMETERS::fAllocateNetBuffer", 1, 1);
    let pool = nt("NdisAllocateNetBufferListPool", &[handle, at(&fields)]);
    let mdl = nt("NdisAllocateMdl", &[handle, context + BUFFER, 2000]);
    let length = if has(Bug::IndicatesTooMuch) {
        MTU + 15
    } else {
        FRAME.len() as u64
    };
    let list = nt(
        "NdisAllocateNetBufferAndNetBufferList",
        &[pool, 0, 0, mdl, 0, length],
    );
    if !has(Bug::NoSourceHandle) {
        poke(list + number("NET_BUFFER_LIST::SourceHandle"), handle);
    }
    poke(context + POOL, pool) + poke(context + MDL, mdl) + poke(context + LIST, list)
}

extern "win64" fn halt(context: u64) {
    nt("NdisFreeNetBufferList", &[peek(context + LIST)]);
    if !has(Bug::LeaksAnMdl) {
        nt("NdisFreeMdl", &[peek(context + MDL)]);
    }
    nt("NdisFreeNetBufferListPool", &[peek(context + POOL)]);
    nt("ExFreePool", &[context]);
}

extern "win64" fn pause(context: u64) -> u64 {
    poke(context + IS_PAUSED, 1);
    match peek(context + IS_INDICATED) {
        _ if has(Bug::FailsPause) => FAILURE,
        1 if !has(Bug::EndsPauseEarly) => number("NDIS_STATUS_PENDING"),
        _ => 0,
    }
}

extern "win64" fn restart(context: u64) -> u64 {
    poke(context + IS_PAUSED, 0)
}

extern "win64" fn reclaim(context: u64) {
    poke(context + IS_INDICATED, 0);
    if peek(context + IS_PAUSED) == 1 {
        nt("NdisMPauseComplete", &[peek(context + HANDLE)]);
    }
}

extern "win64" fn oid_request(_: u64, request: u64) -> u64 {
    let written = number("NDIS_OID_REQUEST::DATA.QUERY_INFORMATION.BytesWritten");
    poke(
        request + written,
        if has(Bug::OverfillsAnOid) { 1000 } else { 0 },
    )
}

extern "win64" fn send(context: u64, list: u64) {
    let (handle, is_paused) = (peek(context + HANDLE), peek(context + IS_PAUSED) == 1);
    if !is_paused || has(Bug::IndicatesWhilePaused) {
        let buffer = peek(list + number("NET_BUFFER_LIST::FirstNetBuffer"));
        let frame = nt(
            "NdisGetDataBuffer",
            &[buffer, FRAME.len() as u64, context + BUFFER, 1, 0],
        );
        (0..56)
            .step_by(4)
            .for_each(|offset| _ = poke(context + BUFFER + offset, peek(frame + offset)));
        poke(context + IS_INDICATED, 1);
        let count = 1 + u64::from(has(Bug::MiscountsLists));
        nt(
            "NdisMIndicateReceiveNetBufferLists",
            &[handle, peek(context + LIST), 0, count, 0],
        );
        if has(Bug::EditsTheFrame) {
            poke(
                peek(
                    peek(buffer + number("NET_BUFFER::CurrentMdl")) + number("MDL::MappedSystemVa"),
                ),
                0,
            );
        }
    }
    let refuses = is_paused && !has(Bug::SendsWhilePaused);
    if !has(Bug::SetsNoStatus) {
        poke(
            list + number("NET_BUFFER_LIST::Status"),
            u64::from(refuses) * number("NDIS_STATUS_PAUSED"),
        );
    }
    if has(Bug::CompletesUnderLock) {
        nt("KeAcquireSpinLockRaiseToDpc", &[context + LOCK]);
    }
    for _ in 0..1 + u8::from(has(Bug::CompletesTwice)) - u8::from(has(Bug::NeverCompletes)) {
        nt("NdisMSendNetBufferListsComplete", &[handle, list, 0]);
    }
}

/// A machine whose device has a child with the miniport, and has yet to start.
fn boot_with_miniport(bug: Bug) -> (Kernel, Nic) {
    let add_child: Hook = |d, _| {
        let init = d.wdf("WdfPdoInitAllocate", &[d.device.get()]);
        for function in ["WdfPdoInitAssignDeviceID", "WdfPdoInitAddHardwareID"] {
            with_string("NIC", |id| d.wdf(function, &[init, id]));
        }
        if has(Bug::RawChild) {
            d.wdf(
                "WdfPdoInitAssignRawDevice",
                &[init, at_mut(&mut [0_u64; 2])],
            );
        }
        let child = d.create("WdfDeviceCreate", &[at_mut(&mut [init]), 0]);
        d.wdf("WdfFdoAddStaticChild", &[d.device.get(), child])
    };
    let kernel = started(&[("IoInit", add_child)]);
    kernel
        .call(Irql::PASSIVE, choose as *const () as u64, &[bug as u64])
        .unwrap();
    kernel.pnp(DEVICE, PnpEvent::Disable).unwrap();
    kernel
        .install("nic", "NIC", &Image::native(entry as *const () as u64))
        .unwrap();
    let nic = kernel.nic(kernel.child_device(DEVICE, "NIC", "").unwrap());
    (kernel, nic)
}

extern "win64" fn choose(bug: u64) {
    this().words[0].set(bug);
}

/// Takes the miniport through its whole life.
fn exercise(kernel: &Kernel, nic: &Nic) -> Result<()> {
    kernel.pnp(DEVICE, PnpEvent::Enable)?;
    nic.hold_receives(true);
    nic.send(&FRAME)?;
    nic.begin_pause().wait()?;
    nic.send(&FRAME)?;
    nic.restart()?;
    kernel.power(PowerEvent::Sleep)?;
    nic.send(&FRAME)?;
    kernel.power(PowerEvent::Wake)?;
    kernel.pnp(DEVICE, PnpEvent::Rebalance)?;
    nic.send(&FRAME)?;
    kernel.advance(Duration::from_secs(1))?;
    assert_eq!(kernel.device_state(nic.id()), DeviceState::Started);
    kernel.finish()
}

#[test]
fn a_correct_miniport_follows_its_parent_and_carries_frames() {
    let (kernel, nic) = boot_with_miniport(Bug::None);
    exercise(&kernel, &nic).unwrap();
    assert_eq!(nic.take_received(), [FRAME; 2]);
    let counts = nic.counts();
    let paused = number("NDIS_STATUS_PAUSED") as u32;
    assert_eq!(
        (counts.completed, counts.unsent),
        ([(0, 2), (paused, 1)].into(), 1)
    );
    assert!(nic.link().is_none() && !kernel.is_loaded());
}

#[test]
fn each_bug_of_a_miniport_stops_the_machine() {
    for (bug, rule, words) in [
        (Bug::NoPauseHandler, Rule::Ndis, "PauseHandler is required"),
        (
            Bug::NoStatisticsOid,
            Rule::Ndis,
            "OID_GEN_STATISTICS is mandatory",
        ),
        (
            Bug::NoPowerCapabilities,
            Rule::Ndis,
            "PowerManagementCapabilitiesEx",
        ),
        (Bug::NoAttributes, Rule::Ndis, "without its attributes"),
        (Bug::CompletesTwice, Rule::Ndis, "has been completed"),
        (Bug::NeverCompletes, Rule::Ndis, "1 sends not completed"),
        (Bug::SetsNoStatus, Rule::Ndis, "Status was not set"),
        (Bug::EditsTheFrame, Rule::Ndis, "have been changed"),
        (Bug::CompletesUnderLock, Rule::Lock, "a spin lock is held"),
        (Bug::SendsWhilePaused, Rule::Ndis, "not NDIS_STATUS_PAUSED"),
        (
            Bug::IndicatesWhilePaused,
            Rule::Ndis,
            "the adapter is Paused",
        ),
        (Bug::IndicatesTooMuch, Rule::Ndis, "a frame of 1515 bytes"),
        (Bug::MiscountsLists, Rule::Ndis, "1 lists, not 2"),
        (Bug::NoSourceHandle, Rule::Ndis, "SourceHandle"),
        (Bug::EndsPauseEarly, Rule::Ndis, "1 receives not returned"),
        (Bug::FailsPause, Rule::Ndis, "cannot fail"),
        (Bug::OverfillsAnOid, Rule::Ndis, "used 1000 bytes"),
        (Bug::RawChild, Rule::BugCheck, "both own the power policy"),
        (Bug::LeaksAnMdl, Rule::Leak, "left one MDL"),
        (
            Bug::StaysRegistered,
            Rule::Leak,
            "NdisMDeregisterMiniportDriver",
        ),
    ] {
        let (kernel, nic) = boot_with_miniport(bug);
        assert!(exercise(&kernel, &nic).is_err(), "{bug:?}");
        let violation = kernel.violation().unwrap();
        assert!(
            violation.rule == rule && violation.message.contains(words),
            "{bug:?}: {violation}"
        );
    }
}
