//! An allocator like Driver Verifier's special pool: each block ends against a guard page, the
//! slack around it is checked when it is freed, and freed pages stay inaccessible for a while.

use std::collections::{BTreeMap, VecDeque};

use crate::error::{Rule, Step, Violation, ensure};
use crate::image::Backtrace;
use crate::mapping::{Mapping, PAGE, Protection};

const QUARANTINE: usize = 256;
/// Mappings up to this long are used again, which spares system calls and page faults.
const REUSED_BYTES: usize = 16 * PAGE;
const SPARES: usize = 64;
const SLACK: [u8; PAGE] = [0x6B; PAGE];
static ZEROES: [u8; REUSED_BYTES] = [0; REUSED_BYTES];
/// How much of the slack before a block is checked.
const UNDERRUN: usize = 64;

/// What a block is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Pool,
    ErrorLogEntry,
    ObjectContext,
    RequestBuffer,
    CommonBuffer,
    /// A structure of the kernel's or the framework's own.
    Kernel,
}

impl Purpose {
    pub fn describe(self) -> (Rule, &'static str) {
        match self {
            Self::Pool => (Rule::Pool, "pool"),
            Self::ErrorLogEntry => (Rule::Pool, "error-log entry"),
            Self::ObjectContext => (Rule::Handle, "object context"),
            Self::RequestBuffer => (Rule::Request, "request buffer"),
            Self::CommonBuffer => (Rule::Dma, "common buffer"),
            Self::Kernel => (Rule::Pool, "kernel structure"),
        }
    }
}

pub struct Block {
    mapping: Mapping,
    address: u64,
    pub length: usize,
    pub purpose: Purpose,
    /// Who allocated it, where that is recorded.
    pub origin: Backtrace,
}

impl Block {
    /// The slack before and after the block, as addresses and lengths.
    fn slack(&self) -> [(u64, usize); 2] {
        let before = UNDERRUN.min((self.address - self.mapping.base()) as usize);
        let end = self.address + self.length as u64;
        [
            (self.address - before as u64, before),
            (end, (end.wrapping_neg() as usize) % PAGE),
        ]
    }

    fn violation(&self, what: &str) -> Box<Violation> {
        let (rule, name) = self.purpose.describe();
        Violation::new(
            rule,
            format!(
                "{what} {} bytes of {name} at {:#x}",
                self.length, self.address
            ),
        )
    }
}

#[derive(Default)]
pub struct Heap {
    live: BTreeMap<u64, Block>,
    freed: VecDeque<Block>,
    /// The latest mappings to leave quarantine.
    spares: VecDeque<Mapping>,
}

impl Heap {
    /// Zeroed memory, aligned as pool is: to 16 bytes, or to a page from a page up.
    pub fn allocate(&mut self, purpose: Purpose, length: usize) -> u64 {
        let offset = if length < PAGE {
            (PAGE - length.max(1)) & !15
        } else {
            0
        };
        self.allocate_at(purpose, length, offset)
    }

    /// Zeroed memory that starts `offset` bytes into a page.
    pub fn allocate_at(&mut self, purpose: Purpose, length: usize, offset: usize) -> u64 {
        let usable = (offset + length).next_multiple_of(PAGE);
        let fits = |spare: &Mapping| spare.length() == usable + PAGE;
        let spare = self
            .spares
            .iter()
            .position(fits)
            .and_then(|index| self.spares.remove(index));
        let reused = spare.is_some();
        let mapping = spare.unwrap_or_else(|| Mapping::reserve(usable + PAGE));
        mapping.protect(0..usable, Protection::READ_WRITE);
        if purpose == Purpose::CommonBuffer {
            mapping.populate(usable);
        }
        let address = mapping.base() + offset as u64;
        let block = Block {
            mapping,
            address,
            length,
            purpose,
            origin: Backtrace::default(),
        };
        let zeroes = reused.then(|| (address, &ZEROES[..length]));
        let slack = block
            .slack()
            .map(|(start, length)| (start, &SLACK[..length]));
        for (start, data) in slack.into_iter().chain(zeroes) {
            super::write(start, data).expect("the pages were just mapped");
        }
        self.live.insert(address, block);
        address
    }

    /// A kernel structure with these contents.
    pub fn store(&mut self, data: &[u8]) -> u64 {
        let address = self.allocate(Purpose::Kernel, data.len());
        super::write(address, data).expect("the pages were just mapped");
        address
    }

    /// A `UNICODE_STRING` followed by its text, which has no terminator.
    pub fn store_unicode_string(&mut self, text: &str) -> u64 {
        let text: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let address = self.allocate(Purpose::Kernel, 16 + text.len());
        let length = (text.len() as u16).to_le_bytes();
        let string = [
            &length[..],
            &length,
            &[0; 4],
            &(address + 16).to_le_bytes(),
            &text,
        ]
        .concat();
        super::write(address, &string).expect("the pages were just mapped");
        address
    }

    pub fn block(&mut self, purpose: Purpose, address: u64) -> Step<&mut Block> {
        let name = purpose.describe().1;
        match self.live.get_mut(&address) {
            Some(block) if block.purpose == purpose => Ok(block),
            _ => {
                ensure!(
                    self.freed.iter().all(|block| block.address != address),
                    Pool,
                    "{name} at {address:#x} has already been freed"
                );
                Err(Violation::new(
                    Rule::Pool,
                    format!("{address:#x} is not allocated {name}"),
                ))
            }
        }
    }

    /// Frees a block and returns its length.
    pub fn free(&mut self, purpose: Purpose, address: u64) -> Step<usize> {
        if self
            .live
            .get(&address)
            .is_none_or(|block| block.purpose != purpose)
        {
            self.block(purpose, address)?;
        }
        let block = self.live.remove(&address).expect("checked above");
        for (start, length) in block.slack() {
            if super::read_vec(start, length)? != SLACK[..length] {
                return Err(block.violation("something wrote just outside"));
            }
        }
        block
            .mapping
            .protect(0..block.mapping.length(), Protection::NONE);
        let is_small = |block: &Block| block.mapping.length() <= REUSED_BYTES;
        if !is_small(&block) {
            block.mapping.discard();
        }
        let length = block.length;
        self.freed.push_back(block);
        if self.freed.len() > QUARANTINE
            && let Some(oldest) = self.freed.pop_front().filter(is_small)
        {
            self.spares.push_front(oldest.mapping);
            self.spares.truncate(SPARES);
        }
        Ok(length)
    }

    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.live.values()
    }

    /// The live block that starts last at or before `address`, if it reaches that far.
    pub fn block_at(&self, address: u64) -> Option<&Block> {
        let (_, block) = self.live.range(..=address).next_back()?;
        (address - block.address <= block.length as u64).then_some(block)
    }

    /// Whether one live block holds the whole range.
    pub fn holds(&self, address: u64, length: usize) -> bool {
        (self.block_at(address))
            .is_some_and(|block| (address - block.address) as usize + length <= block.length)
    }

    /// The rule that a fault at `address` broke, if it is near a block.
    pub fn explain_fault(&self, address: u64) -> Option<Box<Violation>> {
        let near = |block: &&Block| block.mapping.contains(address);
        let overrun = self
            .live
            .values()
            .find(near)
            .map(|b| b.violation("access past the end of"));
        overrun.or_else(|| {
            self.freed
                .iter()
                .find(near)
                .map(|b| b.violation("access to the freed"))
        })
    }
}
