//! Failures that users of these cards have reported, dying firmware, and clients that hold on.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use ib_mad::{Mad, attribute, class};
use mlx4_abi::ioctl::mad::{LocalMad, Receive};
use mlx4_abi::ioctl::status::{self, GetStatus};
use mlx4_abi::ioctl::trace::{Attach, Read};
use mlx4_card::{Activity, CommandFault, Effect, Event, Opcode, Trigger};
use mlx4_kernel::{DeviceState, Fault, PnpEvent, PowerEvent, Request, Status};
use mlx4_tests::active;
use mlx4sim::{Adapter, Machine, Program, lock};

const COMMAND_TIMEOUT: Duration = Duration::from_secs(10);
/// A reset takes a second, and a command far less.
const PROMPTLY: Duration = Duration::from_secs(3);

fn node_info() -> Mad {
    Mad::get(class::SUBN_LID_ROUTED, attribute::NODE_INFO, 0, 1)
}

fn assert_answers(adapter: &Adapter) {
    assert!(
        adapter
            .open()
            .unwrap()
            .local_mad(1, &node_info())
            .unwrap()
            .is_response()
    );
}

/// A read of the trace that has nothing to return.
fn pending_trace_read(program: &Program) -> Request {
    program
        .call(&Attach {
            options: Attach::FOLLOW,
        })
        .unwrap();
    let read = program.submit(&Read { wait: 1 }, 1);
    assert_eq!(read.poll().unwrap(), None);
    read
}

fn time_of(machine: &Machine, action: impl FnOnce()) -> Duration {
    let began = machine.kernel().now();
    action();
    machine.kernel().now() - began
}

/// ipxe/ipxe issue 1751: a config read overtook the reset, which then looked finished.
#[test]
fn a_reset_that_takes_effect_late_is_waited_for() {
    const RESET_REGISTER: u64 = 0xf_0010;
    for delay in [1, 100, 900].map(Duration::from_millis) {
        let machine = Machine::builder()
            .card(|card| card.reset_delay = delay)
            .build()
            .unwrap();
        let accesses = Arc::new(Mutex::new(Vec::new()));
        let seen = accesses.clone();
        machine
            .adapter(0)
            .observe(move |time, activity| match *activity {
                Activity::RegisterWrite { offset, .. } => {
                    lock(&seen).push((time, offset == RESET_REGISTER))
                }
                Activity::RegisterRead { .. } => lock(&seen).push((time, false)),
                _ => {}
            });
        machine.adapter(0).enable().unwrap();
        let accesses = lock(&accesses).clone();
        let reset = accesses.iter().position(|&(_, is_reset)| is_reset).unwrap();
        assert!(accesses[reset + 1].0 - accesses[reset].0 > delay);
        assert_answers(machine.adapter(0));
        machine.finish().unwrap();
    }
}

/// The same issue: BARs above 4 GiB did not map.
#[test]
fn bars_map_above_and_below_4_gib_and_a_failed_mapping_is_named() {
    for high in [true, false] {
        let machine = Machine::builder()
            .slot(|slot| slot.high_bars = high)
            .start()
            .unwrap();
        let upper_half = machine
            .adapter(0)
            .with_card(|card, host| card.config_read(host, 0x14, 4));
        assert_eq!(upper_half != 0, high);
        assert_answers(machine.adapter(0));
    }
    for (nth, bar) in [(1, "BAR0"), (2, "BAR2")] {
        let machine = Machine::builder().build().unwrap();
        machine
            .kernel()
            .inject(Fault::Function("MmMapIoSpaceEx", nth));
        assert!(machine.adapter(0).enable().unwrap_err().status().is_some());
        let text = machine.take_debug_text();
        assert!(text.contains(bar), "{text}");
        machine.finish().unwrap();
    }
}

/// The ofw list, August 2008: the reset after a fatal error raced with unload.
#[test]
fn a_fatal_error_during_query_remove_gives_one_teardown() {
    // The removal comes before the driver has noticed, as it does, and while it restarts.
    for (seed, head_start) in (1..).zip((0..=1000).step_by(125).map(Duration::from_millis)) {
        let machine = active(Machine::builder().seed(seed));
        let (kernel, adapter) = (machine.kernel(), machine.adapter(0));
        kernel.take_callbacks(adapter.id());
        adapter.inject(Event::Fatal);
        kernel.advance(head_start).unwrap();
        adapter.pnp(PnpEvent::Disable).unwrap();
        kernel.advance(Duration::from_secs(30)).unwrap();
        assert_eq!(adapter.state(), DeviceState::Disabled);
        let callbacks = kernel.take_callbacks(adapter.id());
        let count = |name| {
            callbacks
                .iter()
                .filter(|&&callback| callback == name)
                .count()
        };
        assert_eq!(
            count("EvtDeviceD0Exit"),
            1 + count("EvtDriverDeviceAdd"),
            "{callbacks:?}"
        );
        assert!(adapter.with_card(|card, _| !card.is_owned() && !card.is_running()));
        assert!(!kernel.is_loaded());
    }
}

/// Bug check 0x9F: a power transition that never ended.
#[test]
fn leaving_d0_with_a_stuck_command_and_a_pending_read_takes_one_timeout() {
    let machine = active(Machine::builder());
    let adapter = machine.adapter(0);
    let program = adapter.open().unwrap();
    let read = pending_trace_read(&program);
    adapter.add_fault(CommandFault {
        trigger: Trigger::Next(Opcode::MAD_IFC),
        effect: Effect::Hang,
    });
    let stuck = program.submit(
        &LocalMad {
            port: 1,
            mad: node_info().0,
            ..LocalMad::default()
        },
        0,
    );
    assert_eq!(stuck.poll().unwrap(), None);
    let took = time_of(&machine, || {
        machine.kernel().power(PowerEvent::Sleep).unwrap()
    });
    assert!(took < COMMAND_TIMEOUT + PROMPTLY, "{took:?}");
    assert!(read.poll().unwrap().unwrap().status.is_error());
    assert!(stuck.poll().unwrap().unwrap().status.is_error());
    machine.finish().unwrap();
}

#[test]
fn dead_firmware_is_noticed_within_five_seconds_and_restarted_under_open_handles() {
    for intx in [false, true] {
        let machine = active(Machine::builder().intx(intx));
        let (kernel, adapter) = (machine.kernel(), machine.adapter(0));
        let program = adapter.open().unwrap();
        adapter.inject(Event::Fatal);
        kernel.advance(Duration::from_secs(5)).unwrap();
        let text = machine.take_debug_text();
        assert!(text.contains("error buffer"), "{text}");
        assert!(!kernel.take_event_log().is_empty());
        kernel.advance(Duration::from_secs(5)).unwrap();
        let (status, _) = program.list(&GetStatus::default(), 2).unwrap();
        assert_eq!(
            (status.state, status.restarts),
            (status::Status::RUNNING, 1)
        );
        drop(program);
        assert_answers(adapter);
        machine.finish().unwrap();
    }
}

#[test]
fn the_fourth_death_in_ten_minutes_brings_a_restart_by_windows() {
    for intx in [false, true] {
        let machine = active(Machine::builder().intx(intx));
        let (kernel, adapter) = (machine.kernel(), machine.adapter(0));
        let program = adapter.open().unwrap();
        for _ in 0..4 {
            assert_eq!(adapter.state(), DeviceState::Started);
            adapter.inject(Event::Fatal);
            kernel.advance(Duration::from_secs(10)).unwrap();
        }

        // The removal waits for the program, which learns of it from its next request.
        assert!(program.list(&GetStatus::default(), 2).is_err());
        assert_eq!(adapter.state(), DeviceState::AwaitingHandles);
        drop(program);
        assert!(
            kernel
                .run_until(COMMAND_TIMEOUT, || adapter.state() == DeviceState::Started)
                .unwrap()
        );
        assert_answers(adapter);
        machine.finish().unwrap();
    }
}

#[test]
fn firmware_that_keeps_dying_is_given_up_and_can_be_started_by_hand() {
    let machine = Machine::builder().start().unwrap();
    let (kernel, adapter) = (machine.kernel(), machine.adapter(0));
    let is_given_up = || matches!(adapter.state(), DeviceState::Failed(_));
    // Each death makes the restart in place fail too, so that Windows is asked at once.
    for _ in 0..6 {
        assert_eq!(adapter.state(), DeviceState::Started);
        let trigger = Trigger::Next(Opcode::QUERY_FW);
        adapter.add_fault(CommandFault {
            trigger,
            effect: Effect::Status(1),
        });
        adapter.inject(Event::Fatal);
        kernel.advance(Duration::from_secs(10)).unwrap();
    }
    assert!(is_given_up() && !kernel.is_loaded());
    adapter.enable().unwrap();
    assert_answers(adapter);
    machine.finish().unwrap();
}

#[test]
fn clients_that_hold_on_never_block_a_power_down() {
    use PnpEvent::{Disable, Sleep, SurpriseRemove, Unplug};
    for event in [Sleep, Disable, SurpriseRemove, Unplug] {
        let machine = active(Machine::builder());
        let adapter = machine.adapter(0);
        let child = adapter.child_driver(1).unwrap();
        child.allocate_buffer(4096).unwrap();
        let program = adapter.open_port(1).unwrap();
        if event == Disable {
            program.handle().close_on_removal();
        }
        let trace = pending_trace_read(&program);
        let receive = program.submit(&Receive {}, 4096);
        assert_eq!(receive.poll().unwrap(), None);

        let took = time_of(&machine, || adapter.pnp(event).unwrap());
        assert!(took < PROMPTLY, "{event:?} took {took:?}");
        assert!(
            trace.poll().unwrap().unwrap().status.is_error(),
            "{event:?}"
        );
        // The first read may report that the port has stopped.
        assert!(receive.poll().unwrap().is_some(), "{event:?}");
        let next = program.submit(&Receive {}, 4096).poll().unwrap().unwrap();
        assert!(next.status.is_error(), "{event:?}");
        let refusal = child.local_mad(&node_info()).unwrap_err().status();
        assert!(refusal.is_some_and(Status::is_error), "{event:?}");
        machine.finish().unwrap();
    }
}
