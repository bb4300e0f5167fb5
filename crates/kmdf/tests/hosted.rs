//! What the locks, the IRQL checks and the allocator do at run time.

#![allow(unsafe_code, reason = "an allocator is called directly")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::thread;
use std::time::Duration;

use kmdf::allocator::Aligned;
use kmdf::sync::{Event, SpinLock, WaitLock};
use kmdf::{Passive, above_dispatch};

#[test]
fn there_is_no_passive_token_under_a_spin_lock_or_in_an_interrupt() {
    assert!(SpinLock::new(()).with(|()| Passive::current().is_none()));
    assert!(above_dispatch(|| Passive::current().is_none()));
    assert!(Passive::current().is_some());
}

#[test]
#[should_panic(expected = "above DISPATCH_LEVEL")]
fn an_interrupt_cannot_take_a_spin_lock() {
    above_dispatch(|| SpinLock::new(()).with(|()| ()));
}

#[test]
fn locks_exclude_other_threads() {
    let (spin, wait) = (SpinLock::new(0), WaitLock::new(0).unwrap());
    let add = |count: &mut u32| {
        let before = std::hint::black_box(*count);
        thread::yield_now();
        *count = before + 1;
    };
    let passive = || Passive::current().unwrap();
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| (0..20).for_each(|_| spin.with(add)));
            scope.spawn(|| (0..20).for_each(|_| wait.with(&passive(), add)));
        }
    });
    assert_eq!(spin.with(|count| *count), 60);
    assert_eq!(wait.with(&passive(), |count| *count), 60);
}

#[test]
fn an_event_ends_one_wait() {
    let (event, passive) = (Event::new().unwrap(), Passive::current().unwrap());
    event.set();
    event.set();
    assert!(event.wait(&passive, None));
    assert!(!event.wait(&passive, Some(Duration::from_millis(1))));
}

/// Like the pool, it ignores alignment: every block starts this far into a page.
struct Pool(usize);

impl Pool {
    fn page(&self, layout: Layout) -> Layout {
        Layout::from_size_align(self.0 + layout.size() + 1, 4096).unwrap()
    }
}

const GUARD: u8 = 0x6b;

// SAFETY: not quite, on purpose; only `Aligned` calls it.
unsafe impl GlobalAlloc for Pool {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the page has room for the offset, the block and the guard byte.
        unsafe {
            let block = System.alloc(self.page(layout)).add(self.0);
            block.add(layout.size()).write(GUARD);
            block
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        assert_eq!(block.addr() % 4096, self.0);
        // SAFETY: `alloc` made the block, as the assertion shows.
        unsafe {
            assert_eq!(block.add(layout.size()).read(), GUARD);
            System.dealloc(block.sub(self.0), self.page(layout));
        }
    }
}

#[test]
fn every_alignment_is_honoured() {
    for offset in [0, 16, 48, 4080] {
        for alignment in (0..14).map(|power| 1 << power) {
            let allocator = Aligned(Pool(offset));
            let layout = Layout::from_size_align(100, alignment).unwrap();
            // SAFETY: the layout is not empty, and the block is used only within it.
            unsafe {
                let memory = allocator.alloc(layout);
                assert_eq!(memory.addr() % alignment, 0);
                memory.write_bytes(0, layout.size());
                allocator.dealloc(memory, layout);
            }
        }
    }
}

#[test]
fn allocation_fails_in_an_interrupt() {
    // SAFETY: the layout is not empty.
    let fails = || unsafe { Aligned(System).alloc(Layout::new::<u64>()) }.is_null();
    assert!(above_dispatch(fails));
}
