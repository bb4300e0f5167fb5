//! Runs driver code natively, as a virtual machine monitor runs a guest.
//!
//! The driver runs on a stack of its own until it calls the kernel, faults or returns. Each is an
//! [`Exit`] back to the host's stack, so no frame of the host ever lies under one of the driver.

pub mod emulate;
mod signals;

use std::mem::offset_of;
use std::ops::Range;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

pub use signals::Watchdog;

/// How many distinct functions the host can offer.
pub const THUNKS: usize = 16 * 1024;
const THUNK_SIZE: usize = 16;
const EXIT_RETURN: u64 = 1000;
const EXIT_CALL: u64 = 1001;
const EXIT_PREEMPTED: u64 = 1002;

pub const RAX: usize = 0;
pub const RCX: usize = 1;
pub const RSP: usize = 4;
const R10: usize = 10;
/// The registers of a win64 call's first four arguments.
pub const ARGUMENTS: [usize; 4] = [1, 2, 8, 9];

/// The registers of one call into the driver.
#[repr(C)]
#[derive(Clone, Default)]
pub struct Context {
    /// In the order of their encoding.
    pub registers: [u64; 16],
    pub rip: u64,
    pub rflags: u64,
    xmm: [u128; 16],
    host_rsp: u64,
    /// One of the `EXIT_` values, or a signal number.
    exit: u64,
    detail: u64,
    stack: Range<u64>,
    /// The address of the [`FlowGuards`].
    guards: u64,
}

/// How many drivers a machine can have.
pub const MOST_IMAGES: usize = 4;
pub type FlowGuards = [FlowGuard; MOST_IMAGES];

/// Where Control Flow Guard's dispatcher finds an image's valid targets.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct FlowGuard {
    pub image_base: u64,
    pub image_size: u64,
    /// The address of one byte for each byte of the image, not zero at a valid target.
    pub call_targets: u64,
}

/// Why driver code stopped running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// It returned this value.
    Return(u64),
    /// It called this thunk. RIP and RSP are already as after the return.
    Call(usize),
    /// It made an indirect call to this address, which Control Flow Guard forbids.
    BadTarget(u64),
    /// A page fault at this address, or a protection fault (address 0).
    Fault(u64),
    /// Another exception.
    Exception(&'static str),
    /// It was running when the [`Watchdog`] ticked.
    Preempted,
}

std::arch::global_asm!(
    include_str!("switch.s"),
    rip = const offset_of!(Context, rip),
    rflags = const offset_of!(Context, rflags),
    xmm = const offset_of!(Context, xmm),
    host_rsp = const offset_of!(Context, host_rsp),
    exit = const offset_of!(Context, exit),
    detail = const offset_of!(Context, detail),
    guards = const offset_of!(Context, guards),
    most_images = const MOST_IMAGES,
    guard_size = const size_of::<FlowGuard>(),
    image_base = const offset_of!(FlowGuard, image_base),
    image_size = const offset_of!(FlowGuard, image_size),
    call_targets = const offset_of!(FlowGuard, call_targets),
    exit_return = const EXIT_RETURN,
    exit_call = const EXIT_CALL,
    guard_failure = const THUNKS,
    thunks = const THUNKS,
    thunk_size = const THUNK_SIZE,
);

#[allow(
    improper_ctypes,
    reason = "the stubs touch only fields whose offsets they are given"
)]
unsafe extern "sysv64" {
    fn mlx4_kernel_enter(context: *mut Context);
    fn mlx4_kernel_leave(context: *mut Context) -> !;
    fn mlx4_kernel_copy(to: u64, from: u64, unused: u64, length: usize) -> usize;
}

/// The address of a label in `switch.s`.
macro_rules! label {
    ($name:ident) => {{
        unsafe extern "C" {
            static $name: u8;
        }
        &raw const $name as u64
    }};
}
use label;

impl Context {
    /// A context that starts at `rip`, whose stack pointer `rsp` lies in `stack`. `guards` stays in
    /// place while it runs.
    pub fn new(rip: u64, rsp: u64, stack: Range<u64>, guards: &FlowGuards) -> Self {
        let mut context = Self {
            rip,
            rflags: 0x202,
            stack,
            guards: guards.as_ptr() as u64,
            ..Self::default()
        };
        context.registers[RSP] = rsp;
        context
    }

    /// Runs until the next exit. The thread must have started a [`Watchdog`].
    pub fn run(&mut self) -> Exit {
        // SAFETY: the stub restores every register that a sysv64 callee must keep, on each way
        // out. The code that it runs is trusted as any native library is; its stray accesses are
        // caught on a best-effort basis.
        unsafe { mlx4_kernel_enter(self) };
        match self.exit {
            EXIT_RETURN => Exit::Return(self.registers[RAX]),
            EXIT_CALL if self.detail == THUNKS as u64 => Exit::BadTarget(self.registers[R10]),
            EXIT_CALL => Exit::Call(self.detail as usize),
            EXIT_PREEMPTED => Exit::Preempted,
            signal => match signal as i32 {
                libc::SIGILL => Exit::Exception("illegal instruction"),
                libc::SIGTRAP => Exit::Exception("breakpoint with no debugger to take it"),
                libc::SIGFPE => Exit::Exception("division by zero or overflow"),
                _ => Exit::Fault(self.detail),
            },
        }
    }
}

/// The address whose call gives `Exit::Call(number)`.
pub fn thunk(number: usize) -> u64 {
    assert!(number < THUNKS);
    label!(mlx4_kernel_thunks) + (number * THUNK_SIZE) as u64
}

/// The return address that gives [`Exit::Return`].
pub fn return_address() -> u64 {
    label!(mlx4_kernel_return)
}

/// What the loader stores in `__guard_dispatch_icall_fptr`.
pub fn guard_dispatcher() -> u64 {
    label!(mlx4_kernel_guard_dispatch)
}

/// An export of `ntoskrnl.exe` that runs without an exit.
pub fn intrinsic(name: &str) -> Option<u64> {
    Some(match name {
        "memcpy" | "memmove" => label!(mlx4_kernel_memmove),
        "memset" => label!(mlx4_kernel_memset),
        "memcmp" => label!(mlx4_kernel_memcmp),
        "strlen" => label!(mlx4_kernel_strlen),
        "__chkstk" => label!(mlx4_kernel_chkstk),
        _ => return None,
    })
}

/// Copies between addresses that may be invalid, and says whether it could.
///
/// # Safety
/// If `to` is mapped, writing it must not break a Rust reference.
pub unsafe fn try_copy(to: u64, from: u64, length: usize) -> bool {
    signals::install();
    // SAFETY: the handler turns a fault into an early return; the caller vouches for `to`.
    unsafe { mlx4_kernel_copy(to, from, 0, length) == 0 }
}

/// The real time that one [`Exit::Fault`] takes, which is not the driver's doing.
pub fn trap_cost() -> Duration {
    static COST: OnceLock<Duration> = OnceLock::new();
    *COST.get_or_init(|| {
        signals::prepare_thread();
        // The instruction uses no stack.
        let guards = FlowGuards::default();
        let mut context = Context::new(label!(mlx4_kernel_fault), 0, 0..0, &guards);
        let time_one = |_| {
            let start = Instant::now();
            context.run();
            start.elapsed()
        };
        (0..64).map(time_one).min().unwrap_or_default()
    })
}
