// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Memory regions (MRs) and memory windows (MWs). To the card, each is an MKey.
//!
//! Commands are slow, so a process's MR takes a free MKey from the cache, and UMRs load its MTT
//! and revoke it. Whenever that is impossible or fails, commands do the work.

mod backing;
mod cache;
mod frwr;
mod mkey;
mod mtt;
mod mw;
mod umr;

pub(super) use self::{frwr::max_frwr_entries, mw::Mw};

use self::{
    backing::{Backing, MrUmem},
    cache::{CachedMkey, MkeyCache},
    mkey::{MkeyTable, OwnedMkey},
    umr::{LazyUmrQp, UmrQp},
};
use super::{
    quota::{Owner, Quota},
    IbDev, User,
};
use crate::{
    core::{
        hw::{self, MkeySpec, Translation},
        Hca, LONG_COMMAND,
    },
    wq::{FrwrMr, Xlt},
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        new_mutex, Arc, Mutex,
    },
};
use rdma::{
    provider::{self, FrmrPools, MrRange, MrType, Sge},
    Access,
};

/// The MKeys of one device.
#[pin_data]
pub(super) struct Mkeys {
    cache: MkeyCache,
    #[pin]
    umr: LazyUmrQp,
    table: Arc<MkeyTable>,
    /// Held for a command that carries a long MTT.
    #[pin]
    long_command: Mutex<()>,
    registered_pages: Arc<Atomic<usize>>,
}

impl Mkeys {
    pub(super) fn new(hca: &Arc<Hca>, quota: &Arc<Quota>) -> Result<Pin<KBox<Self>>> {
        let table = MkeyTable::new(hca, quota)?;
        let mkeys = try_pin_init!(Self {
            cache: MkeyCache::new(&table)?,
            umr <- LazyUmrQp::new(),
            table,
            long_command <- new_mutex!(()),
            registered_pages: Arc::new(Atomic::new(0), GFP_KERNEL)?,
        });
        KBox::pin_init(mkeys, GFP_KERNEL)
    }

    pub(super) fn frmr_pools(&self) -> &FrmrPools {
        &self.cache.pools
    }

    /// Counts the host pages under all MRs of processes.
    pub(super) fn registered_pages(&self) -> usize {
        self.registered_pages.load(Relaxed)
    }

    /// Without it, commands must do the work.
    fn umr_qp(&self, device: &IbDev) -> Option<Arc<UmrQp>> {
        self.umr.get(device, &self.table)
    }

    /// Gives a free MKey the pages of `umem`. Returns nothing if that fails in any way.
    fn load(
        &self,
        device: &IbDev,
        pd: &hw::Pd,
        umem: &Arc<MrUmem>,
        access: Access,
    ) -> Option<MrMkey> {
        let entries = umem.mtt_entries();
        if entries > umr::max_mtt_entries(&device.hca) {
            return None;
        }
        let umr = self.umr_qp(device)?;
        let (mkey, frmr) = self.cache.take(entries, access).ok()?;
        mkey.hold(pd, Backing::Umem(umem.clone()));
        let access = mkey::access(&device.hca, access);
        umr.load(&mkey, pd, access, umem.range(), umem.dma_blocks())
            .ok()?;
        Some(match frmr {
            Some(frmr) => MrMkey::Cached(CachedMkey::new(mkey, frmr, umr)),
            None => MrMkey::Own(mkey),
        })
    }

    /// Makes an MKey with a command that carries its MTT.
    fn create_loaded(&self, pd: &hw::Pd, umem: &Arc<MrUmem>, access: Access) -> Result<OwnedMkey> {
        let spec = MkeySpec {
            pd,
            access: mkey::access(&self.table.hca, access),
            translation: Translation::Mtt {
                range: umem.range(),
                octowords: mtt::octowords(umem.mtt_entries())?,
                pas: &**umem,
            },
        };
        // Many at once would keep the firmware from all else, and each holds mailboxes.
        let is_long = umem.mtt_entries() * mtt::ENTRY_SIZE > LONG_COMMAND;
        let _turn = is_long.then(|| self.long_command.lock());
        self.table
            .create(spec, Backing::Umem(umem.clone()), Owner::Process)
    }
}

/// Dropping either sleeps, and ends all access through the MKey.
enum MrMkey {
    Own(OwnedMkey),
    Cached(CachedMkey),
}

impl MrMkey {
    fn get(&self) -> Option<&OwnedMkey> {
        match self {
            Self::Own(mkey) => Some(mkey),
            Self::Cached(cached) => cached.get(),
        }
    }
}

pub(crate) struct Mr {
    mkey: MrMkey,
    /// The MKey holds it too, but behind a lock, which posting cannot take.
    backing: Backing,
}

impl Mr {
    fn over(device: &IbDev, pd: &hw::Pd, umem: Arc<MrUmem>, access: Access) -> Result<Self> {
        let mkey = match device.mkeys.load(device, pd, &umem, access) {
            Some(mkey) => mkey,
            None => MrMkey::Own(device.mkeys.create_loaded(pd, &umem, access)?),
        };
        Ok(Self {
            mkey,
            backing: Backing::Umem(umem),
        })
    }

    fn umem(&self) -> Option<&Arc<MrUmem>> {
        match &self.backing {
            Backing::Umem(umem) => Some(umem),
            _ => None,
        }
    }
}

impl FrwrMr for Mr {
    fn xlt(&self) -> Option<&Xlt> {
        match &self.backing {
            Backing::Frwr(xlt) => Some(xlt),
            _ => None,
        }
    }
}

impl provider::Mr<IbDev> for Mr {
    fn get_dma_mr(device: &IbDev, pd: &hw::Pd, access: Access) -> Result<Self> {
        Ok(Self {
            mkey: MrMkey::Own(device.mkeys.table.create_dma(pd, access)?),
            backing: Backing::None,
        })
    }

    fn reg_user_mr(
        device: &IbDev,
        pd: &hw::Pd,
        range: MrRange,
        access: Access,
        user: User<'_>,
    ) -> Result<Self> {
        let umem = MrUmem::pin(&user, range, access, &device.mkeys.registered_pages)?;
        Self::over(device, pd, umem, access)
    }

    fn rereg_mr_in_place(&self, device: &IbDev, pd: &hw::Pd, from: Access, to: Access) -> bool {
        let hca = &device.hca;
        let is_possible = self.umem().is_some_and(|umem| umem.allows(to))
            && mkey::unchangeable(hca, from) == mkey::unchangeable(hca, to);
        let Some(mkey) = self.mkey.get().filter(|_| is_possible) else {
            return false;
        };
        device.mkeys.umr_qp(device).is_some_and(|umr| {
            let change = || umr.update_pd_access(mkey.key(), pd, mkey::access(hca, to));
            mkey.move_to(pd, change).is_ok()
        })
    }

    fn rereg_user_mr(
        &self,
        device: &IbDev,
        pd: &hw::Pd,
        range: Option<MrRange>,
        access: Access,
        user: User<'_>,
    ) -> Result<Self> {
        let old = self.umem().ok_or(EINVAL)?;
        let umem = match range {
            None if old.allows(access) => old.clone(),
            _ => {
                let range = range.unwrap_or(old.mr_range());
                MrUmem::pin(&user, range, access, &device.mkeys.registered_pages)?
            }
        };
        Self::over(device, pd, umem, access)
    }

    fn alloc_mr(device: &IbDev, pd: &hw::Pd, mr_type: MrType, entries: u32) -> Result<Self> {
        let (mkey, backing) = frwr::create(&device.mkeys.table, pd, mr_type, entries)?;
        Ok(Self {
            mkey: MrMkey::Own(mkey),
            backing,
        })
    }

    fn set_page(&self, index: u32, address: u64) -> Result {
        self.xlt().ok_or(EINVAL)?.set_mtt(index, address)
    }

    fn set_sge(&self, index: u32, sge: Sge) -> Result {
        self.xlt().ok_or(EINVAL)?.set_klm(index, sge)
    }

    fn keys(&self) -> (u32, u32) {
        let key = self.mkey.get().map_or(0, |mkey| mkey.key());
        (key, key)
    }
}
