// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Static rates, in the specification's encoding and in the card's.

/// The specification's code and the card's, if it has one, from the slowest rate to the fastest.
const RATES: [(u8, Option<u8>); 23] = [
    (2, Some(7)),   // 2.5 Gb/s
    (5, Some(10)),  // 5
    (3, Some(8)),   // 10
    (11, None),     // 14
    (6, Some(11)),  // 20
    (15, Some(2)),  // 25
    (19, None),     // 28
    (4, Some(9)),   // 30
    (7, Some(12)),  // 40
    (20, Some(5)),  // 50
    (12, Some(1)),  // 56
    (8, Some(13)),  // 60
    (9, Some(14)),  // 80
    (16, Some(3)),  // 100
    (13, None),     // 112
    (10, Some(15)), // 120
    (14, None),     // 168
    (17, Some(4)),  // 200
    (18, None),     // 300
    (21, Some(6)),  // 400
    (22, None),     // 600
    (23, Some(0)),  // 800, which the card takes as no limit
    (25, Some(0)),  // 1600
];

/// The card's code for the fastest rate within `rate` that the mask `supported` has, or for no
/// limit if there is none. Fails if `rate` is no rate.
pub fn encode(rate: u8, supported: u16) -> Option<u8> {
    if rate == 0 {
        return Some(0);
    }
    let position = RATES.iter().position(|&(known, _)| known == rate)?;
    let mut codes = RATES[..=position]
        .iter()
        .rev()
        .filter_map(|&(_, code)| code);
    Some(
        codes
            .find(|&code| code == 0 || supported & (1 << code) != 0)
            .unwrap_or(0),
    )
}

/// The specification's code for one of the card's.
pub fn decode(code: u8) -> u8 {
    let known = RATES
        .iter()
        .find(|&&(_, known)| code != 0 && known == Some(code));
    known.map_or(0, |&(rate, _)| rate)
}
