// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Enhanced IPoIB: channels that send and receive as an underlay QP, for either IPoIB driver.

use super::{mcg::McgTable, port::Port, quota::Owner, IbDev};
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
use io::{pci::PciDev, sync::Unordered};
use kernel::{
    cpu::CpuId,
    prelude::*,
    rbtree::RBTree,
    sync::{atomic::Relaxed, new_mutex, Arc, Mutex},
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

/// What an interface has of one run of the firmware.
struct Underlay {
    port: Arc<Port>,
    mcgs: Arc<McgTable>,
    qp: Arc<hw::Qp>,
    is_open: bool,
    /// How often each group has been attached.
    groups: RBTree<Gid, u32>,
}

#[pin_data]
pub(crate) struct Ipoib {
    pci: PciDev,
    channels: Arc<Channels>,
    is_parent: bool,
    qkey: Unordered<u32>,
    /// `None` during a reset.
    #[pin]
    underlay: Mutex<Option<Underlay>>,
}

fn frame_len(mtu: u32) -> usize {
    (mtu.min(MAX_MTU) + ENCAPSULATION) as usize
}

impl Ipoib {
    fn port(&self) -> Option<Arc<Port>> {
        Option::as_ref(&self.underlay.lock()).map(|it| it.port.clone())
    }

    fn start(&self, underlay: &Underlay, queues: TxQueues, pkey_index: u16, mtu: u32) -> Result {
        let Underlay { port, qp, .. } = underlay;
        let params = QpParams {
            pm_state: PM_MIGRATED,
            path: Path {
                port: port.hw.number,
                pkey_index,
                ..Path::default()
            },
            q_key: self.qkey.get(),
            ..QpParams::default()
        };
        qp.bring_up_underlay(&params)?;
        let wiring = Wiring::new(&port.hw.hca, Framing::Ipoib(qp.clone()))?;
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

    fn new(device: &IbDev, port: u32, queues: u32) -> Result<Arc<Self>> {
        // The parent comes first. A node of containers has many children, and rings cost memory.
        let is_parent = !device.port(port)?.has_ipoib.load(Relaxed);
        let in_use = if is_parent {
            queues
        } else {
            queues.min(CHILD_CHANNELS)
        };
        let this = try_pin_init!(Self {
            pci: device.hca.pci().clone(),
            is_parent,
            channels: Channels::new(&device.hca, queues, in_use)?,
            qkey: Unordered::new(DEFAULT_QKEY),
            underlay <- new_mutex!(None),
        });
        Arc::pin_init(this, GFP_KERNEL)
    }

    fn queues(&self) -> u32 {
        self.channels.in_use() as u32
    }

    fn cpus(&self) -> &[CpuId] {
        &self.channels.cpus
    }

    fn attach(&self, device: &IbDev, port: u32) -> Result<u32> {
        // The firmware may have changed with the reset.
        Self::params(device).ok_or(EOPNOTSUPP)?;
        let port = device.port(port)?.clone();
        let create = || hw::Qp::create_underlay(&device.hca, port.hw.number);
        let qp = device.quota.create(Resource::Qp, Owner::Kernel, create)?;
        let (qpn, qp) = (qp.qpn(), Arc::new(qp, GFP_KERNEL)?);
        if self.is_parent {
            port.has_ipoib.store(true, Relaxed);
        }
        *self.underlay.lock() = Some(Underlay {
            port,
            mcgs: device.mcgs.clone(),
            qp,
            is_open: false,
            groups: RBTree::new(),
        });
        Ok(qpn)
    }

    fn detach(&self) {
        if let Some(underlay) = self.underlay.lock().take() {
            if self.is_parent {
                underlay.port.has_ipoib.store(false, Relaxed);
            }
            self.channels.close();
            (underlay.groups.keys()).for_each(|&mgid| underlay.mcgs.detach(&underlay.qp, mgid));
        }
    }

    fn open(&self, queues: TxQueues, pkey_index: u16, mtu: u32) -> Result {
        let mut underlay = self.underlay.lock();
        let underlay = Option::as_mut(&mut underlay).ok_or(ENODEV)?;
        if !underlay.is_open {
            self.start(underlay, queues, pkey_index, mtu)
                .inspect_err(|_| underlay.qp.stop(Opcode::ToRstQp))?;
            underlay.is_open = true;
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
        let av = ah.to(remote_qpn, self.qkey.get());
        self.channels.send(skb, Some(&av), xmit_more);
    }

    fn tx_timeout(&self) {
        self.channels.request_repair();
    }

    fn attach_mcast(&self, mgid: Gid, qkey: Option<u32>) -> Result {
        let mut underlay = self.underlay.lock();
        let Underlay {
            mcgs,
            qp,
            is_open,
            groups,
            ..
        } = Option::as_mut(&mut underlay).ok_or(ENODEV)?;
        if let Some(q_key) = qkey.filter(|&qkey| qkey != self.qkey.get()) {
            if *is_open {
                let params = QpParams {
                    q_key,
                    ..QpParams::default()
                };
                // Stock leaves the QP's Q_Key alone, so a card that refuses this does not need it.
                hw::unless_refused(qp.modify(Opcode::Rts2RtsQp, optpar::Q_KEY, &params))?;
            }
            self.qkey.set(q_key);
        }
        if let Some(count) = groups.get_mut(&mgid) {
            *count += 1;
            return Ok(());
        }
        groups.try_create_and_insert(mgid, 1, GFP_KERNEL)?;
        mcgs.attach(qp, mgid, Owner::Kernel)
            .inspect_err(|_| _ = groups.remove(&mgid))
    }

    fn detach_mcast(&self, mgid: Gid) {
        if let Some(Underlay {
            mcgs, qp, groups, ..
        }) = &mut *self.underlay.lock()
        {
            match groups.get_mut(&mgid) {
                Some(count @ 2..) => *count -= 1,
                Some(_) => {
                    groups.remove(&mgid);
                    mcgs.detach(qp, mgid);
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
        &self.pci
    }

    fn hca(&self) -> Option<Arc<Hca>> {
        self.port().map(|port| port.hw.hca.clone())
    }

    fn link_speed(&self) -> Option<u32> {
        self.port()?
            .query()
            .and_then(|attr| attr.rate())
            .ok()
            .filter(|&rate| rate != 0)
    }
}
