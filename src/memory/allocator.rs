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

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        unsafe {
            if layout.size() <= LARGEST_SMALL {
                MiMalloc.alloc_zeroed(layout)
            } else {
                System.alloc_zeroed(layout)
            }
        }
    }

    /// The system resizes a mapped block without a copy, so a growing buffer isn't held twice.
    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        unsafe {
            if layout.size().max(size) <= LARGEST_SMALL {
                return MiMalloc.realloc(block, layout, size);
            }
            if layout.size().min(size) > LARGEST_SMALL {
                return System.realloc(block, layout, size);
            }
            let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, layout.size().min(size));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}

/// The loader runs this. `main` would be too late, since Rust allocates before it.
#[cfg(target_os = "linux")]
#[used]
#[unsafe(link_section = ".init_array")]
static CONFIGURE: extern "C" fn() = configure;

#[cfg(target_os = "linux")]
extern "C" fn configure() {
    // SAFETY: these calls only set options, and there is no other thread yet.
    unsafe {
        // mimalloc would reserve 1 GiB of addresses at a time. This option is in KiB.
        mimalloc::sys::mi_option_set_default(mimalloc::sys::mi_option_arena_reserve, 64 << 10);
        #[cfg(target_env = "gnu")]
        {
            // glibc would make eight arenas a core. Each takes 64 MiB of addresses, and what is
            // freed in one is of no use to the others.
            libc::mallopt(libc::M_ARENA_MAX, 2);
            // A mapped block goes back to the system when it is freed. Left alone, glibc raises
            // this threshold to the largest block that it has seen, up to 32 MiB.
            libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
            // Below this, giving back the heap's end would cost system calls for each answer.
            libc::mallopt(libc::M_TRIM_THRESHOLD, 4 << 20);
        }
    }
}

/// Gives back, each second, the free pages in the middle of glibc's heaps, which it would keep.
#[allow(dead_code, reason = "a benchmark shares this file, for the allocator alone")]
pub fn keep_trimming() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    std::thread::spawn(|| {
        loop {
            std::thread::sleep(std::time::Duration::from_secs(1));
            // SAFETY: it touches only free memory, under the allocator's own locks.
            unsafe { libc::malloc_trim(0) };
        }
    });
}
