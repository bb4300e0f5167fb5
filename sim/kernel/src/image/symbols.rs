//! Stack walks by the image's unwind data, and names from its PDB.

use std::collections::HashMap;
use std::fs::File;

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
    fn open_pdb(&self) -> Option<PDB<'static, File>> {
        let mut pdb = PDB::open(File::open(&self.0.pdb).ok()?).ok()?;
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
                let function = frame
                    .function
                    .unwrap_or_else(|| format!("image+{offset:#x}"));
                // The standard library's inlined helpers would bury the driver's own functions.
                if ["core::", "alloc::", "enum2$<core::"]
                    .iter()
                    .any(|p| function.starts_with(p))
                {
                    continue;
                }
                lines.push(match frame.file.zip(frame.line) {
                    Some((file, line)) => format!("{function} ({file}:{line})"),
                    None => function,
                });
            }
        }
        lines
    }
}
