//! The binary's allocator: mimalloc for small blocks, where it is fastest, and the system's for
//! large ones. mimalloc keeps a run of pages for each large size on each thread, so buffers for
//! rows of many sizes held tens of megabytes beyond `max_memory`.

#![allow(unsafe_code, reason = "an allocator can't be written without it")]

use std::alloc::{GlobalAlloc, Layout, System};

use mimalloc::MiMalloc;

const LARGEST_SMALL: usize = 8 << 10;

pub struct BySize;

// SAFETY: a block's size picks its allocator, and callers give back the layout that they were
// given it for, so each block returns to the allocator that it came from.
unsafe impl GlobalAlloc for BySize {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        unsafe {
            if layout.size() <= LARGEST_SMALL {
                MiMalloc.alloc(layout)
            } else {
                System.alloc(layout)
            }
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe {
            if layout.size() <= LARGEST_SMALL {
                MiMalloc.dealloc(block, layout)
            } else {
                System.dealloc(block, layout)
            }
        }
    }
}
