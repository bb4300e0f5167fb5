//! The global allocator.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::null_mut;

use crate::irql;

/// What the pool guarantees, and `wdk-alloc` with it.
const POOL_ALIGNMENT: usize = 16;

/// Non-paged pool, for `#[global_allocator]`.
#[cfg(windows)]
pub type Pool = Aligned<wdk_alloc::WdkAllocator>;

#[cfg(windows)]
impl Pool {
    /// The allocator.
    pub const NON_PAGED: Self = Self(wdk_alloc::WdkAllocator);
}

/// Honours any alignment, on an allocator that is never asked for more than 16 bytes' worth.
///
/// Above `DISPATCH_LEVEL`, where the pool must not be called, allocation fails and freeing leaks.
pub struct Aligned<A>(pub A);

/// The layout of the block that holds `layout`. One with more alignment than the pool's has room to
/// move up to it, and to keep the block's address in the word before.
#[inline]
fn block(layout: Layout) -> Option<Layout> {
    if layout.align() <= POOL_ALIGNMENT {
        return Some(layout);
    }
    Layout::from_size_align(layout.size().checked_add(layout.align())?, POOL_ALIGNMENT).ok()
}

// SAFETY: the memory that is returned lies inside a block of the inner allocator, with the size and
// alignment asked for, and `dealloc` gives that block back with the layout it was allocated with.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Aligned<A> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let Some(block) = block(layout).filter(|_| !irql::is_above_dispatch()) else {
            return null_mut();
        };
        // SAFETY: the block is no smaller than `layout`, which the caller promises is not empty.
        let start = unsafe { self.0.alloc(block) };
        if start.is_null() || block == layout {
            return start;
        }
        // SAFETY: `start` is a multiple of 16, so the step is from 16 to `align`, which `block` added.
        unsafe {
            let aligned = start.add(layout.align() - start.addr() % layout.align());
            aligned.cast::<*mut u8>().sub(1).write(start);
            aligned
        }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        let Some(block) = block(layout).filter(|_| !irql::is_above_dispatch()) else {
            return;
        };
        let start = if block == layout {
            memory
        } else {
            // SAFETY: `alloc` kept the block's address there.
            unsafe { memory.cast::<*mut u8>().sub(1).read() }
        };
        // SAFETY: `alloc` got this block, with this layout, from the inner allocator.
        unsafe { self.0.dealloc(start, block) };
    }
}
