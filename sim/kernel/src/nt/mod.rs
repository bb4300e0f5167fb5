//! The exports of `ntoskrnl.exe` and `hal.dll`.

mod bugcheck;
mod debug;
mod errorlog;
mod etw;
mod event;
mod io_space;
mod lock;
mod pool;
mod thread;
mod time;

use crate::error::{Step, broken};
use crate::functions::Function;
use crate::host::State;

pub use time::{read_timeout, timeout_from_units};

pub static FUNCTIONS: &[&[Function]] = &[
    bugcheck::FUNCTIONS,
    debug::FUNCTIONS,
    errorlog::FUNCTIONS,
    etw::FUNCTIONS,
    event::FUNCTIONS,
    io_space::FUNCTIONS,
    lock::FUNCTIONS,
    pool::FUNCTIONS,
    thread::FUNCTIONS,
    time::FUNCTIONS,
];

/// The state behind those exports.
#[derive(Default)]
pub struct Executive {
    bugcheck_callbacks: Vec<bugcheck::Registration>,
    pub debugger: debug::Debugger,
    pub etw: etw::Etw,
    pub event_log: errorlog::EventLog,
    pub io_space: io_space::IoSpace,
    threads: Vec<thread::SystemThread>,
}

impl State {
    /// Fails if the driver, which is unloading, has left something of the executive's behind.
    pub fn check_executive_leaks(&self, service: usize) -> Step<()> {
        use crate::memory::Purpose::{ErrorLogEntry, Pool};
        let nt = &self.nt;
        let threads = nt
            .threads
            .iter()
            .map(|thread| (thread.describe().to_owned(), &thread.origin));
        let providers = nt
            .etw
            .origins()
            .map(|origin| ("an ETW provider".to_owned(), origin));
        let callbacks = nt
            .bugcheck_callbacks
            .iter()
            .map(|c| ("a bug-check callback".to_owned(), &c.origin));
        let memory = self
            .heap
            .blocks()
            .filter(|block| matches!(block.purpose, Pool | ErrorLogEntry));
        let memory = memory.map(|b| {
            (
                format!("{} bytes of {}", b.length, b.purpose.describe().1),
                &b.origin,
            )
        });
        let leaks: Vec<_> = threads
            .chain(providers)
            .chain(callbacks)
            .chain(memory)
            .filter(|(_, origin)| origin.service() == service)
            .collect();
        let Some((what, origin)) = leaks.first() else {
            return Ok(());
        };
        let count = leaks.len();
        Err(self.blame(
            broken!(
                Leak,
                "the driver unloaded and left {what} (leaks in all: {count})"
            ),
            origin,
        ))
    }
}
