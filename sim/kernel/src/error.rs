//! Broken rules, and the other ways in which a request to the host fails.

use std::fmt;

use crate::Status;

/// The result of a request to the host.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a request to the host failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The machine has stopped. Every later request fails the same way.
    #[error("{0}")]
    Stopped(Box<Violation>),
    /// Windows or the driver turned the request down. The machine carries on.
    #[error("{operation} failed with {status}")]
    Refused {
        /// What was turned down.
        operation: &'static str,
        /// The status that it got.
        status: Status,
    },
    /// The file is not a driver that Windows would load.
    #[error("cannot load the driver: {0}")]
    Image(String),
    /// The request makes no sense in the machine's present state.
    #[error("{0}")]
    Usage(String),
}

impl Error {
    /// The status of a refusal.
    pub fn status(&self) -> Option<Status> {
        match self {
            Self::Refused { status, .. } => Some(*status),
            _ => None,
        }
    }
}

/// A kind of fault that stops the machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rule {
    /// The driver called `KeBugCheckEx` or `__fastfail`.
    BugCheck,
    /// An access violation, illegal instruction, breakpoint or division by zero.
    Exception,
    /// A call to something that the host does not implement.
    Unimplemented,
    /// An indirect call to an address that Control Flow Guard does not allow.
    ControlFlow,
    /// More than 12 KiB of stack.
    Stack,
    /// A call at too high an IRQL, or a return at another IRQL than the call's.
    Irql,
    /// A handle that is null, deleted or of another type.
    Handle,
    /// An argument that the function's contract forbids.
    Parameter,
    /// A call that is not allowed at this point of a device's or object's life.
    Sequence,
    /// A lock taken twice, released by another thread, or still held on return.
    Lock,
    /// Pool overrun, freed twice, used after it was freed, or executable.
    Pool,
    /// DMA outside the device's live common buffers.
    Dma,
    /// A register access outside a live mapping, misaligned, or while the device is off.
    Register,
    /// An interrupt that is never cleared, or that nobody is connected to.
    Interrupt,
    /// A request completed twice or never, overfilled, or used after completion.
    Request,
    /// A miniport's breach of NDIS's rules for attributes, buffer lists, pausing or OID requests.
    Ndis,
    /// Something left behind when a device is removed or the driver unloads.
    Leak,
    /// A deadlock, an endless loop or a wait that never ends.
    Hang,
    /// A rule of the modelled device.
    Device,
}

/// The first rule that the driver broke.
#[derive(Clone, Debug)]
pub struct Violation {
    /// The kind of fault.
    pub rule: Rule,
    /// What happened.
    pub message: String,
    /// The callback or thread that was running, such as `EvtDeviceD0Entry`.
    pub context: Option<&'static str>,
    /// The driver's functions, innermost first.
    pub stack: Vec<String>,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rule {:?} broken", self.rule)?;
        if let Some(context) = self.context {
            write!(f, " in {context}")?;
        }
        write!(f, ": {}", self.message)?;
        self.stack
            .iter()
            .try_for_each(|frame| write!(f, "\n    at {frame}"))
    }
}

impl Violation {
    pub(crate) fn new(rule: Rule, message: String) -> Box<Self> {
        Box::new(Self {
            rule,
            message,
            context: None,
            stack: Vec::new(),
        })
    }
}

impl From<Box<Violation>> for Error {
    fn from(violation: Box<Violation>) -> Self {
        Self::Stopped(violation)
    }
}

/// The result of anything that the driver can get wrong. An error stops the machine.
pub(crate) type Step<T> = Result<T, Box<Violation>>;

/// A [`Violation`] of a [`Rule`], with a formatted message.
macro_rules! broken {
    ($rule:ident, $($message:tt)+) => {
        $crate::Violation::new($crate::Rule::$rule, format!($($message)+))
    };
}

/// Returns a [`Violation`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($violation:tt)+) => {
        if !$condition {
            return Err($crate::error::broken!($($violation)+).into());
        }
    };
}

pub(crate) use {broken, ensure};
