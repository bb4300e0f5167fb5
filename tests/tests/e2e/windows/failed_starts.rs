//! Starts that fail, and requests that are not a program's, as the real framework treats them.

use std::time::Duration;

use anyhow::Result;
use mlx4_abi::ioctl::status::GetStatus;
use mlx4_abi::ioctl::{Error, Request};
use mlx4_card::{CommandFault, Effect, Trigger};
use mlx4_kernel::{DeviceState, Fault, PnpEvent, PowerEvent, Status};
use mlx4sim::{Machine, built_driver};

use super::inert_device::{self, Inert};

const MINUTE: Duration = Duration::from_secs(60);

#[test]
fn a_card_that_fails_its_first_start_is_not_tried_again() -> Result<()> {
    let machine = Machine::builder().build()?;
    let (kernel, adapter) = (machine.kernel(), machine.adapter(0));
    kernel.inject(Fault::Function("AllocateCommonBuffer", 1));
    assert_eq!(
        adapter.enable().unwrap_err().status(),
        Some(Status::DEVICE_POWER_FAILURE)
    );
    kernel.advance(MINUTE)?;
    assert_eq!(
        adapter.state(),
        DeviceState::Failed(Status::DEVICE_POWER_FAILURE)
    );
    assert_eq!(kernel.device_statistics(adapter.id()).restarts, 0);
    Ok(machine.finish()?)
}

#[test]
fn a_card_that_fails_to_resume_is_enumerated_again() -> Result<()> {
    let machine = Machine::builder().start()?;
    let (kernel, adapter) = (machine.kernel(), machine.adapter(0));
    kernel.power(PowerEvent::Sleep)?;
    adapter.add_fault(CommandFault {
        trigger: Trigger::Nth(1),
        effect: Effect::Status(3),
    });
    let failure = kernel.power(PowerEvent::Wake).unwrap_err();
    assert_eq!(failure.status(), Some(Status::DEVICE_POWER_FAILURE));
    kernel.advance(MINUTE)?;
    assert_eq!(adapter.state(), DeviceState::Started);
    assert_eq!(kernel.device_statistics(adapter.id()).restarts, 1);
    Ok(machine.finish()?)
}

#[test]
fn a_device_that_is_not_in_the_inf_is_left_alone() -> Result<()> {
    // A ConnectX EN, and a virtual function of a ConnectX-3.
    for device_id in [0x6368, 0x1004] {
        let (kernel, id) = inert_device::machine(&built_driver()?, device_id)?;
        let failure = kernel.pnp(id, PnpEvent::Enable).unwrap_err();
        assert_eq!(failure.status(), Some(Status::NOT_SUPPORTED));
        kernel.advance(MINUTE)?;
        assert_eq!(kernel.device_statistics(id).restarts, 0);
        assert_eq!(
            kernel.with_device(id, |device: &mut Inert, _| device.writes),
            0
        );
        assert!(kernel.take_event_log()[0].strings[0].contains("PCI IDs in the INF's list"));
        kernel.finish()?;
    }
    Ok(())
}

#[test]
fn a_request_without_a_file_object_is_refused() -> Result<()> {
    let machine = Machine::builder().start()?;
    let sender = machine
        .kernel()
        .open_without_file(machine.adapter(0).id())?;
    let completion = sender.ioctl(GetStatus::CODE, &[0; 64], 4096)?;
    assert_eq!(completion.status, Status(Error::UNKNOWN_CODE.0));
    Ok(machine.finish()?)
}
