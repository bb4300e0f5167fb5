//! Timers.

use std::time::Duration;

use super::Structure;
use super::deferred::Routine;
use super::object::Kind;
use crate::error::{Step, ensure};
use crate::functions::{Call, Function, SUCCESS, blocking};
use crate::host::{Host, State};
use crate::{Irql, memory, nt};

// WDF_TIMER_CONFIG.
const CONFIG_SIZE: usize = 40;
const EVT_TIMER: usize = 8;
const PERIOD: usize = 16;
const TOLERABLE_DELAY: usize = 24;
const USE_HIGH_RESOLUTION: usize = 32;

pub const FUNCTIONS: &[Function] = &[
    Function::new("WdfTimerCreate", Irql::DISPATCH, create)
        .wdf(318)
        .allocates(),
    Function::new("WdfTimerStart", Irql::DISPATCH, start).wdf(319),
    blocking!("WdfTimerStop", Irql::DISPATCH, stop).wdf(320),
    Function::new("WdfTimerGetParentObject", Irql::DISPATCH, |state, call| {
        state.wdf.parent::<Timer>(call.arg(0))
    })
    .wdf(321),
];

#[derive(Clone, Copy)]
struct Timer {
    routine: Routine,
    period: Duration,
    high_resolution: bool,
}

impl Timer {
    /// When it fires, if it is started now.
    fn due(&self, state: &State, time: Duration) -> Duration {
        if self.high_resolution {
            state.clock.fast_tick_after(time)
        } else {
            state.clock.tick_after(time)
        }
    }
}

impl Kind for Timer {
    const NAME: &'static str = "WDFTIMER";
    const DELETABLE: bool = true;

    fn dispose(state: &mut State, handle: u64) -> Step<()> {
        cancel(state, handle).map(drop)
    }
}

fn create(state: &mut State, call: &Call) -> Step<u64> {
    let config = Structure::read(call.arg(0), "WDF_TIMER_CONFIG", CONFIG_SIZE)?;
    let attributes = state.attributes_under_device(call.arg(1))?;
    let passive = attributes.passive() == Some(true);
    let period = Duration::from_millis(config.u32(PERIOD).into());
    ensure!(
        period.is_zero() || !passive,
        Parameter,
        "a passive-level timer cannot be periodic"
    );
    let irql = if passive {
        Irql::PASSIVE
    } else {
        Irql::DISPATCH
    };
    let routine = Routine {
        name: "EvtTimerFunc",
        function: config.pointer(EVT_TIMER),
        irql,
    };
    let high_resolution = config.flag(USE_HIGH_RESOLUTION);
    ensure!(
        !high_resolution || config.u32(TOLERABLE_DELAY) == 0,
        Parameter,
        "a high-resolution timer tolerates no delay"
    );
    let timer = Timer {
        routine,
        period,
        high_resolution,
    };
    let handle = state.create_object(timer, attributes.parent(), attributes)?;
    memory::write_u64(call.arg(2), handle).and(SUCCESS)
}

/// Says whether the timer was running.
fn cancel(state: &mut State, handle: u64) -> Step<bool> {
    state.wdf.get::<Timer>(handle)?;
    Ok(state
        .wdf
        .timers
        .extract_if(.., |&mut (timer, _)| timer == handle)
        .count()
        > 0)
}

fn arm(state: &mut State, handle: u64, due: Duration) {
    state.wdf.timers.push((handle, due));
    state.clock.wake_by(Some(due));
}

fn start(state: &mut State, call: &Call) -> Step<u64> {
    let handle = call.arg(0);
    let was_running = cancel(state, handle)?;
    if !state.wdf.object(handle)?.dying {
        let timer = *state.wdf.get::<Timer>(handle)?;
        let due = timer.due(state, nt::timeout_from_units(call.arg(1) as i64)?);
        arm(state, handle, due);
    }
    Ok(was_running.into())
}

async fn stop(host: &Host, call: &Call<'_>) -> Step<u64> {
    let was_running = cancel(&mut host.state(), call.arg(0))?;
    if call.u8(1) != 0 {
        let irql = host.state().scheduler.task().irql;
        ensure!(irql == Irql::PASSIVE, Irql, "Wait is TRUE at {irql}");
        host.flush(call.arg(0)).await?;
    }
    Ok(was_running.into())
}

impl State {
    /// Queues the callbacks of the timers that are due, and notes when the others will be.
    pub fn fire_timers(&mut self) -> Step<()> {
        let now = self.clock.now();
        for (handle, due) in std::mem::take(&mut self.wdf.timers) {
            if due > now {
                arm(self, handle, due);
                continue;
            }
            let timer @ Timer {
                routine, period, ..
            } = *self.wdf.get(handle)?;
            self.defer(handle, routine, u64::MAX)?;
            if !period.is_zero() {
                let next = Some(due + period).filter(|&next| next > now);
                arm(
                    self,
                    handle,
                    next.unwrap_or_else(|| timer.due(self, period)),
                );
            }
        }
        Ok(())
    }
}
