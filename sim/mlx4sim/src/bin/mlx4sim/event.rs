//! `mlx4sim event`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ib_topology::End;
use mlx4_fabric::{COMMANDS, Fabric};
use mlx4_kernel::{DeviceState, PnpEvent, PowerEvent};
use mlx4sim::{Adapter, Machine, registry::parse_number};
use serde::{Deserialize, Serialize};

/// A longer jump would take minutes, since the driver's timers fire all the way.
const LONGEST_ADVANCE: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(clap::Args, Serialize, Deserialize)]
#[command(
    subcommand_value_name = "NAME",
    subcommand_help_heading = "Events",
    disable_help_subcommand = true
)]
pub struct Options {
    #[command(subcommand)]
    event: Event,
    /// The adapter that it happens to
    #[arg(long, global = true, default_value_t = 0, value_name = "N")]
    adapter: usize,
    /// The port, for the events that concern one
    #[arg(long, global = true, default_value_t = 1, value_name = "N")]
    port: u8,
}

#[derive(Clone, clap::Subcommand, Serialize, Deserialize)]
enum Event {
    /// The whole machine goes to S3, and every card loses power
    Sleep,
    /// The machine wakes
    Wake,
    /// Query-remove, then remove; the last adapter takes the driver with it
    Disable,
    /// Add and start the adapter; after a failed start, its --fault commands work again
    Enable,
    /// Stop the adapter and start it with other resources
    Rebalance,
    /// The card is pulled out
    SurpriseRemove,
    /// The cable is pulled out
    LinkDown,
    /// The cable is plugged in, and the link trains to Init
    LinkUp,
    /// The firmware dies until the card is reset
    Fatal,
    /// The card's interrupts are lost from now on
    DropInterrupts,
    /// The card's interrupts arrive again
    RestoreInterrupts,
    /// The card stops taking sends until their queue is reset
    StallSends,
    /// Move the clock, firing timers
    Advance {
        /// Up to a week; fractions are allowed
        #[arg(value_parser = parse_seconds, allow_negative_numbers = true)]
        seconds: Duration,
    },
    /// Add to the port's transmit data counter
    Traffic {
        /// The counter's unit is 4 bytes
        #[arg(value_parser = parse_number, allow_negative_numbers = true)]
        bytes: u64,
    },
    /// Clear the port's counters, as a remote manager would
    ClearCounters,
    #[command(flatten)]
    Firmware(crate::firmware::Event),
    /// Change the fabric: pull a cable, silence a node, plant errors
    #[command(after_help = fabric_commands())]
    Fabric {
        /// As after `do` in a topology file
        #[arg(required = true, value_name = "COMMAND")]
        words: Vec<String>,
    },
}

fn fabric_commands() -> String {
    let lines = COMMANDS.map(|(form, effect)| format!("\n  {form:<50} {effect}"));
    format!(
        "Commands; without [PORT], on the whole node:{}",
        lines.concat()
    )
}

fn parse_seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok();
    seconds
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .filter(|&time| time <= LONGEST_ADVANCE)
        .ok_or_else(|| format!("expected 0 to {} seconds", LONGEST_ADVANCE.as_secs()))
}

pub fn carry_out(machine: &Machine, fabric: &Fabric, options: &Options) -> Result<()> {
    use mlx4_card::Event as OnCard;

    if let Event::Fabric { words } = &options.event {
        return change_fabric(machine, fabric, &words.join(" "));
    }
    let (number, port) = (options.adapter, options.port);
    let adapter = find_adapter(machine, number)?;
    ensure!(
        adapter.port(port).is_some(),
        "adapter {number} has no port {port}"
    );
    let kernel = machine.kernel();
    match options.event {
        Event::Sleep => kernel.power(PowerEvent::Sleep)?,
        Event::Wake => kernel.power(PowerEvent::Wake)?,
        Event::Disable => adapter.pnp(PnpEvent::Disable)?,
        Event::Enable => {
            if matches!(adapter.state(), DeviceState::Failed(_)) {
                adapter.clear_faults();
            }
            adapter.enable()?;
        }
        Event::Rebalance => adapter.pnp(PnpEvent::Rebalance)?,
        Event::SurpriseRemove => adapter.pnp(PnpEvent::Unplug)?,
        Event::LinkDown | Event::LinkUp => {
            let plugged = matches!(options.event, Event::LinkUp);
            let end = adapter.node().map(|node| End { node, port });
            if end.is_some_and(|end| fabric.set_plugged(end, plugged)) {
                adapter.take_arrivals();
            } else if plugged {
                adapter.inject(OnCard::LinkUp { port });
            } else {
                adapter.inject(OnCard::LinkDown { port });
            }
        }
        Event::Fatal => adapter.inject(OnCard::Fatal),
        Event::DropInterrupts => adapter.inject(OnCard::DropInterrupts(true)),
        Event::RestoreInterrupts => adapter.inject(OnCard::DropInterrupts(false)),
        Event::StallSends => adapter.inject(OnCard::StallSends),
        Event::Advance { seconds } => kernel.advance(seconds)?,
        Event::Traffic { bytes } => adapter.inject(OnCard::Traffic { port, bytes }),
        Event::ClearCounters => adapter.inject(OnCard::ClearCounters { port }),
        Event::Firmware(event) => event.inject(adapter, port)?,
        Event::Fabric { .. } => {}
    }
    // The next command should find the link up.
    if let Event::Wake | Event::Enable | Event::Rebalance | Event::LinkUp = options.event {
        adapter.settle()?;
    }
    Ok(())
}

fn change_fabric(machine: &Machine, fabric: &Fabric, command: &str) -> Result<()> {
    fabric.command(command)?;
    for adapter in machine.adapters() {
        adapter.take_arrivals();
        // The next command should find a link of ours up again, if it has had to train.
        if adapter.with_card(|card, _| card.next_deadline().is_some()) {
            adapter.settle()?;
        }
    }
    Ok(())
}

pub fn find_adapter(machine: &Machine, number: usize) -> Result<&Adapter> {
    let adapters = machine.adapters();
    let count = adapters.len();
    adapters
        .get(number)
        .with_context(|| format!("there is no adapter {number}: this run has {count}"))
}
