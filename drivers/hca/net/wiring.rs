// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What all the queues of a running interface name: its PD, MKey, transport domain and TIS.

use crate::core::{
    hw::{self, MkeyAccess, MkeySpec, Sender, Translation},
    Hca,
};
use connectx::{
    ifc::{FlowTableCaps, GeneralCaps, NicVportContext, OffloadCaps},
    Layout,
};
use kernel::{prelude::*, sync::Arc};
use netdev::{ethtool::Rss, Features, MAX_TX_QUEUES};

/// A link header with a VLAN tag, which is the least that a card may want in a WQE.
pub(super) const LEAST_INLINE: usize = 18;
/// Enough for a card that wants the headers up to TCP's or UDP's.
const MOST_INLINE: usize = 128;

/// `None` if the card lacks what channels need.
pub(crate) fn max_channels(hca: &Hca) -> Option<u32> {
    let tables = &hca.caps.receive_tables;
    let is_able = u32::from(hca.cap(GeneralCaps::LOG_MAX_RQT_SIZE)) >= Rss::TABLE_SIZE.ilog2()
        && tables.get(FlowTableCaps::FT_SUPPORT)
        && tables.get(FlowTableCaps::MAX_FT_LEVEL) > 1;
    is_able.then(|| hca.comp_vectors().min(MAX_TX_QUEUES as u32))
}

pub(crate) fn features(hca: &Hca) -> Features {
    let sums = hca.caps.offloads.get(OffloadCaps::CSUM_CAP);
    let segments = sums && hca.caps.offloads.get(OffloadCaps::MAX_LSO_CAP) > 16;
    Features::SG
        | Features::RXHASH
        | (Features::IP_CSUM | Features::IPV6_CSUM | Features::RXCSUM).when(sums)
        | (Features::TSO | Features::TSO6).when(segments)
}

pub(crate) enum Framing {
    /// With the Q counter for frames that find no WQE.
    Ethernet(Option<hw::QCounter>),
    /// With the underlay QP.
    Ipoib(Arc<hw::Qp>),
}

pub(crate) struct Wiring {
    pub(super) hca: Arc<Hca>,
    pub(super) sender: Sender,
    /// How many of a frame's first bytes go into its WQE, as far as they are linear.
    pub(super) inline: usize,
    pub(super) lkey: u32,
    _mkey: hw::Mkey,
    pub(super) pd: hw::Pd,
    pub(super) domain: hw::TransportDomain,
    pub(super) q_counter: Option<hw::QCounter>,
    pub(super) underlay: Option<u32>,
}

impl Wiring {
    pub(crate) fn new(hca: &Arc<Hca>, framing: Framing) -> Result<Self> {
        let (q_counter, underlay) = match framing {
            Framing::Ethernet(q_counter) => (q_counter, None),
            Framing::Ipoib(qp) => (None, Some(qp)),
        };
        // An SQ names its mode only where that is up to the vport. Trusting DSCPs makes a card that
        // wants the link header want the IP header too.
        let (inline_mode, inline) = match hca.caps.offloads.get(OffloadCaps::WQE_INLINE_MODE) {
            _ if underlay.is_some() => (0, LEAST_INLINE),
            OffloadCaps::INLINE_NOT_REQUIRED => (0, 0),
            OffloadCaps::INLINE_BY_VPORT => {
                let vport = hw::EthPort(hca.clone()).query_vport()?;
                let mode = vport.get(NicVportContext::MIN_WQE_INLINE_MODE);
                (mode, if mode == 0 { 0 } else { MOST_INLINE })
            }
            _ => (0, MOST_INLINE),
        };
        let (pd, domain) = (hw::Pd::alloc(hca)?, hw::TransportDomain::alloc(hca)?);
        let spec = MkeySpec {
            pd: &pd,
            access: MkeyAccess {
                local_write: true,
                ..MkeyAccess::default().relaxed(hca)
            },
            translation: Translation::Pa,
        };
        let mkey = hw::Mkey::create(hca, spec, 0, false, Arc::new(pd.clone(), GFP_KERNEL)?)?;
        Ok(Self {
            hca: hca.clone(),
            inline,
            underlay: underlay.as_ref().map(|qp| qp.qpn()),
            sender: Sender::Frames {
                tis: hw::Tis::create(hca, &domain, underlay)?,
                pd: pd.clone(),
                inline_mode,
            },
            lkey: mkey.index() << 8,
            _mkey: mkey,
            pd,
            domain,
            q_counter,
        })
    }
}
