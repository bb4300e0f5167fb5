//! Pool.

use crate::Irql;
use crate::error::{Step, ensure};
use crate::functions::{Call, Function, SUCCESS};
use crate::host::State;
use crate::memory::{self, Purpose};

const POOL_FLAG_UNINITIALIZED: u64 = 0x2;
const POOL_FLAG_NON_PAGED: u64 = 0x40;
const POOL_FLAG_NON_PAGED_EXECUTE: u64 = 0x80;
const LARGEST_BLOCK: u64 = 1 << 30;

pub const FUNCTIONS: &[Function] = &[
    Function::new("ExAllocatePool2", Irql::DISPATCH, allocate).allocates_or_null(),
    Function::new("ExFreePool", Irql::DISPATCH, free),
    Function::new("ExFreePoolWithTag", Irql::DISPATCH, free),
];

fn allocate(state: &mut State, call: &Call) -> Step<u64> {
    let (flags, length, tag) = (call.arg(0), call.arg(1), call.u32(2));
    ensure!(
        flags & POOL_FLAG_NON_PAGED_EXECUTE == 0,
        Pool,
        "the pool is executable"
    );
    let kind = flags & !POOL_FLAG_UNINITIALIZED;
    ensure!(
        kind == POOL_FLAG_NON_PAGED,
        Unimplemented,
        "the host lacks pool flags {flags:#x}"
    );
    ensure!(
        length != 0 && tag != 0,
        Pool,
        "the length or the tag is zero"
    );
    if length > LARGEST_BLOCK {
        return Ok(0);
    }
    let address = state.heap.allocate(Purpose::Pool, length as usize);
    if flags & POOL_FLAG_UNINITIALIZED != 0 {
        memory::poison(address, length as usize)?;
    }
    state.heap.block(Purpose::Pool, address)?.origin = state.origin(call);
    state.statistics.pool_bytes += length as usize;
    Ok(address)
}

fn free(state: &mut State, call: &Call) -> Step<u64> {
    let address = call.arg(0);
    let length = state.heap.free(Purpose::Pool, address)?;
    state.statistics.pool_bytes -= length;
    let block = address..address + length as u64;
    let registered = state
        .nt
        .bugcheck_callbacks
        .iter()
        .any(|callback| block.contains(&callback.record));
    ensure!(
        !registered,
        Pool,
        "the block holds a registered bug-check callback"
    );
    ensure!(
        !state.scheduler.is_waiting_in(&block),
        Pool,
        "a thread is waiting on an object in the block"
    );
    SUCCESS
}
