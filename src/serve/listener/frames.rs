//! Follows the boundaries of a client's HTTP/2 frames, to tell what the h2 crate is holding for it:
//! it shows nothing of a request until the head is whole.

pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

const HEADER_LENGTH: usize = 9;
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const END_HEADERS: u8 = 4;

pub struct Frames {
    header: [u8; HEADER_LENGTH],
    header_filled: usize,
    /// What has yet to arrive of the current frame's payload.
    payload_left: usize,
    ends_head: bool,
    /// The length of the frames so far of a head that isn't whole.
    pub unfinished_head: usize,
    /// The length of requests' bodies, since the owner last reset it.
    pub data: usize,
    /// The longest payload, which the read buffer has grown to hold.
    pub longest: usize,
}

impl Frames {
    pub fn new() -> Frames {
        Frames {
            header: [0; HEADER_LENGTH],
            header_filled: 0,
            payload_left: PREFACE.len(),
            ends_head: false,
            unfinished_head: 0,
            data: 0,
            longest: 0,
        }
    }

    #[inline]
    pub fn follow(&mut self, mut bytes: &[u8]) {
        loop {
            let Some(rest) = bytes.get(self.payload_left..) else {
                self.payload_left -= bytes.len();
                return;
            };
            self.payload_left = 0;
            if self.ends_head {
                self.unfinished_head = 0;
            }
            if self.header_filled == 0
                && let Some((header, payload)) = rest.split_first_chunk()
            {
                self.begin(*header);
                bytes = payload;
                continue;
            }
            let count = rest.len().min(HEADER_LENGTH - self.header_filled);
            self.header[self.header_filled..][..count].copy_from_slice(&rest[..count]);
            self.header_filled += count;
            if self.header_filled < HEADER_LENGTH {
                return;
            }
            self.header_filled = 0;
            self.begin(self.header);
            bytes = &rest[count..];
        }
    }

    #[inline]
    fn begin(&mut self, [high, middle, low, kind, flags, ..]: [u8; HEADER_LENGTH]) {
        let length = u32::from_be_bytes([0, high, middle, low]) as usize;
        let is_head = kind == HEADERS || kind == CONTINUATION;
        self.payload_left = length;
        self.longest = self.longest.max(length);
        self.ends_head = is_head && flags & END_HEADERS != 0;
        if is_head {
            self.unfinished_head += HEADER_LENGTH + length;
        } else if kind == DATA {
            self.data = self.data.saturating_add(HEADER_LENGTH + length);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(kind: u8, flags: u8, length: u8) -> Vec<u8> {
        [&[0, 0, length, kind, flags, 0, 0, 0, 1], &vec![1; length.into()][..]].concat()
    }

    #[test]
    fn a_head_is_unfinished_until_its_last_byte_however_it_is_split() {
        let whole = frame(HEADERS, END_HEADERS, 5);
        let head = [frame(HEADERS, 0, 20), frame(CONTINUATION, END_HEADERS, 30)].concat();
        let bytes = [PREFACE, &whole, &frame(DATA, 0, 7), &head].concat();
        for size in 1..bytes.len() {
            let mut frames = Frames::new();
            bytes[..bytes.len() - 1].chunks(size).for_each(|part| frames.follow(part));
            assert_eq!((frames.unfinished_head, frames.data), (head.len(), 16));
            frames.follow(&[1]);
            assert_eq!(frames.unfinished_head, 0);
        }
    }
}
