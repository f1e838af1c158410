//! Asks the processor for memory before it is needed.

use prefetch_index::prefetch_index;

const LINE: usize = 64;
/// The processor fetches ahead in anything longer by itself.
const MOST_LINES: usize = 4;

/// Memory that is about to be read. Nothing is read through a hint, so it may outlive the lock under
/// which it was taken.
#[derive(Clone, Copy)]
pub struct Hint {
    first: usize,
    last: usize,
}

impl Hint {
    /// Of memory that is always there.
    pub fn none() -> Hint {
        Hint::of(&LINE)
    }

    /// The value must not be empty.
    #[inline(always)]
    pub fn of<T: ?Sized>(value: &T) -> Hint {
        let first = std::ptr::from_ref(value).addr();
        Hint { first, last: first + size_of_val(value) - 1 }
    }

    #[inline(always)]
    pub fn fetch_first_line(self) {
        fetch(self.first);
    }

    /// Asking for the last line again costs less than a branch.
    #[inline(always)]
    pub fn fetch(self) {
        for line in 0..MOST_LINES {
            fetch(self.last.min(self.first + line * LINE));
        }
    }
}

#[inline(always)]
pub fn fetch(address: usize) {
    // The index may lie outside the slice, so any address can be reached from an empty one.
    let nothing: &[u8] = &[];
    prefetch_index(nothing, address.wrapping_sub(nothing.as_ptr().addr()));
}
