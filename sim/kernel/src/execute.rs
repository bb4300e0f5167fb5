//! Calls into the driver, and serves its exits until it returns.

use std::ops::Range;
use std::time::{Duration, Instant};

use crate::cpu::{self, Context, Exit};
use crate::error::{Step, Violation, broken, ensure};
use crate::functions::{self, Body, Call, Function, Target};
use crate::host::{Host, State};
use crate::image::Backtrace;
use crate::mapping::{Mapping, PAGE, Protection};
use crate::memory;
use crate::timing::Cost;
use crate::{Irql, Status};

/// The driver's share of a kernel stack, which is 24 KiB on x64.
pub const STACK_BUDGET: usize = 12 * 1024;
const STACK_GUARD: usize = 64 * 1024;
/// What a kernel call costs in simulated time, so that a loop that polls the clock ends.
const CALL_TIME: Duration = Duration::from_nanos(50);
/// How many exits a task may make without waiting once.
const MOST_EXITS: u64 = if cfg!(test) { 50_000 } else { 5_000_000 };
/// How many watchdog periods driver code may run for without an exit of its own.
const MOST_PREEMPTIONS: u32 = if cfg!(test) { 3 } else { 30 };

/// What a task has as a thread that runs driver code.
#[derive(Default)]
pub struct Thread {
    stack: Option<usize>,
    /// The stack pointer of the driver code that is calling the kernel, if any is.
    caller_rsp: Option<u64>,
    pub exits_since_wait: u64,
    /// The locks that it holds, with the IRQL that each needs.
    pub locks: Vec<(u64, Irql)>,
    /// The framework object whose deferred callback it runs.
    pub serving: Option<u64>,
    /// A system thread may wait for ever.
    pub is_system_thread: bool,
    pub terminated: bool,
    /// What the innermost callback that has returned cost.
    pub cost: Cost,
}

/// Driver stacks: a guard, the budget, and a page for the arguments of the outermost call.
#[derive(Default)]
pub struct Stacks {
    all: Vec<Mapping>,
    free: Vec<usize>,
}

impl Stacks {
    fn acquire(&mut self) -> usize {
        self.free.pop().unwrap_or_else(|| {
            let stack = Mapping::reserve(STACK_GUARD + STACK_BUDGET + PAGE);
            stack.protect(STACK_GUARD..stack.length(), Protection::READ_WRITE);
            self.all.push(stack);
            self.all.len() - 1
        })
    }

    pub fn release(&mut self, thread: Thread) {
        self.free.extend(thread.stack);
    }

    fn usable(&self, index: usize) -> Range<u64> {
        let bottom = self.all[index].base() + STACK_GUARD as u64;
        bottom..bottom + STACK_BUDGET as u64
    }

    pub fn contains(&self, address: u64) -> bool {
        self.all.iter().any(|stack| stack.contains(address))
    }

    /// The most that any stack has been used: they start out as zeroes.
    pub fn deepest(&self) -> usize {
        let used = |index| {
            let stack = memory::read_vec(self.usable(index).start, STACK_BUDGET).ok()?;
            Some(STACK_BUDGET - stack.iter().position(|&byte| byte != 0)?)
        };
        (0..self.all.len()).filter_map(used).max().unwrap_or(0)
    }
}

impl State {
    fn prepare_call(&mut self, function: u64, arguments: &[u64]) -> Step<Context> {
        self.drivers()
            .try_for_each(|(_, driver)| driver.image.check_call_target(function))?;
        let thread = &mut self.scheduler.task().thread;
        let index = *thread.stack.get_or_insert_with(|| self.stacks.acquire());
        let stack = self.stacks.usable(index);
        // Each argument has a slot, the first four included, and the slots start 16-byte aligned.
        let slots = (8 * arguments.len().max(4) as u64).next_multiple_of(16);
        let rsp = (thread.caller_rsp.unwrap_or(stack.end + slots) & !15) - slots - 8;
        ensure!(
            rsp >= stack.start,
            Stack,
            "no stack is left for the callback"
        );
        memory::write_u64(rsp, cpu::return_address())?;
        let mut context = Context::new(function, rsp, stack, &self.flow_guards);
        for (index, &argument) in arguments.iter().enumerate() {
            match cpu::ARGUMENTS.get(index) {
                Some(&register) => context.registers[register] = argument,
                None => memory::write_u64(rsp + 8 + 8 * index as u64, argument)?,
            }
        }
        Ok(context)
    }

    /// Checks a call, and returns its result if a fault is injected into it.
    fn admit(&mut self, function: &Function, call: &Call) -> Step<Option<u64>> {
        let (name, irql) = (function.name, self.scheduler.task().irql);
        ensure!(
            irql <= function.irql,
            Irql,
            "{name} called at {irql}, above {}",
            function.irql
        );
        if function.wdf_index.is_some() {
            let globals = call.context.registers[cpu::RCX];
            let bound = self.service_of_globals(globals).is_some();
            ensure!(
                bound,
                Parameter,
                "{name} was not given the globals from WdfVersionBind"
            );
        }
        let Some(failure) = function.failure else {
            return Ok(None);
        };
        self.statistics.fallible_calls += 1;
        self.statistics.allocations += u64::from(failure.allocates);
        Ok(self
            .faults
            .strikes(name, failure.allocates)
            .then_some(failure.returns))
    }

    fn backtrace(&self, context: &Context, faulted: bool) -> Backtrace {
        Backtrace::walk(context, faulted, |address| {
            let mut images = self
                .drivers()
                .map(|(service, driver)| (service, &driver.image));
            images.find(|(_, image)| image.contains(address))
        })
    }

    /// Where in a driver a call came from.
    pub fn origin(&self, call: &Call) -> Backtrace {
        self.backtrace(call.context, false)
    }

    /// The service of the driver that calls a WDF function.
    pub fn wdf_caller(&self, call: &Call) -> usize {
        let service = self.service_of_globals(call.context.registers[cpu::RCX]);
        service.expect("the globals were checked when the call was admitted")
    }

    /// Makes `violation` point at the code that made something, rather than at what is running.
    pub fn blame(&self, mut violation: Box<Violation>, origin: &Backtrace) -> Box<Violation> {
        violation.stack = origin.describe(|service| &self.services[service].image);
        violation
    }
}

impl Host {
    /// Calls a function of the driver on the running task, and returns RAX.
    pub async fn call(&self, name: &'static str, function: u64, arguments: &[u64]) -> Step<u64> {
        let in_context = |mut violation: Box<Violation>| {
            violation.context.get_or_insert(name);
            violation
        };
        let (mut context, irql, locks, caller_rsp) = {
            let mut state = self.state();
            let context = state
                .prepare_call(function, arguments)
                .map_err(in_context)?;
            let task = state.scheduler.task();
            (
                context,
                task.irql,
                task.thread.locks.len(),
                task.thread.caller_rsp,
            )
        };
        let mut at_call = false;
        let result = self.serve(&mut context, irql, &mut at_call).await;
        let mut state = self.state();
        let value = result.map_err(|mut violation| {
            if violation.stack.is_empty() {
                violation = state.blame(violation, &state.backtrace(&context, !at_call));
            }
            in_context(violation)
        })?;
        let task = state.scheduler.task();
        task.thread.caller_rsp = caller_rsp;
        let violation = if task.thread.locks.len() > locks {
            broken!(Lock, "it returned with a lock still held")
        } else if task.irql != irql {
            broken!(
                Irql,
                "it was called at {irql} and returned at {}",
                task.irql
            )
        } else {
            return Ok(value);
        };
        // Nothing of the callback is on the stack now, but its address names it.
        context.rip = function;
        context.registers[cpu::RSP] = 0;
        let origin = state.backtrace(&context, true);
        Err(in_context(state.blame(violation, &origin)))
    }

    /// Calls a callback that returns an NTSTATUS. One that the driver left out succeeds.
    pub async fn call_optional(
        &self,
        name: &'static str,
        function: u64,
        arguments: &[u64],
    ) -> Step<Status> {
        if function == 0 {
            return Ok(Status::SUCCESS);
        }
        Ok(Status(self.call(name, function, arguments).await? as u32))
    }

    /// Runs `context` to its return. `at_call` says whether it last stopped at a call or a fault.
    async fn serve(&self, context: &mut Context, irql: Irql, at_call: &mut bool) -> Step<u64> {
        let mut cost = Cost::default();
        let mut preemptions = 0;
        loop {
            let start = (irql >= Irql::DISPATCH).then(Instant::now);
            let exit = context.run();
            let time = start.map(|start| start.elapsed()).unwrap_or_default();
            *at_call = matches!(exit, Exit::Call(_) | Exit::BadTarget(_));
            preemptions = if exit == Exit::Preempted {
                preemptions + 1
            } else {
                0
            };
            cost.time += time;
            match exit {
                Exit::Return(value) => {
                    self.state().scheduler.task().thread.cost = cost;
                    return Ok(value);
                }
                Exit::Call(thunk) => {
                    cost.kernel_calls += 1;
                    context.registers[cpu::RAX] = self.dispatch(thunk, context).await?;
                }
                Exit::Fault(address) => {
                    cost.time -= time.min(cpu::trap_cost());
                    cost.register_accesses +=
                        u64::from(self.state().handle_fault(context, address)?);
                }
                Exit::BadTarget(target) => {
                    return Err(broken!(
                        ControlFlow,
                        "{target:#x} is not a valid call target"
                    ));
                }
                Exit::Exception(what) => return Err(broken!(Exception, "{what}")),
                // One tick can land anywhere; handing over for it would spoil a seeded run.
                Exit::Preempted if preemptions == 1 => continue,
                Exit::Preempted => {
                    let time = cpu::Watchdog::PERIOD * MOST_PREEMPTIONS;
                    ensure!(
                        preemptions < MOST_PREEMPTIONS,
                        Hang,
                        "it has spun for {time:?}"
                    );
                    self.yield_now().await;
                }
            }
            let hand_over = {
                let mut state = self.state();
                let thread = &mut state.scheduler.task().thread;
                if thread.terminated {
                    return Ok(0);
                }
                thread.exits_since_wait += 1;
                ensure!(
                    thread.exits_since_wait < MOST_EXITS,
                    Hang,
                    "{MOST_EXITS} kernel calls and register accesses without one wait"
                );
                state.should_yield()
            };
            if hand_over {
                self.yield_now().await;
            }
        }
    }

    async fn dispatch(&self, thunk: usize, context: &Context) -> Step<u64> {
        let (body, call) = {
            let mut state = self.state();
            state.clock.charge(CALL_TIME);
            let function = match functions::target(thunk) {
                Target::Function(function) => function,
                Target::Callback(index) => {
                    let callback = state.callbacks.get_mut(index);
                    let callback = callback.ok_or_else(|| broken!(Exception, "call to nowhere"))?;
                    return Ok(callback(
                        cpu::ARGUMENTS.map(|register| context.registers[register]),
                    ));
                }
                Target::MissingWdfFunction(index) => {
                    return Err(broken!(
                        Unimplemented,
                        "the host lacks WDF function {index}"
                    ));
                }
                Target::MissingImport(index) => {
                    let image = &state.services[state.backtrace(context, false).service()].image;
                    let name = image.import_name(index).unwrap_or("that import");
                    return Err(broken!(Unimplemented, "the host lacks {name}"));
                }
            };
            let skipped = function.wdf_index.is_some().into();
            let call = Call {
                name: function.name,
                context,
                skipped,
            };
            if let Some(injected) = state.admit(function, &call)? {
                return Ok(injected);
            }
            match function.body {
                Body::Immediate(body) => {
                    return body(&mut state, &call).map_err(|v| named(v, &call));
                }
                Body::Blocking(body) => {
                    state.scheduler.task().thread.caller_rsp = Some(context.registers[cpu::RSP]);
                    (body, call)
                }
            }
        };
        body(self, &call)
            .await
            .map_err(|violation| named(violation, &call))
    }
}

/// Adds the function that was called to a violation, unless it arose in a callback from there.
fn named(mut violation: Box<Violation>, call: &Call) -> Box<Violation> {
    if violation.context.is_none() {
        violation.message = format!("{}: {}", call.name, violation.message);
    }
    violation
}
