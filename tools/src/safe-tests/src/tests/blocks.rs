// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A device that is given the blocks finds each byte of a umem where the segments have it.

use super::for_all;
use crate::blocks::blocks;
use proptest::{collection::vec, prelude::*};

#[test]
fn the_blocks_come_back_however_they_were_cut_into_segments() {
    // Few numbers, so that blocks are often neighbours or the same. The last is at the very top.
    let numbers = vec(prop_oneof![0..4u64, Just(u64::MAX)], 1..12);
    let cuts = vec(any::<bool>(), 64);
    for_all(
        (numbers, cuts, 0..4u64, 0..4usize),
        |(numbers, cuts, skipped, dropped)| {
            const PAGE: u64 = 4096;
            let expected: Vec<u64> = numbers.iter().map(|it| it.wrapping_mul(4 * PAGE)).collect();
            let mut pages: Vec<u64> = (expected.iter())
                .flat_map(|block| (0..4).map(move |page| block + page * PAGE))
                .skip(skipped as usize)
                .collect();
            pages.truncate(pages.len().saturating_sub(dropped).max(1));
            let mut segments: Vec<(u64, u32)> = Vec::new();
            for (&page, &is_cut) in pages.iter().zip(&cuts) {
                match segments.last_mut() {
                    Some((at, length))
                        if !is_cut && at.checked_add((*length).into()) == Some(page) =>
                    {
                        *length += PAGE as u32;
                    }
                    _ => segments.push((page, PAGE as u32)),
                }
            }
            let cut = |size, offset, count| -> Vec<u64> {
                blocks(segments.iter().copied(), offset, size, count).collect()
            };
            assert_eq!(cut(4 * PAGE, 100, expected.len()), expected);
            assert_eq!(cut(PAGE, 100, pages.len()), pages);
            // Blocks smaller than the host's pages start where the memory does.
            let halves = pages.iter().flat_map(|page| [*page, page + PAGE / 2]);
            let halves: Vec<u64> = halves.skip(1).collect();
            assert_eq!(cut(PAGE / 2, PAGE / 2 + 100, halves.len()), halves);
        },
    );
}

#[test]
fn too_few_segments_give_no_address_beyond_them() {
    let found: Vec<u64> = blocks([(0x8000, 0x2000)].into_iter(), 0, 0x1000, 4).collect();
    assert_eq!(found, [0x8000, 0x9000, 0x9000, 0x9000]);
}
