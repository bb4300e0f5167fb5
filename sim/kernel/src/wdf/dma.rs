//! DMA enablers and common buffers.

use super::Structure;
use super::object::{Attributes, Kind};
use crate::error::{Step, ensure};
use crate::functions::{Call, Function, SUCCESS, status};
use crate::host::State;
use crate::memory::{self, PAGE, Purpose};
use crate::{Irql, Status};

// WDF_DMA_ENABLER_CONFIG.
const ENABLER_CONFIG_SIZE: usize = 80;
const PROFILE: usize = 4;
const MAXIMUM_LENGTH: usize = 8;
const ENABLER_CALLBACKS: [usize; 6] = [16, 24, 32, 40, 48, 56];
/// `WdfDmaProfilePacket64`, `ScatterGather64` and `ScatterGather64Duplex`.
const PROFILES_64: [u32; 3] = [3, 4, 6];
// WDF_COMMON_BUFFER_CONFIG.
const BUFFER_CONFIG_SIZE: usize = 8;
const ALIGNMENT_REQUIREMENT: usize = 4;

pub const FUNCTIONS: &[Function] = &[
    Function::new(
        "WdfCommonBufferGetAlignedVirtualAddress",
        Irql::DISPATCH,
        |state, call| Ok(state.wdf.get::<CommonBuffer>(call.arg(0))?.address),
    )
    .wdf(22),
    Function::new(
        "WdfCommonBufferGetAlignedLogicalAddress",
        Irql::DISPATCH,
        |state, call| Ok(state.wdf.get::<CommonBuffer>(call.arg(0))?.bus_address),
    )
    .wdf(23),
    Function::new("WdfDmaEnablerCreate", Irql::PASSIVE, create_enabler)
        .wdf(94)
        .allocates(),
    Function::new(
        "WdfCommonBufferCreateWithConfig",
        Irql::PASSIVE,
        create_buffer,
    )
    .wdf(383)
    .allocates(),
];

struct Enabler {
    slot: usize,
}

impl Kind for Enabler {
    const NAME: &'static str = "WDFDMAENABLER";
    const DELETABLE: bool = true;
}

#[derive(Clone, Copy)]
struct CommonBuffer {
    slot: usize,
    address: u64,
    bus_address: u64,
}

impl Kind for CommonBuffer {
    const NAME: &'static str = "WDFCOMMONBUFFER";
    const DELETABLE: bool = true;

    fn dispose(state: &mut State, handle: u64) -> Step<()> {
        let buffer = *state.wdf.get::<Self>(handle)?;
        state.slots[buffer.slot].unmap_dma(buffer.bus_address)?;
        state
            .heap
            .free(Purpose::CommonBuffer, buffer.address)
            .map(drop)
    }
}

fn create_enabler(state: &mut State, call: &Call) -> Step<u64> {
    let slot = state.slot_of_fdo(call.arg(0))?;
    let config = Structure::read(call.arg(1), "WDF_DMA_ENABLER_CONFIG", ENABLER_CONFIG_SIZE)?;
    config.refuse(&ENABLER_CALLBACKS.map(|offset| (offset, "a DMA enabler's callbacks")))?;
    let profile = config.u32(PROFILE);
    ensure!(
        PROFILES_64.contains(&profile),
        Unimplemented,
        "the host lacks DMA profile {profile}"
    );
    ensure!(
        config.pointer(MAXIMUM_LENGTH) != 0,
        Parameter,
        "MaximumLength is zero"
    );
    let attributes = Attributes::read_without_parent(call.arg(2))?;
    let handle = state.create_object(Enabler { slot }, Some(call.arg(0)), attributes)?;
    memory::write_u64(call.arg(3), handle).and(SUCCESS)
}

fn create_buffer(state: &mut State, call: &Call) -> Step<u64> {
    let (slot, length) = (
        state.wdf.get::<Enabler>(call.arg(0))?.slot,
        call.arg(1) as usize,
    );
    let config = Structure::read(call.arg(2), "WDF_COMMON_BUFFER_CONFIG", BUFFER_CONFIG_SIZE)?;
    let alignment = config.u32(ALIGNMENT_REQUIREMENT) as usize + 1;
    ensure!(
        alignment.is_power_of_two(),
        Parameter,
        "AlignmentRequirement is not one less than a power of 2"
    );
    ensure!(length != 0, Parameter, "the length is zero");
    let attributes = Attributes::read_without_parent(call.arg(3))?;
    if length > state.config.largest_common_buffer {
        return status(Status::INSUFFICIENT_RESOURCES);
    }
    let address = state
        .heap
        .allocate_at(Purpose::CommonBuffer, length, alignment % PAGE);
    memory::poison(address, length)?;
    let bus_address = state.slots[slot].link.dma.map(address, length, alignment);
    let buffer = CommonBuffer {
        slot,
        address,
        bus_address,
    };
    let handle = state.create_object(buffer, Some(call.arg(0)), attributes)?;
    memory::write_u64(call.arg(4), handle).and(SUCCESS)
}
