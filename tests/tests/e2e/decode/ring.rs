//! Rings as a debugger's `.writemem` saves them.

use std::sync::atomic::Ordering::Relaxed;

use ib_mad::{Mad, attribute, class};
use mlx4_trace::{Arrival, Direction, Failure, Origin, Record, StatFlags, Tracer};

use super::support::{decode, objects, random_mad, scratch, shell};

const CELLS: u64 = 256;

/// A ring after `count` records: MADs whose TID is their sequence number, then one failure.
fn ring(count: u64) -> Vec<u8> {
    let tracer = Tracer::new(CELLS as u32).unwrap();
    tracer.set_slot(Some(2));
    let origin = Origin {
        flags: StatFlags::QUIET | StatFlags::RECV,
        port: 1,
        lid: 3,
        ..Origin::default()
    };
    let arrival = Arrival {
        source_lid: 7,
        ..Arrival::default()
    };
    for tid in 1..count {
        let mut mad = Mad::get(class::SUBN_LID_ROUTED, attribute::PORT_INFO, 1, tid);
        mad.set_m_key(0xdec0_ded5);
        tracer.push(&mut Record::receive(&origin, &arrival, None, &mad.0));
    }
    let failure = Failure {
        direction: Direction::Send,
        wr_id: 9,
        wqe_counter: 0,
        syndrome: 4,
        vendor_syndrome: 0,
    };
    tracer.push(&mut Record::failed(&origin, &failure));
    tracer
        .ring_memory()
        .iter()
        .flat_map(|word| word.load(Relaxed).to_le_bytes())
        .collect()
}

#[test]
fn records_come_oldest_first_however_the_ring_has_wrapped() {
    for count in [3, CELLS, CELLS + 1, 2 * CELLS, 700] {
        let file = scratch(&ring(count));
        let frames: Vec<_> = objects("", &file)
            .iter()
            .map(|event| event["frame"].clone())
            .collect();
        assert_eq!(
            frames,
            (count.saturating_sub(CELLS) + 1..=count).collect::<Vec<_>>()
        );
        let script = r#"gzip <"$1" >packed; mlx4ctl decode "$1" >expected
            mlx4ctl decode packed | cmp - expected; cat "$1" | mlx4ctl decode - | cmp - expected"#;
        let warnings = shell(script, &file).success().stderr;
        assert_eq!(
            warnings.contains(&format!("{} older records", count.saturating_sub(CELLS))),
            count > CELLS
        );
    }
}

#[test]
fn a_ring_gives_places_and_failures_but_no_keys() {
    let text = decode("--detail --hex", scratch(&ring(2))).success().stdout;
    assert!(
        text.contains("2:1 recv     7 >     3 SubnLID Get PortInfo mod 0x1"),
        "{text}"
    );
    assert!(
        text.contains("2:1 send QP0 failed: local protection error"),
        "{text}"
    );
    assert!(
        text.contains("M_Key (masked)") && !text.contains("dec0ded5"),
        "{text}"
    );
}

#[test]
fn a_ring_that_is_cut_off_or_torn_gives_the_rest() {
    // Records 257 to 300 are in the first 44 cells; 45 to 256 follow.
    let mut bytes = ring(300);
    bytes.truncate(512 + 100 * 512 + 17);
    bytes[512] |= 1;
    let outcome = decode("", scratch(&bytes)).success();
    let frames = outcome
        .stdout
        .lines()
        .map(|line| line[..6].trim().parse::<u64>().unwrap());
    assert!(frames.eq((45..=100).chain(258..=300)), "{}", outcome.stdout);
    assert!(
        outcome.stderr.contains("lacks 156 records") && outcome.stderr.contains("or damaged: 1")
    );
}

#[test]
fn a_ring_of_another_version_is_refused() {
    let mut bytes = ring(2);
    bytes[8] = 9;
    assert!(
        decode("", scratch(&bytes))
            .exits(1)
            .stderr
            .contains("has version 9")
    );
}

#[test]
fn records_of_random_bytes_give_inert_text() {
    // The header, then in each cell a stamp and a version that are left whole.
    let mut bytes = ring(CELLS);
    for (cell, seed) in bytes.chunks_mut(Record::SIZE).skip(1).zip(0..) {
        let noise = [0, 1].map(|half| random_mad(class::SUBN_ADM, 0x11 + half, seed).0);
        cell[9..].copy_from_slice(&noise.as_flattened()[9..]);
        // Random bytes are no event, and would count as damage.
        cell[9] &= 0x7f;
    }
    let file = scratch(&bytes);
    let text = decode("--detail --hex --pair", &file).success().stdout;
    assert!(text.bytes().all(|byte| matches!(byte, b'\n' | b' '..=b'~')));
    let summary = decode("--summary --json", &file).success().json("-");
    assert_eq!(summary["frames"], CELLS);
    assert!(summary["mads"].as_u64() > Some(10), "{summary}");
}
