//! The functions that the host offers, and the numbering of their thunks.

use std::ops::Range;
use std::sync::LazyLock;

use crate::cpu::{self, Context};
use crate::error::Step;
use crate::host::{Host, State};
use crate::scheduler::Boxed;
use crate::{Irql, Status, memory, ndis, nt, pnp, wdf};

/// The size of KMDF 1.31's function table.
pub const WDF_FUNCTIONS: usize = 458;
pub const MOST_IMPORTS: usize = 512;

/// Thunk numbers: the WDF table, the other functions, imports that the host lacks, and callbacks.
const NAMED: Range<usize> = WDF_FUNCTIONS..1024;
const MISSING: Range<usize> = NAMED.end..NAMED.end + MOST_IMPORTS;
pub const CALLBACKS: Range<usize> = MISSING.end..cpu::THUNKS;

pub type Callback = Box<dyn FnMut([u64; 4]) -> u64 + Send>;

/// The return value of a function that succeeded, or that returns nothing.
pub const SUCCESS: Step<u64> = Ok(0);

pub fn status(status: Status) -> Step<u64> {
    Ok(status.0.into())
}

#[derive(Clone, Copy)]
pub enum Body {
    Immediate(fn(&mut State, &Call) -> Step<u64>),
    /// May wait, or call back into the driver.
    Blocking(for<'a> fn(&'a Host, &'a Call<'a>) -> Boxed<'a, u64>),
}

/// How a function fails.
#[derive(Clone, Copy)]
pub struct Failure {
    pub returns: u64,
    pub allocates: bool,
}

pub struct Function {
    pub name: &'static str,
    /// The highest IRQL at which it may be called.
    pub irql: Irql,
    pub body: Body,
    pub failure: Option<Failure>,
    /// Its place in the WDF function table.
    pub wdf_index: Option<usize>,
    /// The module that exports it.
    pub module: Option<&'static str>,
}

impl Function {
    /// An export of `ntoskrnl.exe`.
    pub const fn new(
        name: &'static str,
        irql: Irql,
        body: fn(&mut State, &Call) -> Step<u64>,
    ) -> Self {
        Self::with_body(name, irql, Body::Immediate(body))
    }

    pub const fn with_body(name: &'static str, irql: Irql, body: Body) -> Self {
        Self {
            name,
            irql,
            body,
            failure: None,
            wdf_index: None,
            module: Some("ntoskrnl.exe"),
        }
    }

    pub const fn wdf(self, index: usize) -> Self {
        Self {
            wdf_index: Some(index),
            module: None,
            ..self
        }
    }

    pub const fn exported_by(self, module: &'static str) -> Self {
        Self {
            module: Some(module),
            ..self
        }
    }

    /// Reached only through a pointer that the host hands out.
    pub const fn unexported(self) -> Self {
        Self {
            module: None,
            ..self
        }
    }

    /// An allocation that fails with `STATUS_INSUFFICIENT_RESOURCES`.
    pub const fn allocates(self) -> Self {
        let returns = Status::INSUFFICIENT_RESOURCES.0 as u64;
        Self {
            failure: Some(Failure {
                returns,
                allocates: true,
            }),
            ..self
        }
    }

    /// An allocation that fails by returning null.
    pub const fn allocates_or_null(self) -> Self {
        Self {
            failure: Some(Failure {
                returns: 0,
                allocates: true,
            }),
            ..self
        }
    }

    /// Fails with this status.
    pub const fn fails_with(self, status: Status) -> Self {
        Self {
            failure: Some(Failure {
                returns: status.0 as u64,
                allocates: false,
            }),
            ..self
        }
    }

    /// Fails by returning zero.
    pub const fn fails_with_zero(self) -> Self {
        self.fails_with(Status(0))
    }
}

/// A [`Function`] whose body is an `async fn(&Host, &Call)`.
macro_rules! blocking {
    ($name:literal, $irql:expr, $body:path) => {
        $crate::functions::Function::with_body(
            $name,
            $irql,
            $crate::functions::Body::Blocking(|host, call| Box::pin($body(host, call))),
        )
    };
}
pub(crate) use blocking;

/// One call from the driver.
pub struct Call<'a> {
    pub name: &'static str,
    pub context: &'a Context,
    /// Arguments that the numbering leaves out: a WDF function's `DriverGlobals`.
    pub skipped: usize,
}

impl Call<'_> {
    /// A pointer, handle or 64-bit argument.
    pub fn arg(&self, index: usize) -> u64 {
        let position = index + self.skipped;
        match cpu::ARGUMENTS.get(position) {
            Some(&register) => self.context.registers[register],
            None => {
                let slot = self.context.registers[cpu::RSP] + 8 * position as u64;
                memory::read_u64(slot).unwrap_or_default()
            }
        }
    }

    /// A 32-bit argument. The rest of its register is garbage.
    pub fn u32(&self, index: usize) -> u32 {
        self.arg(index) as u32
    }

    pub fn u8(&self, index: usize) -> u8 {
        self.arg(index) as u8
    }
}

/// The functions by thunk number.
static TABLE: LazyLock<Vec<Option<&'static Function>>> = LazyLock::new(|| {
    let mut table = vec![None; WDF_FUNCTIONS];
    for function in [
        nt::FUNCTIONS,
        wdf::FUNCTIONS,
        pnp::FUNCTIONS,
        ndis::FUNCTIONS,
    ]
    .concat()
    .into_iter()
    .flatten()
    {
        match function.wdf_index {
            Some(index) => table[index] = Some(function),
            None => table.push(Some(function)),
        }
    }
    assert!(table.len() <= NAMED.end);
    table
});

/// What a thunk stands for.
pub enum Target {
    Function(&'static Function),
    MissingWdfFunction(usize),
    /// The image's import at this position.
    MissingImport(usize),
    Callback(usize),
}

pub fn target(thunk: usize) -> Target {
    match TABLE.get(thunk) {
        Some(Some(function)) => Target::Function(function),
        _ if CALLBACKS.contains(&thunk) => Target::Callback(thunk - CALLBACKS.start),
        _ if MISSING.contains(&thunk) => Target::MissingImport(thunk - MISSING.start),
        _ => Target::MissingWdfFunction(thunk),
    }
}

fn find(matches: impl Fn(&Function) -> bool) -> Option<u64> {
    TABLE
        .iter()
        .position(|function| function.is_some_and(&matches))
        .map(cpu::thunk)
}

/// The address of one of the host's own functions.
pub fn address_of(name: &str) -> u64 {
    find(|function| function.name == name).expect("the host has this function")
}

/// The address for the image's import number `index`. A missing one fails when it is called.
pub fn resolve_import(module: &str, name: &str, index: usize) -> u64 {
    find(|function| function.name == name && function.module == Some(module))
        .or_else(|| cpu::intrinsic(name).filter(|_| module == "ntoskrnl.exe"))
        .unwrap_or_else(|| cpu::thunk(MISSING.start + index))
}
