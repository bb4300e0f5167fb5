//! The driver's memory. A bad pointer from the driver is a broken rule, not a crash of the host.

mod heap;

pub use heap::{Heap, Purpose};

use crate::cpu;
use crate::error::{Step, ensure};
use crate::mapping::PAGE;

pub fn read(address: u64, data: &mut [u8]) -> Step<()> {
    // SAFETY: the destination is ours to write.
    let copied = unsafe { cpu::try_copy(data.as_mut_ptr() as u64, address, data.len()) };
    ensure!(
        copied,
        Exception,
        "the kernel was given {address:#x}, which cannot be read"
    );
    Ok(())
}

/// Writes to an address that the host allocated or the driver supplied.
pub fn write(address: u64, data: &[u8]) -> Step<()> {
    // SAFETY: the host holds no reference into memory that it gave the driver, and the driver
    // could as well have written to any other address itself.
    let copied = unsafe { cpu::try_copy(address, data.as_ptr() as u64, data.len()) };
    ensure!(
        copied,
        Exception,
        "the kernel was given {address:#x}, which cannot be written"
    );
    Ok(())
}

/// Fills memory for which Windows promises no contents, so that a driver which expects zeroes fails.
pub fn poison(address: u64, length: usize) -> Step<()> {
    static POISON: [u8; PAGE] = [0xA5; PAGE];
    (0..length)
        .step_by(PAGE)
        .try_for_each(|done| write(address + done as u64, &POISON[..PAGE.min(length - done)]))
}

pub fn read_vec(address: u64, length: usize) -> Step<Vec<u8>> {
    let mut data = vec![0; length];
    read(address, &mut data)?;
    Ok(data)
}

pub fn read_array<const N: usize>(address: u64) -> Step<[u8; N]> {
    let mut data = [0; N];
    read(address, &mut data)?;
    Ok(data)
}

pub fn read_u8(address: u64) -> Step<u8> {
    read_array(address).map(u8::from_le_bytes)
}

pub fn read_u16(address: u64) -> Step<u16> {
    read_array(address).map(u16::from_le_bytes)
}

pub fn read_u32(address: u64) -> Step<u32> {
    read_array(address).map(u32::from_le_bytes)
}

pub fn read_u64(address: u64) -> Step<u64> {
    read_array(address).map(u64::from_le_bytes)
}

pub fn write_u32(address: u64, value: u32) -> Step<()> {
    write(address, &value.to_le_bytes())
}

pub fn write_u64(address: u64, value: u64) -> Step<()> {
    write(address, &value.to_le_bytes())
}

/// Writes an out-parameter that the caller may have left null.
pub fn write_optional(address: u64, data: &[u8]) -> Step<()> {
    if address == 0 {
        Ok(())
    } else {
        write(address, data)
    }
}

/// Reads up to `limit` bytes of a C string, touching no page that the string does not reach.
pub fn read_c_string(address: u64, limit: usize) -> Step<Vec<u8>> {
    let mut text = Vec::new();
    while text.len() < limit {
        let next = address + text.len() as u64;
        let chunk = read_vec(next, (PAGE - next as usize % PAGE).min(limit - text.len()))?;
        let end = chunk.iter().position(|&byte| byte == 0);
        text.extend(&chunk[..end.unwrap_or(chunk.len())]);
        if end.is_some() {
            break;
        }
    }
    Ok(text)
}

pub fn decode_utf16(bytes: &[u8]) -> String {
    let units: Vec<u16> = bytes
        .as_chunks()
        .0
        .iter()
        .copied()
        .map(u16::from_le_bytes)
        .collect();
    String::from_utf16_lossy(&units)
}

/// Reads a `UNICODE_STRING`.
pub fn read_unicode_string(address: u64) -> Step<String> {
    let (length, capacity) = (read_u16(address)?, read_u16(address + 2)?);
    ensure!(
        length % 2 == 0 && length <= capacity,
        Parameter,
        "a UNICODE_STRING has Length {length} and MaximumLength {capacity}"
    );
    Ok(decode_utf16(&read_vec(
        read_u64(address + 8)?,
        length.into(),
    )?))
}
