// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Everything that a driver creates on the card.

use std::collections::BTreeMap;

use connectx::ifc::QueryQCounterOut;
use ib_fabric::Gid;

use super::cq::Cq;
use super::eq::Eq;
use super::mkey::{Mkey, Mode};
use super::qp::Qp;
use super::srq::Srq;
use super::table::{Numbering, Table};
use super::uar::{NopQueue, Uar, FIRST_UAR, LAST_UAR};
use super::MASK_24;

pub struct Objects {
    pub uars: Table<Uar>,
    pub pds: Table<()>,
    pub xrcds: Table<()>,
    pub counters: Table<QueryQCounterOut>,
    pub eqs: Table<Eq>,
    pub cqs: Table<Cq>,
    pub mkeys: Table<Mkey>,
    pub srqs: Table<Srq>,
    pub qps: Table<Box<Qp>>,
    pub sqs: Table<NopQueue>,
    /// The QPs attached to each multicast group.
    pub groups: BTreeMap<Gid, Vec<u32>>,
    /// The numbers of the QPs that the wire knows as 0 and 1.
    pub special_qps: [Option<u32>; 2],
}

impl Objects {
    /// Numbers are sparse, soon reused, and differ from kind to kind and from card to card, so
    /// that a driver that confuses two of them fails.
    pub fn new(card: usize) -> Self {
        let dense = |first, last| Numbering {
            first,
            step: 1,
            last,
            resting: 0,
        };
        let sparse = |first: u32, step| Numbering {
            step,
            ..dense(first + (card as u32 % 256) * 0x101, MASK_24 - 1)
        };
        Self {
            uars: Table::new("uar", dense(FIRST_UAR, LAST_UAR)),
            pds: Table::new("pd", sparse(0x1_0011, 2)),
            xrcds: Table::new("xrcd", sparse(0x2_0022, 3)),
            counters: Table::new("q_counter", dense(1, 255)),
            eqs: Table::new("eq", dense(0x10, 255)),
            cqs: Table::new("cq", sparse(0x4_0044, 3)),
            mkeys: Table::new("mkey", sparse(0x80_0055, 3)),
            srqs: Table::new("srq", sparse(0x6_0066, 2)),
            // A connection manager takes a QP number that comes back at once for a stale one.
            qps: Table::new(
                "qp",
                Numbering {
                    resting: 256,
                    ..sparse(0x81_0077, 7)
                },
            ),
            sqs: Table::new("sq", dense(0x1000, 0xffff)),
            groups: BTreeMap::new(),
            special_qps: [None; 2],
        }
    }

    /// How many objects of each kind are alive.
    pub fn census(&self) -> [(&'static str, usize); 11] {
        [
            self.uars.census(),
            self.pds.census(),
            self.xrcds.census(),
            self.counters.census(),
            self.eqs.census(),
            self.cqs.census(),
            self.mkeys.census(),
            self.srqs.census(),
            self.qps.census(),
            self.sqs.census(),
            ("mcg", self.groups.len()),
        ]
    }

    /// The room for pages in all keys.
    pub fn mtt_entries(&self) -> u64 {
        let keys = self.mkeys.iter().filter(|(_, key)| key.mode == Mode::Pages);
        keys.map(|(_, key)| key.capacity() as u64).sum()
    }
}
