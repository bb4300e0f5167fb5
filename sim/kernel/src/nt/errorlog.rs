//! The System event log.

use crate::error::{Step, ensure};
use crate::functions::{Call, Function, SUCCESS};
use crate::host::State;
use crate::memory::{self, Purpose};
use crate::{DeviceId, Irql, LogEntry, Status};

/// From the size of `IO_ERROR_LOG_PACKET` to `ERROR_LOG_MAXIMUM_SIZE`.
const SIZES: std::ops::RangeInclusive<usize> = 48..=240;
// Offsets in IO_ERROR_LOG_PACKET.
const DUMP_DATA_SIZE: u64 = 2;
const NUMBER_OF_STRINGS: u64 = 4;
const STRING_OFFSET: u64 = 6;
const ERROR_CODE: u64 = 12;
const UNIQUE_ERROR_VALUE: u64 = 16;
const FINAL_STATUS: u64 = 20;
const DUMP_DATA: usize = 40;

pub const FUNCTIONS: &[Function] = &[
    Function::new("IoAllocateErrorLogEntry", Irql::DISPATCH, allocate).allocates_or_null(),
    Function::new("IoWriteErrorLogEntry", Irql::DISPATCH, write),
];

#[derive(Default)]
pub struct EventLog {
    /// Entries that are allocated, with the device of each.
    open: Vec<(u64, Option<DeviceId>)>,
    pub written: Vec<LogEntry>,
}

fn allocate(state: &mut State, call: &Call) -> Step<u64> {
    let (object, size) = (call.arg(0), call.u8(1).into());
    let device = state.slot_of_device_object(object);
    let known = device.is_some() || state.service_of_object(object).is_ok();
    ensure!(
        known,
        Handle,
        "{object:#x} is neither the driver object nor a device object"
    );
    if !SIZES.contains(&size) {
        return Ok(0);
    }
    let entry = state.heap.allocate(Purpose::ErrorLogEntry, size);
    state.heap.block(Purpose::ErrorLogEntry, entry)?.origin = state.origin(call);
    state.nt.event_log.open.push((entry, device.map(DeviceId)));
    Ok(entry)
}

fn write(state: &mut State, call: &Call) -> Step<u64> {
    let entry = call.arg(0);
    let packet = memory::read_vec(
        entry,
        state.heap.block(Purpose::ErrorLogEntry, entry)?.length,
    )?;
    let field = |offset| memory::read_u16(entry + offset).map(usize::from);
    let data_end = DUMP_DATA + field(DUMP_DATA_SIZE)?;
    let aligned = data_end <= packet.len() && data_end.is_multiple_of(4);
    ensure!(
        aligned,
        Parameter,
        "DumpDataSize is too large, or not a multiple of 4"
    );
    let mut strings = Vec::new();
    let mut start = field(STRING_OFFSET)?;
    for _ in 0..field(NUMBER_OF_STRINGS)? {
        let rest = packet
            .get(start..)
            .filter(|_| start >= data_end)
            .unwrap_or_default();
        let length = rest.chunks_exact(2).position(|unit| unit == [0, 0]);
        ensure!(
            length.is_some(),
            Parameter,
            "an insertion string does not end inside the entry"
        );
        let length = 2 * length.unwrap_or_default();
        strings.push(memory::decode_utf16(&rest[..length]));
        start += length + 2;
    }
    let log = &mut state.nt.event_log;
    let device = log
        .open
        .extract_if(.., |&mut (open, _)| open == entry)
        .find_map(|(_, device)| device);
    log.written.push(LogEntry {
        device,
        code: memory::read_u32(entry + ERROR_CODE)?,
        unique_value: memory::read_u32(entry + UNIQUE_ERROR_VALUE)?,
        status: Status(memory::read_u32(entry + FINAL_STATUS)?),
        strings,
        data: packet[DUMP_DATA..data_end].to_vec(),
    });
    state.heap.free(Purpose::ErrorLogEntry, entry).and(SUCCESS)
}
