//! The emulator against the processor: an instruction must do to a register what it does to memory.

use std::arch::asm;

use super::driver::{at, at_mut, call, peek, poke};
use super::*;
use crate::cpu;

/// Carry, parity, zero, sign and overflow.
const FLAGS: u64 = 0x8C5;
const VALUES: [u64; 6] = [0, 1, 0x80, 0x7FFF_FFFF, 0x8000_0000_8000_8081, u64::MAX];

/// Functions that run one instruction on RAX and `[rdx]`, and return RAX and the flags.
macro_rules! forms {
    ($($text:literal,)*) => {
        &[$(($text, |address, mut rax| {
            let flags: u64;
            // SAFETY: the address is eight bytes of memory or of the scratch register.
            unsafe { asm!("cmp rax, rax", $text, "pushfq", "pop {}", out(reg) flags, inout("rax") rax, in("rdx") address) };
            (rax, flags & FLAGS)
        })),*]
    };
}

type Form = (&'static str, fn(u64, u64) -> (u64, u64));

const FORMS: &[Form] = forms![
    "mov al, [rdx]",
    "mov ah, [rdx + 1]",
    "mov ax, [rdx]",
    "mov eax, [rdx + 4]",
    "mov rax, [rdx]",
    "mov [rdx], ah",
    "mov [rdx + 2], ax",
    "mov [rdx], eax",
    "mov dword ptr [rdx], -2",
    "mov qword ptr [rdx], -2",
    "movnti [rdx], rax",
    "movzx eax, byte ptr [rdx]",
    "movsx eax, word ptr [rdx]",
    "movsxd rax, dword ptr [rdx]",
    "movbe eax, [rdx]",
    "movbe [rdx], eax",
    "cmp [rdx], eax",
    "cmp rax, [rdx]",
    "cmp dword ptr [rdx], -1",
    "cmp byte ptr [rdx], 1",
    "test [rdx], eax",
    "test dword ptr [rdx], 0x80",
    "and eax, [rdx]",
    "or [rdx], ax",
    "xor rax, [rdx]",
    "add eax, [rdx]",
    "sub [rdx], al",
];

#[test]
fn register_accesses_match_the_processor() {
    /// The number of the first form that differs, from 1.
    fn compare(d: &Driver) -> u64 {
        let differs = |(_, form): &Form| {
            VALUES.iter().any(|&stored| {
                VALUES.iter().any(|&rax| {
                    let mut memory = stored;
                    let [expected, actual] =
                        [at_mut(&mut memory), d.registers.get()].map(|address| {
                            poke(address, stored);
                            (form(address, rax), peek(address))
                        });
                    expected != actual
                })
            })
        };
        FORMS
            .iter()
            .position(differs)
            .map_or(0, |index| index as u64 + 1)
    }
    let kernel = started(&[]);
    let first = run(&kernel, compare).unwrap() as usize;
    assert_eq!(first.checked_sub(1).map(|index| FORMS[index].0), None);
    assert!(kernel.device_statistics(DEVICE).register_reads > 1000);
}

#[test]
fn a_trap_keeps_the_vector_registers() {
    let kept = run(&started(&[]), |d| {
        let kept;
        // SAFETY: the address is the scratch register.
        unsafe {
            asm!("movq xmm3, {0}", "mov eax, [{1}]", "movq {0}, xmm3",
                inout(reg) 0x1234u64 => kept, in(reg) d.registers.get(), out("eax") _, out("xmm3") _);
        }
        kept
    });
    assert_eq!(kept.unwrap(), 0x1234);
}

#[test]
fn the_wdks_inline_functions_work() {
    let kernel = started(&[]);
    let irql = begin(&kernel, Irql::DISPATCH, |_| {
        let irql;
        // SAFETY: the host emulates it.
        unsafe { asm!("mov {}, cr8", out(reg) irql) };
        irql
    });
    assert_eq!(irql.wait().unwrap(), 2);
    kernel.advance(std::time::Duration::from_secs(3)).unwrap();
    assert_eq!(
        run(&kernel, |_| peek(0xFFFF_F780_0000_0008) / 10_000_000).unwrap(),
        3
    );
}

#[test]
fn the_c_library_matches_rusts() {
    fn c(name: &str, arguments: &[u64]) -> u64 {
        call(cpu::intrinsic(name).unwrap_or(0), arguments)
    }
    let agrees = run(&started(&[]), |_| {
        let mut all = c("strlen", &[at(b"abc\0")]) == 3
            && (c("memcmp", &[at(b"ab\x01"), at(b"ab\xff"), 3]) as i32) < 0
            && c("memcmp", &[at(b"abc"), at(b"abd"), 2]) as i32 == 0;
        for (to, from, length) in [(0, 3, 7), (3, 0, 7), (2, 2, 5), (1, 0, 0)] {
            let (mut actual, mut expected) = (*b"0123456789", *b"0123456789");
            let base = at_mut(&mut actual);
            all &= c(
                "memmove",
                &[base + to as u64, base + from as u64, length as u64],
            ) == base + to as u64;
            c("memset", &[base + 8, 0x41, 1]);
            expected.copy_within(from..from + length, to);
            expected[8] = 0x41;
            all &= actual == expected;
        }
        all.into()
    });
    assert_eq!(agrees.unwrap(), 1);
}
