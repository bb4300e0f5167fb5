//! Commands, and what becomes of memory when the card stops.

extern crate std;

use core::time::Duration;
use std::sync::mpsc;
use std::thread;

use connectx::command::{Nop, Opcode, QueryFw};
use connectx::number::RingSize;
use kmdf::Passive;
use kmdf::sync::SpinLock;

use super::fake::Fake;
use crate::{Cq, Fault, Hca, Release};

fn passive() -> Passive {
    Passive::current().unwrap()
}

#[test]
fn an_orderly_stop_needs_no_reset_and_the_next_start_no_new_memory() {
    let fake = Fake::default();
    let function = fake.function();
    let addresses = [(); 2].map(|()| {
        assert_eq!(
            Hca::start(&passive(), &function).unwrap().stop(&passive()),
            Release::Done
        );
        fake.state()
            .memory
            .keys()
            .copied()
            .collect::<alloc::vec::Vec<_>>()
    });
    assert_eq!((fake.state().resets, &addresses[0]), (2, &addresses[1]));
    drop(function);
    assert!(fake.state().memory.is_empty());
}

#[test]
fn a_command_has_60_s_unless_a_power_down_waits_and_is_the_last_if_it_hangs() {
    for (is_leaving, seconds) in [(false, 60), (true, 10)] {
        let (fake, hca) = Fake::started();
        fake.state().hangs = Some(Opcode::NOP);
        hca.function().set_leaving(is_leaving);
        let began = fake.state().now;
        let timeout = Fault::Timeout(Opcode::NOP, seconds);
        assert_eq!(hca.commands().run(&Nop), Err(timeout));
        assert_eq!((fake.state().now - began).as_secs(), seconds.into());
        assert_eq!(hca.commands().run(&QueryFw), Err(timeout));
        assert_eq!(
            (hca.stop(&passive()), fake.take_opcodes()),
            (Release::Done, [Opcode::NOP].into())
        );
    }
}

#[test]
fn a_command_at_dispatch_level_is_refused() {
    let (fake, hca) = Fake::started();
    let outcome = SpinLock::new(()).with(|()| hca.commands().run(&Nop));
    assert!(matches!(outcome, Err(Fault::Invalid(_))) && fake.take_commands().is_empty());
}

#[test]
fn an_urgent_command_waits_for_one_of_a_burst() {
    let position_of_urgent = || {
        let (fake, hca) = Fake::started();
        let ((begun, has_begun), (end, ended)) = (mpsc::channel(), mpsc::channel());
        fake.state().holds_nop = Some((begun, ended));
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| hca.commands().run(&Nop).unwrap());
            }
            has_begun.recv().unwrap();
            thread::sleep(Duration::from_millis(50));
            scope.spawn(|| {
                hca.commands()
                    .run_then(crate::Priority::Urgent, &QueryFw, drop)
                    .unwrap()
            });
            thread::sleep(Duration::from_millis(50));
            end.send(()).unwrap();
        });
        fake.take_opcodes()
            .iter()
            .position(|opcode| *opcode == Opcode::QUERY_FW)
    };
    // A busy machine can start the urgent thread too late. Without the turnstile it is always last.
    assert!((0..50).any(|_| position_of_urgent() == Some(1)));
}

#[test]
fn a_dropped_object_keeps_its_memory_until_a_reset() {
    let (fake, hca) = Fake::started();
    let (cq, ring) = Cq::create(&hca, RingSize::of::<16>()).unwrap();
    let (_, address) = cq.entry(0).unwrap();
    drop((cq, ring));
    assert!(fake.has_memory_at(address));
    assert_eq!(
        (hca.stop(&passive()), fake.state().resets),
        (Release::Done, 2)
    );
    drop(hca);
    assert!(!fake.has_memory_at(address));
}

#[test]
fn a_flash_update_is_not_reset_and_the_card_keeps_its_memory_without_bus_mastering() {
    let (fake, hca) = Fake::started();
    let buffers = fake.state().memory.len();
    hca.commands().fail(Fault::EventQueue);
    fake.state().is_flashing = true;
    assert_eq!(hca.stop(&passive()), Release::Failed);
    drop(hca);
    let state = fake.state();
    assert_eq!(
        (state.resets, state.pci_command & 4, state.memory.len()),
        (1, 0, buffers)
    );
    assert_eq!(
        state.failures,
        ["reset failed: a flash update holds the semaphore"]
    );
}

#[test]
fn a_refused_step_is_named_and_unwound_by_a_reset() {
    let fake = Fake::default();
    fake.state().refuses = Some(Opcode::INIT_HCA);
    assert!(Hca::start(&passive(), &fake.function()).is_err());
    let state = fake.state();
    assert_eq!(state.failures, ["INIT_HCA failed: unknown opcode (0x02)"]);
    assert_eq!((state.resets, state.memory.len()), (2, 0));
}
