//! The ring and the slot table, compiled with loom's atomics and run through
//! the interleavings and reorderings that the memory model allows.

extern crate alloc;

#[allow(dead_code)]
#[path = "../src/ring.rs"]
mod ring;
#[allow(dead_code)]
#[path = "../src/slots.rs"]
mod slots;

use std::ptr::without_provenance_mut;
use std::sync::Arc;

use loom::sync::atomic::{self, Ordering::Relaxed};
use loom::thread;
use mlx4_trace::StatFlags;
use ring::{Cursor, Ring};
use slots::{Slot, SlotOwner, SlotTable};

fn model(test: impl Fn() + Sync + Send + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(2);
    builder.check(test);
}

/// A stamp and two words, which must always be read as a pair.
type SmallRing = Ring<3>;

fn push(ring: &SmallRing, value: u64) -> (u64, u64) {
    let sequence = ring.push(true, |cell| {
        cell[1].store(value, Relaxed);
        cell[2].store(!value, Relaxed);
    });
    (sequence.unwrap(), value)
}

type Read = fn(&SmallRing, &mut Cursor, &mut [u64; 3]) -> bool;

/// Two producers race with a reader. Returns how many records it got, and its cursor.
fn race(cells: u32, read: Read) -> (Arc<SmallRing>, Cursor, u64) {
    let ring = Arc::new(SmallRing::new(cells).unwrap());
    let mut cursor = ring.cursor(0);
    let mut pushed = vec![push(&ring, 10)];
    let producers = [20, 30].map(|value| {
        let ring = ring.clone();
        thread::spawn(move || push(&ring, value))
    });
    let mut seen = Vec::new();
    let mut read_all = || {
        let mut out = [0; 3];
        while read(&ring, &mut cursor, &mut out) {
            assert_eq!(out[1], !out[2], "a torn record");
            seen.push((out[0], out[1]));
        }
    };
    read_all();
    pushed.extend(producers.map(|producer| producer.join().unwrap()));
    read_all();
    assert!(seen.is_sorted_by(|a, b| a.0 < b.0));
    assert!(seen.iter().all(|record| pushed.contains(record)));
    assert_eq!(cursor.position(), 4, "the reader is stuck");
    (ring, cursor, seen.len() as u64)
}

#[test]
fn a_reader_gets_whole_records_and_its_exact_loss() {
    for cells in [1, 2] {
        model(move || {
            let (_, mut cursor, read) = race(cells, SmallRing::read);
            assert_eq!(read + cursor.take_lost(), 3);
        });
    }
}

#[test]
fn the_printer_takes_or_counts_each_record_once() {
    for cells in [1, 2] {
        model(move || {
            let (ring, _, taken) = race(cells, SmallRing::take_for_printer);
            assert_eq!(taken + ring.take_unprinted(), 3);
        });
    }
}

#[test]
fn nothing_is_lost_while_the_ring_has_room() {
    model(|| assert_eq!(race(3, SmallRing::read).2, 3));
}

fn owner(id: usize) -> SlotOwner<u8> {
    SlotOwner {
        context: without_provenance_mut(id),
        device: without_provenance_mut(id),
        ring: without_provenance_mut(id),
        ring_bytes: id,
    }
}

/// A table whose first `taken` slots belong to owners 100, 101 and so on.
fn table(taken: usize) -> Arc<SlotTable<u8>> {
    let table = SlotTable(std::array::from_fn(|_| Slot {
        valid: Default::default(),
        flags: Default::default(),
        context: Default::default(),
        device: Default::default(),
        ring: Default::default(),
        ring_bytes: Default::default(),
    }));
    for index in 0..taken {
        table.claim(Some(index), &owner(100 + index), StatFlags::LRH);
    }
    Arc::new(table)
}

fn claim(table: &Arc<SlotTable<u8>>, id: usize) -> thread::JoinHandle<Option<usize>> {
    let table = table.clone();
    thread::spawn(move || table.claim(None, &owner(id), StatFlags::BTH))
}

fn assert_held_by(table: &SlotTable<u8>, index: usize, id: usize) {
    let slot = table.get(index).unwrap();
    let held = slot.owner().unwrap();
    let fields = [
        held.context.addr(),
        held.device.addr(),
        held.ring.addr(),
        held.ring_bytes,
    ];
    assert_eq!((fields, slot.stat_flags()), ([id; 4], StatFlags::BTH));
}

#[test]
fn three_adds_share_out_the_last_two_slots() {
    model(|| {
        let table = table(6);
        let adds = [1, 2, 3].map(|id| (id, claim(&table, id)));
        let mut indexes = adds.map(|(id, add)| {
            let index = add.join().unwrap();
            index.inspect(|&index| assert_held_by(&table, index, id))
        });
        indexes.sort();
        assert_eq!(indexes, [None, Some(6), Some(7)]);
    });
}

#[test]
fn a_release_never_wipes_the_next_owner() {
    model(|| {
        let table = table(8);
        let add = claim(&table, 1);
        assert_eq!(table.release(3, owner(103).device), Some(StatFlags::LRH));
        // Cleanup after a power-down releases again.
        assert_eq!(table.release(3, owner(103).device), None);
        match add.join().unwrap() {
            Some(index) => assert_held_by(&table, index, 1),
            None => assert!(table.get(3).unwrap().owner().is_none()),
        }
    });
}
