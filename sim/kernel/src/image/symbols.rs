//! Stack walks by the image's unwind data, and names from its PDB.

use std::collections::HashMap;
use std::io::Cursor;

use pdb_addr2line::ContextPdbData;
use pdb_addr2line::pdb::{self, FallibleIterator, PDB, SymbolData};
use pe_unwind_info::x86_64::{FunctionTableEntries, Register, UnwindState, XmmRegister};

use super::{Image, Loaded};
use crate::cpu::{self, Context};
use crate::{Guid, memory};

const DEEPEST: usize = 24;

/// Places in the driver, innermost first, as offsets into its image.
#[derive(Clone, Default)]
pub struct Backtrace(Vec<u32>);

struct Registers([u64; 16]);

impl UnwindState for Registers {
    fn read_register(&mut self, register: Register) -> u64 {
        self.0[register as usize]
    }

    fn read_stack(&mut self, address: u64) -> Option<u64> {
        memory::read_u64(address).ok()
    }

    fn write_register(&mut self, register: Register, value: u64) {
        self.0[register as usize] = value;
    }

    fn write_xmm_register(&mut self, _: XmmRegister, _: u128) {}
}

impl Loaded {
    /// Walks the stack of a context that has faulted, or has called the kernel.
    pub fn backtrace(&self, context: &Context, faulted: bool) -> Backtrace {
        let pe = &self.image.0;
        let table = FunctionTableEntries::parse(&pe.bytes[pe.unwind_table.clone()]);
        let mut registers = Registers(context.registers);
        let mut frames = Vec::new();
        let mut next = Some(context.rip);
        let mut is_return_address = !faulted;
        if faulted && !self.contains(context.rip) {
            // In `memcpy` or the like, or after a call through a wild pointer.
            next = memory::read_u64(registers.0[cpu::RSP]).ok();
            registers.0[cpu::RSP] += 8;
            is_return_address = true;
        }
        while let Some(address) = next.filter(|&at| self.contains(at) && frames.len() < DEEPEST) {
            let offset = (address - self.base()) as u32;
            // A return address may already belong to the next line, or the next function.
            frames.push(offset.saturating_sub(is_return_address.into()));
            next = table.unwind_frame(&mut registers, |at| pe.bytes.get(at as usize..), offset);
            is_return_address = true;
        }
        Backtrace(frames)
    }

    /// The address of an export, or of a global that the PDB knows.
    pub fn symbol(&self, name: &str) -> Option<u64> {
        let pe = &self.image.0;
        let globals = || {
            pe.globals
                .get_or_init(|| self.image.read_globals().unwrap_or_default())
        };
        let offset = pe.exports.get(name).or_else(|| globals().get(name))?;
        Some(self.base() + *offset as u64)
    }
}

impl Image {
    /// The PDB, unless it is missing or belongs to another build.
    fn open_pdb(&self) -> Option<PDB<'_, Cursor<&[u8]>>> {
        let mut pdb = PDB::open(Cursor::new(self.0.pdb.as_slice())).ok()?;
        let guid = Guid::from_u128(pdb.pdb_information().ok()?.guid.as_u128());
        (Some(guid.0) == self.0.pdb_guid).then_some(pdb)
    }

    fn read_globals(&self) -> pdb::Result<HashMap<String, usize>> {
        let mut globals = HashMap::new();
        let Some(mut pdb) = self.open_pdb() else {
            return Ok(globals);
        };
        let (addresses, table) = (pdb.address_map()?, pdb.global_symbols()?);
        let mut symbols = table.iter();
        while let Some(symbol) = symbols.next()? {
            if let Ok(SymbolData::Public(public)) = symbol.parse()
                && let Some(offset) = public.offset.to_rva(&addresses)
            {
                globals.insert(public.name.to_string().into_owned(), offset.0 as usize);
            }
        }
        Ok(globals)
    }

    /// One line for each function of a backtrace, inlined ones included.
    pub(crate) fn describe(&self, backtrace: &Backtrace) -> Vec<String> {
        let data = self
            .open_pdb()
            .and_then(|pdb| ContextPdbData::try_from_pdb(pdb).ok());
        let flags = pdb_addr2line::TypeFormatterFlags::NO_ARGUMENTS
            | pdb_addr2line::TypeFormatterFlags::NO_FUNCTION_RETURN;
        let names = data
            .as_ref()
            .and_then(|data| data.make_context_with_formatter_flags(flags).ok());
        let mut lines = Vec::new();
        for &offset in &backtrace.0 {
            let found = names
                .as_ref()
                .and_then(|names| names.find_frames(offset).ok().flatten());
            let Some(found) = found else {
                lines.push(format!("image+{offset:#x}"));
                continue;
            };
            for frame in found.frames {
                let name = frame.function.map(|name| plain_name(&name));
                let function = name.unwrap_or_else(|| format!("image+{offset:#x}"));
                match frame.file.zip(frame.line) {
                    // The standard library's inlined helpers would bury the driver's own functions.
                    Some((file, _)) if file.starts_with("/rustc/") => {}
                    Some((file, line)) => {
                        let file = file.rsplit(['/', '\\']).next().unwrap_or_default();
                        lines.push(format!("{function} ({file}:{line})"));
                    }
                    None => lines.push(function),
                }
            }
        }
        lines
    }
}

/// A function's path, without the type arguments and keywords that the PDB adds.
fn plain_name(name: &str) -> String {
    let mut depth = 0;
    let outside_arguments = |&c: &char| {
        depth += i32::from(c == '<') - i32::from(c == '>');
        depth == 0 && c != '>'
    };
    // A method of an enum has the form `enum2$<path>::method`.
    let name = name
        .split_once("enum2$<")
        .filter(|(before, _)| !before.contains("::"))
        .map_or(name.to_owned(), |(_, rest)| {
            let (path, method) = rest.rsplit_once(">::").unwrap_or((rest, ""));
            format!("{path}::{method}")
        });
    let plain: String = name.chars().filter(outside_arguments).collect();
    plain
        .split_whitespace()
        .last()
        .unwrap_or_default()
        .to_owned()
}
