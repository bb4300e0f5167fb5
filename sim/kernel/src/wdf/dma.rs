//! DMA enablers, and common buffers: the framework's and those of an enabler's WDM adapter.

use super::Structure;
use super::object::{Attributes, Kind};
use crate::error::{Step, broken, ensure};
use crate::functions::{Call, Function, SUCCESS, address_of, status};
use crate::host::State;
use crate::image::Backtrace;
use crate::mapping::PAGE;
use crate::memory::{self, Purpose};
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
// DMA_ADAPTER, and after it here the WDFDMAENABLER and the DMA_OPERATIONS.
const DMA_OPERATIONS: u64 = 8;
const ENABLER_HANDLE: u64 = 16;
const OPERATIONS: u64 = 24;

pub const FUNCTIONS: &[Function] = &[
    Function::new(
        "WdfDmaEnablerWdmGetDmaAdapter",
        Irql::DISPATCH,
        |state, call| {
            ensure!(call.u32(1) <= 1, Parameter, "there is no such direction");
            Ok(state.wdf.get::<Enabler>(call.arg(0))?.adapter)
        },
    )
    .wdf(385),
    Function::new("AllocateCommonBuffer", Irql::PASSIVE, allocate)
        .unexported()
        .allocates_or_null(),
    Function::new("FreeCommonBuffer", Irql::PASSIVE, free).unexported(),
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
    /// Its `DMA_ADAPTER`.
    adapter: u64,
    /// That adapter's buffers, which the framework does not know of, with the length and origin of each.
    buffers: Vec<(CommonBuffer, u32, Backtrace)>,
}

impl Kind for Enabler {
    const NAME: &'static str = "WDFDMAENABLER";
    const DELETABLE: bool = true;

    /// A driver may leave only the buffers that the device has not let go of.
    fn dispose(state: &mut State, handle: u64) -> Step<()> {
        let enabler = state.wdf.get::<Self>(handle)?;
        let (adapter, buffers) = (enabler.adapter, std::mem::take(&mut enabler.buffers));
        for (buffer, length, origin) in buffers {
            let slot = &mut state.slots[buffer.slot];
            if !slot.holds(buffer.bus_address, length as usize) {
                let leak = broken!(Leak, "a common buffer of {length} bytes was never freed");
                return Err(state.blame(leak, &origin));
            }
            slot.statistics.leaked_dma_bytes += length as usize;
        }
        state.heap.free(Purpose::Kernel, adapter).map(drop)
    }
}

#[derive(Clone, Copy, PartialEq)]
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
        buffer.free(state)
    }
}

impl CommonBuffer {
    fn allocate(
        state: &mut State,
        slot: usize,
        length: usize,
        alignment: usize,
    ) -> Step<Option<Self>> {
        ensure!(length != 0, Parameter, "the length is zero");
        if length > state.config.largest_common_buffer {
            return Ok(None);
        }
        let address = state
            .heap
            .allocate_at(Purpose::CommonBuffer, length, alignment % PAGE);
        memory::poison(address, length)?;
        let bus_address = state.slots[slot].link.dma.map(address, length, alignment);
        Ok(Some(Self {
            slot,
            address,
            bus_address,
        }))
    }

    fn free(self, state: &mut State) -> Step<()> {
        state.slots[self.slot].unmap_dma(self.bus_address)?;
        state
            .heap
            .free(Purpose::CommonBuffer, self.address)
            .map(drop)
    }
}

fn enabler_of(state: &mut State, adapter: u64) -> Step<&mut Enabler> {
    state.heap.block(Purpose::Kernel, adapter)?;
    state.wdf.get(memory::read_u64(adapter + ENABLER_HANDLE)?)
}

fn allocate(state: &mut State, call: &Call) -> Step<u64> {
    let (slot, length) = (enabler_of(state, call.arg(0))?.slot, call.u32(1));
    let Some(buffer) = CommonBuffer::allocate(state, slot, length as usize, PAGE)? else {
        return Ok(0);
    };
    let origin = state.origin(call);
    enabler_of(state, call.arg(0))?
        .buffers
        .push((buffer, length, origin));
    memory::write_u64(call.arg(2), buffer.bus_address).and(Ok(buffer.address))
}

fn free(state: &mut State, call: &Call) -> Step<u64> {
    let enabler = enabler_of(state, call.arg(0))?;
    let buffer = CommonBuffer {
        slot: enabler.slot,
        address: call.arg(3),
        bus_address: call.arg(2),
    };
    let is_it = |known: &mut (_, _, _)| (known.0, known.1) == (buffer, call.u32(1));
    let found = enabler.buffers.extract_if(.., is_it).next().is_some();
    ensure!(
        found,
        Dma,
        "the adapter has no buffer with this length and these addresses"
    );
    buffer.free(state).and(SUCCESS)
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
    // DMA_OPERATIONS begins with its size, PutDmaAdapter, and these two.
    let operations = [
        32,
        0,
        address_of("AllocateCommonBuffer"),
        address_of("FreeCommonBuffer"),
    ];
    let words = [1 | 16 << 16, 0, 0].into_iter().chain(operations);
    let adapter = state
        .heap
        .store(&words.flat_map(u64::to_le_bytes).collect::<Vec<_>>());
    let buffers = Vec::new();
    let handle = state.create_object(
        Enabler {
            slot,
            adapter,
            buffers,
        },
        Some(call.arg(0)),
        attributes,
    )?;
    memory::write_u64(adapter + DMA_OPERATIONS, adapter + OPERATIONS)?;
    memory::write_u64(adapter + ENABLER_HANDLE, handle)?;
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
    let attributes = Attributes::read_without_parent(call.arg(3))?;
    let Some(buffer) = CommonBuffer::allocate(state, slot, length, alignment)? else {
        return status(Status::INSUFFICIENT_RESOURCES);
    };
    let handle = state.create_object(buffer, Some(call.arg(0)), attributes)?;
    memory::write_u64(call.arg(4), handle).and(SUCCESS)
}
