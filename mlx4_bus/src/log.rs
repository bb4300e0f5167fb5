//! Messages for the debugger and the event log.

use core::fmt::Arguments;

use kmdf::nt::debugger::{Debugger, Level};
use kmdf::nt::image::DriverObject;
use wdk_sys::_DPFLTR_TYPE::DPFLTR_IHVNETWORK_ID;

pub const DEBUGGER: Debugger = Debugger(DPFLTR_IHVNETWORK_ID);

/// The identifiers in the image's message table.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Severity {
    Error = 0xc007_0001,
    Warning = 0x8007_0002,
}

/// Tells the debugger and the event log, on behalf of the driver as a whole.
pub fn report(driver: DriverObject, severity: Severity, message: Arguments<'_>) {
    DEBUGGER.print_line(Level::Visible, format_args!("mlx4_bus: {message}"));
    driver.event_log().write(severity as u32, message);
}

/// Tells the debugger, on behalf of the adapter that holds or last held `slot`.
pub fn print(slot: Option<usize>, level: Level, message: Arguments<'_>) {
    match slot {
        Some(slot) => DEBUGGER.print_line(level, format_args!("mlx4_bus[{slot}] {message}")),
        None => DEBUGGER.print_line(level, format_args!("mlx4_bus[-] {message}")),
    }
}
