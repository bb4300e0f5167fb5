//! Reads what the loader needs from a PE file, and refuses what Windows would.

use std::collections::HashMap;
use std::mem::offset_of;
use std::ops::Range;
use std::sync::OnceLock;

use object::read::pe::{ImageNtHeaders, ImageOptionalHeader, Import as Thunk, PeFile64};
use object::{LittleEndian as LE, Object, pe};

use crate::mapping::{PAGE, Protection};

const LARGEST_IMAGE: usize = 256 << 20;

type LoadConfig = pe::ImageLoadConfigDirectory64;
const SECURITY_COOKIE: usize = offset_of!(LoadConfig, security_cookie);
const GUARD_DISPATCH_POINTER: usize = offset_of!(LoadConfig, guard_cf_dispatch_function_pointer);
const GUARD_FUNCTION_TABLE: usize = offset_of!(LoadConfig, guard_cf_function_table);
const GUARD_FUNCTION_COUNT: usize = offset_of!(LoadConfig, guard_cf_function_count);
const GUARD_FLAGS: usize = offset_of!(LoadConfig, guard_flags);

pub struct Import {
    pub module: String,
    pub name: String,
    /// Its entry in the import address table.
    pub slot: usize,
}

/// An image. Every offset is relative to its base, and lies inside `bytes`.
#[derive(Default)]
pub struct Pe {
    /// The image as it lies in memory, before relocation.
    pub bytes: Vec<u8>,
    pub preferred_base: u64,
    pub entry: usize,
    /// The entry point of a test driver, which is outside the image.
    pub native_entry: Option<u64>,
    pub sections: Vec<(Range<usize>, Protection)>,
    pub relocations: Vec<usize>,
    pub imports: Vec<Import>,
    pub exports: HashMap<String, usize>,
    pub unwind_table: Range<usize>,
    pub security_cookie: Option<usize>,
    pub guard_dispatch_pointer: Option<usize>,
    /// A byte for each of the image's: not zero at a valid call target. Without Control Flow Guard
    /// every address is one.
    pub call_targets: Vec<u8>,
    /// Empty if there is none.
    pub pdb: Vec<u8>,
    /// The GUID that the PDB must carry.
    pub pdb_guid: Option<[u8; 16]>,
    pub globals: OnceLock<HashMap<String, usize>>,
}

type Parsed<T> = Result<T, Box<dyn std::error::Error>>;

fn require(condition: bool, otherwise: &str) -> Parsed<()> {
    if condition {
        Ok(())
    } else {
        Err(otherwise.into())
    }
}

impl Pe {
    pub fn parse(data: &[u8], pdb: Vec<u8>) -> Result<Self, String> {
        let file =
            PeFile64::parse(data).map_err(|error| format!("not an x64 PE file ({error})"))?;
        Self::from_file(&file, pdb).map_err(|error| error.to_string())
    }

    fn from_file(file: &PeFile64, pdb: Vec<u8>) -> Parsed<Self> {
        let machine = file.nt_headers().file_header().machine.get(LE);
        let header = file.nt_headers().optional_header();
        require(machine == pe::IMAGE_FILE_MACHINE_AMD64, "it is not for x64")?;
        require(
            header.subsystem() == pe::IMAGE_SUBSYSTEM_NATIVE,
            "its subsystem is not native",
        )?;
        let size = (header.size_of_image() as usize).next_multiple_of(PAGE);
        require(
            (PAGE..=LARGEST_IMAGE).contains(&size),
            "it is empty or larger than 256 MiB",
        )?;
        let mut image = Self {
            bytes: vec![0; size],
            call_targets: vec![1; size],
            preferred_base: header.image_base(),
            pdb,
            pdb_guid: file.pdb_info()?.map(|info| info.guid()),
            ..Self::default()
        };
        image.entry = image
            .inside(header.address_of_entry_point().into(), 1)?
            .start;
        image.read_sections(file)?;
        image.read_relocations(file)?;
        image.read_imports(file)?;
        for export in file.exports()? {
            let name = String::from_utf8_lossy(export.name()).into_owned();
            image.exports.insert(
                name,
                export.address().wrapping_sub(image.preferred_base) as usize,
            );
        }
        let directory = |index| {
            file.data_directory(index)
                .map(|entry| entry.address_range())
        };
        if let Some((start, length)) = directory(pe::IMAGE_DIRECTORY_ENTRY_EXCEPTION) {
            image.unwind_table = image.inside(start.into(), length as usize)?;
        }
        if let Some((start, _)) = directory(pe::IMAGE_DIRECTORY_ENTRY_LOAD_CONFIG) {
            let guarded = header.dll_characteristics() & pe::IMAGE_DLLCHARACTERISTICS_GUARD_CF != 0;
            image.read_load_config(start.into(), guarded)?;
        }
        Ok(image)
    }

    fn inside(&self, start: u64, length: usize) -> Parsed<Range<usize>> {
        let end = (start as usize)
            .checked_add(length)
            .filter(|&end| end <= self.bytes.len());
        Ok(start as usize..end.ok_or("one of its tables points outside it")?)
    }

    /// The little-endian number of `length` bytes at `start`.
    fn number(&self, start: u64, length: usize) -> Parsed<u64> {
        let bytes = &self.bytes[self.inside(start, length)?];
        Ok(bytes
            .iter()
            .rev()
            .fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    fn read_sections(&mut self, file: &PeFile64) -> Parsed<()> {
        let headers = &file.data()[..file.data().len().min(PAGE)];
        self.bytes[..headers.len()].copy_from_slice(headers);
        self.sections.push((0..PAGE, Protection::READ));
        for section in file.section_table().iter() {
            let (start, length) = section.pe_address_range();
            let range = self.inside(start.into(), length as usize)?;
            require(
                range.start.is_multiple_of(PAGE),
                "a section is not page-aligned",
            )?;
            let data = section.pe_data(file.data())?;
            self.bytes[range.start..][..data.len()].copy_from_slice(data);
            let has = |flag| section.characteristics.get(LE) & flag != 0;
            let protection = match (has(pe::IMAGE_SCN_MEM_WRITE), has(pe::IMAGE_SCN_MEM_EXECUTE)) {
                (true, true) => return Err("a section is both writable and executable".into()),
                (true, false) => Protection::READ_WRITE,
                (false, true) => Protection::READ_EXECUTE,
                (false, false) => Protection::READ,
            };
            self.sections.push((range, protection));
        }
        Ok(())
    }

    fn read_relocations(&mut self, file: &PeFile64) -> Parsed<()> {
        let flags = file.nt_headers().file_header().characteristics.get(LE);
        require(
            flags & pe::IMAGE_FILE_RELOCS_STRIPPED == 0,
            "its relocations were stripped",
        )?;
        let blocks = file
            .data_directories()
            .relocation_blocks(file.data(), &file.section_table())?;
        for block in blocks.into_iter().flatten() {
            for relocation in block? {
                require(
                    relocation.typ == pe::IMAGE_REL_BASED_DIR64,
                    "unknown kind of relocation",
                )?;
                self.relocations
                    .push(self.inside(relocation.virtual_address.into(), 8)?.start);
            }
        }
        Ok(())
    }

    fn read_imports(&mut self, file: &PeFile64) -> Parsed<()> {
        let Some(table) = file.import_table()? else {
            return Ok(());
        };
        let mut descriptors = table.descriptors()?;
        while let Some(descriptor) = descriptors.next()? {
            let module =
                String::from_utf8_lossy(table.name(descriptor.name.get(LE))?).to_lowercase();
            if !["ntoskrnl.exe", "hal.dll", "ndis.sys", "wdfldr.sys"].contains(&module.as_str()) {
                return Err(
                    format!("it imports from {module}, which the host does not have").into(),
                );
            }
            let mut slot = u64::from(descriptor.first_thunk.get(LE));
            let mut thunks = table.thunks(descriptor.first_thunk.get(LE))?;
            while let Some(thunk) = thunks.next::<pe::ImageNtHeaders64>()? {
                let Thunk::Name(_, name) = table.import::<pe::ImageNtHeaders64>(thunk)? else {
                    return Err(format!("it imports from {module} by ordinal").into());
                };
                let name = String::from_utf8_lossy(name).into_owned();
                self.imports.push(Import {
                    module: module.clone(),
                    name,
                    slot: self.inside(slot, 8)?.start,
                });
                slot += 8;
            }
        }
        require(
            self.imports.len() <= crate::functions::MOST_IMPORTS,
            "it has too many imports",
        )
    }

    fn read_load_config(&mut self, start: u64, guarded: bool) -> Parsed<()> {
        let size = self.number(start, 4)? as usize;
        let field = |offset, length| {
            if offset + length <= size {
                self.number(start + offset as u64, length)
            } else {
                Ok(0)
            }
        };
        let pointer = |offset| -> Parsed<Option<usize>> {
            let address = Some(field(offset, 8)?).filter(|&address| address != 0);
            let range =
                address.map(|address| self.inside(address.wrapping_sub(self.preferred_base), 8));
            Ok(range.transpose()?.map(|range| range.start))
        };
        let cookie = pointer(SECURITY_COOKIE)?;
        if guarded {
            let table = pointer(GUARD_FUNCTION_TABLE)?.unwrap_or_default() as u64;
            let stride = 4 + (field(GUARD_FLAGS, 4)? >> 28);
            let mut targets = vec![0; self.bytes.len()];
            for index in 0..field(GUARD_FUNCTION_COUNT, 8)? {
                targets[self
                    .inside(self.number(table + index * stride, 4)?, 1)?
                    .start] = 1;
            }
            self.guard_dispatch_pointer = pointer(GUARD_DISPATCH_POINTER)?;
            self.call_targets = targets;
        }
        self.security_cookie = cookie;
        Ok(())
    }
}
