//! The packaged sample driver, installed as its INF says and run on the ports' child devices.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use mlx4_card::{Counter, Event};
use mlx4_kernel::{DeviceId, DeviceState, Fault, Image, PnpEvent, PowerEvent};
use mlx4_tests::{LID, checkout};
use mlx4sim::Machine;

/// A machine that has yet to start, and the children of its two ports.
fn installed() -> Result<(Machine, [DeviceId; 2])> {
    let folder = checkout("target/package/samples");
    let inf = fs::read_to_string(folder.join("mlx4_sample.inf"))?;
    let field = |key: &str, index| {
        let value = inf.lines().find_map(|line| line.strip_prefix(key));
        let field = value.and_then(|value| value.split(['=', ',']).nth(index));
        field
            .map(str::trim)
            .with_context(|| format!("the INF lacks {key}"))
    };
    let image = Image::open(&folder.join(field("ServiceBinary", 1)?.trim_start_matches(r"%13%\")))?;
    let hardware_id = field("%Port%", 2)?;
    let machine = Machine::builder().build()?;
    let kernel = machine.kernel();
    kernel.install(field("AddService", 1)?, hardware_id, &image)?;
    let child = |port| {
        kernel
            .child_device(machine.adapter(0).id(), hardware_id, port)
            .unwrap()
    };
    let children = ["1", "2"].map(child);
    Ok((machine, children))
}

/// The sample's different lines since the last call.
fn printed(machine: &Machine) -> Result<Vec<String>> {
    machine.kernel().advance(Duration::from_secs(1))?;
    let text = machine.take_debug_text();
    let lines = text
        .lines()
        .filter_map(|line| line.strip_prefix("mlx4_sample: "));
    let mut lines: Vec<String> = lines.map(str::to_owned).collect();
    lines.dedup();
    Ok(lines)
}

#[test]
fn the_sample_reads_the_counters_of_a_port_that_becomes_active() -> Result<()> {
    let (machine, children) = installed()?;
    let (kernel, adapter) = (machine.kernel(), machine.adapter(0));
    adapter.enable()?;
    assert_eq!(
        children.map(|id| kernel.device_state(id)),
        [DeviceState::Started; 2]
    );
    assert_eq!(printed(&machine)?, [""; 0]);

    adapter.inject(Event::Count {
        port: 2,
        counter: Counter::SymbolErrors,
        amount: 7,
    });
    adapter.activate(2, LID)?;
    assert_eq!(printed(&machine)?, ["port 2 has 7 symbol errors"]);

    kernel.pnp(children[1], PnpEvent::Disable)?;
    kernel.pnp(children[1], PnpEvent::Enable)?;
    assert_eq!(printed(&machine)?, ["port 2 has 7 symbol errors"]);
    machine.finish()?;
    assert!(!kernel.is_loaded());
    Ok(())
}

#[test]
fn the_sample_follows_its_adapter_through_every_transition() -> Result<()> {
    use PnpEvent::*;
    let (machine, children) = installed()?;
    let (kernel, adapter) = (machine.kernel(), machine.adapter(0));
    adapter.enable()?;
    for (down, state, up) in [
        (Sleep, DeviceState::Asleep, Wake),
        (Rebalance, DeviceState::Started, Enable),
        (Disable, DeviceState::Disabled, Enable),
        (SurpriseRemove, DeviceState::Disabled, Enable),
        (FailedRestart, DeviceState::Disabled, Enable),
        (Unplug, DeviceState::Disabled, Enable),
    ] {
        adapter.pnp(down)?;
        assert_eq!(
            children.map(|id| kernel.device_state(id)),
            [state; 2],
            "{down:?}"
        );
        adapter.pnp(up)?;
        adapter.activate(1, LID)?;
        assert_eq!(
            printed(&machine)?,
            ["port 1 has 0 symbol errors"],
            "{down:?}"
        );
    }
    kernel.power(PowerEvent::Shutdown)?;
    Ok(machine.finish()?)
}

#[test]
fn the_sample_survives_the_failure_of_each_call_of_its_start() -> Result<()> {
    let (machine, children) = installed()?;
    let kernel = machine.kernel();
    machine.adapter(0).enable()?;
    kernel.pnp(children[1], PnpEvent::Disable)?;
    let mut refusals = 0;
    for call in 1.. {
        kernel.pnp(children[0], PnpEvent::Disable)?;
        kernel.inject(Fault::Call(call));
        let outcome = kernel.pnp(children[0], PnpEvent::Enable);
        if kernel.clear_faults().is_empty() {
            outcome?;
            break;
        }
        refusals += u32::from(outcome.is_err_and(|error| error.status().is_some()));
    }
    // Binding, the driver, the device and the query, at the least.
    assert!(refusals >= 4, "{refusals}");
    Ok(machine.finish()?)
}
