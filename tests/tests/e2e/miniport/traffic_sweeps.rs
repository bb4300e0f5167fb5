//! Every kernel call and firmware command failed in turn, with the miniport loaded and traffic
//! flowing. The kernel host stops the machine for a leak, and for a list completed twice or never.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use mlx4_card::{CommandFault, Effect, Trigger};
use mlx4_kernel::{DeviceId, DeviceState, Error, Fault, PnpEvent};
use mlx4sim::Machine;
use mlx4sim::ipoib_peer::Peer;

use super::connected;

/// Longer than a command's timeout and the restart after it.
const RECOVERY_TIME: Duration = Duration::from_secs(200);

/// With no time to settle, each call returns in the middle of whatever else is going on.
fn busy_machine(seed: u64) -> (Machine, Peer) {
    let builder = Machine::builder().seed(seed);
    let (machine, _, peer) =
        connected(builder.kernel(|kernel| kernel.settling_time = Duration::ZERO));
    (machine, peer)
}

/// Keeps traffic flowing until `done`. The steps start short, where the races are, and grow.
fn load_until(machine: &Machine, peer: &mut Peer, done: impl Fn() -> bool) -> Result<()> {
    let deadline = machine.kernel().now() + RECOVERY_TIME;
    let mut step = Duration::from_micros(5);
    while !done() {
        ensure!(
            machine.kernel().now() < deadline,
            "still waiting after {RECOVERY_TIME:?}"
        );
        peer.load()?;
        machine.kernel().run_until(step, &done)?;
        step = (2 * step).min(Duration::from_secs(5));
    }
    Ok(())
}

/// A refusal is no error here: a fault may well cause one.
fn transition(machine: &Machine, peer: &mut Peer, id: DeviceId, event: PnpEvent) -> Result<()> {
    peer.load()?;
    let pending = machine.kernel().begin_pnp(id, event);
    load_until(machine, peer, || pending.is_done())?;
    match pending.wait() {
        Err(Error::Refused { .. }) => Ok(()),
        outcome => Ok(outcome?),
    }
}

/// Disables a device and enables it again, and gives the miniport time for its joins.
fn cycle(machine: &Machine, peer: &mut Peer, id: DeviceId) -> Result<()> {
    transition(machine, peer, id, PnpEvent::Disable)?;
    transition(machine, peer, id, PnpEvent::Enable)?;
    peer.run(Duration::from_millis(300))
}

/// Enables what has failed, as a user would. Traffic must then flow again.
fn recover(machine: &Machine, peer: &mut Peer) -> Result<()> {
    let (adapter, kernel) = (machine.adapter(0), machine.kernel());
    for id in [adapter.id(), adapter.nic(1).id()] {
        load_until(machine, peer, || {
            kernel.device_state(id) != DeviceState::Changing
        })?;
        if kernel.device_state(id) != DeviceState::Started {
            kernel.pnp(id, PnpEvent::Enable)?;
        }
    }
    peer.connect()?;
    peer.check_echoes()
}

fn miniport(machine: &Machine) -> DeviceId {
    machine.adapter(0).nic(1).id()
}

/// `Fault::Call` counts allocations too.
#[test]
fn every_fallible_call_of_the_miniports_stop_and_start() -> Result<()> {
    let (machine, mut peer) = busy_machine(1);
    for nth in 1.. {
        machine.kernel().inject(Fault::Call(nth));
        cycle(&machine, &mut peer, miniport(&machine)).with_context(|| format!("call {nth}"))?;
        let Some(function) = machine.kernel().clear_faults().pop() else {
            assert!(nth > 20, "only {nth} calls were failed");
            break;
        };
        recover(&machine, &mut peer).with_context(|| format!("after call {nth}, {function}"))?;
    }
    Ok(machine.finish()?)
}

#[test]
fn every_fallible_call_of_the_bus_drivers_stop() -> Result<()> {
    for nth in 1.. {
        let (machine, mut peer) = busy_machine(nth);
        machine.kernel().inject(Fault::Call(nth));
        transition(
            &machine,
            &mut peer,
            machine.adapter(0).id(),
            PnpEvent::Disable,
        )
        .with_context(|| format!("call {nth}"))?;
        let function = machine.kernel().clear_faults().pop();
        machine
            .finish()
            .with_context(|| format!("after call {nth}, {function:?}"))?;
        if function.is_none() {
            assert!(nth > 1, "no call was failed");
            break;
        }
    }
    Ok(())
}

/// Gives `effect` to each command of `action` in turn.
fn sweep_commands(effect: Effect, action: fn(&Machine, &mut Peer) -> Result<()>) -> Result<()> {
    for nth in 1.. {
        let (machine, mut peer) = busy_machine(nth);
        let adapter = machine.adapter(0);
        let commands = || adapter.with_card(|card, _| card.statistics().commands);
        let before = commands();
        adapter.add_fault(CommandFault {
            trigger: Trigger::Nth(nth),
            effect,
        });
        let case = format!("{effect:?} at command {nth}");
        action(&machine, &mut peer).context(case.clone())?;
        if commands() - before < nth {
            assert!(nth > 10, "there were only {nth} commands");
            break;
        }
        if effect != Effect::Vanish {
            recover(&machine, &mut peer)
                .with_context(|| format!("{case}:\n{}", machine.take_debug_text()))?;
        }
        machine.finish().context(case)?;
    }
    Ok(())
}

fn cycle_miniport(machine: &Machine, peer: &mut Peer) -> Result<()> {
    cycle(machine, peer, miniport(machine))
}

fn stop_bus_driver(machine: &Machine, peer: &mut Peer) -> Result<()> {
    transition(machine, peer, machine.adapter(0).id(), PnpEvent::Disable)
}

#[test]
fn every_command_of_the_miniports_stop_and_start_fails() -> Result<()> {
    sweep_commands(Effect::Status(3), cycle_miniport)
}

#[test]
fn every_command_of_the_miniports_stop_and_start_hangs() -> Result<()> {
    sweep_commands(Effect::Hang, cycle_miniport)
}

#[test]
fn the_card_vanishes_at_every_command_of_the_miniports_stop_and_start() -> Result<()> {
    sweep_commands(Effect::Vanish, cycle_miniport)
}

#[test]
fn every_command_of_the_bus_drivers_stop_goes_wrong() -> Result<()> {
    [Effect::Status(3), Effect::Hang, Effect::Vanish]
        .into_iter()
        .try_for_each(|effect| sweep_commands(effect, stop_bus_driver))
}
