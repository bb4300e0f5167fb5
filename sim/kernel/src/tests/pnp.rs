//! The order of callbacks. The expected sequences are those of Microsoft's "PnP and Power
//! Management Callback Sequences", and for failures those of the framework's state machines.

use std::time::Duration;

use super::driver::FAILURE;
use super::*;
use crate::{DeviceState, PowerEvent, Rule, Status};

const UP: &str = "D0Entry D0EntryPostInterruptsEnabled";
const DOWN: &str = "SelfManagedIoSuspend D0ExitPreInterruptsDisabled D0Exit";
const GONE: &str = "SelfManagedIoFlush SelfManagedIoCleanup";

fn callbacks(kernel: &Kernel) -> String {
    kernel
        .take_callbacks(DEVICE)
        .join(" ")
        .replace("EvtDevice", "")
        .replace("EvtDriver", "")
}

#[test]
fn each_transition_calls_back_in_the_documented_order() {
    let start = format!("DeviceAdd PrepareHardware {UP} SelfManagedIoInit");
    let surprise = format!("SurpriseRemoval {DOWN} ReleaseHardware {GONE}");
    let kernel = boot(&[]);
    for (event, expected) in [
        (PnpEvent::Enable, start.clone()),
        (PnpEvent::CancelledRemove, "QueryRemove".into()),
        (PnpEvent::CancelledStop, "QueryStop".into()),
        (PnpEvent::Sleep, DOWN.into()),
        (PnpEvent::Wake, format!("{UP} SelfManagedIoRestart")),
        (
            PnpEvent::Rebalance,
            format!("QueryStop {DOWN} ReleaseHardware PrepareHardware {UP} SelfManagedIoRestart"),
        ),
        (
            PnpEvent::Disable,
            format!("QueryRemove {DOWN} ReleaseHardware {GONE}"),
        ),
        (PnpEvent::Enable, start.clone()),
        (PnpEvent::SurpriseRemove, surprise.clone()),
        (PnpEvent::Enable, start.clone()),
        (
            PnpEvent::FailedRestart,
            format!("QueryStop {DOWN} ReleaseHardware SurpriseRemoval {GONE}"),
        ),
        (PnpEvent::Enable, start.clone()),
        (PnpEvent::Unplug, surprise),
        (PnpEvent::Enable, start),
        (PnpEvent::Sleep, DOWN.into()),
        (
            PnpEvent::Unplug,
            format!("SurpriseRemoval ReleaseHardware {GONE}"),
        ),
    ] {
        kernel.pnp(DEVICE, event).unwrap();
        assert_eq!(callbacks(&kernel), expected, "{event:?}");
    }
    assert!(!kernel.is_loaded());
    assert_eq!(kernel.statistics().loads, 5);
}

#[test]
fn a_failed_start_unwinds_only_what_succeeded() {
    let exit = "D0ExitPreInterruptsDisabled D0Exit ReleaseHardware";
    for (failing, expected) in [
        ("Added", String::new()),
        ("PrepareHardware", " PrepareHardware ReleaseHardware".into()),
        ("D0Entry", " PrepareHardware D0Entry ReleaseHardware".into()),
        (
            "PostInterruptsEnabled",
            format!(" PrepareHardware {UP} {exit}"),
        ),
        (
            "IoInit",
            format!(" PrepareHardware {UP} SelfManagedIoInit {exit} {GONE}"),
        ),
    ] {
        let kernel = boot(&[(failing, |_, _| FAILURE)]);
        // The framework has a device that fails to power up enumerated again, five times.
        let (failure, tries) = match failing {
            "Added" | "PrepareHardware" => (Status::UNSUCCESSFUL, 1),
            _ => (Status::DEVICE_POWER_FAILURE, 6),
        };
        let status = kernel.pnp(DEVICE, PnpEvent::Enable).unwrap_err().status();
        assert_eq!(status, Some(failure), "{failing}");
        kernel.advance(Duration::from_secs(1)).unwrap();
        assert_eq!(
            callbacks(&kernel),
            vec![format!("DeviceAdd{expected}"); tries].join(" ")
        );
        assert_eq!(kernel.device_state(DEVICE), DeviceState::Failed(failure));
        assert!(!kernel.is_loaded());
    }
}

#[test]
fn power_callbacks_learn_the_state() {
    let record: Hook = |d, a| d.words[0].push(a[1]);
    let kernel = started(&[("D0Entry", record), ("D0Exit", record)]);
    for event in [PowerEvent::Sleep, PowerEvent::Wake, PowerEvent::Shutdown] {
        kernel.power(event).unwrap();
    }
    // WdfPowerDeviceD3 is 4, and WdfPowerDeviceD3Final is 5.
    assert_eq!(run(&kernel, |d| d.words[0].get()).unwrap(), 5445);
}

#[test]
fn a_rebalance_moves_the_bar() {
    let kernel = started(&[]);
    let bar = || kernel.with_device(DEVICE, |device: &mut TestDevice, _| device.bar());
    let before = bar();
    kernel.pnp(DEVICE, PnpEvent::Rebalance).unwrap();
    assert!(before > u32::MAX.into() && bar() > u32::MAX.into() && bar() != before);
}

#[test]
fn an_open_handle_vetoes_a_removal_and_delays_a_surprise_one() {
    let kernel = started(&[]);
    let handle = kernel.open(DEVICE).unwrap();
    assert_eq!(
        kernel.pnp(DEVICE, PnpEvent::Disable).unwrap_err().status(),
        Some(Status::DEVICE_BUSY)
    );
    kernel.pnp(DEVICE, PnpEvent::SurpriseRemove).unwrap();
    kernel.advance(Duration::from_secs(3600)).unwrap();
    assert_eq!(kernel.device_state(DEVICE), DeviceState::AwaitingHandles);
    assert!(kernel.open(DEVICE).is_err());
    drop(handle);
    assert_eq!(kernel.device_state(DEVICE), DeviceState::Disabled);

    kernel.pnp(DEVICE, PnpEvent::Enable).unwrap();
    let handle = kernel.open(DEVICE).unwrap();
    handle.close_on_removal();
    let pending = handle.submit(0, &[], 0);
    assert_eq!(pending.poll().unwrap(), None);
    kernel.pnp(DEVICE, PnpEvent::Disable).unwrap();
    assert_eq!(pending.wait().unwrap().status, Status::CANCELLED);
}

#[test]
fn a_failed_device_restarts_five_times_a_minute() {
    let kernel = started(&[]);
    let fail = || {
        run(&kernel, |d| {
            d.wdf("WdfDeviceSetFailed", &[d.device.get(), 1])
        })
        .unwrap();
        kernel.advance(Duration::from_secs(1)).unwrap();
        kernel.device_state(DEVICE)
    };
    assert_eq!([(); 5].map(|()| fail()), [DeviceState::Started; 5]);
    kernel.advance(Duration::from_secs(60)).unwrap();
    assert_eq!([(); 5].map(|()| fail()), [DeviceState::Started; 5]);
    assert!(matches!(fail(), DeviceState::Failed(_)));
    assert_eq!(kernel.device_statistics(DEVICE).restarts, 10);
}

#[test]
fn children_are_cleaned_up_first_and_destroyed_after_every_cleanup() {
    let kernel = started(&[
        ("Cleanup", |d, a| {
            d.words[0].push(if a[0] == d.words[1].get() { 2 } else { 1 })
        }),
        ("Destroy", |d, a| {
            d.words[0].push(if a[0] == d.words[1].get() { 4 } else { 3 })
        }),
    ]);
    let order = run(&kernel, |d| {
        d.words[1].set(d.work_item());
        d.create(
            "WdfWaitLockCreate",
            &[driver::at(&d.attributes(d.words[1].get()))],
        );
        d.wdf("WdfObjectDelete", &[d.words[1].get()]);
        d.words[0].get()
    });
    assert_eq!(order.unwrap(), 1234);
}

#[test]
fn a_driver_can_forbid_the_restart_after_a_failed_start() {
    let kernel = boot(&[("D0Entry", |d, a| {
        d.wdf("WdfDeviceSetFailed", &[a[0], 2]);
        FAILURE
    })]);
    kernel.pnp(DEVICE, PnpEvent::Enable).unwrap_err();
    kernel.advance(Duration::from_secs(1)).unwrap();
    assert_eq!(
        callbacks(&kernel),
        "DeviceAdd PrepareHardware D0Entry ReleaseHardware"
    );
}

#[test]
fn a_parent_is_destroyed_after_the_objects_that_belong_to_its_driver() {
    let kernel = started(&[("Destroy", |d, _| {
        d.wdf("WdfObjectDelete", &[d.words[0].get()])
    })]);
    run(&kernel, |d| {
        d.words[0].set(d.create("WdfWaitLockCreate", &[0]));
        let init = d.wdf("WdfPdoInitAllocate", &[d.device.get()]);
        driver::with_string("child", |id| d.wdf("WdfPdoInitAssignDeviceID", &[init, id]));
        let child = d.create("WdfDeviceCreate", &[driver::at_mut(&mut [init]), 0]);
        d.wdf("WdfFdoAddStaticChild", &[d.device.get(), child])
    })
    .unwrap();
    kernel.finish().unwrap_err();
    let violation = kernel.violation().unwrap();
    assert_eq!(
        (violation.rule, violation.context),
        (Rule::Handle, Some("EvtDestroyCallback"))
    );
}

#[test]
fn a_request_without_a_file_object_needs_a_driver_that_expects_one() {
    let kernel = started(&[("DeviceControl", |d, a| {
        d.wdf("WdfRequestGetFileObject", &[a[1]])
    })]);
    let sender = kernel.open_without_file(DEVICE).unwrap();
    sender.ioctl(0, &[], 0).unwrap_err();
    assert_eq!(kernel.violation().unwrap().rule, Rule::BugCheck);
}
