//! `g_stat`, read from kernel memory as a debugger without types would.

use crate::Machine;

/// Where `dev` starts.
pub const SLOTS_OFFSET: u64 = 0x20;
/// The size of a slot.
pub const SLOT_SIZE: u64 = 0x28;

/// One entry of `g_stat.dev`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Slot {
    /// 1 while it is held.
    pub valid: u32,
    /// The StatFlags in force.
    pub flags: u32,
    /// The device context.
    pub context: u64,
    /// The WDFDEVICE.
    pub device: u64,
    /// The trace ring.
    pub ring: u64,
    /// Its size.
    pub ring_bytes: u64,
}

/// The address of `g_stat`.
pub fn address(machine: &Machine) -> u64 {
    machine.kernel().symbol("g_stat").expect("a loaded driver")
}

/// The 64-bit word at `address`.
pub fn word(machine: &Machine, address: u64) -> u64 {
    let bytes = machine.kernel().read(address, 8).expect("kernel memory");
    u64::from_le_bytes(bytes.try_into().expect("8 bytes"))
}

/// The eight slots.
pub fn slots(machine: &Machine) -> [Slot; 8] {
    std::array::from_fn(|index| {
        let start = address(machine) + SLOTS_OFFSET + index as u64 * SLOT_SIZE;
        let [state, context, device, ring, ring_bytes] =
            [0, 8, 16, 24, 32].map(|offset| word(machine, start + offset));
        Slot {
            valid: state as u32,
            flags: (state >> 32) as u32,
            context,
            device,
            ring,
            ring_bytes,
        }
    })
}
