//! Messages for the debugger and the event log.

use core::fmt::{self, Arguments};

use crate::nt::debugger::{self, Level};
use crate::nt::event_log::{EventLog, Severity};

/// Who speaks.
#[derive(Clone, Copy)]
pub enum Speaker {
    Driver,
    /// An adapter, by the slot that it holds or last held.
    Adapter(Option<usize>),
}

impl fmt::Display for Speaker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Driver => f.write_str("mlx4_bus:"),
            Self::Adapter(Some(slot)) => write!(f, "mlx4_bus[{slot}]"),
            Self::Adapter(None) => f.write_str("mlx4_bus[-]"),
        }
    }
}

impl Speaker {
    /// Tells the debugger.
    pub fn say(self, level: Level, message: Arguments<'_>) {
        debugger::print_line(level, format_args!("{self} {message}"));
    }

    /// Tells the debugger and the event log.
    pub fn report(self, log: EventLog, severity: Severity, message: Arguments<'_>) {
        self.say(Level::Visible, message);
        log.write(severity, message);
    }
}
