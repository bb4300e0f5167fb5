//! Finishes the instructions that trap: register accesses, and the privileged ones that the WDK
//! compiles inline.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};

use super::Context;
use crate::error::{Step, broken};
use crate::memory;

const CARRY: u64 = 1;
const PARITY: u64 = 1 << 2;
const ZERO: u64 = 1 << 6;
const SIGN: u64 = 1 << 7;
const OVERFLOW: u64 = 1 << 11;

/// What a trapped instruction asks for.
pub enum Trap {
    /// An access to memory at this address, of this many bytes.
    Memory(u64, usize),
    /// `mov reg, cr8`
    ReadIrql,
    /// `mov cr8, reg`
    WriteIrql(u64),
    /// `int 0x29`
    FastFail,
    /// Anything else.
    Other,
}

/// A decoded instruction that trapped.
pub struct Trapped(Instruction);

impl Trapped {
    /// Decodes the instruction at RIP, if there is one.
    pub fn decode(context: &Context) -> Option<Self> {
        let mut bytes = [0; 15];
        // The instruction may end just before an unmapped page.
        let length = (1..=15)
            .rev()
            .find(|&n| memory::read(context.rip, &mut bytes[..n]).is_ok())?;
        let mut decoder = Decoder::with_ip(64, &bytes[..length], context.rip, DecoderOptions::NONE);
        Some(Self(decoder.decode())).filter(|trapped| !trapped.0.is_invalid())
    }

    pub fn trap(&self, context: &Context) -> Trap {
        let instruction = &self.0;
        if instruction.mnemonic() == Mnemonic::Int && instruction.immediate8() == 0x29 {
            return Trap::FastFail;
        } else if instruction.op1_register() == Register::CR8 {
            return Trap::ReadIrql;
        } else if instruction.op0_register() == Register::CR8 {
            return Trap::WriteIrql(get(context, instruction.op1_register()));
        }
        let value = |register: Register, _, _| {
            Some(if register.is_gpr() {
                get(context, register)
            } else {
                0
            })
        };
        (0..instruction.op_count())
            .find(|&operand| instruction.op_kind(operand) == OpKind::Memory)
            .and_then(|operand| instruction.virtual_address(operand, 0, value))
            .map_or(Trap::Other, |address| {
                Trap::Memory(address, instruction.memory_size().size())
            })
    }

    pub fn is_gs_relative(&self) -> bool {
        self.0.segment_prefix() == Register::GS
    }

    /// Steps over the instruction, giving its destination register `result` if there is one.
    pub fn finish(&self, context: &mut Context, result: Option<u64>) {
        if let Some(value) = result {
            set(context, self.0.op0_register(), value);
        }
        context.rip = self.0.next_ip();
    }

    /// Runs the instruction against `memory`, which gets `Some` value to store or `None` to load.
    ///
    /// Compilers fold a volatile load into the arithmetic that uses it, so moves are not enough.
    pub fn execute(
        &self,
        context: &mut Context,
        mut memory: impl FnMut(Option<u64>) -> Step<u64>,
    ) -> Step<()> {
        use Mnemonic::*;
        let instruction = &self.0;
        let mnemonic = instruction.mnemonic();
        let known = matches!(
            mnemonic,
            Mov | Movnti | Movzx | Movsx | Movsxd | Movbe | Cmp | Test | And | Or | Xor | Add | Sub
        );
        if !known || instruction.has_lock_prefix() {
            return Err(broken!(
                Register,
                "{:?} is not a plain register access",
                instruction.code()
            ));
        }
        let unused_bits = 64 - 8 * instruction.memory_size().size() as u32;
        let mut operand = |index| match instruction.op_kind(index) {
            OpKind::Memory => memory(None),
            OpKind::Register => Ok(get(context, instruction.op_register(index))),
            _ => Ok(instruction.immediate(index)),
        };
        let source = operand(1)?;
        let result = match mnemonic {
            Mov | Movnti | Movzx => source,
            Movsx | Movsxd => ((source << unused_bits) as i64 >> unused_bits) as u64,
            Movbe => source.swap_bytes() >> unused_bits,
            _ => {
                // At the top of the word, carry, sign and overflow are the same for every width.
                let (left, right) = (operand(0)? << unused_bits, source << unused_bits);
                let (result, flags) = arithmetic(mnemonic, left, right);
                let result = result >> unused_bits;
                let parity = if (result as u8).count_ones().is_multiple_of(2) {
                    PARITY
                } else {
                    0
                };
                context.rflags &= !(CARRY | PARITY | ZERO | SIGN | OVERFLOW);
                context.rflags |= flags | parity;
                result
            }
        };
        match (mnemonic, instruction.op0_kind()) {
            (Cmp | Test, _) => self.finish(context, None),
            (_, OpKind::Memory) => {
                memory(Some(result))?;
                self.finish(context, None);
            }
            _ => self.finish(context, Some(result)),
        }
        Ok(())
    }
}

fn arithmetic(mnemonic: Mnemonic, left: u64, right: u64) -> (u64, u64) {
    let (signed_left, signed_right) = (left as i64, right as i64);
    let ((result, carry), overflow) = match mnemonic {
        Mnemonic::Add => (
            left.overflowing_add(right),
            signed_left.overflowing_add(signed_right).1,
        ),
        Mnemonic::Sub | Mnemonic::Cmp => (
            left.overflowing_sub(right),
            signed_left.overflowing_sub(signed_right).1,
        ),
        Mnemonic::Or => ((left | right, false), false),
        Mnemonic::Xor => ((left ^ right, false), false),
        _ => ((left & right, false), false),
    };
    let flags = [
        (carry, CARRY),
        (result == 0, ZERO),
        (result >> 63 == 1, SIGN),
        (overflow, OVERFLOW),
    ];
    (
        result,
        flags
            .iter()
            .filter(|(set, _)| *set)
            .map(|(_, bit)| bit)
            .sum(),
    )
}

/// Where a general register lies: its index, its shift and its mask.
fn locate(register: Register) -> (usize, u32, u64) {
    let high_byte = (Register::AH..=Register::BH).contains(&register);
    let mask = u64::MAX >> (64 - 8 * register.size());
    (
        register.full_register().number(),
        if high_byte { 8 } else { 0 },
        mask,
    )
}

fn get(context: &Context, register: Register) -> u64 {
    let (index, shift, mask) = locate(register);
    context.registers[index] >> shift & mask
}

fn set(context: &mut Context, register: Register, value: u64) {
    let (index, shift, mask) = locate(register);
    let kept = if register.size() >= 4 {
        0
    } else {
        context.registers[index] & !(mask << shift)
    };
    context.registers[index] = kept | (value & mask) << shift;
}
