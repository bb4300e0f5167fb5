use std::collections::VecDeque;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use ib_mad::Mad;
use mlx4_trace::{
    Direction, Filter, Post, Pushed, Record, SavedRing, SavedRingError, StatFlags, Tracer,
};
use proptest::prelude::*;

use crate::fixtures::*;

fn push(tracer: &Tracer, fill: u8) -> Record {
    let mut record = sent(origin(0x2000, fill.into()), GRH_WQE, &Mad([fill; 256]));
    tracer.push(&mut record);
    record
}

/// What `.writemem` would save.
fn save(tracer: &Tracer) -> Vec<u8> {
    let words = tracer.ring_memory().iter();
    words
        .flat_map(|word| word.load(Relaxed).to_le_bytes())
        .collect()
}

#[test]
fn flags_readers_and_the_slot_decide_what_is_recorded() {
    let tracer = Tracer::new(4).unwrap();
    let wants = |flags| {
        let flags = StatFlags::from_bits_retain(flags);
        [Direction::Send, Direction::Receive].map(|way| tracer.wants(flags, way))
    };
    for flags in [0, 0x400, 0x1000, 0x1400, 0x4000] {
        assert_eq!(wants(flags), [false, false], "{flags:#x}");
    }
    assert_eq!([0x1, 0x200, 0x2000].map(wants), [[true, false]; 3]);
    assert_eq!([0x401, 0x800, 0x2400].map(wants), [[true, true]; 3]);

    let readers: Vec<_> = std::iter::from_fn(|| tracer.attach().ok()).collect();
    assert_eq!((readers.len(), wants(0)), (16, [true, true]));
    tracer.set_slot(None);
    assert_eq!(wants(0xfff), [false, false]);
    tracer.set_slot(Some(1));
    readers.into_iter().for_each(|reader| tracer.detach(reader));
    assert_eq!(wants(0), [false, false]);
}

#[test]
fn a_record_carries_its_slot_and_true_time() {
    let tracer = Tracer::new(4).unwrap();
    tracer.set_slot(Some(6));
    tracer.set_boot_time(1_700_000_000_000_000_000);
    let record = push(&tracer, 9);
    assert_eq!(
        (record.slot(), record.unix_time_ns()),
        (6, 1_700_000_000_000_000_009)
    );
}

#[test]
fn racing_producers_never_tear_a_record_or_upset_the_count() {
    let tracer = &Tracer::new(8).unwrap();
    let (mut cursor, mut record, mut read) = (tracer.cursor_at_end(), Record::default(), 0);
    thread::scope(|scope| {
        for fill in 1..=3 {
            scope.spawn(move || (0..5_000).for_each(|_| _ = push(tracer, fill)));
        }
        while cursor.position() <= 15_000 {
            if tracer.read(&mut cursor, &mut record) {
                assert_eq!(record.payload(), [record.origin().uptime_ns as u8; 256]);
                read += 1;
            } else {
                thread::yield_now();
            }
        }
    });
    assert_eq!(read + cursor.take_lost(), 15_000);
}

#[test]
fn a_damaged_saved_ring_is_refused_or_read_as_far_as_it_goes() {
    let tracer = Tracer::new(4).unwrap();
    let pushed = [1, 2, 3].map(|fill| push(&tracer, fill));
    let mut bytes = save(&tracer);
    let with = |offset: usize, byte: u8| {
        let mut changed = bytes.clone();
        changed[offset] = byte;
        SavedRing::parse(&changed)
    };
    assert_eq!(with(0, 0), Err(SavedRingError::NotARing));
    assert_eq!(with(8, 3), Err(SavedRingError::Version(3)));
    for (offset, byte) in [(16, 1), (24, 1), (32, 0), (39, 0x80), (64, 0)] {
        assert!(matches!(
            with(offset, byte),
            Err(SavedRingError::Damaged(_))
        ));
    }
    assert_eq!(
        SavedRing::parse(&bytes[..511]),
        Err(SavedRingError::Truncated)
    );

    // The first record is being written, and the file ends inside the third.
    bytes[512] |= 1;
    let saved = SavedRing::parse(&bytes).unwrap();
    let records: Vec<_> = saved.records(&bytes[..2000]).collect();
    assert_eq!(records, [None, Some(pushed[1].clone()), None]);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    /// The model keeps each reader's own queue, from which the oldest falls.
    #[test]
    fn readers_at_any_speeds_see_what_bounded_queues_would(
        capacity in 1..9usize,
        steps in prop::collection::vec(0..6usize, 0..200),
    ) {
        let tracer = Tracer::new(capacity as u32).unwrap();
        let mut readers = [(); 2].map(|()| (tracer.cursor_at_end(), VecDeque::new(), 0));
        let mut all = Vec::new();
        for (fill, step) in (0..).zip(steps) {
            if let Some((cursor, queue, lost)) = readers.get_mut(step) {
                let mut record = Record::default();
                let read = tracer.read(cursor, &mut record).then_some(record);
                prop_assert_eq!(read, queue.pop_front());
                prop_assert_eq!(cursor.take_lost(), std::mem::take(lost));
                continue;
            }
            let record = push(&tracer, fill);
            for (_, queue, lost) in &mut readers {
                queue.push_back(record.clone());
                if queue.len() > capacity {
                    queue.pop_front();
                    *lost += 1;
                }
            }
            all.push(Some(record));
        }
        let bytes = save(&tracer);
        let saved = SavedRing::parse(&bytes).unwrap();
        let overwritten = all.len().saturating_sub(capacity);
        prop_assert_eq!(saved.total_bytes(), bytes.len() as u64);
        prop_assert_eq!(saved.overwritten(), overwritten as u64);
        prop_assert_eq!(saved.records(&bytes).collect::<Vec<_>>(), &all[overwritten..]);
    }
}

#[test]
fn the_direct_path_makes_the_same_record_unless_it_must_decline() {
    let mad = Mad(std::array::from_fn(|index| index as u8));
    let words =
        std::array::from_fn(|word| AtomicU32::new(u32::from_ne_bytes(mad.0.as_chunks().0[word])));
    let mut wqe = bytes(GRH_WQE);
    let wqe_len = wqe.len();
    wqe.resize(Record::MAX_WQE, 0);
    let post = |flags| Post {
        origin: origin(flags, 9),
        request: REQUEST,
        wqe: wqe.first_chunk().unwrap(),
        wqe_len,
    };
    let [direct, copied] = [(); 2].map(|()| Tracer::new(4).unwrap());
    for flags in [0x8, 0x2000, 0x3001] {
        let wake = copied.push(&mut sent(origin(flags, 9), GRH_WQE, &mad));
        assert_eq!(
            direct.push_post(&post(flags), &words),
            if wake {
                Pushed::ForReaders
            } else {
                Pushed::Quietly
            }
        );
    }
    assert_eq!(direct.push_post(&post(0x1001), &words), Pushed::Declined);
    direct.set_filter(&Filter {
        port: Some(1),
        ..Filter::default()
    });
    assert_eq!(direct.push_post(&post(0x1), &words), Pushed::Declined);
    assert_eq!(save(&direct), save(&copied));
}
