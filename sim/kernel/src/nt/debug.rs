//! Output to the kernel debugger.

use std::time::Duration;

use crate::error::{Step, broken};
use crate::functions::{Call, Function, SUCCESS};
use crate::host::State;
use crate::{DebugPrint, Irql, memory};

/// One call carries 512 bytes, the terminator among them.
const LONGEST_TEXT: usize = 511;
const DPFLTR_INFO_LEVEL: u32 = 3;
/// `Kd_WIN2000_Mask`, which applies to every component. Their own masks start out as zero.
const DEFAULT_MASK: u32 = 1;
/// A start bit, eight data bits and a stop bit.
const BITS_PER_BYTE: u32 = 10;

pub const FUNCTIONS: &[Function] = &[
    Function::new("DbgPrintEx", Irql::DEVICE, |state, call| {
        print(state, call, call.u32(1), 2)
    }),
    Function::new("DbgPrint", Irql::DEVICE, |state, call| {
        print(state, call, DPFLTR_INFO_LEVEL, 0)
    }),
];

#[derive(Default)]
pub struct Debugger {
    pub sink: Option<Box<dyn FnMut(DebugPrint) + Send>>,
    pub kept: Vec<DebugPrint>,
}

fn print(state: &mut State, call: &Call, level: u32, format_index: usize) -> Step<u64> {
    state.statistics.debug_prints += 1;
    // A level below 32 is a bit number, and any other is a mask.
    if 1u32.checked_shl(level).unwrap_or(level) & DEFAULT_MASK == 0 {
        return SUCCESS;
    }
    let format = memory::read_c_string(call.arg(format_index), LONGEST_TEXT)?;
    let mut text = expand(&format, (format_index + 1..).map(|index| call.arg(index)))?;
    text.truncate(LONGEST_TEXT);
    if let Some(baud) = state.config.debugger_baud {
        let time = Duration::from_secs(1) * BITS_PER_BYTE * text.len() as u32 / baud;
        state.statistics.debugger_time += time;
        state.clock.freeze(time);
    }
    let print = DebugPrint {
        time: state.clock.now(),
        irql: state.scheduler.task().irql,
        text: String::from_utf8_lossy(&text).into_owned(),
    };
    match &mut state.nt.debugger.sink {
        Some(sink) => sink(print),
        None => state.nt.debugger.kept.push(print),
    }
    SUCCESS
}

/// The part of `printf` that the drivers need.
fn expand(mut format: &[u8], mut arguments: impl Iterator<Item = u64>) -> Step<Vec<u8>> {
    let mut next = || arguments.next().unwrap_or_default();
    let mut text = Vec::new();
    loop {
        let (piece, rest) = match format {
            [] => return Ok(text),
            [b'%', b'%', rest @ ..] => (vec![b'%'], rest),
            [b'%', b's', rest @ ..] => (memory::read_c_string(next(), LONGEST_TEXT)?, rest),
            [b'%', b'.', b'*', b's', rest @ ..] => {
                let precision = (next() as u32 as usize).min(LONGEST_TEXT);
                (memory::read_c_string(next(), precision)?, rest)
            }
            [b'%', b'u', rest @ ..] => ((next() as u32).to_string().into_bytes(), rest),
            [b'%', b'x', rest @ ..] => (format!("{:x}", next() as u32).into_bytes(), rest),
            [b'%', ..] => {
                let format = String::from_utf8_lossy(format);
                return Err(broken!(
                    Unimplemented,
                    "the host formats only %s, %.*s, %u and %x, not {format:?}"
                ));
            }
            [byte, rest @ ..] => (vec![*byte], rest),
        };
        text.extend(piece);
        format = rest;
    }
}
