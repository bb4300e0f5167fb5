//! The `kmdf` crate under a driver that misuses it in safe code. The host stops on a stale handle,
//! buffer or mapping, so each test also shows that none was used.

use std::time::Duration;

use anyhow::Result;
use mlx4_kernel::{DeviceId, Image, Kernel, PnpEvent, Status};
use mlx4_tests::checkout;

use super::inert_device;

fn started() -> Result<(Kernel, DeviceId)> {
    let image = Image::open(&checkout("target/test-drivers/careless.sys"))?;
    let (kernel, id) = inert_device::machine(&image, 0)?;
    kernel.pnp(id, PnpEvent::Enable)?;
    kernel.advance(Duration::from_secs(5))?;
    Ok((kernel, id))
}

fn printed(kernel: &Kernel) -> Vec<String> {
    let prints = kernel.take_debug_prints().into_iter();
    prints
        .map(|print| print.text.trim_end().to_owned())
        .collect()
}

/// What the driver prints from its device's removal on.
fn removal() -> Result<Vec<String>> {
    let (kernel, id) = started()?;
    drop(kernel.open(id)?);
    printed(&kernel);
    kernel.finish()?;
    Ok(printed(&kernel))
}

#[test]
fn pool_has_the_alignment_of_its_type() -> Result<()> {
    assert_eq!(printed(&started()?.0)[0], "misaligned by 0");
    Ok(())
}

#[test]
fn no_timer_or_work_item_runs_before_its_device_has_a_context() -> Result<()> {
    assert_eq!(
        printed(&started()?.0)[1..],
        ["context built", "work item", "timer"]
    );
    Ok(())
}

#[test]
fn a_removal_waits_for_a_mapping_and_for_a_buffer_that_is_dropped_under_a_lock() -> Result<()> {
    let order = [
        "release hardware",
        "register 0x42424242",
        "removing",
        "buffer Some(0)",
        "cleanup",
    ];
    assert_eq!(removal()?[..5], order);
    Ok(())
}

#[test]
fn objects_that_outlive_their_device_do_nothing() -> Result<()> {
    let refused = "late call: using the device failed: STATUS_INVALID_DEVICE_STATE";
    assert_eq!(
        removal()?[5..],
        ["late request: false", refused, refused, refused]
    );
    Ok(())
}

#[test]
fn a_request_ends_once_and_returns_only_its_own_bytes() -> Result<()> {
    let (kernel, id) = started()?;
    let handle = kernel.open(id)?;
    for (code, status, length) in [
        (0, Status::SUCCESS, 16),
        (4, Status::INTERNAL_ERROR, 0),
        (8, Status::INTERNAL_ERROR, 0),
        (12, Status::CANCELLED, 0),
    ] {
        let completion = handle.ioctl(code, &[], 16)?;
        assert_eq!(
            (completion.status, completion.output),
            (status, vec![0; length]),
            "{code}"
        );
    }
    Ok(kernel.finish()?)
}
