//! What the host does for a driver that keeps the rules.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::device::{DMA, DMA_DATA, INTERRUPT};
use super::driver::{at, nt, peek, poke, with_string};
use super::*;
use crate::{Clock, Fault, RegistryKey, RegistryValue, Status};

fn started_with(config: Config, slot: SlotConfig, hooks: &[(&'static str, Hook)]) -> Kernel {
    let kernel = boot_with(config, slot, hooks);
    kernel.pnp(DEVICE, PnpEvent::Enable).unwrap();
    kernel
}

fn count(d: &Driver, _: [u64; 4]) -> u64 {
    d.words[0].set(d.words[0].get() + 1)
}

#[test]
fn the_isr_runs_where_the_policy_says_unless_the_registry_disagrees() {
    for (msix, registry_affinity, expected) in [
        (true, None, 0x24),
        (false, None, 0x24),
        (true, Some(0x2), 0x2),
    ] {
        let slot = SlotConfig {
            msix,
            registry_affinity,
            ..SlotConfig::default()
        };
        let kernel = started_with(
            Config::default(),
            slot,
            &[("Added", |d, _| d.set_policy(0x24)), ("Dpc", count)],
        );
        for _ in 0..40 {
            run(&kernel, |d| d.write(INTERRUPT, 0)).unwrap();
        }
        assert_eq!(kernel.device_statistics(DEVICE).isr_processors, expected);
        // A shared line also brings one interrupt of another device's.
        assert_eq!(
            run(&kernel, |d| d.words[0].get()).unwrap(),
            40 + u64::from(!msix)
        );
        assert_eq!(kernel.statistics().isr.register_accesses, 1);
    }
}

#[test]
fn a_common_buffer_has_only_the_alignment_asked_for_and_may_be_refused() {
    let kernel = started(&[]);
    let address = run(&kernel, |d| d.bus_address(d.common_buffer(64, 64))).unwrap();
    assert!(address > u32::MAX.into() && address.trailing_zeros() == 6);
    assert_eq!(
        run(&kernel, |d| d.bus_address(d.common_buffer(64, 8192)))
            .unwrap()
            .trailing_zeros(),
        13
    );
    assert_eq!(
        run(&kernel, |d| d.common_buffer(256 * 1024 + 1, 8)).unwrap(),
        0
    );
    let written = run(&kernel, |d| {
        let buffer = d.common_buffer(64, 8);
        d.write(DMA, d.bus_address(buffer) + 56);
        peek(d.wdf("WdfCommonBufferGetAlignedVirtualAddress", &[buffer]) + 56)
    });
    assert_eq!(written.unwrap(), DMA_DATA);
}

#[test]
fn a_seed_decides_the_interleaving() {
    fn thread<const DIGIT: u64>(d: &Driver) -> u64 {
        for _ in 0..4 {
            nt("KeQueryGroupAffinity", &[0]);
            d.words[0].push(DIGIT);
        }
        0
    }
    let order = |seed| {
        let kernel = started_with(
            Config {
                seed,
                ..Config::default()
            },
            SlotConfig::default(),
            &[],
        );
        let _other = begin(&kernel, Irql::PASSIVE, thread::<1>);
        run(&kernel, thread::<2>).unwrap();
        run(&kernel, |d| d.words[0].get()).unwrap()
    };
    assert_eq!(order(7), order(7));
    assert!((0..20).map(order).collect::<BTreeSet<_>>().len() > 5);
}

#[test]
fn a_spin_lock_excludes_other_processors() {
    fn increment(d: &Driver) -> u64 {
        let irql = nt("KeAcquireSpinLockRaiseToDpc", &[d.words[1].address()]);
        let value = d.words[0].get();
        nt("KeStallExecutionProcessor", &[1]);
        d.words[0].set(value + 1);
        nt("KeReleaseSpinLock", &[d.words[1].address(), irql])
    }
    let kernel = started(&[]);
    let threads: Vec<_> = (0..30)
        .map(|_| begin(&kernel, Irql::PASSIVE, increment))
        .collect();
    threads
        .into_iter()
        .for_each(|thread| _ = thread.wait().unwrap());
    assert_eq!(run(&kernel, |d| d.words[0].get()).unwrap(), 30);
}

#[test]
fn advancing_fires_timers_and_delays_end_on_a_clock_tick() {
    let kernel = started(&[("Deferred", count)]);
    run(&kernel, |d| {
        d.wdf("WdfTimerStart", &[d.timer(500), (-1i64).cast_unsigned()])
    })
    .unwrap();
    kernel.advance(Duration::from_secs(3600)).unwrap();
    assert_eq!(run(&kernel, |d| d.words[0].get()).unwrap(), 7200);
    let woke = run(&kernel, |d| {
        d.delay(1) + nt("KeQueryInterruptTimePrecise", &[d.words[1].address()])
    });
    assert!(woke.unwrap() % 156_250 < 10);
}

#[test]
fn a_real_time_clock_runs_by_itself_and_does_not_skip_while_a_reply_is_due() {
    let complete: Hook = |d, _| {
        d.complete(
            d.create("WdfIoQueueRetrieveNextRequest", &[d.manual_queue.get()]),
            0,
        )
    };
    let config = Config {
        clock: Clock::RealTime,
        ..Config::default()
    };
    let kernel = started_with(config, SlotConfig::default(), &[("Deferred", complete)]);
    let handle = kernel.open(DEVICE).unwrap();
    let request = handle.submit(0, &[], 0);
    assert_eq!(request.poll().unwrap(), None);
    run(&kernel, |d| {
        d.wdf(
            "WdfTimerStart",
            &[d.timer(0), (-300_000i64).cast_unsigned()],
        )
    })
    .unwrap();
    assert_eq!(request.wait().unwrap().status, Status::SUCCESS);

    let began = Instant::now();
    kernel.with_device(DEVICE, |_: &mut TestDevice, bus| bus.expect_outside_event());
    run(&kernel, |d| d.delay(100_000_000)).unwrap();
    // It was skipped, since the test has ended, but only after a reply would have been late anyway.
    assert!(began.elapsed() >= Duration::from_millis(200));
    assert!(kernel.now() >= Duration::from_secs(100));
}

#[test]
fn prints_pass_the_default_masks_and_stall_a_serial_line() {
    let config = Config {
        debugger_baud: Some(115_200),
        ..Config::default()
    };
    let kernel = started_with(config, SlotConfig::default(), &[]);
    let before = kernel.now();
    let print = run(&kernel, |_| {
        nt("DbgPrint", &[at(b"hidden\0")]);
        nt("DbgPrintEx", &[80, 1, at(b"hidden\0")]);
        nt(
            "DbgPrintEx",
            &[80, 0, at(b"%%%.*s|%s\0"), 2, at(b"abc"), at(b"%d\0")],
        );
        nt("DbgPrintEx", &[80, 0, at(b"%.*s\0"), 600, at(&[b'x'; 600])])
    });
    print.unwrap();
    let texts: Vec<_> = kernel
        .take_debug_prints()
        .into_iter()
        .map(|print| print.text)
        .collect();
    assert_eq!(texts, ["%ab|%d".to_owned(), "x".repeat(511)]);
    // 517 bytes of 10 bits at 115,200 baud.
    assert_eq!((kernel.now() - before).as_millis(), 44);
}

#[test]
fn the_registry_ignores_case_and_reports_a_short_buffer() {
    fn query<const LENGTH: u64>(d: &Driver) -> u64 {
        let key = d.create(
            "WdfDriverOpenParametersRegistryKey",
            &[d.driver.get(), 1, 0],
        );
        let value = d.words[0].address();
        let status = with_string("NAME", |name| {
            d.wdf("WdfRegistryQueryValue", &[key, name, LENGTH, value, 0, 0])
        });
        d.wdf("WdfRegistryClose", &[key]);
        status + d.words[0].get()
    }
    let kernel = started(&[]);
    assert_eq!(
        run(&kernel, query::<8>).unwrap(),
        Status::OBJECT_NAME_NOT_FOUND.0.into()
    );
    kernel.set_registry(
        RegistryKey::Parameters,
        "Name",
        Some(RegistryValue::qword(42)),
    );
    assert_eq!(
        run(&kernel, query::<4>).unwrap(),
        Status::BUFFER_OVERFLOW.0.into()
    );
    assert_eq!(run(&kernel, query::<8>).unwrap(), 42);
}

#[test]
fn a_buffered_request_carries_bytes_both_ways_and_can_be_cancelled() {
    let add_one: Hook = |d, a| poke(d.output(a[1]), peek(d.output(a[1])) + 1) + d.complete(a[1], 8);
    let handle = started(&[("DeviceControl", add_one)]).open(DEVICE).unwrap();
    assert_eq!(
        handle.ioctl(0, &41u64.to_le_bytes(), 16).unwrap().output,
        42u64.to_le_bytes()
    );

    let handle = started(&[]).open(DEVICE).unwrap();
    let [first, second] = [(); 2].map(|()| handle.submit(0, &[], 0));
    assert_eq!(first.poll().unwrap(), None);
    first.cancel().unwrap();
    assert_eq!(first.wait().unwrap().status, Status::CANCELLED);
    assert_eq!(second.poll().unwrap(), None);
}

#[test]
fn a_fault_strikes_the_nth_call_once() {
    let kernel = started(&[]);
    let three =
        |d: &Driver| (0..3).fold(0, |digits, _| 10 * digits + 1 + u64::from(d.pool(8) == 0));
    kernel.inject(Fault::Allocation(2));
    assert_eq!(run(&kernel, three).unwrap(), 121);
    kernel.inject(Fault::Function("MmMapIoSpaceEx", 1));
    kernel.inject(Fault::Call(3));
    assert_eq!(run(&kernel, three).unwrap(), 112);
    assert_eq!(kernel.clear_faults(), ["ExAllocatePool2"; 2]);
    assert_eq!(run(&kernel, three).unwrap(), 111);
}

#[test]
fn a_high_resolution_timer_does_not_wait_for_the_clock_tick() {
    let kernel = started(&[("Deferred", |d, _| d.words[0].push(1))]);
    run(&kernel, |d| {
        let config = [40, super::driver::callback("Deferred"), 0, 0, 1];
        let attributes = d.attributes(d.device.get());
        for timer in [
            d.timer(0),
            d.create("WdfTimerCreate", &[at(&config), at(&attributes)]),
        ] {
            d.wdf("WdfTimerStart", &[timer, 30_000u64.wrapping_neg()]);
        }
        0
    })
    .unwrap();
    let fired = [2, 3, 16].map(|ms| {
        kernel.advance(Duration::from_millis(ms)).unwrap();
        run(&kernel, |d| d.words[0].get()).unwrap()
    });
    assert_eq!(fired, [0, 1, 11]);
}
