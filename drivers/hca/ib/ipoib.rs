// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Enhanced IPoIB: channels that send and receive as an underlay QP, for either IPoIB driver.

use super::{port::Port, quota::Owner, IbDev};
use crate::{
    core::{
        hw::{self, Path, QpParams},
        Hca, Resource,
    },
    net::{self, Channels, Framing, HasChannels, Wiring},
    wq::Ah,
};
use connectx::{
    ifc::Opcode,
    qp::{optpar, PM_MIGRATED},
};
use io::pci::PciDev;
use kernel::{
    prelude::*,
    rbtree::RBTree,
    sync::{
        atomic::{Atomic, Relaxed},
        new_mutex, Arc, Mutex,
    },
};
use netdev::{SkBuff, Stats64, TxQueues};
use rdma::{
    provider::{IpoibNetdev, IpoibParams},
    Gid,
};

/// That of a broadcast group for which the SM has been told no other.
const DEFAULT_QKEY: u32 = 0x0b1b;
const CHILD_CHANNELS: u32 = 4;
const ENCAPSULATION: u32 = 4;
const MAX_MTU: u32 = 4096 - ENCAPSULATION;

struct Underlay {
    qp: Arc<hw::Qp>,
    is_open: bool,
    /// How often each group has been attached.
    groups: RBTree<Gid, u32>,
}

#[pin_data]
pub(crate) struct Ipoib {
    port: Arc<Port>,
    channels: Arc<Channels>,
    is_parent: bool,
    qpn: u32,
    qkey: Atomic<u32>,
    /// `None` once the interface is gone.
    #[pin]
    underlay: Mutex<Option<Underlay>>,
}

fn frame_len(mtu: u32) -> usize {
    (mtu.min(MAX_MTU) + ENCAPSULATION) as usize
}

impl Ipoib {
    fn start(&self, qp: &Arc<hw::Qp>, queues: TxQueues, pkey_index: u16, mtu: u32) -> Result {
        let params = QpParams {
            pm_state: PM_MIGRATED,
            path: Path {
                port: self.port.hw.number,
                pkey_index,
                ..Path::default()
            },
            q_key: self.qkey.load(Relaxed),
            ..QpParams::default()
        };
        qp.bring_up_underlay(&params)?;
        let wiring = Wiring::new(&self.port.hw.hca, Framing::Ipoib(qp.clone()))?;
        Channels::open(&self.channels, wiring, queues, frame_len(mtu)).map(drop)
    }
}

impl IpoibNetdev<IbDev> for Ipoib {
    type EthtoolOps = net::Ethtool;

    fn params(device: &IbDev) -> Option<IpoibParams> {
        let is_wanted = crate::parameters::enhanced_ipoib.value();
        (net::max_channels(&device.hca).filter(|_| is_wanted)).map(|queues| IpoibParams {
            queues,
            features: net::features(&device.hca),
        })
    }

    fn init(device: &IbDev, port: u32, queues: u32) -> Result<Arc<Self>> {
        let port = device.port(port)?.clone();
        let create = || hw::Qp::create_underlay(&device.hca, port.hw.number);
        let qp = Arc::new(
            device.quota.create(Resource::Qp, Owner::Kernel, create)?,
            GFP_KERNEL,
        )?;
        // The parent comes first. A node of containers has many children, and rings cost memory.
        let is_parent = !port.has_ipoib.load(Relaxed);
        let in_use = if is_parent {
            queues
        } else {
            queues.min(CHILD_CHANNELS)
        };
        let this = try_pin_init!(Self {
            port,
            is_parent,
            channels: Channels::new(queues, in_use)?,
            qpn: qp.qpn(),
            qkey: Atomic::new(DEFAULT_QKEY),
            underlay <- new_mutex!(Some(Underlay { qp, is_open: false, groups: RBTree::new() })),
        });
        Arc::pin_init(this, GFP_KERNEL).inspect(|this| this.port.has_ipoib.store(true, Relaxed))
    }

    fn queues(&self) -> u32 {
        self.channels.in_use() as u32
    }

    fn qpn(&self) -> u32 {
        self.qpn
    }

    fn uninit(&self, device: &IbDev) {
        if let Some(Underlay { qp, groups, .. }) = self.underlay.lock().take() {
            if self.is_parent {
                self.port.has_ipoib.store(false, Relaxed);
            }
            self.channels.close();
            groups
                .keys()
                .for_each(|&mgid| device.mcgs.detach(&qp, mgid));
        }
    }

    fn open(&self, queues: TxQueues, pkey_index: u16, mtu: u32) -> Result {
        let mut underlay = self.underlay.lock();
        let Underlay { qp, is_open, .. } = Option::as_mut(&mut underlay).ok_or(ENODEV)?;
        if !*is_open {
            (self.start(qp, queues, pkey_index, mtu)).inspect_err(|_| qp.stop(Opcode::ToRstQp))?;
            *is_open = true;
        }
        Ok(())
    }

    fn stop(&self) {
        if let Some(Underlay {
            qp,
            is_open: is_open @ true,
            ..
        }) = &mut *self.underlay.lock()
        {
            self.channels.close();
            qp.stop(Opcode::ToRstQp);
            *is_open = false;
        }
    }

    fn change_mtu(&self, mtu: u32) -> Result {
        self.channels.set_frame_len(frame_len(mtu))
    }

    #[inline]
    fn send(&self, skb: SkBuff, ah: &Ah, remote_qpn: u32, xmit_more: bool) {
        let av = ah.to(remote_qpn, self.qkey.load(Relaxed));
        self.channels.send(skb, Some(&av), xmit_more);
    }

    fn tx_timeout(&self) {
        self.channels.request_repair();
    }

    fn attach_mcast(&self, device: &IbDev, mgid: Gid, qkey: Option<u32>) -> Result {
        let mut underlay = self.underlay.lock();
        let Underlay {
            qp,
            is_open,
            groups,
        } = Option::as_mut(&mut underlay).ok_or(ENODEV)?;
        if let Some(q_key) = qkey.filter(|&qkey| qkey != self.qkey.load(Relaxed)) {
            if *is_open {
                let params = QpParams {
                    q_key,
                    ..QpParams::default()
                };
                // Stock leaves the QP's Q_Key alone, so a card that refuses this does not need it.
                hw::unless_refused(qp.modify(Opcode::Rts2RtsQp, optpar::Q_KEY, &params))?;
            }
            self.qkey.store(q_key, Relaxed);
        }
        if let Some(count) = groups.get_mut(&mgid) {
            *count += 1;
            return Ok(());
        }
        groups.try_create_and_insert(mgid, 1, GFP_KERNEL)?;
        (device.mcgs.attach(qp, mgid, Owner::Kernel)).inspect_err(|_| _ = groups.remove(&mgid))
    }

    fn detach_mcast(&self, device: &IbDev, mgid: Gid) {
        if let Some(Underlay { qp, groups, .. }) = &mut *self.underlay.lock() {
            match groups.get_mut(&mgid) {
                Some(count @ 2..) => *count -= 1,
                Some(_) => {
                    groups.remove(&mgid);
                    device.mcgs.detach(qp, mgid);
                }
                None => (),
            }
        }
    }

    fn get_stats64(&self) -> Stats64 {
        self.channels.stats64()
    }
}

impl HasChannels for Ipoib {
    fn channels(&self) -> &Channels {
        &self.channels
    }

    fn pci(&self) -> &PciDev {
        self.port.hw.hca.pci()
    }

    fn hca(&self) -> Option<Arc<Hca>> {
        Some(self.port.hw.hca.clone())
    }

    fn link_speed(&self) -> Option<u32> {
        self.port
            .query()
            .and_then(|attr| attr.rate())
            .ok()
            .filter(|&rate| rate != 0)
    }
}
