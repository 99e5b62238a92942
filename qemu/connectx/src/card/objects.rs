// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Everything that a driver creates on the card.

use std::collections::{BTreeMap, BTreeSet};

use connectx::ifc::QueryQCounterOut;
use ib_fabric::Gid;

use super::cq::Cq;
use super::dct::{Dct, FIRST_DCR};
use super::eq::Eq;
use super::memic::Memic;
use super::mkey::{AccessMode, Mkey};
use super::net::{FlowTable, Rq, Rqt, Sq, Tir, Tis};
use super::psv::Psv;
use super::qp::Qp;
use super::srq::Srq;
use super::table::{Numbering, Table};
use super::transport::PageFaults;
use super::uar::{Uar, FIRST_UAR, LAST_UAR};
use super::uctx::Owners;
use super::umem::Umem;
use super::MASK_24;

/// Defines [`Objects`] from each table's field, type, name in the statistics, and numbering.
macro_rules! objects {
    (|$card:ident| $($table:ident: $type:ty = $kind:literal, $numbering:expr;)*) => {
        pub struct Objects {
            $(pub $table: Table<$type>,)*
            /// The QPs attached to each multicast group.
            pub groups: BTreeMap<Gid, Vec<u32>>,
            /// The QPNs of the QPs that the wire knows as QP0 and QP1.
            pub special_qps: [Option<u32>; 2],
            /// The responders of the DCTs' connections, which the card makes for itself.
            pub dcrs: Table<Box<Qp>>,
            /// The first flow table of each underlay QP, or of the Ethernet port.
            pub flow_roots: BTreeMap<Option<u32>, u32>,
            /// The SQs that may have something to send.
            pub ready_sqs: BTreeSet<u32>,
            /// The transport domain of the SQ that is sending.
            pub sending_domain: Option<u32>,
            pub memic: Memic,
            pub owners: Owners,
            pub page_faults: PageFaults,
        }

        impl Objects {
            pub fn new($card: usize) -> Self {
                Self {
                    $($table: Table::new($kind, $numbering),)*
                    groups: BTreeMap::new(),
                    special_qps: [None; 2],
                    dcrs: Table::new("dcr", dense(FIRST_DCR, u32::MAX - 1)),
                    flow_roots: BTreeMap::new(),
                    ready_sqs: BTreeSet::new(),
                    sending_domain: None,
                    memic: Memic::default(),
                    owners: Owners::default(),
                    page_faults: PageFaults::default(),
                }
            }

            /// How many objects of each kind are alive.
            pub fn census(&self) -> Vec<(&'static str, usize)> {
                let others = [("mcg", self.groups.len()), ("memic", self.memic.len())];
                [$(self.$table.census()),*].into_iter().chain(others).collect()
            }
        }
    };
}

objects! {
    |card|
    uars: Uar = "uar", dense(FIRST_UAR, LAST_UAR);
    uctxs: () = "uctx", Numbering { step: 3, ..dense(0x101, 0xfffe) };
    umems: Umem = "umem", sparse(card, 0x3_0033, 2);
    pds: () = "pd", sparse(card, 0x1_0011, 2);
    xrcds: () = "xrcd", sparse(card, 0x2_0022, 3);
    counters: QueryQCounterOut = "q_counter", dense(1, 255);
    eqs: Eq = "eq", dense(0x10, 255);
    cqs: Cq = "cq", sparse(card, 0x4_0044, 3);
    mkeys: Mkey = "mkey", sparse(card, 0x80_0055, 3);
    psvs: Psv = "psv", sparse(card, 0x5_0099, 3);
    srqs: Srq = "srq", sparse(card, 0x6_0066, 2);
    // The CM takes a QPN that comes back at once for a stale one.
    qps: Box<Qp> = "qp", Numbering { resting: 256, ..sparse(card, 0x81_0077, 7) };
    dcts: Dct = "dct", Numbering { resting: 256, ..sparse(card, 0x41_0088, 5) };
    sqs: Sq = "sq", dense(0x1000, 0xffff);
    rqs: Rq = "rq", sparse(card, 0xc0_0099, 2);
    rqts: Rqt = "rqt", sparse(card, 0xa_00aa, 2);
    transport_domains: () = "transport_domain", sparse(card, 0xb_00bb, 2);
    tiss: Tis = "tis", sparse(card, 0xc_00cc, 2);
    tirs: Tir = "tir", sparse(card, 0xd_00dd, 2);
    flow_tables: FlowTable = "flow_table", sparse(card, 0xe_00ee, 2);
}

fn dense(first: u32, last: u32) -> Numbering {
    Numbering {
        first,
        step: 1,
        last,
        resting: 0,
    }
}

/// Numbers are sparse, soon reused, and differ from kind to kind and from card to card, so that a
/// driver that confuses two of them fails.
fn sparse(card: usize, first: u32, step: u32) -> Numbering {
    Numbering {
        step,
        ..dense(first + (card as u32 % 256) * 0x101, MASK_24 - 1)
    }
}

impl Objects {
    /// The room for MTT entries in all MKeys.
    pub fn mtt_entries(&self) -> u64 {
        let keys = self
            .mkeys
            .iter()
            .filter(|(_, key)| key.mode == AccessMode::Mtt);
        keys.map(|(_, key)| key.capacity() as u64).sum()
    }
}
