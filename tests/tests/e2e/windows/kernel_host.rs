//! The parts of the kernel host that need a real image: the loader, Control Flow Guard and names.

use std::mem::offset_of;

use ib_mad::{Mad, attribute, class};
use mlx4_abi::bus::PortInterface;
use mlx4_kernel::{Image, Irql, Rule};
use mlx4_tests::active;
use mlx4sim::{Machine, SM_LID, built_driver_path, g_stat};

fn driver_file() -> Vec<u8> {
    std::fs::read(built_driver_path()).unwrap()
}

fn find(file: &[u8], text: &[u8]) -> usize {
    file.windows(text.len())
        .position(|window| window == text)
        .unwrap()
}

#[test]
fn a_broken_rule_names_the_drivers_functions() {
    let machine = Machine::builder().start().unwrap();
    let child = machine.adapter(0).child_driver(1).unwrap();
    let out = machine.kernel().allocate(256);
    let routine = offset_of!(PortInterface, query_port);
    assert!(child.call_raw(Irql::DEVICE, routine, &[out]).is_err());
    let violation = machine.kernel().violation().unwrap();
    assert_eq!(violation.rule, Rule::Irql);
    let named = |frame: &String| {
        frame.starts_with("mlx4_bus::") && frame.contains("query_port") && frame.contains(".rs:")
    };
    assert!(violation.stack.iter().any(named), "{violation}");
}

#[test]
fn control_flow_guard_checks_calls_into_the_driver_and_by_it() {
    let machine = Machine::builder().start().unwrap();
    assert!(
        machine
            .kernel()
            .call(Irql::PASSIVE, g_stat::address(&machine), &[])
            .is_err()
    );
    assert_eq!(
        machine.kernel().violation().unwrap().rule,
        Rule::ControlFlow
    );

    let machine = active(Machine::builder());
    let child = machine.adapter(0).child_driver(1).unwrap();
    let not_a_function = g_stat::address(&machine);
    child
        .call_raw(
            Irql::PASSIVE,
            offset_of!(PortInterface, set_notify),
            &[not_a_function, 0],
        )
        .unwrap();
    let _ = child.register_agent(&mlx4_abi::mad::Registration {
        methods: [0xff; 16],
        management_class: class::SUBN_ADM,
        class_version: 2,
        ..Default::default()
    });
    machine.adapter(0).receive_mad(
        1,
        SM_LID,
        &Mad::get(class::SUBN_ADM, attribute::NODE_INFO, 0, 1),
    );
    assert_eq!(
        machine.kernel().violation().unwrap().rule,
        Rule::ControlFlow
    );
}

#[test]
fn an_import_that_the_host_lacks_is_named_when_it_is_called() {
    let mut file = driver_file();
    // The name is in the import table, and perhaps in a message before it.
    while let Some(name) = file
        .windows(16)
        .position(|text| text == b"ExAllocatePool2\0")
    {
        file[name + 14] = b'9';
    }
    let machine = Machine::builder()
        .image(&Image::from_bytes(&file, &[]).unwrap())
        .build()
        .unwrap();
    let error = machine.adapter(0).enable().unwrap_err().to_string();
    assert!(
        error.contains("Unimplemented") && error.contains("ExAllocatePool9"),
        "{error}"
    );
    assert!(
        error.contains("image+0x"),
        "without a PDB, frames are offsets: {error}"
    );
}

#[test]
fn the_loader_refuses_what_windows_would() {
    let file = driver_file();
    // Offsets from the PE format's specification.
    let coff = find(&file, b"PE\0\0") + 4;
    let (optional, text) = (coff + 20, find(&file, b".text\0"));
    for (offset, byte, cause) in [
        (0, b'X', "not an x64 PE file"),
        (coff + 1, 0xAA, "not for x64"),
        (coff + 18, file[coff + 18] | 1, "relocations were stripped"),
        (optional + 68, 3, "subsystem is not native"),
        (optional + 19, 0x7F, "points outside"),
        (text + 12, 0x10, "not page-aligned"),
        (text + 39, 0xE0, "writable and executable"),
        (
            find(&file, b"ntoskrnl.exe\0"),
            b'x',
            "imports from xtoskrnl.exe",
        ),
    ] {
        let mut damaged = file.clone();
        damaged[offset] = byte;
        let error = Image::from_bytes(&damaged, &[])
            .err()
            .map(|error| error.to_string());
        assert!(
            error.as_ref().is_some_and(|error| error.contains(cause)),
            "{cause}: {error:?}"
        );
    }
    for length in (0..file.len() / 2).step_by(4099) {
        assert!(Image::from_bytes(&file[..length], &[]).is_err());
    }
}
