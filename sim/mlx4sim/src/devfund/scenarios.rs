//! The PnP and power scenarios. Each acts on adapter 0, under load.

use anyhow::{Result, ensure};
use mlx4_kernel::{DeviceState, PnpEvent, PowerEvent, Status};

use super::{Options, Rig};

/// Repeats `cycle`, after which every adapter must work again.
fn cycles(
    rig: &mut Rig,
    options: &Options,
    cycle: impl Fn(&mut Rig) -> Result<()>,
) -> Result<String> {
    for _ in 0..options.cycles {
        cycle(rig)?;
        rig.revive()?;
    }
    Ok(format!("{} cycles", options.cycles))
}

fn disable(rig: &mut Rig, number: usize) -> Result<()> {
    rig.pnp(number, PnpEvent::Disable)?;
    rig.expect(number, DeviceState::Disabled)?;
    rig.check_nothing_waits(number)
}

pub fn disable_enable(rig: &mut Rig, options: &Options) -> Result<String> {
    cycles(rig, options, |rig| {
        disable(rig, 0)?;
        rig.check_works(1)
    })
}

pub fn remove(rig: &mut Rig, options: &Options) -> Result<String> {
    cycles(rig, options, |rig| {
        // A program that does not listen for the removal vetoes it.
        let stubborn = rig.adapter(0).open()?;
        let veto = rig
            .adapter(0)
            .pnp(PnpEvent::Disable)
            .err()
            .and_then(|error| error.status());
        ensure!(
            veto == Some(Status::DEVICE_BUSY),
            "an open handle did not veto the removal"
        );
        rig.revive()?;
        drop(stubborn);
        disable(rig, 0)
    })
}

pub fn cancel_remove(rig: &mut Rig, options: &Options) -> Result<String> {
    cycles(rig, options, |rig| {
        rig.pnp(0, PnpEvent::CancelledRemove)?;
        rig.expect(0, DeviceState::Started)
    })
}

pub fn cancel_stop(rig: &mut Rig, options: &Options) -> Result<String> {
    cycles(rig, options, |rig| {
        rig.pnp(0, PnpEvent::CancelledStop)?;
        rig.check_works(0)
    })
}

pub fn rebalance(rig: &mut Rig, options: &Options) -> Result<String> {
    cycles(rig, options, |rig| {
        rig.pnp(0, PnpEvent::Rebalance)?;
        rig.expect(0, DeviceState::Started)?;
        rig.check_works(1)
    })
}

/// A removal that cannot be vetoed, with a handle that stays open for a while.
fn forced_removal(rig: &mut Rig, event: PnpEvent) -> Result<()> {
    let stubborn = rig.adapter(0).open()?;
    rig.pnp(0, event)?;
    rig.check_nothing_waits(0)?;
    rig.expect(0, DeviceState::AwaitingHandles)?;
    drop(stubborn);
    rig.load_until(|machine| {
        matches!(
            machine.adapter(0).state(),
            DeviceState::Disabled | DeviceState::Failed(_)
        )
    })?;
    rig.check_slots()
}

pub fn failed_restart(rig: &mut Rig, options: &Options) -> Result<String> {
    cycles(rig, options, |rig| {
        forced_removal(rig, PnpEvent::FailedRestart)
    })
}

pub fn surprise_remove(rig: &mut Rig, options: &Options) -> Result<String> {
    cycles(rig, options, |rig| {
        forced_removal(rig, PnpEvent::SurpriseRemove)?;
        let released = rig
            .adapter(0)
            .with_card(|card, _| !card.is_running() && !card.is_owned());
        ensure!(
            released,
            "the card still answers, and was left running or owned"
        );
        rig.check_works(1)
    })
}

pub fn unplug(rig: &mut Rig, options: &Options) -> Result<String> {
    cycles(rig, options, |rig| forced_removal(rig, PnpEvent::Unplug))
}

fn power_down(rig: &mut Rig, event: PowerEvent) -> Result<()> {
    rig.power(event)?;
    (0..rig.machine().adapters().len()).try_for_each(|number| {
        rig.expect(number, DeviceState::Asleep)?;
        rig.check_nothing_waits(number)
    })
}

fn nap(rig: &mut Rig, event: PowerEvent) -> Result<()> {
    power_down(rig, event)?;
    rig.power(PowerEvent::Wake)?;
    rig.expect(0, DeviceState::Started)
}

pub fn sleep(rig: &mut Rig, options: &Options) -> Result<String> {
    cycles(rig, options, |rig| nap(rig, PowerEvent::Sleep))
}

pub fn hibernate(rig: &mut Rig, options: &Options) -> Result<String> {
    cycles(rig, options, |rig| nap(rig, PowerEvent::Hibernate))
}

pub fn sleep_and_pnp(rig: &mut Rig, options: &Options) -> Result<String> {
    cycles(rig, options, |rig| {
        nap(rig, PowerEvent::Sleep)?;
        disable(rig, 0)?;
        rig.revive()?;
        // The card is taken out while the machine sleeps.
        power_down(rig, PowerEvent::Sleep)?;
        rig.pnp(0, PnpEvent::Unplug)?;
        rig.power(PowerEvent::Wake)
    })
}

pub fn shutdown(rig: &mut Rig, options: &Options) -> Result<String> {
    cycles(rig, options, |rig| {
        power_down(rig, PowerEvent::Shutdown)?;
        // Windows would stop here. Removing the devices as well shows that nothing has leaked.
        for number in 0..2 {
            rig.pnp(number, PnpEvent::SurpriseRemove)?;
        }
        ensure!(!rig.kernel().is_loaded(), "the driver did not unload");
        Ok(())
    })
}

pub fn reinstall(rig: &mut Rig, options: &Options) -> Result<String> {
    cycles(rig, options, |rig| {
        disable(rig, 1)?;
        disable(rig, 0)?;
        ensure!(!rig.kernel().is_loaded(), "the driver did not unload");
        Ok(())
    })
}
