//! Messages for the debugger and the event log.

use core::fmt::Arguments;

use kmdf::nt::debugger::{Debugger, Level};
use kmdf::nt::image::DriverObject;
use wdk_sys::_DPFLTR_TYPE::DPFLTR_IHVNETWORK_ID;

/// The identifiers in the image's message table.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Severity {
    Error = 0xc007_0001,
    Warning = 0x8007_0002,
}

pub fn report(driver: DriverObject, severity: Severity, message: Arguments<'_>) {
    Debugger(DPFLTR_IHVNETWORK_ID)
        .print_line(Level::Visible, format_args!("mlx4_ipoib: {message}"));
    driver.event_log().write(severity as u32, message);
}
