// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A range lies within its BAR, and an access within its mapping.

use super::{for_all, offsets};
use crate::{
    fake::bindings::REGISTERS,
    mmio::{BarRange, Caching},
    page::PAGE_SIZE,
    pci::{PciDev, BAR_LENGTH, BAR_START},
    prelude::*,
};
use proptest::prelude::*;

#[test]
fn a_range_starts_on_a_page_and_ends_within_the_bar() {
    let page = prop_oneof![0..6u64, Just(u64::MAX / PAGE_SIZE as u64)];
    let sizes = prop_oneof![
        offsets(BAR_LENGTH as usize),
        (0..6usize, 0..2usize).prop_map(|(pages, more)| pages * PAGE_SIZE + more)
    ];
    for_all((page, 0..2u64, sizes), |(page, skew, size)| {
        let offset = page * PAGE_SIZE as u64 + skew;
        let fits = u128::from(offset) + size as u128 <= BAR_LENGTH.into();
        let range = BarRange::new(&PciDev::default(), 0, offset, size);
        let expected = (fits && skew == 0 && size > 0).then(|| (BAR_START + offset, size));
        assert_eq!(
            range.map(|range| (range.physical(), range.size())),
            expected.ok_or(EINVAL)
        );
    });
    assert_eq!(
        BarRange::new(&PciDev::default(), 1, 0, 1).err(),
        Some(ENODEV)
    );
}

#[test]
fn an_access_is_aligned_and_ends_within_the_mapping() {
    const SIZE: usize = 134;

    let range = BarRange::new(&PciDev::default(), 0, 0, SIZE).unwrap();
    for offset in (0..SIZE + 64).chain(usize::MAX - 128..=usize::MAX) {
        let check = |bytes: &[u8], caching, write: &dyn Fn(&_) -> Result| {
            let mapping = range.map(caching).unwrap();
            let is_valid = offset % bytes.len() == 0 && offset <= SIZE - bytes.len();
            assert_eq!(write(&mapping), is_valid.then_some(()).ok_or(EINVAL));
            let mut expected = [0; SIZE];
            if is_valid {
                expected[offset..][..bytes.len()].copy_from_slice(bytes);
            }
            assert_eq!(
                unsafe { REGISTERS.with_borrow(|start| start.cast::<[u8; SIZE]>().read()) },
                expected
            );
            mapping
        };
        let word = (offset % 4 == 0 && offset <= SIZE - 4).then_some(0x0102_0304);
        let big = check(&[1, 2, 3, 4], Caching::Uncached, &|to| {
            to.write_be32(offset, 0x0102_0304)
        });
        assert_eq!(big.read_be32(offset).ok(), word);
        let little = check(&[4, 3, 2, 1], Caching::Uncached, &|to| {
            to.write_le32(offset, 0x0102_0304)
        });
        assert_eq!(little.read_le32(offset).ok(), word);
        check(&[9; 8], Caching::Uncached, &|to| {
            to.write_64(offset, [9; 8])
        });
        check(&[0xff; 64], Caching::WriteCombined, &|to| {
            to.write_block(offset, &[u64::MAX; 8])
        });
    }
}
