//! Every allocation, kernel call and firmware command of a start, a stop and a restart in place,
//! failed in turn.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use ib_mad::{Mad, attribute, class};
use mlx4_card::{Activity, CommandFault, Effect, Event, Opcode, Trigger};
use mlx4_kernel::{DeviceState, Error, Fault, PnpEvent};
use mlx4sim::{Adapter, Machine, SM_LID, lock};

const FIRMWARE: &str = "firmware 2.11.500";
/// The status "bad parameter".
const BAD_PARAMETER: Effect = Effect::Status(3);
const TIMEOUT: Duration = Duration::from_secs(60);
/// What a command gets while a power-down or a removal waits.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
/// More than the two resets and the RUN_FW of a start, and less than a second timeout.
const OTHER_WAITS: Duration = Duration::from_secs(8);

/// Whether the adapter started. A broken rule fails the test.
fn try_enable(adapter: &Adapter, case: &str) -> bool {
    match adapter.enable() {
        Ok(()) => true,
        Err(Error::Refused { .. }) => false,
        Err(error) => panic!("{case}: {error}"),
    }
}

/// Unloading checks for leaks, and the host checks DMA all the time.
fn assert_unloads(machine: &Machine, case: &str) {
    machine
        .finish()
        .unwrap_or_else(|error| panic!("{case}: {error}"));
    assert!(!machine.kernel().is_loaded(), "{case}");
}

fn assert_starts_later(machine: &Machine, case: &str) {
    let adapter = machine.adapter(0);
    assert!(
        try_enable(adapter, case),
        "{case}: no later start: {}",
        machine.take_debug_text()
    );
    let request = Mad::get(class::SUBN_LID_ROUTED, attribute::NODE_INFO, 0, 1);
    assert!(
        adapter
            .open()
            .unwrap()
            .local_mad(1, &request)
            .unwrap()
            .is_response(),
        "{case}"
    );
}

/// Both the debugger and the event log must have a line with all of `words`. Returns the
/// debugger's text.
fn assert_reported(machine: &Machine, words: &[&str], case: &str) -> String {
    let log: Vec<_> = machine
        .kernel()
        .take_event_log()
        .into_iter()
        .flat_map(|entry| entry.strings)
        .collect();
    let printed = machine.take_debug_text();
    for text in [&printed, &log.join("\n")] {
        let reported = text
            .lines()
            .any(|line| words.iter().all(|word| line.contains(word)));
        assert!(reported, "{case}: no line has all of {words:?}:\n{text}");
    }
    printed
}

/// `Fault::Call` counts allocations too.
#[test]
fn every_fallible_call_of_a_start() {
    let mut failed_starts = 0;
    for nth in 1.. {
        let machine = Machine::builder().set("TraceRecords", 256).build().unwrap();
        machine.kernel().inject(Fault::Call(nth));
        let started = try_enable(machine.adapter(0), &format!("call {nth}"));
        let Some(function) = machine.kernel().clear_faults().pop() else {
            break;
        };
        let case = format!("call {nth}, {function}");
        if !started {
            failed_starts += 1;
            // No code of the driver's has run if the framework cannot be bound.
            if function != "WdfVersionBind" {
                let was_asked = machine
                    .adapter(0)
                    .with_card(|card, _| card.statistics().commands != 0);
                let version = if was_asked {
                    FIRMWARE
                } else {
                    "firmware unknown"
                };
                let text = assert_reported(&machine, &[" failed: ", version], &case);
                let causes = [": STATUS_", ": out of memory"];
                assert!(
                    causes.iter().any(|cause| text.contains(cause)),
                    "{case}: {text}"
                );
            }
            assert!(!machine.kernel().is_loaded(), "{case}");
            let card_is_free = machine.adapter(0).with_card(|card, _| !card.is_running());
            assert!(card_is_free, "{case}: the firmware was left running");
            assert_starts_later(&machine, &case);
        }
        assert_unloads(&machine, &case);
    }
    assert!(failed_starts > 50, "only {failed_starts} starts failed");
}

/// The driver tries a config access twice, so the sweep above never sees one fail for good.
#[test]
fn every_config_write_of_a_start_fails_twice() {
    for nth in 1.. {
        let machine = Machine::builder().build().unwrap();
        for attempt in [nth, nth + 1] {
            machine
                .kernel()
                .inject(Fault::Function("SetBusData", attempt));
        }
        let case = format!("config write {nth}");
        if try_enable(machine.adapter(0), &case) {
            assert!(
                nth > 16 && machine.kernel().clear_faults().is_empty(),
                "{case}"
            );
            break;
        }
        assert_reported(&machine, &["configuration space cannot be written"], &case);
        assert_unloads(&machine, &case);
    }
}

/// Everything that a running adapter is asked to do, with no regard for refusals, and its removal.
fn use_and_remove(machine: &Machine) {
    let adapter = machine.adapter(0);
    let request = Mad::get(class::SUBN_LID_ROUTED, attribute::NODE_INFO, 0, 1);
    if let Ok(program) = adapter.open_port(1) {
        let _ = program.send(SM_LID, &request);
        let _ = program.call(&mlx4_abi::ioctl::trace::Attach::default());
        let _ = program.list(&mlx4_abi::ioctl::status::GetStatus::default(), 2);
        let _ = program.take_received();
    }
    if let Ok(child) = adapter.child_driver(1) {
        let _ = child.allocate_buffer(4096);
    }
    let _ = adapter.pnp(PnpEvent::Disable);
}

#[test]
fn every_fallible_call_of_use_and_of_a_stop() {
    let machine = Machine::builder().start().unwrap();
    let mut struck = 0;
    for nth in 1.. {
        machine.kernel().inject(Fault::Call(nth));
        use_and_remove(&machine);
        let Some(function) = machine.kernel().clear_faults().pop() else {
            break;
        };
        let case = format!("call {nth}, {function}");
        assert_unloads(&machine, &case);
        assert_starts_later(&machine, &case);
        struck += 1;
    }
    assert!(struck > 5, "only {struck} calls were failed");
}

/// The commands that `event` takes on a healthy card, with their positions from 1.
fn commands_of(event: PnpEvent) -> Vec<(u64, Opcode)> {
    let machine = ready_for(event);
    let commands = Arc::new(Mutex::new(Vec::new()));
    let seen = commands.clone();
    machine.adapter(0).observe(move |_, activity| {
        if let Activity::Command { command, .. } = activity {
            lock(&seen).push(command.opcode);
        }
    });
    machine.adapter(0).pnp(event).unwrap();
    let commands: Vec<_> = (1..).zip(lock(&commands).clone()).collect();
    assert!(commands.len() > 10);
    commands
}

fn ready_for(event: PnpEvent) -> Machine {
    let builder = Machine::builder()
        .set("TraceRecords", 256)
        .kernel(|kernel| kernel.settling_time = Duration::ZERO);
    let machine = builder.build().unwrap();
    if event != PnpEvent::Enable {
        machine.adapter(0).enable().unwrap();
        // Stops between two rounds of the driver's own polling.
        machine
            .kernel()
            .advance(Duration::from_millis(1250))
            .unwrap();
    }
    machine
}

fn sweep_commands(event: PnpEvent, effect: Effect, cause: &str) {
    for (nth, opcode) in commands_of(event) {
        let case = format!("{effect:?} at command {nth} of {event:?}, {opcode}");
        let machine = ready_for(event);
        let adapter = machine.adapter(0);
        adapter.add_fault(CommandFault {
            trigger: Trigger::Nth(nth),
            effect,
        });
        let began = machine.kernel().now();
        if let Err(error @ Error::Stopped(_)) = adapter.pnp(event) {
            panic!("{case}: {error}");
        }
        let took = machine.kernel().now() - began;
        let limit = OTHER_WAITS
            + match (effect, event) {
                (Effect::Hang, PnpEvent::Enable) => TIMEOUT,
                (Effect::Hang, _) => STOP_TIMEOUT,
                _ => Duration::ZERO,
            };
        assert!(took < limit, "{case} took {took:?}");
        if adapter.state() == DeviceState::Started {
            // The driver can do without this command, or will restart the adapter for it.
            machine
                .kernel()
                .advance(TIMEOUT + OTHER_WAITS)
                .unwrap_or_else(|error| panic!("{case}: {error}"));
        }
        // The version is what QUERY_FW would have told.
        let version = if opcode == Opcode::QUERY_FW {
            "firmware"
        } else {
            FIRMWARE
        };
        assert_reported(&machine, &[&opcode.to_string(), cause, version], &case);
        assert_unloads(&machine, &case);
        assert_starts_later(&machine, &case);
        assert_unloads(&machine, &case);
    }
}

#[test]
fn every_command_of_a_start_fails() {
    sweep_commands(PnpEvent::Enable, BAD_PARAMETER, "bad parameter");
}

#[test]
fn every_command_of_a_start_hangs() {
    sweep_commands(PnpEvent::Enable, Effect::Hang, "timed out");
}

#[test]
fn the_card_vanishes_at_every_command_of_a_start() {
    sweep_commands(PnpEvent::Enable, Effect::Vanish, "gone");
}

#[test]
fn every_command_of_a_stop_fails() {
    sweep_commands(PnpEvent::Disable, BAD_PARAMETER, "bad parameter");
}

#[test]
fn every_command_of_a_stop_hangs() {
    sweep_commands(PnpEvent::Disable, Effect::Hang, "timed out");
}

#[test]
fn the_card_vanishes_at_every_command_of_a_stop() {
    sweep_commands(PnpEvent::Disable, Effect::Vanish, "gone");
}

/// Kills the firmware, and lets the restart in place run, and then Windows' if that is asked for.
fn die_and_recover(machine: &Machine, case: &str) {
    let (kernel, adapter) = (machine.kernel(), machine.adapter(0));
    adapter.inject(Event::Fatal);
    let recovered = kernel.advance(TIMEOUT + 3 * OTHER_WAITS);
    recovered.unwrap_or_else(|error| panic!("{case}: {error}"));
    if !adapter.with_card(|card, _| card.is_gone()) {
        let is_running = adapter.with_card(|card, _| card.is_running());
        assert!(is_running, "{case}: {}", machine.take_debug_text());
    }
    assert_unloads(machine, case);
}

#[test]
fn every_command_of_a_restart_in_place_fails_and_then_hangs_or_loses_the_card() {
    for (nth, opcode) in commands_of(PnpEvent::Enable) {
        for effect in [
            BAD_PARAMETER,
            if nth % 2 == 0 {
                Effect::Hang
            } else {
                Effect::Vanish
            },
        ] {
            let machine = ready_for(PnpEvent::Disable);
            let trigger = Trigger::Nth(nth);
            machine
                .adapter(0)
                .add_fault(CommandFault { trigger, effect });
            let case = format!("{effect:?} at command {nth} of a restart, {opcode}");
            die_and_recover(&machine, &case);
            assert_reported(&machine, &[&opcode.to_string(), " failed: "], &case);
        }
    }
}

#[test]
fn every_fallible_call_of_a_restart_in_place() {
    for nth in 1.. {
        let machine = ready_for(PnpEvent::Disable);
        machine.kernel().inject(Fault::Call(nth));
        machine.adapter(0).inject(Event::Fatal);
        machine.kernel().advance(OTHER_WAITS).unwrap();
        let Some(function) = machine.kernel().clear_faults().pop() else {
            assert!(nth > 20, "only {nth} calls were failed");
            break;
        };
        machine.kernel().advance(OTHER_WAITS).unwrap();
        let case = format!("call {nth}, {function}");
        assert_unloads(&machine, &case);
    }
}
