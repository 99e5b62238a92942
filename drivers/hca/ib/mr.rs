// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Memory regions (MRs) and memory windows (MWs). To the card, each is an MKey.
//!
//! Commands are slow, so a process's MR takes a free MKey from the cache, and UMRs load its MTT
//! and revoke it. Whenever that is impossible or fails, commands do the work for pinned memory.

mod backing;
mod cache;
mod dmabuf;
mod frwr;
mod integrity;
mod mkey;
mod mtt;
mod mw;
mod odp;
mod pager;
mod umr;

pub(super) use self::{
    frwr::max_frwr_entries,
    integrity::max_integrity_entries,
    mw::Mw,
    odp::{caps as odp_caps, UserWq, UserWqs, WqListing, WqeSource},
};

use self::{
    backing::{Backing, MrUmem},
    cache::{MkeyCache, MrMkey},
    mkey::{MkeyTable, OwnedMkey},
    odp::{Explicit, FaultService},
    pager::OpenPager,
    umr::{LazyUmrQp, UmrQp},
};
use super::{
    dm::Dm,
    pd::Pd,
    quota::{Owner, Quota},
    IbDev, User,
};
use crate::{
    core::{
        hw::{self, MkeyRange, MkeySpec, Translation},
        Hca, LONG_COMMAND,
    },
    wq::{FrwrMr, SigMr, SigMrs, Xlt},
};
use io::work::{Queue, Worker};
use kernel::{
    page::PAGE_SHIFT,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        new_mutex, Arc, Mutex,
    },
};
use rdma::{
    provider::{self, Advice, FrmrPools, MrRange, MrType, OdpStats, Sge, SigErr},
    umem::AddressSpace,
    Access,
};

/// What a card with on-demand paging needs.
#[pin_data]
struct Paging {
    /// Made for the first MR that can fault.
    #[pin]
    faults: Mutex<Option<FaultService>>,
    /// Takes the unused children of implicit MRs, one at a time, so as to need one command slot.
    sweeps: Queue,
    wqs: UserWqs,
}

/// The MKeys of one device.
#[pin_data]
pub(super) struct Mkeys {
    paging: Option<Pin<KBox<Paging>>>,
    cache: MkeyCache,
    #[pin]
    umr: LazyUmrQp,
    table: Arc<MkeyTable>,
    /// Held for a command that carries a long MTT.
    #[pin]
    long_command: Mutex<()>,
    registered_pages: Arc<Atomic<usize>>,
    pub(super) sig_mrs: Arc<SigMrs>,
}

impl Mkeys {
    pub(super) fn new(hca: &Arc<Hca>, quota: &Arc<Quota>) -> Result<Pin<KBox<Self>>> {
        let table = MkeyTable::new(hca, quota)?;
        let paging = try_pin_init!(Paging {
            faults <- new_mutex!(None),
            sweeps: Queue::ordered(c"mlx5_rs_odp")?,
            wqs: UserWqs::new()?,
        });
        let mkeys = try_pin_init!(Self {
            paging: odp_caps(hca).map(|_| KBox::pin_init(paging, GFP_KERNEL)).transpose()?,
            cache: MkeyCache::new(&table)?,
            umr <- LazyUmrQp::new(),
            table,
            long_command <- new_mutex!(()),
            registered_pages: Arc::new(Atomic::new(0), GFP_KERNEL)?,
            sig_mrs: SigMrs::new()?,
        });
        KBox::pin_init(mkeys, GFP_KERNEL)
    }

    pub(super) fn frmr_pools(&self) -> &FrmrPools {
        &self.cache.pools
    }

    /// Counts the host pages that the MRs of processes pin.
    pub(super) fn registered_pages(&self) -> usize {
        self.registered_pages.load(Relaxed)
    }

    /// Where the work queues of processes must be listed, if the card can fault on them.
    pub(super) fn user_wqs(&self) -> Option<&UserWqs> {
        self.paging.as_ref().map(|paging| &paging.wqs)
    }

    pub(super) fn advise(&self, pd: &hw::Pd, advice: Advice, list: &[Sge]) -> Result {
        self.paging()?;
        list.iter()
            .try_for_each(|sge| odp::advise(&self.table, pd.pdn(), advice, sge))
    }

    /// Whether a KLM of an MKey in the PD with that number may name `key`.
    pub(super) fn is_in_pd(&self, key: u32, pdn: u32) -> bool {
        self.table.is_in_pd(key, pdn) || self.table.hca.special_mkeys.dump_fill == Some(key)
    }

    /// Has `create` make an indirect MKey with room for `klms`, so that page faults can follow it.
    pub(super) fn create_indirect(
        &self,
        pd: &hw::Pd,
        klms: u32,
        create: impl FnOnce(Arc<dyn Send + Sync>) -> Result<hw::Mkey>,
    ) -> Result<IndirectMkey> {
        self.table
            .create_indirect(pd, klms, create)
            .map(IndirectMkey)
    }

    /// Runs a command that carries an MTT of so many `entries`.
    pub(super) fn in_turn<R>(&self, entries: usize, command: impl FnOnce() -> R) -> R {
        // Many long ones at once would keep the firmware from all else, and each holds mailboxes.
        let is_long = entries * mtt::ENTRY_SIZE > LONG_COMMAND;
        let _turn = is_long.then(|| self.long_command.lock());
        command()
    }

    fn paging(&self) -> Result<&Paging> {
        self.paging.as_deref().ok_or(EOPNOTSUPP)
    }

    /// Without it, commands must do the work.
    fn umr_qp(&self, device: &IbDev) -> Option<Arc<UmrQp>> {
        self.umr.get(device, &self.table)
    }

    /// Makes ready for an MR that can fault.
    fn start_paging(&self, device: &IbDev) -> Result<Arc<UmrQp>> {
        let paging = self.paging()?;
        if let faults @ None = &mut *paging.faults.lock() {
            *faults = Some(FaultService::start(&self.table, &paging.wqs)?);
        }
        self.umr_qp(device).ok_or(EIO)
    }

    /// Takes a free MKey, and gives it `backing` and its `entries`.
    fn load(
        &self,
        umr: &Arc<UmrQp>,
        (pd, access): (&hw::Pd, Access),
        (backing, range): (Backing, MkeyRange),
        entries: impl ExactSizeIterator<Item = u64>,
    ) -> Result<MrMkey> {
        let mkey = self.cache.take(entries.len(), access, umr)?;
        mkey.hold(pd, backing);
        match umr.load(
            &mkey,
            pd,
            mkey::access(&self.table.hca, access),
            range,
            entries,
        ) {
            Ok(()) => Ok(mkey),
            Err(error) => {
                mkey.discard();
                Err(error)
            }
        }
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
        let backing = Backing::Umem(umem.clone());
        self.in_turn(umem.mtt_entries(), || {
            self.table.create(spec, backing, Owner::Process)
        })
    }
}

/// An MKey that a process has described itself.
pub(super) struct IndirectMkey(OwnedMkey);

impl IndirectMkey {
    pub(super) fn index(&self) -> u32 {
        self.0.key() >> 8
    }
}

/// The fields go in this order.
pub(crate) struct Mr {
    /// For an implicit MR.
    _sweeper: Option<Worker>,
    pager: Option<OpenPager>,
    sig: Option<KBox<SigMr>>,
    mkey: MrMkey,
    /// The MKey holds it too, but behind a lock, which posting cannot take.
    backing: Backing,
    /// For an MR that can be registered again: the addresses of its process.
    origin: Option<MrRange>,
}

impl Mr {
    fn new(mkey: impl Into<MrMkey>, backing: Backing) -> Self {
        Self {
            _sweeper: None,
            pager: None,
            sig: None,
            mkey: mkey.into(),
            backing,
            origin: None,
        }
    }

    fn paged(pager: OpenPager, mkey: impl Into<MrMkey>) -> Self {
        let mut mr = Self::new(mkey, Backing::None);
        mr.pager = Some(pager);
        mr
    }

    fn with_origin(mut self, origin: MrRange) -> Self {
        self.origin = Some(origin);
        self
    }

    fn pinned(device: &IbDev, pd: &hw::Pd, umem: Arc<MrUmem>, access: Access) -> Result<Self> {
        let (mkeys, backing) = (&device.mkeys, Backing::Umem(umem.clone()));
        let fits = umem.mtt_entries() <= umr::max_mtt_entries(&device.hca);
        let loaded = fits
            .then(|| mkeys.umr_qp(device))
            .flatten()
            .and_then(|umr| {
                let entries = umem.dma_blocks().map(mtt::present);
                mkeys
                    .load(&umr, (pd, access), (backing.clone(), umem.range()), entries)
                    .ok()
            });
        match loaded {
            Some(mkey) => Ok(Self::new(mkey, backing)),
            None => Ok(Self::new(mkeys.create_loaded(pd, &umem, access)?, backing)),
        }
    }

    fn on_demand(
        device: &IbDev,
        pd: &hw::Pd,
        range: MrRange,
        access: Access,
        user: &User<'_>,
    ) -> Result<Self> {
        let (mkeys, space) = (&device.mkeys, user.address_space()?);
        let (
            umr,
            MrRange {
                start,
                length,
                iova,
            },
        ) = (mkeys.start_paging(device)?, range);
        if (start, length, iova) == (0, u64::MAX, 0) {
            let (sweeper, pager, mkey) = odp::register_implicit(
                &mkeys.table,
                &mkeys.paging()?.sweeps,
                umr,
                pd,
                space,
                access,
            )?;
            let mut mr = Self::paged(pager, mkey);
            mr._sweeper = Some(sweeper);
            return Ok(mr);
        }
        let log_page_size = AddressSpace::page_shift(access);
        let entries = mtt::absent(odp::mtt_entries(&device.hca, range, log_page_size)?);
        let empty = (
            Backing::None,
            MkeyRange {
                iova,
                length,
                log_page_size,
            },
        );
        let mkey = mkeys.load(&umr, (pd, access), empty, entries)?;
        let pager = OpenPager::new(Explicit::new(&space, range, access, mkey.key(), umr)?)?;
        mkey.hold(pd, Backing::Paged(pager.mr.clone()));
        Ok(Self::paged(pager, mkey))
    }

    /// Its pinned memory, if that could serve an MR with `access`.
    fn umem_for(&self, access: Access) -> Option<&Arc<MrUmem>> {
        match &self.backing {
            Backing::Umem(umem) if umem.allows(access) && !access.contains(Access::ON_DEMAND) => {
                Some(umem)
            }
            _ => None,
        }
    }
}

impl Drop for Mr {
    fn drop(&mut self) {
        if let Some(open) = &self.pager {
            open.mr.pager.revoke_with(&mut || self.mkey.revoke());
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

    fn sig(&self) -> Option<&SigMr> {
        self.sig.as_deref()
    }
}

impl provider::Mr<IbDev> for Mr {
    fn get_dma_mr(device: &IbDev, pd: &Pd, access: Access) -> Result<Self> {
        Ok(Self::new(
            device.mkeys.table.create_dma(pd, access)?,
            Backing::None,
        ))
    }

    fn reg_user_mr(
        device: &IbDev,
        pd: &Pd,
        range: MrRange,
        access: Access,
        user: User<'_>,
    ) -> Result<Self> {
        let mr = if access.contains(Access::ON_DEMAND) {
            Self::on_demand(device, pd, range, access, &user)?
        } else {
            let umem = MrUmem::pin(&user, range, access, &device.mkeys.registered_pages)?;
            Self::pinned(device, pd, umem, access)?
        };
        Ok(mr.with_origin(range))
    }

    fn reg_user_mr_dmabuf(
        device: &IbDev,
        pd: &Pd,
        fd: i32,
        range: MrRange,
        access: Access,
        user: User<'_>,
    ) -> Result<Self> {
        let mkeys = &device.mkeys;
        mkeys.paging()?;
        // UCX and NCCL probe with a bad descriptor and a bad range, and expect `EBADF`.
        let umem = user.umem_dmabuf_get(fd, range.start, range.length, access)?;
        let entries = odp::mtt_entries(&device.hca, range, PAGE_SHIFT as u8)?;
        let umr = mkeys.start_paging(device)?;
        let free = (mkeys.cache.take(entries, access, &umr)?, umr);
        let rights = (
            mkey::access(&device.hca, access),
            access.needs_writable_memory(),
        );
        let (pager, mkey) = dmabuf::register(umem, free, pd, range, rights)?;
        Ok(Self::paged(pager, mkey))
    }

    fn reg_dm_mr(device: &IbDev, pd: &Pd, dm: &Dm, range: MrRange, access: Access) -> Result<Self> {
        let rights = Access::LOCAL_WRITE
            | Access::REMOTE_READ
            | Access::REMOTE_WRITE
            | Access::REMOTE_ATOMIC;
        if !access.within(rights | Access::ZERO_BASED) {
            return Err(EINVAL);
        }
        let spec = MkeySpec {
            pd,
            access: mkey::access(&device.hca, access),
            translation: Translation::Memic {
                memic: dm.memic(),
                offset: range.start,
                length: range.length,
            },
        };
        let mkey =
            device
                .mkeys
                .table
                .create(spec, Backing::Memic(dm.memic().clone()), Owner::Process)?;
        Ok(Self::new(mkey, Backing::None))
    }

    fn rereg_mr_in_place(&self, device: &IbDev, pd: &Pd, from: Access, to: Access) -> bool {
        let (hca, mkey) = (&device.hca, &self.mkey);
        self.umem_for(to).is_some()
            && mkey::unchangeable(hca, from) == mkey::unchangeable(hca, to)
            && device.mkeys.umr_qp(device).is_some_and(|umr| {
                let change = || umr.update_pd_access(mkey.key(), pd, mkey::access(hca, to));
                mkey.move_to(pd, change).is_ok()
            })
    }

    fn rereg_user_mr(
        &self,
        device: &IbDev,
        pd: &Pd,
        range: Option<MrRange>,
        access: Access,
        user: User<'_>,
    ) -> Result<Self> {
        let origin = self.origin.ok_or(EOPNOTSUPP)?;
        match self.umem_for(access).filter(|_| range.is_none()) {
            Some(umem) => Ok(Self::pinned(device, pd, umem.clone(), access)?.with_origin(origin)),
            None => Self::reg_user_mr(device, pd, range.unwrap_or(origin), access, user),
        }
    }

    fn alloc_mr(device: &IbDev, pd: &Pd, mr_type: MrType, entries: u32) -> Result<Self> {
        let (mkey, xlt) = frwr::create(&device.mkeys.table, pd, mr_type, entries)?;
        Ok(Self::new(mkey, Backing::Frwr(xlt)))
    }

    fn alloc_mr_integrity(device: &IbDev, pd: &Pd, entries: u32) -> Result<Self> {
        let (sig, mkey) = integrity::create(&device.mkeys, pd, entries)?;
        let mut mr = Self::new(mkey, Backing::None);
        mr.sig = Some(sig);
        Ok(mr)
    }

    fn take_sig_err(&self) -> Result<Option<SigErr>> {
        Ok(self.sig().ok_or(EINVAL)?.take_error())
    }

    fn set_page(&self, index: u32, address: u64) -> Result {
        self.xlt().ok_or(EINVAL)?.set_mtt(index, address)
    }

    fn set_sge(&self, index: u32, sge: Sge) -> Result {
        let xlt = self.xlt().or(self.sig().map(|sig| &*sig.xlt));
        xlt.ok_or(EINVAL)?.set_klm(index, sge)
    }

    fn odp_stats(&self) -> Option<OdpStats> {
        Some(self.pager.as_ref()?.mr.pager.counters()?.stats())
    }

    fn keys(&self) -> (u32, u32) {
        (self.mkey.key(), self.mkey.key())
    }
}
