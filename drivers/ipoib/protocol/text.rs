// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The values of the sysfs files and netlink options.

use super::wire::FULL_MEMBER;

/// Reads a number as C does: hexadecimal after `0x`, octal after `0`, and else decimal.
pub fn number(text: &str) -> Option<u16> {
    let (digits, radix) = match text.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&text[2..], 16),
        [b'0', ..] => (text, 8),
        _ => (text, 10),
    };
    u16::from_str_radix(digits, radix)
        .ok()
        .filter(|_| !digits.starts_with('+'))
}

/// The P_Key with its full membership bit, as an interface goes by it, unless it names no
/// partition.
pub fn full_pkey(pkey: u16) -> Option<u16> {
    (pkey & !FULL_MEMBER != 0).then_some(pkey | FULL_MEMBER)
}

/// The name that `create_child` gives, in `buffer`: up to ten bytes of the parent's, and the P_Key.
pub fn child_name<'a>(parent: &[u8], pkey: u16, buffer: &'a mut [u8; 15]) -> &'a [u8] {
    let stem = parent.len().min(10);
    buffer[..stem].copy_from_slice(&parent[..stem]);
    buffer[stem] = b'.';
    for (digit, shift) in buffer[stem + 1..].iter_mut().zip([12, 8, 4, 0]) {
        *digit = b"0123456789abcdef"[usize::from((pkey >> shift) & 0xf)];
    }
    &buffer[..stem + 5]
}
