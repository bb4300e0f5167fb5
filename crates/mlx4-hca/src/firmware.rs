//! Gives the firmware the memory that it runs in, and starts it.

use alloc::vec::Vec;

use connectx::PAGE;
use connectx::command::{MapPages, Opcode, PageUse, QueryFw, RunFw, SelectPageSize, SetIcmSize};
use connectx::icm::{self, Plan};
use connectx::query::{BadAnswer, Firmware, MAX_AREA_PAGES};

use crate::commands::Commands;
use crate::device_owned::DeviceOwned;
use crate::dma::Access;
use crate::fault::Fault;
use crate::function::Function;
use crate::platform::{DmaBuffer, MAX_DMA_BYTES, Platform};

#[inline(never)]
pub fn start<P: Platform>(
    function: &Function<P>,
    commands: &Commands<P>,
    device_owned: &DeviceOwned<P>,
) -> Result<Firmware, Fault> {
    let answer = commands.run(&QueryFw)?;
    function.sink.firmware_found(answer.version());
    let firmware = answer.parse()?;
    function.check_mapped(firmware.interrupt_clear, 8)?;
    function.check_mapped(firmware.error_buffer, 4 * firmware.error_words)?;

    map_area(
        function,
        commands,
        device_owned,
        PageUse::Firmware,
        firmware.pages,
    )?;
    commands.run(&RunFw)?;
    match commands.run(&SelectPageSize) {
        // Such firmware has 4 KiB pages already, or fails the check of its capabilities.
        Err(refusal @ Fault::Refused(..)) => function.sink.step_failed(refusal),
        result => result?,
    }
    Ok(firmware)
}

/// Gives the firmware the pages in which it keeps its own map of the ICM.
#[inline(never)]
pub fn map_auxiliary<P: Platform>(
    function: &Function<P>,
    commands: &Commands<P>,
    device_owned: &DeviceOwned<P>,
    plan: &Plan,
) -> Result<(), Fault> {
    let wanted = commands.run(&SetIcmSize { bytes: plan.bytes })?;
    let pages = BadAnswer::check(
        Opcode::SET_ICM_SIZE,
        "the auxiliary page count",
        wanted,
        1..=MAX_AREA_PAGES,
    )?;
    map_area(
        function,
        commands,
        device_owned,
        PageUse::Auxiliary,
        pages as usize,
    )
}

/// If a buffer is refused, this goes on with smaller ones.
fn map_area<P: Platform>(
    function: &Function<P>,
    commands: &Commands<P>,
    device_owned: &DeviceOwned<P>,
    purpose: PageUse,
    pages: usize,
) -> Result<(), Fault> {
    let name = if purpose == PageUse::Firmware {
        "the firmware area"
    } else {
        "the auxiliary ICM"
    };
    // Each buffer's offset in the area, its bus address and its pages.
    let mut pieces = Vec::new();
    let (mut offset, mut limit) = (0, MAX_DMA_BYTES);
    while offset < pages * PAGE {
        pieces.try_reserve(1).map_err(|_| Fault::NoMemory(name))?;
        let bytes = limit.min(pages * PAGE - offset);
        match device_owned.allocate(bytes, name) {
            Ok(buffer) => {
                pieces.push((offset as u64, buffer.bus_address(), buffer.length() / PAGE));
                offset += bytes;
            }
            Err(Fault::NoMemory(what)) if what == name && bytes > PAGE => {
                limit = (bytes / 2).next_multiple_of(PAGE);
                let kib = bytes / 1024;
                function.sink.notice(format_args!(
                    "no buffer of {kib} KiB for {name}; trying smaller ones"
                ));
            }
            Err(fault) => return Err(fault),
        }
    }
    let blocks = pieces
        .iter()
        .flat_map(|&(offset, bus_address, pages)| icm::blocks(offset, bus_address, pages));
    MapPages::lists(purpose, blocks).try_for_each(|list| commands.run(&list))
}
