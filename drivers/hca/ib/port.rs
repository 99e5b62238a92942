// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Ports, and the node that they belong to.
//!
//! A card with `ib_virt` has vport commands and registers to describe a port. On any other, the
//! driver asks the port's SMA through `MAD_IFC`. A port in Ethernet mode has a NIC vport.

mod mad_ifc;
mod nic_vport;
mod vport;

use super::IbDev;
use crate::core::{hw, is_vf, Hca};
use connectx::ifc::GeneralCaps;
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, AtomicFlag, Full, Relaxed, Release},
        new_mutex, Arc, Mutex,
    },
};
use rdma::{Gid, PortAttr};

/// Set in a port's capability mask if it has a second one.
const CAP_MASK2_SUPPORTED: u32 = 1 << 15;
/// The rest of a P_Key is its kind of membership.
pub(super) const PKEY_BASE: u16 = 0x7fff;

/// One of the ways to reach a port.
trait PortAccess: Sync {
    fn node(&self, port: &hw::Port) -> Result<Node>;
    fn constants(&self, port: &hw::Port) -> Result<PortConstants>;
    fn query(&self, port: &hw::Port) -> Result<PortAttr>;
    fn gid(&self, port: &hw::Port, index: u16) -> Result<Gid>;
    fn read_pkeys(&self, port: &hw::Port, has_smi: bool, table: &mut [u16]) -> Result;
    fn change_cap_mask(&self, port: &hw::Port, set: u32, clear: u32) -> Result;
}

fn open(hca: &Arc<Hca>, number: u8) -> (hw::Port, &'static dyn PortAccess) {
    let port = hw::Port {
        hca: hca.clone(),
        number,
    };
    match hca.cap(GeneralCaps::IB_VIRT) {
        _ if hca.caps.general.is_ethernet() => (port, &nic_vport::NicVport),
        true => (port, &vport::Vport),
        false => (port, &mad_ifc::Sma),
    }
}

/// The identity of the node, as it was when the driver started.
pub(super) struct Node {
    pub(super) guid: u64,
    pub(super) sys_image_guid: u64,
    pub(super) vendor_id: u32,
    pub(super) description: [u8; 64],
    /// That of each port.
    pub(super) pkey_tbl_len: u16,
}

impl Node {
    pub(super) fn query(hca: &Arc<Hca>) -> Result<Self> {
        let (port, access) = open(hca, 1);
        access.node(&port)
    }
}

pub(super) struct PortConstants {
    pub(super) gid_tbl_len: u16,
    pub(super) grh_required: bool,
    /// Whether this function may use QP0.
    pub(super) has_smi: bool,
    max_vl_num: u8,
}

/// Hears of a port's P_Key table before anybody else can.
pub(super) trait PkeyWatcher: Send + Sync {
    /// Calls do not overlap. They repeat, so that the watcher can try again what has failed.
    fn update(&self, device: &IbDev, pkeys: &[u16]);
}

struct PkeyCache {
    /// The core reads the table one entry at a time, which would take a command for each.
    pkeys: KVec<u16>,
    watcher: Option<Arc<dyn PkeyWatcher>>,
}

#[pin_data]
pub(super) struct Port {
    pub(super) hw: hw::Port,
    pub(super) constants: PortConstants,
    /// Whether its parent interface for enhanced IPoIB exists. The RTNL orders the accesses.
    pub(super) has_ipoib: AtomicFlag,
    access: &'static dyn PortAccess,
    pkeys_are_stale: AtomicFlag,
    /// The fastest link that has been compared with the slot, in Mbit/s.
    checked_rate: Atomic<u32>,
    #[pin]
    pkeys: Mutex<PkeyCache>,
    /// Held from reading the capability mask to writing it.
    #[pin]
    cap_mask: Mutex<()>,
}

impl Port {
    pub(super) fn new(hca: &Arc<Hca>, node: &Node, number: u8) -> Result<Arc<Self>> {
        let (hw, access) = open(hca, number);
        let constants = access.constants(&hw)?;
        let cache = PkeyCache {
            pkeys: KVec::from_elem(0, node.pkey_tbl_len.into(), GFP_KERNEL)?,
            watcher: None,
        };
        let port = pin_init!(Self {
            hw,
            constants,
            access,
            has_ipoib: AtomicFlag::new(false),
            pkeys_are_stale: AtomicFlag::new(true),
            checked_rate: Atomic::new(0),
            pkeys <- new_mutex!(cache),
            cap_mask <- new_mutex!(()),
        });
        Arc::pin_init(port, GFP_KERNEL)
    }

    pub(super) fn query(&self) -> Result<PortAttr> {
        let attr = PortAttr {
            max_vl_num: self.constants.max_vl_num,
            ..self.access.query(&self.hw)?
        };
        // The core queries the port at each of its events.
        self.check_slot(attr.rate().unwrap_or(0));
        Ok(attr)
    }

    fn check_slot(&self, link: u32) {
        let pci = self.hw.hca.pci();
        // What a guest sees of the bus is the hypervisor's invention.
        if link <= self.checked_rate.load(Relaxed) || is_vf(pci) {
            return;
        }
        self.checked_rate.store(link, Relaxed);
        let slot = pci.bandwidth();
        if (1..link).contains(&slot) {
            let (link, slot) = (link / 1000, slot / 1000);
            dev_warn!(
                pci,
                "the slot carries {slot} Gb/s, which is less than the link's {link}\n"
            );
        }
    }

    pub(super) fn gid(&self, index: u16) -> Result<Gid> {
        if index >= self.constants.gid_tbl_len {
            return Err(EINVAL);
        }
        self.access.gid(&self.hw, index)
    }

    pub(super) fn change_cap_mask(&self, set: u32, clear: u32) -> Result {
        let _guard = self.cap_mask.lock();
        self.access.change_cap_mask(&self.hw, set, clear)
    }

    /// Call this at every event of the port. Works in any context.
    pub(super) fn forget_pkeys(&self) {
        self.pkeys_are_stale.store(true, Release);
    }

    pub(super) fn pkey(&self, device: &IbDev, index: u16) -> Result<u16> {
        let PkeyCache { pkeys, watcher } = &mut *self.pkeys.lock();
        let is_stale = self.pkeys_are_stale.xchg(false, Full);
        if is_stale {
            self.access
                .read_pkeys(&self.hw, self.constants.has_smi, pkeys)
                .inspect_err(|_| self.forget_pkeys())?;
        }
        // Each walk of the table starts at 0.
        if is_stale || index == 0 {
            watcher.iter().for_each(|it| it.update(device, pkeys));
        }
        pkeys.get(usize::from(index)).copied().ok_or(EINVAL)
    }

    /// A port has one watcher at a time.
    pub(super) fn watch_pkeys(
        self: &Arc<Self>,
        device: &IbDev,
        watcher: Arc<dyn PkeyWatcher>,
    ) -> Result<PkeyWatch> {
        let mut cache = self.pkeys.lock();
        if cache.watcher.is_some() {
            return Err(EBUSY);
        }
        watcher.update(device, &cache.pkeys);
        cache.watcher = Some(watcher);
        Ok(PkeyWatch(self.clone()))
    }
}

/// Dropping it removes the [`PkeyWatcher`].
pub(super) struct PkeyWatch(Arc<Port>);

impl Drop for PkeyWatch {
    fn drop(&mut self) {
        self.0.pkeys.lock().watcher = None;
    }
}
