// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Receive side scaling (RSS): a TIR for each class of traffic, and the table that tells them apart.

use super::wiring::Wiring;
use crate::core::hw::{FlowTable, Forward, Rqt, Tir};
use connectx::{
    ifc::{FlowTableCaps, OffloadCaps, OuterHeaders as Headers, Tirc},
    Layout,
};
use kernel::{prelude::*, sync::Arc};
use netdev::ethtool::Rss;

const TCP: u8 = 6;
const UDP: u8 = 17;

/// The version of IP and the protocol in it, as far as each class names them, in the table's order.
const CLASSES: [(Option<u8>, Option<u8>); 7] = [
    (Some(4), Some(TCP)),
    (Some(6), Some(TCP)),
    (Some(4), Some(UDP)),
    (Some(6), Some(UDP)),
    (Some(4), None),
    (Some(6), None),
    (None, None),
];

fn hash((version, protocol): (Option<u8>, Option<u8>), rss: &Rss) -> Tirc {
    const ADDRESSES: u32 = 0b0011;
    const PORTS: u32 = 0b1100;
    let Some(version) = version else {
        return Tirc::ZERO.with(Tirc::RX_HASH_FN, Tirc::INVERTED_XOR8);
    };
    Tirc::ZERO
        .with(Tirc::RX_HASH_FN, Tirc::TOEPLITZ)
        .with(Tirc::RX_HASH_TOEPLITZ_KEY, rss.key)
        .with(Tirc::HASHES_IPV6, version == 6)
        .with(Tirc::HASHES_UDP, protocol == Some(UDP))
        .with(
            Tirc::SELECTED_FIELDS,
            ADDRESSES | protocol.map_or(0, |_| PORTS),
        )
}

/// The RQN for each entry of the RSS table.
#[inline(never)]
fn spread(rss: &Rss, rqns: &[u32]) -> Result<KVec<u32>> {
    let mut list = KVec::with_capacity(rss.table.len(), GFP_KERNEL)?;
    for &queue in &rss.table {
        list.push(*rqns.get(usize::from(queue)).ok_or(EINVAL)?, GFP_KERNEL)?;
    }
    Ok(list)
}

/// It must go before the RQs that it names.
pub(super) struct Steering {
    /// On Ethernet another table leads to it.
    pub(super) table: Arc<FlowTable>,
    tirs: KVec<Tir>,
    rqt: Rqt,
}

impl Steering {
    pub(super) fn new(wiring: &Wiring, rss: &Rss, rqns: &[u32]) -> Result<Self> {
        let hca = &wiring.hca;
        // Only the version fits IPoIB too, and an old card knows only the EtherType.
        let knows_version = hca.caps.receive_tables.get(FlowTableCaps::OUTER_IP_VERSION);
        let ip = |version, ethertype| match knows_version {
            true => Headers::ZERO.with(Headers::IP_VERSION, version),
            false => Headers::ZERO.with(Headers::ETHERTYPE, ethertype),
        };
        let mask = ip(0xf, 0xffff);
        let groups = [
            (mask.with(Headers::IP_PROTOCOL, 0xff), 4),
            (mask, 2),
            (Headers::ZERO, 1),
        ];
        let (rqt, mut tirs) = (Rqt::create(hca, &spread(rss, rqns)?)?, KVec::new());
        // A table of level 0 would become the root for all.
        let mut table = FlowTable::create(hca, 1, &groups)?;
        for (index, class) in CLASSES.into_iter().enumerate() {
            let tir = Tir::create(hca, &wiring.domain, &rqt, hash(class, rss))?;
            // As on stock, a TIR hears this only once the TIS of its domain exists.
            if hca.caps.offloads.get(OffloadCaps::SELF_LB_EN_MODIFIABLE) {
                tir.set_self_loopback(wiring.underlay.is_some())?;
            }
            let value = match class.0 {
                Some(4) => ip(4, 0x0800),
                Some(_) => ip(6, 0x86dd),
                None => Headers::ZERO,
            };
            let value = value.with(Headers::IP_PROTOCOL, class.1.unwrap_or(0));
            table.set(index, &value, Forward::Tir(tir.clone()))?;
            tirs.push(tir, GFP_KERNEL)?;
        }
        if wiring.underlay.is_some() {
            table.make_root(wiring.underlay)?;
        }
        let table = Arc::new(table, GFP_KERNEL)?;
        Ok(Self { table, tirs, rqt })
    }

    pub(super) fn redirect(&self, rss: &Rss, rqns: &[u32]) -> Result {
        self.rqt.redirect(&spread(rss, rqns)?)
    }

    pub(super) fn set_key(&self, rss: &Rss) -> Result {
        let mut tirs = self.tirs.iter().zip(CLASSES);
        tirs.try_for_each(|(tir, class)| tir.set_hash(hash(class, rss)))
    }
}
