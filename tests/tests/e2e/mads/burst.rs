//! The subnet manager's requests, while programs keep the firmware busy with commands of their own.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use ib_mad::{Mad, attribute, class, method};
use mlx4_abi::ioctl::mad::LocalMad;
use mlx4_card::{Activity, CommandFault, Effect, Opcode, Trigger};
use mlx4_tests::active;
use mlx4sim::{Machine, lock};

const MANAGER: u16 = 1;
const BURST: usize = 24;
const BURST_TID: u64 = 0xb0;
const MANAGERS_TID: u64 = 0x5a;
/// Long enough for the driver to have queued whatever it is going to.
const COMMAND_TIME: Duration = Duration::from_millis(20);

fn smp(tid: u64) -> Mad {
    Mad::get(class::SUBN_LID_ROUTED, attribute::NODE_INFO, 0, tid)
}

fn clear_counters() -> Mad {
    let mut clear = Mad::request(
        class::PERFORMANCE,
        method::SET,
        attribute::PORT_COUNTERS,
        0,
        1,
    );
    clear.0[65..68].copy_from_slice(&[1, 0xff, 0xff]);
    clear
}

/// Has programs ask the firmware for `local`, and after a while lets `remote` arrive, and then an SMP.
/// Returns how many commands of the burst end between that arrival and the SMP's own.
fn commands_ahead(local: &[Mad], remote: Option<Mad>) -> Result<usize> {
    let machine = active(Machine::builder().kernel(|kernel| kernel.settling_time = Duration::ZERO));
    let (kernel, adapter) = (machine.kernel(), machine.adapter(0));
    let programs = local.iter().map(|_| adapter.open());
    let programs = programs.collect::<Result<Vec<_>, _>>()?;
    let ended = Arc::<Mutex<Vec<u64>>>::default();
    let log = ended.clone();
    adapter.observe(move |_, activity| {
        if let Activity::Command { command, input, .. } = activity
            && command.opcode == Opcode::MAD_IFC
        {
            lock(&log).push(Mad::padded(input).tid());
        }
    });
    adapter.add_fault(CommandFault {
        trigger: Trigger::Every(Opcode::MAD_IFC),
        effect: Effect::Delay(COMMAND_TIME),
    });

    let mut requests = Vec::new();
    for (program, mad) in programs.iter().zip(local) {
        requests.push(program.submit(
            &LocalMad {
                port: 1,
                mad: mad.0,
                ..LocalMad::default()
            },
            0,
        ));
        kernel.advance(Duration::from_micros(100))?;
    }
    kernel.advance(COMMAND_TIME)?;
    lock(&ended).clear();
    for mad in remote.iter().chain([&smp(MANAGERS_TID)]) {
        adapter.receive_mad(1, MANAGER, mad);
        kernel.advance(Duration::from_micros(500))?;
    }
    for request in requests {
        assert!(request.wait()?.status.is_success());
    }
    kernel.advance(Duration::from_secs(1))?;

    let ended = lock(&ended).clone();
    let own = ended
        .iter()
        .position(|&tid| tid == MANAGERS_TID)
        .expect("the SMP is served");
    let of_burst = |tids: &[u64]| tids.iter().filter(|&&tid| tid == BURST_TID).count();
    assert!(
        of_burst(&ended) > BURST - 3,
        "the burst ended early: {ended:x?}"
    );
    drop(programs);
    machine.finish()?;
    Ok(of_burst(&ended[..own]))
}

#[test]
fn a_burst_delays_the_managers_smp_by_one_command() -> Result<()> {
    assert_eq!(commands_ahead(&vec![smp(BURST_TID); BURST], None)?, 1);
    Ok(())
}

/// A remote clear needs the counters' lock, which a local one must not hold while it queues.
#[test]
fn a_clear_that_queues_behind_the_burst_does_not_hold_up_the_agent() -> Result<()> {
    let mut local = vec![smp(BURST_TID); BURST];
    local.push(clear_counters());
    // The remote clear is five commands, with a reading before and after, and the SMP is a sixth.
    let ahead = commands_ahead(&local, Some(clear_counters()))?;
    assert!(ahead <= 6, "{ahead}");
    Ok(())
}
