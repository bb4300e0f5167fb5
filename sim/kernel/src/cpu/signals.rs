//! Turns the signals that driver code raises into exits.

use std::ffi::{c_int, c_void};
use std::mem::zeroed;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::time::Duration;

use super::{Context, EXIT_PREEMPTED, label, mlx4_kernel_leave};
use crate::mapping::{Mapping, Protection};

const TICK: c_int = libc::SIGVTALRM;
const SIGNALS: [c_int; 6] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGILL,
    libc::SIGTRAP,
    libc::SIGFPE,
    TICK,
];
/// Linux's index of each register, in the order of their encoding.
const REGISTERS: [c_int; 16] = {
    use libc::*;
    [
        REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI, REG_R8, REG_R9,
        REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15,
    ]
};

static PREVIOUS: OnceLock<[libc::sigaction; SIGNALS.len()]> = OnceLock::new();

/// Installs the handlers, once for the process.
pub fn install() {
    PREVIOUS.get_or_init(|| {
        SIGNALS.map(|signal| {
            // SAFETY: zero is a valid `sigaction`, and `handle` has the SA_SIGINFO signature.
            unsafe {
                let (mut action, mut previous): (libc::sigaction, libc::sigaction) = zeroed();
                action.sa_sigaction = handle as *const () as usize;
                // With NODEFER there is no mask to restore, so the handler can skip `sigreturn`.
                action.sa_flags =
                    libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_NODEFER | libc::SA_RESTART;
                libc::sigaction(signal, &action, &mut previous);
                previous
            }
        })
    });
}

extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, frame: *mut c_void) {
    let running: *mut Context;
    // SAFETY: reads this thread's own variable. Linux passes a valid frame.
    let machine = unsafe {
        std::arch::asm!("mov {}, qword ptr fs:[mlx4_kernel_running@TPOFF]", out(reg) running);
        &mut (*frame.cast::<libc::ucontext_t>()).uc_mcontext
    };
    let register = |index: c_int| machine.gregs[index as usize] as u64;
    let rip = register(libc::REG_RIP);
    if signal == TICK {
        let enter = super::mlx4_kernel_enter as *const () as u64;
        let switching = (enter..label!(mlx4_kernel_switch_end)).contains(&rip);
        // SAFETY: a running context is alive, and its `stack` does not change.
        let in_driver =
            !running.is_null() && unsafe { (*running).stack.contains(&register(libc::REG_RSP)) };
        if switching || !in_driver {
            return;
        }
    } else if running.is_null() {
        if rip == super::mlx4_kernel_copy as *const () as u64 {
            machine.gregs[libc::REG_RIP as usize] = label!(mlx4_kernel_copy_end) as i64;
        } else {
            pass_on(signal, info, frame);
        }
        return;
    }
    // SAFETY: `Context::run` lent the context to the interrupted code, which never resumes from
    // this frame. The frame holds the floating-point state, and nothing here needs dropping.
    unsafe {
        let context = &mut *running;
        context.registers = REGISTERS.map(register);
        context.rip = rip;
        context.rflags = register(libc::REG_EFL);
        context.xmm = (&raw const (*machine.fpregs)._xmm)
            .cast::<[u128; 16]>()
            .read_unaligned();
        context.exit = if signal == TICK {
            EXIT_PREEMPTED
        } else {
            signal as u64
        };
        context.detail = (*info).si_addr() as u64;
        mlx4_kernel_leave(running)
    }
}

/// The fault is the host's own: let Rust's stack-overflow handler, or Linux, have it.
fn pass_on(signal: c_int, info: *mut libc::siginfo_t, frame: *mut c_void) {
    let index = SIGNALS.iter().position(|&known| known == signal);
    let previous = PREVIOUS
        .get()
        .zip(index)
        .map(|(actions, index)| &actions[index]);
    // SAFETY: a handler that was installed with SA_SIGINFO has this signature.
    unsafe {
        match previous {
            Some(action) if action.sa_flags & libc::SA_SIGINFO != 0 => {
                let handler: extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void) =
                    std::mem::transmute(action.sa_sigaction);
                handler(signal, info, frame);
            }
            _ => {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
        }
    }
}

/// What a thread needs to run driver code: a stack for signals, and a timer on its own CPU time.
struct ThreadSetup {
    _signal_stack: Mapping,
    timer: libc::timer_t,
}

thread_local!(static SETUP: ThreadSetup = ThreadSetup::new());

impl ThreadSetup {
    fn new() -> Self {
        const SIZE: usize = 64 * 1024;
        install();
        let stack = Mapping::reserve(SIZE);
        stack.protect(0..SIZE, Protection::READ_WRITE);
        let mut timer = null_mut();
        // SAFETY: the stack lives until `drop` has withdrawn it; zero is a valid `sigevent`.
        unsafe {
            let base = stack.base() as *mut c_void;
            let alternate = libc::stack_t {
                ss_sp: base,
                ss_flags: 0,
                ss_size: SIZE,
            };
            assert_eq!(
                libc::sigaltstack(&alternate, null_mut()),
                0,
                "sigaltstack failed"
            );
            let mut event: libc::sigevent = zeroed();
            event.sigev_notify = libc::SIGEV_THREAD_ID;
            event.sigev_signo = TICK;
            event.sigev_notify_thread_id = libc::gettid();
            let result = libc::timer_create(libc::CLOCK_THREAD_CPUTIME_ID, &mut event, &mut timer);
            assert_eq!(result, 0, "timer_create failed");
        }
        Self {
            _signal_stack: stack,
            timer,
        }
    }

    fn set_timer(&self, period: Duration) {
        let time = libc::timespec {
            tv_sec: 0,
            tv_nsec: period.subsec_nanos().into(),
        };
        let setting = libc::itimerspec {
            it_interval: time,
            it_value: time,
        };
        // SAFETY: the timer is alive.
        unsafe { libc::timer_settime(self.timer, 0, &setting, null_mut()) };
    }
}

impl Drop for ThreadSetup {
    fn drop(&mut self) {
        let none = libc::stack_t {
            ss_sp: null_mut(),
            ss_flags: libc::SS_DISABLE,
            ss_size: 0,
        };
        // SAFETY: both were set up by `new`, on this thread.
        unsafe {
            libc::timer_delete(self.timer);
            libc::sigaltstack(&none, null_mut());
        }
    }
}

/// Readies the calling thread to run driver code.
pub fn prepare_thread() {
    SETUP.with(|_| ());
}

/// While it lives, driver code on this thread is preempted every [`Watchdog::PERIOD`] of CPU time.
///
/// It is off between calls to the host, so that the caller's own system calls are not interrupted.
pub struct Watchdog(());

impl Watchdog {
    pub const PERIOD: Duration = Duration::from_millis(100);

    pub fn start() -> Self {
        SETUP.with(|setup| setup.set_timer(Self::PERIOD));
        Self(())
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        SETUP.with(|setup| setup.set_timer(Duration::ZERO));
    }
}
