// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Virtual lanes (VLs): which one a packet takes, and whose turn it is.

use std::collections::BTreeMap;

use crate::link::{ARBITRATION_ENTRIES, MAX_DATA_VLS};

/// Weights and credits count in blocks of this many bytes.
pub(crate) const BLOCK_SIZE: usize = 64;
/// The high-priority limit counts in units of 4096 bytes.
const BLOCKS_PER_LIMIT: u32 = (4096 / BLOCK_SIZE) as u32;
const NO_LIMIT: u8 = 255;

/// Pairs of a VL and its weight.
pub(crate) type ArbitrationTable = [[u8; 2]; ARBITRATION_ENTRIES];

/// What the SM has said about the VLs of a port.
#[derive(Clone, Debug)]
pub(crate) struct VlSettings {
    /// The VL of each SL, four bits each, by the port that a packet came in by.
    pub maps: BTreeMap<u8, u64>,
    pub low: ArbitrationTable,
    pub high: ArbitrationTable,
    pub high_limit: u8,
}

impl VlSettings {
    /// Every SL is on VL0, and the VLs have equal weights.
    pub fn new(vls: u8) -> Self {
        const WEIGHT: u8 = 32;
        Self {
            maps: BTreeMap::new(),
            low: std::array::from_fn(|vl| match vl as u8 {
                vl if vl < vls => [vl, WEIGHT],
                _ => [0, 0],
            }),
            high: ArbitrationTable::default(),
            high_limit: 0,
        }
    }

    pub fn vl(&self, entry: u8, sl: u8) -> u8 {
        self.maps
            .get(&entry)
            .map_or(0, |map| (map >> (60 - 4 * sl)) as u8 & 0xf)
    }
}

/// The size in blocks of the packet that each VL could send now.
pub(crate) type Offers = [Option<u32>; MAX_DATA_VLS];

/// The place that weighted round robin has reached in a table.
#[derive(Default)]
struct Cursor {
    entry: usize,
    spent: u32,
}

impl Cursor {
    /// An entry sends whole packets for as long as any of its weight is left.
    fn choose(&mut self, table: &ArbitrationTable, offers: &Offers) -> Option<usize> {
        for step in 0..=table.len() {
            let entry = (self.entry + step) % table.len();
            let spent = if step == 0 { self.spent } else { 0 };
            let [vl, weight] = table[entry];
            let vl = usize::from(vl & 0xf);
            match offers.get(vl) {
                Some(&Some(blocks)) if spent < weight.into() => {
                    (self.entry, self.spent) = (entry, spent + blocks);
                    return Some(vl);
                }
                _ => {}
            }
        }
        None
    }
}

#[derive(Default)]
pub(crate) struct Arbiter {
    low: Cursor,
    high: Cursor,
    /// The blocks sent at high priority since the low priority last had its chance.
    high_blocks: u32,
}

impl Arbiter {
    pub fn choose(&mut self, settings: &VlSettings, offers: &Offers) -> Option<usize> {
        let limit = settings.high_limit;
        if limit != NO_LIMIT && self.high_blocks > u32::from(limit) * BLOCKS_PER_LIMIT {
            self.high_blocks = 0;
            if let Some(vl) = self.low.choose(&settings.low, offers) {
                return Some(vl);
            }
        }
        if let Some(vl) = self.high.choose(&settings.high, offers) {
            self.high_blocks = self.high_blocks.saturating_add(offers[vl]?);
            return Some(vl);
        }
        self.low.choose(&settings.low, offers)
    }
}
