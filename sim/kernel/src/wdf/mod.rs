//! KMDF 1.31: the functions of its table, and the objects behind them.
//!
//! Indices, sizes and offsets are those of Microsoft's headers for x64.

mod child;
mod deferred;
pub mod device;
mod dma;
pub mod driver;
mod file;
pub mod interrupt;
mod object;
mod queue;
mod registry;
mod request;
mod timer;
mod wait_lock;

use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::error::{Step, ensure};
use crate::functions::Function;
use crate::{RegistryKey, RegistryValue, memory};

pub use child::InterfaceUse;
pub use object::Kind;
pub use request::{Ioctl, Ticket};

pub static FUNCTIONS: &[&[Function]] = &[
    child::FUNCTIONS,
    deferred::FUNCTIONS,
    device::FUNCTIONS,
    dma::FUNCTIONS,
    driver::FUNCTIONS,
    file::FUNCTIONS,
    interrupt::FUNCTIONS,
    object::FUNCTIONS,
    queue::FUNCTIONS,
    registry::FUNCTIONS,
    request::FUNCTIONS,
    timer::FUNCTIONS,
    wait_lock::FUNCTIONS,
];

#[derive(Default)]
pub struct Framework {
    function_table: Option<u64>,
    objects: FxHashMap<u64, object::Object>,
    handles_issued: u64,
    /// Running timers and when each is due.
    timers: Vec<(u64, Duration)>,
    /// Values by key and lower-case name.
    pub registry: FxHashMap<(RegistryKey, String), RegistryValue>,
    pub interface_uses: Vec<InterfaceUse>,
}

impl Framework {
    /// A value that is never issued again, and that faults if it is used as a pointer.
    pub fn new_handle(&mut self) -> u64 {
        self.handles_issued += 1;
        0x0000_A5A5_0000_0000 + 16 * self.handles_issued
    }

    pub fn object_count(&self) -> usize {
        self.objects.len()
    }
}

/// A copy of a structure that begins with its own size.
#[derive(Clone, Default)]
pub struct Structure(pub Vec<u8>);

impl Structure {
    fn read(address: u64, name: &str, size: usize) -> Step<Self> {
        ensure!(address != 0, Parameter, "the {name} is null");
        let given = memory::read_u32(address)? as usize;
        ensure!(
            given == size,
            Parameter,
            "the {name} has Size {given}, not {size}"
        );
        memory::read_vec(address, size).map(Self)
    }

    /// Every field of the default structure is zero.
    pub fn bytes<const N: usize>(&self, offset: usize) -> [u8; N] {
        self.0
            .get(offset..)
            .and_then(|rest| rest.first_chunk().copied())
            .unwrap_or([0; N])
    }

    pub fn pointer(&self, offset: usize) -> u64 {
        u64::from_le_bytes(self.bytes(offset))
    }

    pub fn u32(&self, offset: usize) -> u32 {
        u32::from_le_bytes(self.bytes(offset))
    }

    fn flag(&self, offset: usize) -> bool {
        self.bytes(offset) != [0]
    }

    /// Fails if the driver has set one of these pointers, which the host would ignore.
    pub fn refuse(&self, fields: &[(usize, &str)]) -> Step<()> {
        for (offset, name) in fields {
            ensure!(
                self.pointer(*offset) == 0,
                Unimplemented,
                "the host lacks {name}"
            );
        }
        Ok(())
    }
}
