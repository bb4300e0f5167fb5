//! Stack walks by the image's unwind data, and names from its PDB.

use std::collections::HashMap;
use std::io::Cursor;

use pdb_addr2line::ContextPdbData;
use pdb_addr2line::pdb::{self, FallibleIterator, PDB, SymbolData};
use pe_unwind_info::x86_64::{
    FunctionTableEntries, Register, UnwindInfo, UnwindInfoTrailer, UnwindState, XmmRegister,
};

use super::{Image, Loaded};
use crate::cpu::{self, Context};
use crate::{Guid, memory};

const DEEPEST: usize = 24;

/// Places in drivers, innermost first: the number of a service, and an offset into its image.
#[derive(Clone, Default)]
pub struct Backtrace(Vec<(usize, u32)>);

struct Registers([u64; 16]);

impl UnwindState for Registers {
    fn read_register(&mut self, register: Register) -> u64 {
        // On a damaged stack, keeps the unwinder's arithmetic from overflowing.
        self.0[register as usize].clamp(1 << 12, 1 << 56)
    }

    fn read_stack(&mut self, address: u64) -> Option<u64> {
        memory::read_u64(address).ok()
    }

    fn write_register(&mut self, register: Register, value: u64) {
        self.0[register as usize] = value;
    }

    fn write_xmm_register(&mut self, _: XmmRegister, _: u128) {}
}

/// Undoes the prologue of the function at `offset`, and returns its return address.
///
/// The crate's own `unwind_frame` takes a jump that follows a call for an epilogue. Nothing traps
/// or calls in a real epilogue, so there is no need to look for one.
fn unwind(
    image: &[u8],
    table: &FunctionTableEntries,
    offset: u32,
    registers: &mut Registers,
) -> Option<u64> {
    let mut part = table.lookup(offset);
    let mut reached = part.map_or(0, |function| offset - function.begin_address.get());
    while let Some(function) = part {
        let info = UnwindInfo::parse(image.get(function.unwind_info_address.get() as usize..)?)?;
        for (_, operation) in info
            .unwind_operations()
            .filter(|(at, _)| u32::from(*at) <= reached)
        {
            let _ = info.resolve_operation(registers, &operation)?;
        }
        reached = u32::MAX;
        part = match info.trailer() {
            Some(UnwindInfoTrailer::ChainedUnwindInfo { chained }) => Some(chained),
            _ => None,
        };
    }
    let rsp = registers.read_register(Register::RSP);
    registers.write_register(Register::RSP, rsp + 8);
    registers.read_stack(rsp)
}

impl Backtrace {
    /// Walks the stack of a context that has faulted, or has called the kernel. `image_at` finds the
    /// service and the image that an address lies in.
    pub fn walk<'a>(
        context: &Context,
        faulted: bool,
        image_at: impl Fn(u64) -> Option<(usize, &'a Loaded)>,
    ) -> Self {
        let mut registers = Registers(context.registers);
        let mut frames = Vec::new();
        let mut next = Some(context.rip);
        let mut is_return_address = !faulted;
        if faulted && image_at(context.rip).is_none() {
            // In `memcpy` or the like, or after a call through a wild pointer.
            next = memory::read_u64(registers.0[cpu::RSP]).ok();
            registers.0[cpu::RSP] += 8;
            is_return_address = true;
        }
        while let Some(address) = next.filter(|_| frames.len() < DEEPEST)
            && let Some((service, loaded)) = image_at(address)
        {
            let pe = &loaded.image.0;
            let table = FunctionTableEntries::parse(&pe.bytes[pe.unwind_table.clone()]);
            let offset = (address - loaded.base()) as u32;
            // A return address may already belong to the next line, or the next function.
            frames.push((service, offset.saturating_sub(is_return_address.into())));
            next = unwind(&pe.bytes, &table, offset, &mut registers);
            is_return_address = true;
        }
        Self(frames)
    }

    /// The service of the innermost function. Code outside every image counts as the first's.
    pub fn service(&self) -> usize {
        self.0.first().map_or(0, |&(service, _)| service)
    }

    /// One line for each function, inlined ones included.
    pub fn describe<'a>(&self, image_of: impl Fn(usize) -> &'a Image) -> Vec<String> {
        let runs = self.0.chunk_by(|a, b| a.0 == b.0);
        runs.flat_map(|run| image_of(run[0].0).describe(run.iter().map(|&(_, offset)| offset)))
            .collect()
    }
}

impl Loaded {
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

    fn describe(&self, offsets: impl Iterator<Item = u32>) -> Vec<String> {
        let data = self
            .open_pdb()
            .and_then(|pdb| ContextPdbData::try_from_pdb(pdb).ok());
        let flags = pdb_addr2line::TypeFormatterFlags::NO_ARGUMENTS
            | pdb_addr2line::TypeFormatterFlags::NO_FUNCTION_RETURN;
        let names = data
            .as_ref()
            .and_then(|data| data.make_context_with_formatter_flags(flags).ok());
        let mut lines = Vec::new();
        for offset in offsets {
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
                    _ if function.starts_with("core::") || function.starts_with("alloc::") => {}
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
    let mut plain = String::new();
    let mut depth = 0u32;
    for c in name.chars() {
        match c {
            // An enum's path is wrapped: `enum2$<path>::method`.
            '<' if depth == 0 && plain.ends_with("enum2$") => plain.clear(),
            '<' => depth += 1,
            '>' => depth = depth.saturating_sub(1),
            ' ' if depth == 0 => plain.clear(),
            _ if depth == 0 => plain.push(c),
            _ => {}
        }
    }
    plain
}
