// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! No access to DMA memory leaves its bounds, and none is freed for an unbound device.

use super::{for_all, offsets};
use crate::{
    io_dma::{Buffer, Memory, Page, Paged, Pool},
    page::PAGE_SIZE,
    pci::PciDev,
    prelude::*,
};
use proptest::{collection::vec, prelude::*};
use std::sync::atomic::Ordering::SeqCst;

const SIZE: usize = 61;

fn device_view(memory: &Memory) -> Vec<u8> {
    unsafe { std::slice::from_raw_parts(memory.address() as *const u8, memory.size()) }.to_vec()
}

fn fits(offset: usize, length: usize) -> bool {
    offset.checked_add(length).is_some_and(|end| end <= SIZE)
}

#[test]
fn a_copy_moves_exactly_its_bytes_or_none() {
    for_all(
        vec((offsets(SIZE), vec(any::<u8>(), 0..40)), 0..8),
        |copies| {
            let (buffer, mut model) = (Buffer::new(&PciDev::default(), SIZE).unwrap(), [0; SIZE]);
            for (offset, bytes) in copies {
                let mut back = vec![0; bytes.len()];
                let expected = fits(offset, bytes.len()).then_some(()).ok_or(EINVAL);
                assert_eq!(buffer.write(offset, &bytes), expected);
                assert_eq!(buffer.read_into(offset, &mut back), expected);
                if expected.is_ok() {
                    model[offset..][..bytes.len()].copy_from_slice(&bytes);
                    assert_eq!(back, bytes);
                }
                assert_eq!(device_view(&buffer), model);
            }
        },
    );
}

#[test]
fn a_word_is_aligned_in_bounds_and_in_its_byte_order() {
    for_all((offsets(SIZE), any::<u32>()), |(offset, word)| {
        let buffer = Buffer::new(&PciDev::default(), SIZE).unwrap();
        assert_eq!(buffer.load_u8(offset).is_ok(), fits(offset, 1));
        if !fits(offset, 4) || offset % 4 != 0 {
            assert_eq!(buffer.store_be32(offset, word), Err(EINVAL));
            assert_eq!(buffer.load_u32(offset), Err(EINVAL));
            return assert_eq!(device_view(&buffer), [0; SIZE]);
        }
        buffer.store_be32(offset, word).unwrap();
        assert_eq!(buffer.read(offset), Ok(word.to_be_bytes()));
        assert_eq!(buffer.load_be32(offset), Ok(word));
        buffer.store_u32(offset, word).unwrap();
        assert_eq!(buffer.read(offset), Ok(word.to_ne_bytes()));
        assert_eq!(buffer.load_u32(offset), Ok(word));
    });
}

#[test]
fn filling_takes_no_more_double_words_than_fit() {
    for_all(vec(any::<u64>(), 0..SIZE / 4), |words| {
        let (buffer, mut rest) = (
            Buffer::new(&PciDev::default(), SIZE).unwrap(),
            words.iter().copied(),
        );
        let (taken, left) = words.split_at(words.len().min(SIZE / 8));
        assert_eq!(buffer.fill_be64(&mut rest), Ok(8 * taken.len()));
        assert_eq!(rest.collect::<Vec<_>>(), left);
        let mut expected: Vec<u8> = taken.iter().flat_map(|it| it.to_be_bytes()).collect();
        expected.resize(SIZE, 0);
        assert_eq!(device_view(&buffer), expected);
    });
}

#[test]
fn an_access_to_separate_pages_stays_within_one() {
    let paged = Paged::new(&PciDev::default(), PAGE_SIZE + 1).unwrap();
    assert_eq!(paged.addresses().len(), 2);
    for offset in (1..=3).flat_map(|page| page * PAGE_SIZE - 8..page * PAGE_SIZE + 8) {
        let is_valid = offset < 2 * PAGE_SIZE && offset % PAGE_SIZE + 4 <= PAGE_SIZE;
        let bytes = (offset as u32).to_le_bytes();
        assert_eq!(paged.write(offset, &bytes).is_ok(), is_valid);
        assert_eq!(
            paged
                .page(offset)
                .and_then(|it| it.read(offset % PAGE_SIZE))
                .ok(),
            is_valid.then_some(bytes)
        );
        let slot = paged.slot::<8>(offset);
        assert_eq!(slot.is_ok(), offset < 2 * PAGE_SIZE);
        if let Ok(slot) = slot {
            let (page, start) = (paged.page(offset).unwrap(), offset % PAGE_SIZE / 8 * 8);
            slot.write(b"12345678");
            assert_eq!(page.read(start).ok(), Some(*b"12345678"));
            assert_eq!((slot.read(), slot.last_byte()), (*b"12345678", b'8'));
        }
    }
}

#[test]
fn impossible_sizes_are_refused() {
    let device = PciDev::default();
    for size in [0, 1 << 31, usize::MAX] {
        assert_eq!(Buffer::new(&device, size).err(), Some(EINVAL));
    }
    for (size, align) in [(PAGE_SIZE + 1, 8), (8, 2 * PAGE_SIZE), (8, 0), (8, 24)] {
        assert_eq!(Pool::new(&device, c"pool", size, align).err(), Some(EINVAL));
    }
    let block = Pool::new(&device, c"pool", 24, 8).unwrap().alloc().unwrap();
    assert_eq!((block.load_u8(23), block.load_u8(24)), (Ok(0), Err(EINVAL)));
}

#[test]
fn memory_is_freed_only_while_the_device_is_bound() {
    for is_unbound in [false, true] {
        let device = PciDev::default();
        let pool = Pool::new(&device, c"pool", 8, 8).unwrap();
        let page = Page::new(&device).unwrap();
        assert_ne!(page.address(), 0);
        let held = (Buffer::new(&device, 8).unwrap(), page);
        if is_unbound {
            device.unbind();
            assert_eq!(Buffer::new(&device, 8).err(), Some(ENODEV));
            assert_eq!(pool.alloc().err(), Some(ENODEV));
        }
        drop((held, pool));
        assert_eq!(
            device.allocations.load(SeqCst),
            if is_unbound { 3 } else { 0 }
        );
    }
}
