//! CHAOS: transitions, sleep, dying firmware and fuzzed requests, several at once.

use std::time::Duration;

use anyhow::Result;
use mlx4_card::Event;
use mlx4_kernel::{DeviceState, PnpEvent, PowerEvent};

use super::clients::unless_refused;
use super::{Options, Rig, fuzz};

const EVENTS: [PnpEvent; 11] = {
    use PnpEvent::*;
    [
        Enable,
        Enable,
        Disable,
        CancelledRemove,
        CancelledStop,
        Rebalance,
        FailedRestart,
        SurpriseRemove,
        Unplug,
        Sleep,
        Wake,
    ]
};
/// How many things may begin in one cycle, each on a simulated thread of its own.
const MOST_THREADS: usize = 4;
/// Long enough for the driver to notice dead firmware and restart the adapter.
const RECOVERY_TIME: Duration = Duration::from_secs(15);

pub fn run(rig: &mut Rig, options: &Options) -> Result<String> {
    let adapters = rig.machine().adapters().len();
    let (mut transitions, mut deaths) = (0, 0);
    for _ in 0..options.chaos_cycles {
        let mut pending = Vec::new();
        let mut fuzzers = Vec::new();
        let deaths_before = deaths;
        let mut number = 0;
        for _ in 0..rig.random.usize(1..=MOST_THREADS) {
            // Half of the time, pile onto the same adapter.
            if pending.is_empty() || rig.random.bool() {
                number = rig.random.usize(..adapters);
            }
            let adapter = rig.adapter(number);
            if let Some(program) = unless_refused(adapter.open())? {
                program.handle().close_on_removal();
                fuzz::burst(&program, &mut rig.random);
                fuzzers.push(program);
            }
            match rig.random.u8(..100) {
                0 => {
                    let sleep = if rig.random.bool() {
                        PowerEvent::Sleep
                    } else {
                        PowerEvent::Hibernate
                    };
                    pending.extend(
                        [sleep, PowerEvent::Wake].map(|event| rig.kernel().begin_power(event)),
                    );
                }
                1..=8 if adapter.state() == DeviceState::Started => {
                    adapter.inject(Event::Fatal);
                    deaths += 1;
                }
                9..=15 => rig.close_reader(number)?,
                _ => {
                    let event = EVENTS[rig.random.usize(..EVENTS.len())];
                    pending.push(rig.kernel().begin_pnp(adapter.id(), event));
                }
            }
        }
        rig.load_until(|_| pending.iter().all(|transition| transition.is_done()))?;
        for transition in pending {
            transitions += u64::from(unless_refused(transition.wait())?.is_some());
        }
        drop(fuzzers);
        if deaths > deaths_before {
            let recovered = rig.kernel().now() + RECOVERY_TIME;
            rig.load_until(|machine| machine.kernel().now() >= recovered)?;
        }
        rig.check_slots()?;
        for _ in 0..2 {
            let number = rig.random.usize(..adapters);
            rig.revive_adapter(number)?;
        }
    }
    // Fuzzed requests may have set a filter or switched the trace off. A restart undoes that.
    for number in 0..adapters {
        rig.revive_adapter(number)?;
        rig.pnp(number, PnpEvent::Disable)?;
    }
    let cycles = options.chaos_cycles;
    Ok(format!(
        "{cycles} cycles on {adapters} adapters: {transitions} transitions, {deaths} firmware deaths"
    ))
}
