//! What Windows and its memory-integrity rules ask of a driver image.

use std::collections::BTreeSet;
use std::ops::Range;

use object::read::pe::{ImageNtHeaders, ImageOptionalHeader, PeFile64, ResourceDirectoryEntryData};
use object::{LittleEndian as LE, Object, pe};

use crate::kit;
use crate::support::{Succeed, packaged, tool};

const DRIVERS: [&str; 2] = ["mlx4_bus.sys", "mlx4_ipoib.sys"];

fn image(driver: &str) -> PeFile64<'static> {
    PeFile64::parse(&*std::fs::read(packaged(driver)).unwrap().leak()).unwrap()
}

fn directory(image: &PeFile64<'static>, index: usize) -> &'static [u8] {
    let entry = image
        .data_directory(index)
        .expect("the directory is missing");
    entry.data(image.data(), &image.section_table()).unwrap()
}

/// LLVM's disassembly: the address, from the image's base, and the text of each instruction.
fn instructions(driver: &str) -> Vec<(u32, String)> {
    let base = image(driver).relative_address_base();
    let listing = tool("llvm-objdump")
        .args(["--disassemble", "--no-show-raw-insn"])
        .arg(packaged(driver))
        .succeed();
    let instructions: Vec<_> = listing
        .lines()
        .filter_map(|line| {
            let (address, text) = line.split_once(':')?;
            let address = u64::from_str_radix(address.trim(), 16).ok()?;
            Some(((address - base) as u32, text.trim().to_owned()))
        })
        .collect();
    assert!(
        instructions.len() > 10_000,
        "the listing was not understood"
    );
    instructions
}

#[test]
fn is_a_native_x64_image_with_nx_and_aslr() {
    for driver in DRIVERS {
        let image = image(driver);
        let headers = image.nt_headers();
        assert_eq!(
            headers.file_header().machine.get(LE),
            pe::IMAGE_FILE_MACHINE_AMD64
        );
        assert_eq!(
            headers.optional_header().subsystem(),
            pe::IMAGE_SUBSYSTEM_NATIVE
        );
        let wanted = pe::IMAGE_DLLCHARACTERISTICS_NX_COMPAT
            | pe::IMAGE_DLLCHARACTERISTICS_DYNAMIC_BASE
            | pe::IMAGE_DLLCHARACTERISTICS_HIGH_ENTROPY_VA;
        assert_eq!(
            headers.optional_header().dll_characteristics() & wanted,
            wanted
        );
        assert!(!directory(&image, pe::IMAGE_DIRECTORY_ENTRY_BASERELOC).is_empty());
        assert!(
            image
                .data_directory(pe::IMAGE_DIRECTORY_ENTRY_TLS)
                .is_none()
        );
    }
}

#[test]
fn sections_are_page_aligned_and_never_writable_and_executable() {
    for driver in DRIVERS {
        let image = image(driver);
        assert_eq!(
            image.nt_headers().optional_header().section_alignment(),
            0x1000
        );
        let imports = image
            .data_directory(pe::IMAGE_DIRECTORY_ENTRY_IAT)
            .unwrap()
            .virtual_address
            .get(LE);
        for section in image.section_table().iter() {
            let name = String::from_utf8_lossy(section.raw_name());
            assert_eq!(section.virtual_address.get(LE) % 0x1000, 0, "{name}");
            let flags = section.characteristics.get(LE);
            if flags & pe::IMAGE_SCN_MEM_EXECUTE != 0 {
                assert_eq!(flags & pe::IMAGE_SCN_MEM_WRITE, 0, "{name}");
                assert!(
                    !section.contains_rva(imports),
                    "the loader would have to write to {name}"
                );
            }
        }
    }
}

#[test]
fn has_control_flow_guard_and_a_security_cookie() {
    for driver in DRIVERS {
        const INSTRUMENTED_WITH_A_TABLE: u32 = 0x100 | 0x400;
        let image = image(driver);
        let header = image.nt_headers().optional_header();
        assert_ne!(
            header.dll_characteristics() & pe::IMAGE_DLLCHARACTERISTICS_GUARD_CF,
            0
        );
        let bytes = directory(&image, pe::IMAGE_DIRECTORY_ENTRY_LOAD_CONFIG);
        let padded = [bytes, &[0; 256]].concat();
        let (config, _) = object::from_bytes::<pe::ImageLoadConfigDirectory64>(&padded).unwrap();
        assert_eq!(
            config.guard_flags.get(LE) & INSTRUMENTED_WITH_A_TABLE,
            INSTRUMENTED_WITH_A_TABLE
        );

        let at = |address: u64| {
            image
                .section_table()
                .pe_data_at(image.data(), (address - header.image_base()) as u32)
                .unwrap()
        };
        assert_eq!(
            at(config.security_cookie.get(LE))[..8],
            0x2b99_2ddf_a232_u64.to_le_bytes()
        );
        let count = config.guard_cf_function_count.get(LE) as usize;
        let (targets, _) = at(config.guard_cf_function_table.get(LE))[..count * 4].as_chunks();
        let targets: Vec<u32> = targets.iter().copied().map(u32::from_le_bytes).collect();
        assert!(targets.is_sorted() && targets.contains(&header.address_of_entry_point()));

        let dispatch = format!("# {:#x}", config.guard_cf_dispatch_function_pointer.get(LE));
        let guarded = instructions(driver)
            .iter()
            .filter(|(_, text)| text.contains(&dispatch))
            .count();
        assert!(guarded > 50, "only {guarded} calls go through the guard");
    }
}

#[test]
fn has_a_version_and_event_messages() {
    for driver in DRIVERS {
        let image = image(driver);
        let sections = image.section_table();
        let resources = image
            .data_directories()
            .resource_directory(image.data(), &sections)
            .unwrap()
            .unwrap();
        let resource = |kind: u16| {
            let root = resources.root().unwrap();
            let mut entry = root
                .entries
                .iter()
                .find(|entry| entry.name_or_id().id() == Some(kind))
                .unwrap();
            loop {
                match entry.data(resources).unwrap() {
                    ResourceDirectoryEntryData::Table(table) => entry = &table.entries[0],
                    ResourceDirectoryEntryData::Data(data) => {
                        let bytes = sections
                            .pe_data_at(image.data(), data.offset_to_data.get(LE))
                            .unwrap();
                        let (units, _) = bytes[..data.size.get(LE) as usize].as_chunks();
                        let units: Vec<u16> =
                            units.iter().copied().map(u16::from_le_bytes).collect();
                        break String::from_utf16_lossy(&units);
                    }
                }
            }
        };
        let version = resource(pe::RT_VERSION);
        for text in ["VS_VERSION_INFO", driver, env!("CARGO_PKG_VERSION")] {
            assert!(version.contains(text), "{text} is not in {version:?}");
        }
        // One entry of 16 bytes, in Unicode.
        assert!(resource(pe::RT_MESSAGETABLE).ends_with("\x10\x01%2\r\n\0\0"));
    }
}

/// Windows saves none of these registers for a driver.
fn uses_x87_mmx_or_avx(instruction: &str) -> bool {
    instruction.starts_with(['f', 'v'])
        || ["emms", "%st", "%mm", "%ymm", "%zmm"]
            .iter()
            .any(|mark| instruction.contains(mark))
}

#[test]
fn has_no_x87_mmx_or_avx_instruction() {
    for driver in DRIVERS {
        for planted in ["fldt\t16(%rsp)", "movq\t%rax, %mm0", "vzeroupper"] {
            assert!(uses_x87_mmx_or_avx(planted));
        }
        for (address, text) in instructions(driver) {
            assert!(
                !uses_x87_mmx_or_avx(&text) && text != "<unknown>",
                "{address:#x}: {text}"
            );
        }
    }
}

#[test]
fn every_function_that_calls_another_has_unwind_data() {
    for driver in DRIVERS {
        let (functions, _) = object::slice_from_all_bytes::<object::U32Bytes<LE>>(directory(
            &image(driver),
            pe::IMAGE_DIRECTORY_ENTRY_EXCEPTION,
        ))
        .unwrap()
        .as_chunks();
        let functions: Vec<Range<u32>> = functions
            .iter()
            .map(|[start, end, _]| start.get(LE)..end.get(LE))
            .collect();
        assert!(functions.is_sorted_by_key(|function| function.start));
        for (address, text) in instructions(driver)
            .iter()
            .filter(|(_, text)| text.starts_with("call"))
        {
            assert!(
                functions.iter().any(|function| function.contains(address)),
                "{address:#x}: {text}"
            );
        }
    }
}

#[test]
fn checksum_is_valid() {
    for driver in DRIVERS {
        let image = image(driver);
        let stored = image.nt_headers().optional_header().check_sum();
        let (words, _) = image.data().as_chunks();
        let total: u64 = words
            .iter()
            .map(|&word| u64::from(u16::from_le_bytes(word)))
            .sum();
        let without_field = total - u64::from(stored >> 16) - u64::from(stored & 0xffff);
        let folded = (without_field - 1) % 0xffff + 1;
        assert_eq!(u64::from(stored), folded + image.data().len() as u64);
    }
}

#[test]
fn imports_only_what_windows_exports() {
    for driver in DRIVERS {
        let image = image(driver);
        let imports = image.imports().unwrap();
        let modules: BTreeSet<_> = imports
            .iter()
            .map(|import| str::from_utf8(import.library()).unwrap())
            .collect();
        assert!(modules.contains("ntoskrnl.exe") && modules.contains("WDFLDR.SYS"));
        for module in modules {
            let exports = kit::real_exports(module);
            for import in imports
                .iter()
                .filter(|import| import.library() == module.as_bytes())
            {
                let name = str::from_utf8(import.name()).unwrap();
                assert!(exports.contains(name), "{module} does not export {name}");
            }
        }
    }
}

#[test]
fn symbols_belong_to_the_image_and_describe_g_stat() {
    let image = image("mlx4_bus.sys");
    let guid = image.pdb_info().unwrap().expect("the image names no PDB");
    assert_eq!(guid.path(), b"mlx4_bus.pdb");
    let last_group: String = guid.guid()[10..]
        .iter()
        .map(|byte| format!("{byte:02X}"))
        .collect();
    let dump = tool("llvm-pdbutil")
        .args(["dump", "--summary", "--globals"])
        .arg(packaged("mlx4_bus.pdb"))
        .succeed();
    assert!(dump.contains(&format!("-{last_group}}}")));
    assert!(
        dump.lines()
            .any(|line| line.contains("DATA32") && line.contains("g_stat`"))
    );
}
