//! Decides what a fault in driver code means.

use std::time::Duration;

use crate::clock::to_units;
use crate::cpu::emulate::{Trap, Trapped};
use crate::cpu::{self, Context};
use crate::error::{Step, Violation, broken, ensure};
use crate::execute::STACK_BUDGET;
use crate::host::State;
use crate::{Irql, Rule};

/// `KUSER_SHARED_DATA`, which `KeQueryInterruptTime` and `KeQuerySystemTime` read inline.
const SHARED_DATA: u64 = 0xFFFF_F780_0000_0000;
const INTERRUPT_TIME: u64 = SHARED_DATA + 0x08;
const SYSTEM_TIME: u64 = SHARED_DATA + 0x14;
/// `gs:[0x188]`, which `KeGetCurrentThread` reads inline. Linux leaves the base of GS at zero.
const CURRENT_THREAD: u64 = 0x188;
/// What a trapped instruction costs in simulated time: about one round trip over PCI Express.
const TRAP_TIME: Duration = Duration::from_nanos(500);

impl State {
    /// Finishes the instruction that faulted, and says whether it was a register access.
    pub fn handle_fault(&mut self, context: &mut Context, fault_address: u64) -> Step<bool> {
        self.clock.charge(TRAP_TIME);
        let instruction = Trapped::decode(context).filter(|_| fault_address != context.rip);
        let Some(instruction) = instruction else {
            return Err(self.explain_fault(context.rip));
        };
        let value = match instruction.trap(context) {
            Trap::Memory(address, size) if self.nt.io_space.contains(address) => {
                instruction.execute(context, |store| self.access_register(address, size, store))?;
                return Ok(true);
            }
            Trap::Memory(INTERRUPT_TIME, 8) => to_units(self.clock.now()),
            Trap::Memory(SYSTEM_TIME, 8) => to_units(self.clock.system_time()),
            Trap::Memory(CURRENT_THREAD, 8) if instruction.is_gs_relative() => {
                self.scheduler.task().id << 4
            }
            Trap::ReadIrql => {
                instruction.finish(context, Some(self.scheduler.task().irql.0.into()));
                return Ok(false);
            }
            Trap::WriteIrql(level) => {
                ensure!(
                    level <= Irql::HIGH.0.into(),
                    Irql,
                    "there is no IRQL {level}"
                );
                self.set_irql(Irql(level as u8))?;
                instruction.finish(context, None);
                return Ok(false);
            }
            Trap::FastFail => {
                return Err(broken!(
                    BugCheck,
                    "__fastfail({})",
                    context.registers[cpu::RCX] as u32
                ));
            }
            // A non-canonical address gives a protection fault, which reports no address.
            Trap::Memory(address, _) if fault_address == 0 => {
                return Err(self.explain_fault(address));
            }
            Trap::Memory(..) | Trap::Other => return Err(self.explain_fault(fault_address)),
        };
        instruction.execute(context, |store| {
            ensure!(store.is_none(), Exception, "write to the kernel's own data");
            Ok(value)
        })?;
        Ok(false)
    }

    fn explain_fault(&self, address: u64) -> Box<Violation> {
        if self.stacks.contains(address) {
            broken!(
                Stack,
                "the driver needs more than {} KiB of stack",
                STACK_BUDGET / 1024
            )
        } else if self.nt.io_space.contains(address) {
            broken!(
                Register,
                "a string instruction such as memcpy's touched device memory"
            )
        } else if (self.services.iter().flat_map(|service| &service.unloaded))
            .any(|image| image.contains(address))
        {
            broken!(
                Exception,
                "access to {address:#x}, in a copy of the driver that was unloaded"
            )
        } else {
            self.heap.explain_fault(address).unwrap_or_else(|| {
                Violation::new(Rule::Exception, format!("access violation at {address:#x}"))
            })
        }
    }

    pub fn set_irql(&mut self, irql: Irql) -> Step<()> {
        let task = self.scheduler.task();
        let needed = task.thread.locks.iter().map(|&(_, needed)| needed).max();
        ensure!(
            needed <= Some(irql),
            Irql,
            "IRQL lowered to {irql} while a spin lock is held"
        );
        task.irql = irql;
        Ok(())
    }
}
