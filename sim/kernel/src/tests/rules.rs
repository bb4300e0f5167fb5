//! Each rule, broken.

use std::arch::asm;
use std::hint::black_box;

use super::device::{BAR_SIZE, DMA, FORBIDDEN, HOLD, INTERRUPT, MESSAGE_DATA, SCRATCH};
use super::driver::{FAILURE, NON_PAGED, at, at_mut, call, callback, nt, peek, poke, with_string};
use super::*;
use crate::{Rule, cpu, functions};

#[track_caller]
fn assert_broke(kernel: &Kernel, rule: Rule, words: &str) {
    let _ = kernel.finish();
    let violation = kernel
        .violation()
        .unwrap_or_else(|| panic!("{rule:?} ({words}) did not fire"));
    let text = violation.to_string();
    assert!(
        violation.rule == rule && text.contains(words),
        "expected {rule:?} ({words}), got: {text}"
    );
}

#[track_caller]
fn breaks_at(irql: Irql, rule: Rule, words: &str, body: fn(&Driver) -> u64) {
    let kernel = started(&[]);
    let _ = begin(&kernel, irql, body).wait();
    assert_broke(&kernel, rule, words);
}

#[track_caller]
fn breaks(rule: Rule, words: &str, body: fn(&Driver) -> u64) {
    breaks_at(Irql::PASSIVE, rule, words, body);
}

/// With one callback replaced: starts the device, sends a request, and removes it.
#[track_caller]
fn breaks_in(name: &'static str, rule: Rule, words: &str, hook: Hook) {
    let kernel = boot(&[(name, hook)]);
    let _ = kernel.pnp(DEVICE, PnpEvent::Enable);
    if let Ok(handle) = kernel.open(DEVICE) {
        let _ = handle.submit(0, &[], 16).poll();
    }
    assert_broke(&kernel, rule, words);
}

fn acquire(lock: u64) -> u64 {
    nt("KeAcquireSpinLockRaiseToDpc", &[lock])
}

fn free(address: u64) -> u64 {
    nt("ExFreePool", &[address])
}

/// Runs instructions that trap.
macro_rules! execute {
    ($($code:tt)*) => {
        |_: &Driver| {
            // SAFETY: the host stops the machine, or emulates the instruction.
            unsafe { asm!($($code)*) };
            0
        }
    };
}

#[test]
fn the_test_driver_itself_breaks_none() {
    let kernel = started(&[]);
    let handle = kernel.open(DEVICE).unwrap();
    assert_eq!(handle.submit(0, &[], 16).poll().unwrap(), None);
    run(&kernel, |d| d.write(INTERRUPT, 0)).unwrap();
    kernel.finish().unwrap();
    assert_eq!(kernel.statistics().objects, 0);
}

#[test]
fn a_stopped_machine_stays_stopped() {
    let kernel = started(&[]);
    let first = run(&kernel, |_| peek(0)).unwrap_err().to_string();
    assert_eq!(run(&kernel, |_| 0).unwrap_err().to_string(), first);
}

#[test]
fn bug_checks_and_exceptions() {
    breaks(
        Rule::BugCheck,
        "0x000000e2, parameters [1, 2, 3, 4]",
        |_| nt("KeBugCheckEx", &[0xE2, 1, 2, 3, 4]),
    );
    breaks(
        Rule::BugCheck,
        "__fastfail(3)",
        execute!("int 0x29", in("ecx") 3),
    );
    breaks(Rule::Exception, "access violation at 0x10", |_| peek(0x10));
    breaks(
        Rule::Exception,
        "access violation at 0xdead000000000000",
        |_| peek(0xDEAD << 48),
    );
    breaks(Rule::Exception, "access violation at 0x20", |_| {
        call(0x20, &[])
    });
    breaks(Rule::Exception, "illegal instruction", execute!("ud2"));
    breaks(Rule::Exception, "breakpoint", execute!("int3"));
    breaks(
        Rule::Exception,
        "division",
        execute!("div {}", in(reg) 0u64, out("rax") _, out("rdx") _),
    );
    breaks(Rule::Exception, "KeSetEvent: the kernel was given", |_| {
        nt("KeSetEvent", &[0x30])
    });
}

#[test]
fn what_the_host_lacks() {
    breaks(Rule::Unimplemented, "WDF function 0", |d| {
        call(peek(d.table.get()), &[])
    });
    breaks(Rule::Unimplemented, "lacks that import", |_| {
        call(functions::resolve_import("hal.dll", "ExFreePool", 0), &[])
    });
    breaks(Rule::Unimplemented, "%d", |_| {
        nt("DbgPrintEx", &[0, 0, at(b"%d\0")])
    });
    breaks(Rule::Unimplemented, "absolute times", |_| {
        nt("KeDelayExecutionThread", &[0, 0, at(&1u64)])
    });
    breaks(Rule::Unimplemented, "pool flags 0x100", |_| {
        nt("ExAllocatePool2", &[0x100, 8, 1])
    });
}

#[test]
fn control_flow() {
    breaks(
        Rule::ControlFlow,
        "0x1234",
        execute!("call {}", in(reg) cpu::guard_dispatcher(), in("rax") 0x1234, clobber_abi("win64")),
    );
}

#[test]
fn the_stack_holds_12_kib_and_no_more() {
    fn frame<const BYTES: usize>(_: &Driver) -> u64 {
        black_box(&mut [1u8; BYTES])[0].into()
    }
    let kernel = started(&[]);
    assert_eq!(run(&kernel, frame::<{ 11 * 1024 }>).unwrap(), 1);
    assert!((11 * 1024..=12 * 1024).contains(&kernel.statistics().deepest_stack));
    breaks(Rule::Stack, "12 KiB", frame::<{ 12 * 1024 }>);
    let chkstk = execute!("call {}", in(reg) cpu::intrinsic("__chkstk").unwrap(), in("rax") 1 << 20, clobber_abi("win64"));
    breaks(Rule::Stack, "12 KiB", chkstk);
}

#[test]
fn irql() {
    breaks_at(
        Irql::DISPATCH,
        Rule::Irql,
        "KeDelayExecutionThread called at DISPATCH_LEVEL",
        |d| d.delay(1),
    );
    breaks_at(
        Irql::DEVICE,
        Rule::Irql,
        "ExAllocatePool2 called at DIRQL",
        |d| d.pool(8),
    );
    breaks_at(Irql::DISPATCH, Rule::Irql, "a wait at", |d| {
        nt("KeWaitForSingleObject", &[d.event()])
    });
    breaks_at(Irql::DISPATCH, Rule::Irql, "Wait is TRUE", |d| {
        d.wdf("WdfTimerStop", &[d.timer(0), 1])
    });
    breaks(
        Rule::Irql,
        "returned at DISPATCH_LEVEL",
        execute!("mov cr8, {}", in(reg) 2u64),
    );
    breaks(Rule::Irql, "while a spin lock is held", |d| {
        acquire(d.words[0].address());
        acquire(d.words[1].address());
        nt("KeReleaseSpinLock", &[d.words[0].address(), 0])
    });
    breaks_in(
        "DeviceControl",
        Rule::Irql,
        "in EvtIoDeviceControl",
        |d, _| d.delay(1),
    );
}

#[test]
fn handles() {
    breaks(Rule::Handle, "null", |d| d.wdf("WdfWorkItemEnqueue", &[0]));
    breaks(Rule::Handle, "is a WDFTIMER, not a WDFWORKITEM", |d| {
        d.wdf("WdfWorkItemEnqueue", &[d.timer(0)])
    });
    breaks(Rule::Handle, "not the driver's to delete", |d| {
        d.wdf("WdfObjectDelete", &[d.device.get()])
    });
    breaks(Rule::Handle, "not an open handle", |_| nt("ZwClose", &[4]));
    breaks(Rule::Handle, "not a registered provider", |_| {
        nt("EtwUnregister", &[4])
    });
    breaks(Rule::Handle, "neither the driver object", |d| {
        nt("IoAllocateErrorLogEntry", &[d.device.get(), 48])
    });
    breaks(Rule::Handle, "no reference left", |d| {
        nt("InterfaceDereference", &[d.device.get()])
    });
    breaks(Rule::Handle, "has been deleted", |d| {
        let item = d.work_item();
        d.wdf("WdfObjectDelete", &[item]);
        d.wdf("WdfWorkItemEnqueue", &[item])
    });
    breaks(Rule::Handle, "the freed 8 bytes of object context", |d| {
        let info = [40u64, 0, 8, 0, 0];
        let mut attributes = d.attributes(0);
        attributes[6] = at(&info);
        let lock = d.create("WdfWaitLockCreate", &[at(&attributes)]);
        let context = d.wdf("WdfObjectGetTypedContextWorker", &[lock, at(&info)]);
        d.wdf("WdfObjectDelete", &[lock]);
        peek(context)
    });
}

#[test]
fn parameters() {
    breaks(Rule::Parameter, "globals", |d| {
        nt("WdfWorkItemEnqueue", &[0, d.work_item()])
    });
    breaks(Rule::Parameter, "Size 8, not 40", |d| {
        d.create("WdfTimerCreate", &[at(&8u64), 0])
    });
    breaks(Rule::Parameter, "must be a device", |d| {
        d.create("WdfWorkItemCreate", &[at(&[24u64, 1, 0]), 0])
    });
    breaks(Rule::Parameter, "power of 2", |d| d.common_buffer(8, 24));
    breaks(Rule::Parameter, "stall", |_| {
        nt("KeStallExecutionProcessor", &[51])
    });
    breaks(Rule::Parameter, "uncached", |_| {
        nt("MmMapIoSpaceEx", &[0, 8, 4])
    });
    breaks(Rule::Parameter, "only read", |d| {
        d.create(
            "WdfDriverOpenParametersRegistryKey",
            &[d.driver.get(), 2, 0],
        )
    });
    breaks(Rule::Parameter, "has moved", |d| {
        let event = d.event();
        nt(
            "KeSetEvent",
            &[at_mut(&mut [0, 8, 16].map(|offset| peek(event + offset)))],
        )
    });
    breaks(Rule::Parameter, "not a legal ID", |d| {
        let init = d.wdf("WdfPdoInitAllocate", &[d.device.get()]);
        with_string("A B", |id| d.wdf("WdfPdoInitAssignDeviceID", &[init, id]))
    });
    breaks(Rule::Parameter, "does not end inside", |d| {
        let entry = nt("IoAllocateErrorLogEntry", &[d.object.get(), 48]);
        poke(entry, 1 << 32 | 40 << 48);
        poke(entry + 40, u64::MAX);
        nt("IoWriteErrorLogEntry", &[entry])
    });
    breaks_in("Added", Rule::Parameter, "no active processor", |d, _| {
        d.set_policy(1 << 40)
    });
}

#[test]
fn two_dump_blocks_with_one_tag() {
    let kernel = started(&[]);
    let register = |d: &Driver| {
        nt(
            "KeRegisterBugCheckReasonCallback",
            &[d.pool(48), callback("Deferred"), 2],
        )
    };
    run(&kernel, register).unwrap();
    assert_eq!(kernel.crash_dump().unwrap().secondary.len(), 1);
    run(&kernel, register).unwrap();
    let _ = kernel.crash_dump();
    assert_broke(&kernel, Rule::Parameter, "use the tag");
}

#[test]
fn sequence() {
    breaks(Rule::Sequence, "no effect after", |d| d.set_policy(1));
    breaks(Rule::Sequence, "not one of the driver's threads", |_| {
        nt("PsTerminateSystemThread", &[])
    });
    breaks_in("DeviceAdd", Rule::Sequence, "made no device", |_, _| 0);
    breaks_in(
        "DeviceAdd",
        Rule::Sequence,
        "the framework frees",
        |d, a| d.wdf("WdfDeviceInitFree", &[a[1]]),
    );
    breaks_in("DeviceAdd", Rule::Sequence, "has used this", |d, a| {
        d.create("WdfDeviceCreate", &[at_mut(&mut [a[1]]), 0]);
        d.wdf("WdfDeviceInitSetDeviceType", &[a[1]])
    });
    breaks_in("Cleanup", Rule::Sequence, "is being deleted", |d, _| {
        d.work_item()
    });
}

#[test]
fn locks() {
    breaks(Rule::Lock, "already holds", |d| {
        acquire(d.words[0].address()) + acquire(d.words[0].address())
    });
    breaks(Rule::Lock, "still held", |d| acquire(d.words[0].address()));
    breaks(Rule::Lock, "does not hold", |d| {
        nt("KeReleaseSpinLock", &[d.words[0].address(), 0])
    });
    breaks(Rule::Lock, "not held", |d| {
        nt("ExReleaseRundownProtection", &[d.words[0].address()])
    });
    breaks(Rule::Lock, "deleted while it is held", |d| {
        let lock = d.create("WdfWaitLockCreate", &[0]);
        d.wdf("WdfWaitLockAcquire", &[lock, 0]);
        d.wdf("WdfObjectDelete", &[lock])
    });
}

#[test]
fn pool() {
    breaks(Rule::Pool, "executable", |_| {
        nt("ExAllocatePool2", &[0x80, 8, 1])
    });
    breaks(Rule::Pool, "zero", |_| {
        nt("ExAllocatePool2", &[NON_PAGED, 0, 1])
    });
    breaks(Rule::Pool, "past the end of 32 bytes", |d| {
        peek(d.pool(32) + 32)
    });
    breaks(Rule::Pool, "not allocated", |d| free(d.pool(32) + 16));
    breaks(Rule::Pool, "just outside", |d| {
        Some(d.pool(8)).map_or(0, |block| poke(block + 8, 0) + free(block))
    });
    breaks(Rule::Pool, "just outside", |d| {
        Some(d.pool(8)).map_or(0, |block| poke(block - 8, 0) + free(block))
    });
    breaks(Rule::Pool, "already been freed", |d| {
        Some(d.pool(8)).map_or(0, |block| free(block) + free(block))
    });
    breaks(Rule::Pool, "the freed 8 bytes", |d| {
        Some(d.pool(8)).map_or(0, |block| free(block) + peek(block))
    });
    breaks(Rule::Pool, "bug-check callback", |d| {
        let record = d.pool(48);
        nt("KeRegisterBugCheckReasonCallback", &[record, 0, 2]);
        free(record)
    });

    let kernel = started(&[]);
    let _waiter = begin(&kernel, Irql::PASSIVE, |d| {
        d.words[0].set(d.event());
        nt("KeWaitForSingleObject", &[d.words[0].get()])
    });
    let _ = run(&kernel, |d| d.delay(1) + free(d.words[0].get()));
    assert_broke(&kernel, Rule::Pool, "a thread is waiting");
}

#[test]
fn dma() {
    breaks(Rule::Dma, "not inside", |d| {
        d.write(DMA, d.bus_address(d.common_buffer(64, 8)) + 60)
    });
    breaks(Rule::Dma, "not inside", |d| {
        d.write(
            DMA,
            d.wdf(
                "WdfCommonBufferGetAlignedVirtualAddress",
                &[d.common_buffer(64, 8)],
            ),
        )
    });
    breaks(Rule::Dma, "has been freed", |d| {
        let buffer = d.common_buffer(64, 8);
        let address = d.bus_address(buffer);
        d.wdf("WdfObjectDelete", &[buffer]);
        d.write(DMA, address)
    });
    breaks(Rule::Dma, "its hold register", |d| {
        d.write(HOLD, d.bus_address(d.common_buffer(64, 8)))
    });
}

#[test]
fn registers() {
    breaks(Rule::Register, "misaligned", |d| d.write(4, 0));
    breaks(Rule::Register, "outside every live mapping", |d| {
        d.write(BAR_SIZE, 0)
    });
    breaks(Rule::Register, "not in a BAR", |_| {
        nt("MmMapIoSpaceEx", &[0x1000, 8, 0x204])
    });
    breaks(Rule::Register, "no mapping has", |d| {
        nt("MmUnmapIoSpace", &[d.registers.get(), 8])
    });
    breaks(Rule::Register, "memcpy", |d| {
        call(
            cpu::intrinsic("memset").unwrap_or(0),
            &[d.registers.get(), 0, 8],
        )
    });
    breaks(Rule::Register, "not a plain register access", |d| {
        // SAFETY: the host stops the machine.
        unsafe { asm!("lock or dword ptr [{}], 1", in(reg) d.registers.get()) };
        0
    });
    breaks_in(
        "IoCleanup",
        Rule::Register,
        "outside every live mapping",
        |d, _| d.write(SCRATCH, 0),
    );
    breaks(Rule::Device, "the forbidden register", |d| {
        d.write(FORBIDDEN, 0)
    });

    let kernel = started(&[]);
    kernel.pnp(DEVICE, PnpEvent::Sleep).unwrap();
    let _ = run(&kernel, |d| d.write(SCRATCH, 0));
    assert_broke(&kernel, Rule::Register, "out of D0");
}

#[test]
fn interrupts() {
    breaks(Rule::Interrupt, "not its message", |d| {
        d.write(MESSAGE_DATA, 7) + d.write(INTERRUPT, 0)
    });

    let line = SlotConfig {
        msix: false,
        ..SlotConfig::default()
    };
    let kernel = boot_with(Config::default(), line, &[("Isr", |_, _| 1)]);
    kernel.pnp(DEVICE, PnpEvent::Enable).unwrap();
    let _ = run(&kernel, |d| d.write(INTERRUPT, 0));
    assert_broke(&kernel, Rule::Interrupt, "still asserted");
}

#[test]
fn requests() {
    let handler = |words, hook| breaks_in("DeviceControl", Rule::Request, words, hook);
    handler("has been completed", |d, a| {
        d.complete(a[1], 0) + d.complete(a[1], 0)
    });
    handler("never completes", |_, _| 0);
    handler("17 bytes for a buffer of 16", |d, a| d.complete(a[1], 17));
    handler("byte 8 of the output was never written", |d, a| {
        poke(d.output(a[1]), 0) + d.complete(a[1], 16)
    });
    handler("past the end of 16 bytes", |d, a| peek(d.output(a[1]) + 16));
    handler("STATUS_PENDING", |d, a| {
        d.wdf("WdfRequestComplete", &[a[1], 0x103])
    });
    handler("from one queue to another", |d, a| {
        d.wdf("WdfRequestForwardToIoQueue", &[a[1], a[0]])
    });
    handler("the freed 16 bytes of request buffer", |d, a| {
        let buffer = d.output(a[1]);
        d.complete(a[1], 0) + peek(buffer)
    });
    handler("the framework owns it", |d, a| {
        d.wdf("WdfRequestForwardToIoQueue", &[a[1], d.manual_queue.get()]) + d.complete(a[1], 0)
    });
}

#[test]
fn leaks() {
    breaks(Rule::Leak, "24 bytes of pool", |d| d.pool(24));
    breaks(Rule::Leak, "error-log entry", |d| {
        nt("IoAllocateErrorLogEntry", &[d.object.get(), 48])
    });
    breaks(Rule::Leak, "WDFWAITLOCK", |d| {
        d.create("WdfWaitLockCreate", &[0])
    });
    breaks(Rule::Leak, "WDFKEY", |d| {
        d.create(
            "WdfDriverOpenParametersRegistryKey",
            &[d.driver.get(), 1, 0],
        )
    });
    breaks(Rule::Leak, "WDFDEVICE_INIT", |d| {
        d.wdf("WdfPdoInitAllocate", &[d.device.get()])
    });
    breaks(Rule::Leak, "bus interface", |d| {
        nt("InterfaceReference", &[d.device.get()])
    });
    breaks(Rule::Leak, "ETW provider", |d| {
        nt("EtwRegister", &[at(&[0u8; 16]), 0, 0, d.words[0].address()])
    });
    breaks(Rule::Leak, "bug-check callback", |d| {
        nt("KeRegisterBugCheckReasonCallback", &[d.pool(48), 0, 2])
    });
    breaks(Rule::Leak, "a thread's handle", |d| {
        nt(
            "PsCreateSystemThread",
            &[d.words[0].address(), 0, 0, 0, 0, callback("Thread")],
        )
    });
    breaks_in(
        "ReleaseHardware",
        Rule::Leak,
        "BAR 0 + 0x0 of device 0 is still mapped",
        |_, _| 0,
    );
    breaks_in("Added", Rule::Leak, "pool", |d, _| {
        d.pool(8).min(1) * FAILURE
    });
}

#[test]
fn hangs() {
    breaks(Rule::Hang, "still waiting", |d| {
        nt("KeWaitForSingleObject", &[d.event()])
    });
    breaks(Rule::Hang, "spun", |d| {
        while d.words[0].get() == 0 {}
        0
    });
    breaks(Rule::Hang, "without one wait", |d| {
        while peek(d.registers.get()) == 0 {}
        0
    });
    breaks_in("D0Exit", Rule::Hang, "EvtDeviceD0Exit took", |d, _| {
        d.delay(100_000_000) + d.delay(100_000_000)
    });

    let deferred = |words, hook| {
        let kernel = started(&[("Deferred", hook)]);
        let _ = run(&kernel, |d| d.wdf("WdfWorkItemEnqueue", &[d.work_item()]));
        assert_broke(&kernel, Rule::Hang, words);
    };
    deferred("its own end", |d, a| d.wdf("WdfWorkItemFlush", &[a[0]]));
    deferred("never waits", |d, a| d.wdf("WdfWorkItemEnqueue", &[a[0]]));
}

#[test]
fn a_deadlock_of_two_spin_locks() {
    fn in_order<const FIRST: usize>(d: &Driver) -> u64 {
        acquire(d.words[FIRST].address());
        nt("KeStallExecutionProcessor", &[10]);
        acquire(d.words[1 - FIRST].address())
    }
    let kernel = started(&[]);
    let _other = begin(&kernel, Irql::PASSIVE, in_order::<0>);
    let _ = run(&kernel, in_order::<1>);
    assert_broke(&kernel, Rule::Hang, "a spin lock");
}
