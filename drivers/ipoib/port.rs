// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the interfaces of one InfiniBand port share.

use crate::{cm::CM_RX_PAGES, protocol::mtu};
use core::ops::RangeInclusive;
use io::work::Queue;
use kernel::{
    device::Device,
    prelude::*,
    sync::{aref::ARef, Arc},
};
use netdev::{ethtool::RingSizes, Features, PageChain, MAX_SKB_FRAGS};
use rdma::{consumer::Port, DeviceCaps, KernelCaps};

/// The most transmit rings of an interface.
pub(crate) const MAX_TX_RINGS: u32 = 8;
/// How many entries a ring may have.
pub(crate) const RING_SIZES: RangeInclusive<u32> = 16..=8192;

/// What the port's hardware and the module parameters allow.
#[derive(PartialEq)]
pub(crate) struct PortCaps {
    pub(crate) rings: RingSizes,
    pub(crate) tx_rings: u32,
    pub(crate) features: Features,
    pub(crate) max_send_sge: u32,
    /// The largest IP packet on a UD QP, and on an RC QP.
    pub(crate) ud_mtu: u32,
    pub(crate) cm_mtu: u32,
}

impl PortCaps {
    fn query(port: &Port, wanted: RingSizes) -> Result<Self> {
        let device = port.device().attributes();
        let has_csum = device.device_cap_flags.contains(DeviceCaps::UD_IP_CSUM);
        let has_tso = device.kernel_cap_flags.contains(KernelCaps::UD_TSO);
        let message = PageChain::<1>::capacity_of(CM_RX_PAGES.min(device.max_recv_sge as usize));
        Ok(Self {
            rings: RingSizes {
                rx: wanted.rx.min(device.max_qp_wr),
                tx: wanted.tx.min(device.max_qp_wr),
            },
            tx_rings: io::online_cpus()
                .min(port.device().num_comp_vectors())
                .clamp(1, MAX_TX_RINGS),
            features: Features::SG.when(device.max_send_sge > 1)
                | (Features::IP_CSUM | Features::RXCSUM).when(has_csum)
                | Features::TSO.when(has_csum && has_tso),
            max_send_sge: device.max_send_sge.min(MAX_SKB_FRAGS as u32 + 1),
            ud_mtu: mtu::within(port.query_port()?.max_mtu.bytes()),
            cm_mtu: mtu::within(message as u32).min(mtu::MAX),
        })
    }
}

/// A port, as its parent interface and that one's P_Key children see it. It outlasts a reset.
pub(crate) struct IpoibPort {
    pub(crate) card: ARef<Device>,
    pub(crate) number: u32,
    pub(crate) caps: PortCaps,
    /// No resolver waits for firmware, so those of all the interfaces can share a workqueue.
    pub(crate) resolver_queue: Queue,
}

impl IpoibPort {
    pub(crate) fn new(ib: &Port, rings: RingSizes) -> Result<Arc<Self>> {
        let caps = PortCaps::query(ib, rings)?;
        let resolver_queue = Queue::for_reclaim(c"ipoib_resolver")?;
        Ok(Arc::new(
            Self {
                card: ib.device().dma_device().ok_or(EOPNOTSUPP)?.into(),
                number: ib.number(),
                caps,
                resolver_queue,
            },
            GFP_KERNEL,
        )?)
    }

    pub(crate) fn is_on(&self, card: &Device) -> bool {
        core::ptr::eq(&*self.card, card)
    }

    /// Tells whether `ib` can do what this port could, which new firmware may have changed.
    pub(crate) fn is_like(&self, ib: &Port) -> Result<bool> {
        let caps = PortCaps {
            tx_rings: self.caps.tx_rings,
            ..PortCaps::query(ib, self.caps.rings)?
        };
        Ok(caps == self.caps)
    }
}
