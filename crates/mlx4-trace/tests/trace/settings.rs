use std::ptr::{null_mut, without_provenance_mut};
use std::sync::atomic::Ordering::Relaxed;

use mlx4_trace::{ParseFlagsError, PortType, Setting, Settings, SlotOwner, Stat, StatFlags};
use proptest::prelude::*;

type Value = (u32, Vec<u8>);

fn string(text: &str) -> Value {
    (1, text.encode_utf16().flat_map(u16::to_le_bytes).collect())
}

fn dword(number: u32) -> Value {
    (4, number.to_le_bytes().into())
}

fn apply(setting: Setting, (value_type, data): Value) -> (Settings, Option<String>) {
    let mut settings = Settings::DEFAULT;
    let error = settings.apply(setting, value_type, &data).err();
    (settings, error.map(|error| error.to_string()))
}

#[test]
fn a_bad_value_gives_the_default_and_names_the_cause() {
    let not_a_number = "is not a number (decimal, or hex after 0x)";
    let cases = [
        (string(" \0"), "is an empty string"),
        (string("7f"), not_a_number),
        (string("0x"), not_a_number),
        (string("-1"), not_a_number),
        (string("+1"), not_a_number),
        (string("1 2"), not_a_number),
        (string("%n"), not_a_number),
        ((1, vec![0x00, 0xd8]), not_a_number),
        (string("18446744073709551616"), "does not fit in 64 bits"),
        ((3, vec![1; 3]), "is a REG_BINARY of 3 bytes, not 4 or 8"),
        ((4, vec![1; 8]), "is a REG_DWORD of 8 bytes, not 4"),
        ((11, vec![1; 4]), "is a REG_QWORD of 4 bytes, not 8"),
        (
            (7, string("1").1),
            "has type REG_MULTI_SZ, not REG_DWORD, REG_QWORD, REG_SZ or REG_BINARY",
        ),
    ];
    for (value, cause) in cases {
        let message = format!("StatFlags {cause}; using the default, 0");
        assert_eq!(
            apply(Setting::StatFlags, value),
            (Settings::DEFAULT, Some(message))
        );
    }
}

#[test]
fn digits_copied_from_a_reg_file_are_never_read_as_decimal() {
    let ambiguous =
        "is ambiguous: write 0x100 if it is hex, as in a .reg file, or 100 if it is decimal";
    assert_eq!(
        apply(Setting::StatFlags, string("00000100")),
        (
            Settings::DEFAULT,
            Some(format!("StatFlags {ambiguous}; using the default, 0"))
        )
    );
    let parse = |text: &str| text.parse::<StatFlags>().map(|flags| flags.bits());
    for text in ["00000100", "0100"] {
        assert_eq!(
            parse(text).unwrap_err().to_string(),
            format!("item 1 {ambiguous}")
        );
    }
    let clear = ["00000007", "0000007f", "dword:00000100", "100", "0", "OFF"];
    assert_eq!(clear.map(parse), [7, 0x7f, 0x100, 100, 0, 0].map(Ok));
}

#[test]
fn a_port_type_is_a_name_or_its_number() {
    use PortType::{Auto, Ethernet, InfiniBand};
    let read = |value| {
        let (settings, message) = apply(Setting::Port2Type, value);
        (settings.port_types, message)
    };
    for (value, expected) in [
        (string("auto"), Auto),
        (string(" IB \0"), InfiniBand),
        (string("Ethernet"), Ethernet),
        (string("0x2"), Ethernet),
        (dword(1), InfiniBand),
    ] {
        assert_eq!(read(value), ([Auto, expected], None));
    }
    let message = "Port2Type is none of auto (0), ib (1) and eth (2); using the default, 0";
    for value in [string("ibx"), string("i"), dword(3)] {
        assert_eq!(read(value), ([Auto; 2], Some(message.into())));
    }
}

#[test]
fn unknown_bits_are_named_and_the_rest_apply() {
    let (settings, message) = apply(Setting::StatFlags, string("0x10000407f"));
    assert_eq!(settings.stat_flags.bits(), 0x7f);
    assert_eq!(
        message.unwrap(),
        "StatFlags has unknown bits 0x100004000, which are ignored"
    );
}

#[test]
fn ranges_hold_at_both_ends() {
    let records = |number| apply(Setting::TraceRecords, dword(number)).0.trace_records;
    assert_eq!(
        [255, 256, 262_144, 262_145].map(records),
        [4096, 256, 262_144, 4096]
    );
    assert_eq!(
        apply(Setting::TraceRecords, string("0x100000100"))
            .1
            .unwrap(),
        "TraceRecords is 4294967552, outside the range 256 to 262144; using the default, 4096"
    );
    let clears = |number| {
        apply(Setting::ClearCounters, dword(number))
            .0
            .clear_counters
    };
    let shows = |number| apply(Setting::ShowKeys, dword(number)).0.show_keys;
    assert_eq!(
        [[0, 1, 2].map(clears), [0, 1, 2].map(shows)],
        [[false, true, false]; 2]
    );
}

#[test]
fn an_affinity_needs_an_active_processor() {
    let affinity = |mask| {
        apply(Setting::ProcessorAffinity, dword(mask))
            .0
            .affinity(0xf)
    };
    assert_eq!([0, 0x14].map(affinity), [Ok(None), Ok(Some(4))]);
    assert_eq!(
        affinity(0x8000_0000).unwrap_err().to_string(),
        "ProcessorAffinity 0x80000000 names no active processor (active: 0xf) and is ignored"
    );
}

#[test]
fn flags_parse_from_names_and_numbers() {
    let parse = |text: &str| text.parse::<StatFlags>().map(|flags| flags.bits());
    let names = "lrh bth deth grh wqe udh wr raw mad data recv pair sync quiet";
    assert!(
        names
            .split(' ')
            .map(parse)
            .eq((0..14).map(|bit| Ok(1 << bit)))
    );
    assert_eq!(parse("0x7f, MAD,2048"), Ok(0x97f));
    assert_eq!(parse("lrh,lhr"), Err(ParseFlagsError::UnknownName(2)));
    assert_eq!(parse("0x4001"), Err(ParseFlagsError::UnknownBits(0x4000)));
}

#[test]
fn a_slot_comes_back_with_its_index_and_the_flags_that_a_debugger_left() {
    let stat = Stat::<()>::new();
    let owner = |id| SlotOwner {
        context: null_mut(),
        device: without_provenance_mut(id),
        ring: null_mut(),
        ring_bytes: 0,
    };
    let claim = |preferred, id| stat.dev.claim(preferred, &owner(id), StatFlags::LRH);
    assert!(
        (1..=9)
            .map(|id| claim(None, id))
            .eq((0..8).map(Some).chain([None]))
    );
    stat.dev.0[5].flags.store(0x7f, Relaxed);
    assert_eq!(stat.dev.release(5, owner(1).device), None);
    assert_eq!(
        stat.dev.release(5, owner(6).device),
        StatFlags::from_bits(0x7f)
    );
    assert_eq!(stat.dev.release(2, owner(3).device), Some(StatFlags::LRH));
    assert_eq!([claim(Some(5), 6), claim(Some(5), 9)], [Some(5), Some(2)]);
}

proptest! {
    #[test]
    fn every_form_of_a_number_reads_the_same(number: u64) {
        let low = number as u32;
        let forms = [
            (string(&format!("{number}")), number),
            (string(&format!(" \t{number} \0junk")), number),
            (string(&format!("{number:#x}\0")), number),
            (string(&format!(" 0X{number:020X}  \0\0")), number),
            ((11, number.to_le_bytes().into()), number),
            ((3, number.to_le_bytes().into()), number),
            ((3, low.to_le_bytes().into()), low.into()),
            (dword(low), low.into()),
        ];
        for (value, expected) in forms {
            let (settings, message) = apply(Setting::ProcessorAffinity, value);
            prop_assert_eq!((settings.processor_affinity, message), (expected, None));
        }
    }

    #[test]
    fn flags_read_back_from_their_names(bits in 0..0x4000u32) {
        let flags = StatFlags::from_bits(bits).unwrap();
        prop_assert_eq!(flags.to_string().parse(), Ok(flags));
    }
}
