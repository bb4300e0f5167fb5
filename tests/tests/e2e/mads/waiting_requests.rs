//! Requests that wait in the driver, raced against what should wake or end them.

use anyhow::Result;
use ib_mad::{Mad, class};
use mlx4_abi::ioctl::Error;
use mlx4_abi::ioctl::mad::Receive;
use mlx4_abi::ioctl::trace::{Attach, Read};
use mlx4_kernel::{DeviceState, PnpEvent, PowerEvent, Request};
use mlx4_tests::active;
use mlx4sim::{Machine, Program};

/// The bytes of one entry.
const ONE_MAD: usize = size_of::<mlx4_abi::mad::Received>() + 256;

fn respond(machine: &Machine, tid: u64) {
    machine
        .adapter(0)
        .receive_mad(1, 9, &Mad::request(class::PERFORMANCE, 0x81, 0x12, 0, tid));
}

/// How a request has ended, if it has.
fn outcome(request: &Request) -> Option<Result<(), Error>> {
    let completion = request.poll().unwrap()?;
    Some(Program::output(completion).map(drop))
}

#[test]
fn a_mad_that_arrives_while_its_request_is_being_parked_wakes_it() -> Result<()> {
    for seed in 1..=4 {
        let machine = active(Machine::builder().seed(seed));
        let program = machine.adapter(0).open_port(1)?;
        for tid in 0..100 {
            let request = program.submit(&Receive {}, ONE_MAD);
            respond(&machine, program.tid(tid));
            assert_eq!(outcome(&request), Some(Ok(())), "seed {seed}, MAD {tid}");
        }
        drop(program);
        machine.finish()?;
    }
    Ok(())
}

#[test]
fn requests_finish_in_order_past_one_that_still_waits() -> Result<()> {
    let machine = active(Machine::builder());
    machine.adapter(0).settle()?;
    let (idle, busy) = (
        machine.adapter(0).open_port(2)?,
        machine.adapter(0).open_port(1)?,
    );
    let requests = [&idle, &busy, &busy, &busy].map(|program| {
        let request = program.submit(&Receive {}, ONE_MAD);
        assert_eq!(outcome(&request), None);
        request
    });
    requests[2].cancel()?;
    let (done, cancelled) = (Some(Ok(())), Some(Err(Error::CANCELLED)));
    respond(&machine, busy.tid(1));
    assert_eq!(
        requests.each_ref().map(outcome),
        [None, done, cancelled, None]
    );
    respond(&machine, busy.tid(2));
    idle.handle().close()?;
    assert_eq!(
        requests.each_ref().map(outcome),
        [cancelled, done, cancelled, done]
    );
    drop((idle, busy));
    Ok(machine.finish()?)
}

#[test]
fn no_request_is_left_waiting_by_a_race_with_power_down_or_removal() -> Result<()> {
    for seed in 1..=6 {
        let machine = active(Machine::builder().single_port().seed(seed));
        let (kernel, adapter) = (machine.kernel(), machine.adapter(0));
        let reader = adapter.open()?;
        reader.call(&Attach {
            options: Attach::FOLLOW,
        })?;
        let reads = || [(); 8].map(|()| reader.submit(&Read { wait: 1 }, 1));

        let (early, sleep, late) = (reads(), kernel.begin_power(PowerEvent::Sleep), reads());
        sleep.wait()?;
        for read in early.iter().chain(&late) {
            assert_eq!(outcome(read), Some(Err(Error::NOT_READY)), "seed {seed}");
        }
        kernel.power(PowerEvent::Wake)?;

        let (early, removal, late) = (
            reads(),
            kernel.begin_pnp(adapter.id(), PnpEvent::SurpriseRemove),
            reads(),
        );
        removal.wait()?;
        for read in early.iter().chain(&late) {
            assert_eq!(outcome(read), Some(Err(Error::REMOVED)), "seed {seed}");
        }
        assert_eq!(adapter.state(), DeviceState::AwaitingHandles);
        drop(reader);
        machine.finish()?;
    }
    Ok(())
}
