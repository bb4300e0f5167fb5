//! Mappings of device registers. They are inaccessible pages, so every access traps.

use std::collections::VecDeque;

use crate::error::{Step, broken, ensure};
use crate::functions::{Call, Function, SUCCESS};
use crate::host::State;
use crate::image::Backtrace;
use crate::mapping::{Mapping, PAGE};
use crate::memory;
use crate::pnp::resources::{self, CM_RESOURCE_TYPE_MEMORY};
use crate::{Irql, pnp};

const PAGE_READWRITE: u32 = 0x4;
const PAGE_NOCACHE: u32 = 0x200;
const PAGE_WRITECOMBINE: u32 = 0x400;
const QUARANTINE: usize = 32;

pub const FUNCTIONS: &[Function] = &[
    Function::new("MmMapIoSpaceEx", Irql::DISPATCH, map).fails_with_zero(),
    Function::new("MmUnmapIoSpace", Irql::DISPATCH, unmap),
    Function::new("RtlCmDecodeMemIoResource", Irql::HIGH, |_, call| {
        let descriptor = call.arg(0);
        let kind = memory::read_u8(descriptor)?;
        ensure!(
            kind == CM_RESOURCE_TYPE_MEMORY,
            Parameter,
            "resource type {kind} is not memory"
        );
        memory::write_optional(
            call.arg(1),
            &memory::read_array::<8>(descriptor + resources::START)?,
        )?;
        memory::read_u32(descriptor + resources::LENGTH).map(u64::from)
    }),
];

#[derive(Default)]
pub struct IoSpace {
    windows: Vec<Window>,
    unmapped: VecDeque<Mapping>,
}

struct Window {
    mapping: Mapping,
    address: u64,
    length: u64,
    start: pnp::Register,
    origin: Backtrace,
}

impl IoSpace {
    /// Whether `address` is, or lately was, device memory.
    pub fn contains(&self, address: u64) -> bool {
        let mut mappings = self
            .windows
            .iter()
            .map(|window| &window.mapping)
            .chain(&self.unmapped);
        mappings.any(|mapping| mapping.contains(address))
    }
}

fn map(state: &mut State, call: &Call) -> Step<u64> {
    let (physical, length, protection) = (call.arg(0), call.arg(1), call.u32(2));
    let uncached = [PAGE_NOCACHE, PAGE_WRITECOMBINE].contains(&(protection ^ PAGE_READWRITE));
    ensure!(
        uncached,
        Parameter,
        "protection {protection:#x} is not uncached read-write"
    );
    let start = state.decode_physical(physical, length);
    let start = start.ok_or_else(|| {
        broken!(
            Register,
            "{length:#x} bytes at {physical:#x} are not in a BAR"
        )
    })?;
    let mapping = Mapping::reserve(length as usize + 2 * PAGE);
    let address = mapping.base() + physical % PAGE as u64;
    let origin = state.origin(call);
    state.nt.io_space.windows.push(Window {
        mapping,
        address,
        length,
        start,
        origin,
    });
    Ok(address)
}

fn unmap(state: &mut State, call: &Call) -> Step<u64> {
    let (address, length) = (call.arg(0), call.arg(1));
    let space = &mut state.nt.io_space;
    let window = space
        .windows
        .extract_if(.., |w| (w.address, w.length) == (address, length))
        .next();
    let window = window
        .ok_or_else(|| broken!(Register, "no mapping has {length:#x} bytes at {address:#x}"))?;
    space.unmapped.truncate(QUARANTINE);
    space.unmapped.push_front(window.mapping);
    SUCCESS
}

impl State {
    /// Loads from a mapped register, or stores to it.
    pub fn access_register(&mut self, address: u64, size: usize, store: Option<u64>) -> Step<u64> {
        let holds =
            |w: &&Window| address >= w.address && address + size as u64 <= w.address + w.length;
        let window = self.nt.io_space.windows.iter().find(holds);
        let window = window
            .ok_or_else(|| broken!(Register, "{address:#x} is outside every live mapping"))?;
        let register = pnp::Register {
            offset: window.start.offset + address - window.address,
            ..window.start
        };
        let aligned = register.offset.is_multiple_of(size as u64);
        ensure!(
            aligned,
            Register,
            "a {size}-byte access to {register} is misaligned"
        );
        self.driver_access(register, size, store)
    }

    /// Fails if a device, which has released its hardware, still has registers mapped.
    pub fn check_mapping_leaks(&self, slot: usize) -> Step<()> {
        match self
            .nt
            .io_space
            .windows
            .iter()
            .find(|window| window.start.slot == slot)
        {
            Some(window) => {
                let leak = broken!(
                    Leak,
                    "{} is still mapped after EvtDeviceReleaseHardware",
                    window.start
                );
                Err(self.blame(leak, &window.origin))
            }
            None => Ok(()),
        }
    }
}
