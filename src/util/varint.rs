//! Little-endian base-128 integers, which keep keys, rows and snapshots small.

#[inline]
pub fn emit(mut value: u128, mut byte: impl FnMut(u8)) {
    while value >= 0x80 {
        byte(value as u8 | 0x80);
        value >>= 7;
    }
    byte(value as u8);
}

#[inline]
pub fn push(out: &mut Vec<u8>, value: u128) {
    emit(value, |byte| out.push(byte));
}

/// Takes one integer off the front. `None` if the bytes end first.
#[inline]
pub fn take(bytes: &mut &[u8]) -> Option<u128> {
    take_from(|| bytes.split_off_first().copied())
}

#[inline]
pub fn take_from(mut next_byte: impl FnMut() -> Option<u8>) -> Option<u128> {
    let mut value = 0;
    for shift in (0..u128::BITS).step_by(7) {
        let byte = next_byte()?;
        value |= u128::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

/// Appends `chunk` behind its length.
pub fn push_chunk(out: &mut Vec<u8>, chunk: &[u8]) {
    push(out, chunk.len() as u128);
    out.extend_from_slice(chunk);
}

/// Makes a chunk of all that has been appended since `start`.
pub fn make_chunk(out: &mut Vec<u8>, start: usize) {
    let length = out.len() - start;
    push(out, length as u128);
    let header = out.len() - start - length;
    out[start..].rotate_right(header);
}

#[inline]
pub fn take_chunk<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::try_from(take(bytes)?).ok()?;
    bytes.split_off(..length)
}
