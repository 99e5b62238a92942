// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Virtual lanes: which one a packet takes, and whose turn it is.

use std::collections::BTreeMap;

use crate::link::{ARBITRATION_ENTRIES, MAX_LANES};

/// Weights and credits count in blocks of this many bytes.
pub(crate) const BLOCK_SIZE: usize = 64;
/// The high-priority limit counts in units of 4096 bytes.
const BLOCKS_PER_LIMIT: u32 = (4096 / BLOCK_SIZE) as u32;
const NO_LIMIT: u8 = 255;

/// Pairs of a lane and its weight.
pub(crate) type Table = [[u8; 2]; ARBITRATION_ENTRIES];

/// What the subnet manager has said about the lanes of a port.
#[derive(Clone, Debug)]
pub(crate) struct LaneSettings {
    /// The lane of each service level, four bits each, by the port that a packet came in by.
    pub maps: BTreeMap<u8, u64>,
    pub low: Table,
    pub high: Table,
    pub high_limit: u8,
}

impl LaneSettings {
    /// Every service level is on lane 0, and the lanes have equal weights.
    pub fn new(lanes: u8) -> Self {
        const WEIGHT: u8 = 32;
        Self {
            maps: BTreeMap::new(),
            low: std::array::from_fn(|lane| match lane as u8 {
                lane if lane < lanes => [lane, WEIGHT],
                _ => [0, 0],
            }),
            high: Table::default(),
            high_limit: 0,
        }
    }

    pub fn lane(&self, entry: u8, sl: u8) -> u8 {
        self.maps
            .get(&entry)
            .map_or(0, |map| (map >> (60 - 4 * sl)) as u8 & 0xf)
    }
}

/// The size in blocks of the packet that each lane could send now.
pub(crate) type Offers = [Option<u32>; MAX_LANES];

/// The place that weighted round robin has reached in a table.
#[derive(Default)]
struct Cursor {
    entry: usize,
    spent: u32,
}

impl Cursor {
    /// An entry sends whole packets for as long as any of its weight is left.
    fn choose(&mut self, table: &Table, offers: &Offers) -> Option<usize> {
        for step in 0..=table.len() {
            let entry = (self.entry + step) % table.len();
            let spent = if step == 0 { self.spent } else { 0 };
            let [lane, weight] = table[entry];
            let lane = usize::from(lane & 0xf);
            match offers.get(lane) {
                Some(&Some(blocks)) if spent < weight.into() => {
                    (self.entry, self.spent) = (entry, spent + blocks);
                    return Some(lane);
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
    pub fn choose(&mut self, settings: &LaneSettings, offers: &Offers) -> Option<usize> {
        let limit = settings.high_limit;
        if limit != NO_LIMIT && self.high_blocks > u32::from(limit) * BLOCKS_PER_LIMIT {
            self.high_blocks = 0;
            if let Some(lane) = self.low.choose(&settings.low, offers) {
                return Some(lane);
            }
        }
        if let Some(lane) = self.high.choose(&settings.high, offers) {
            self.high_blocks = self.high_blocks.saturating_add(offers[lane]?);
            return Some(lane);
        }
        self.low.choose(&settings.low, offers)
    }
}
