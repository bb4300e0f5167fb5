//! `mlx4sim run`.

mod card;
mod environment;
mod options;
mod outputs;
mod processes;
mod tap;
mod topology;

use std::{io, sync::Arc};

use anyhow::{Context, Result};
use mlx4_fabric::Tools;
use mlx4_kernel::{DeviceState, Error, PowerEvent};
use mlx4sim::{Machine, Network, Server};

pub use options::Options;

use crate::{RULE_BROKEN, control, note};
use environment::Environment;
use outputs::Outputs;
use processes::Supervisor;
use tap::Taps;

/// What a shell exits with.
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// Returns the exit status. An error is one of the options or of this computer, never of the driver.
pub fn run(options: &Options) -> Result<u8> {
    let supervisor = Supervisor::new()?;
    let layout = options.layout()?;
    let machine = options.boot(&layout)?;
    let tools = Tools::find_near(options.driver.path().as_deref());
    let network = Network::with_tools(&machine, &layout.fabric, &layout.names(), tools)?
        .mad_timeout(options.mad_timeout());
    let mut taps = Taps::open(options.tap.as_deref(), machine.adapters().len())?;
    let outputs = Arc::new(Outputs::open(options, &machine)?);

    let status = match start(&machine) {
        Ok(()) => (taps.connect(&machine))
            .and_then(|()| run_command(options, &machine, &network, &outputs, &supervisor)),
        Err(_) => Ok(RULE_BROKEN),
    };
    drop(taps);
    drop(network);
    let finished = drain(&machine).and_then(|()| machine.finish());
    let flushed = outputs.flush();
    if let Err(error) = finished {
        note(error);
        return Ok(RULE_BROKEN);
    }
    flushed.and(status)
}

/// Fails only if the machine stops.
fn start(machine: &Machine) -> Result<(), Error> {
    for (number, adapter) in machine.adapters().iter().enumerate() {
        match adapter.enable() {
            Ok(()) => {}
            Err(stopped @ Error::Stopped(_)) => return Err(stopped),
            Err(error) => note(format_args!("adapter {number} did not start: {error}")),
        }
    }
    machine
        .adapters()
        .first()
        .map_or(Ok(()), |first| first.settle())
}

fn run_command(
    options: &Options,
    machine: &Machine,
    network: &Network,
    outputs: &Arc<Outputs>,
    supervisor: &Supervisor,
) -> Result<u8> {
    let Some((program, arguments)) = options.command.split_first() else {
        return Ok(0);
    };
    let environment = Environment::prepare(network).context("preparing for the command")?;
    let (machine_for_control, fabric) = (machine.clone(), network.fabric().clone());
    let to_flush = outputs.clone();
    let _control = Server::start(&environment.control_socket(), move |stream| {
        control::serve(&machine_for_control, &fabric, stream, || {
            drop(to_flush.flush())
        });
    })?;

    let mut command = environment.command(program);
    let keep_going = || {
        let _ = outputs.flush();
        machine.kernel().violation().is_none()
    };
    supervisor
        .run(command.args(arguments), keep_going)
        .or_else(|error| {
            note(format_args!("cannot run {}: {error}", program.display()));
            Ok(match error.kind() {
                io::ErrorKind::NotFound => NOT_FOUND,
                _ => NOT_EXECUTABLE,
            })
        })
}

fn drain(machine: &Machine) -> Result<(), Error> {
    // COMMAND is over, and a full ring takes minutes on a serial line.
    machine.kernel().skip_debugger_stops();
    let mut states = machine.adapters().iter().map(|adapter| adapter.state());
    if states.any(|state| state == DeviceState::Asleep) {
        machine.kernel().power(PowerEvent::Wake)?;
    }
    machine.drain()
}
