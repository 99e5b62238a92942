// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Memory keys (MKeys), and the table that finds one by its index.
//!
//! The key that WQEs and packets carry is the index, followed by a byte that the driver chooses:
//! the variant.

use super::{backing::Backing, pager::PagedMr};
use crate::{
    core::{
        hw::{self, MkeyAccess, MkeySpec, Translation},
        Hca, Resource,
    },
    ib::quota::{Owner, Quota},
    wq,
};
use connectx::ifc::{AccessMode, GeneralCaps};
use core::ops::Deref;
use io::table::Table;
use kernel::{
    page::PAGE_SHIFT,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        new_mutex, Arc, Mutex,
    },
};
use rdma::Access;

/// The rights in `access`, and as much relaxed ordering as it and the card allow.
pub(super) fn access(hca: &Hca, access: Access) -> MkeyAccess {
    match access.contains(Access::RELAXED_ORDERING) {
        true => wq::mkey_access(access).relaxed(hca),
        false => wq::mkey_access(access),
    }
}

/// Those flags of `access` that an MKey must have from its creation, since no UMR can set them.
pub(super) fn unchangeable(hca: &Hca, access: Access) -> Access {
    use GeneralCaps as Caps;

    let atomic = hca.cap(Caps::ATOMIC) && hca.cap(Caps::UMR_MODIFY_ATOMIC_DISABLED);
    let writes =
        hca.cap(Caps::RELAXED_ORDERING_WRITE) && !hca.cap(Caps::RELAXED_ORDERING_WRITE_UMR);
    let reads = (hca.cap(Caps::RELAXED_ORDERING_READ)
        || hca.cap(Caps::RELAXED_ORDERING_READ_PCI_ENABLED))
        && !hca.cap(Caps::RELAXED_ORDERING_READ_UMR);
    let keep = |flag: Access, is_fixed: bool| flag.when(is_fixed && access.contains(flag));
    keep(Access::REMOTE_ATOMIC, atomic) | keep(Access::RELAXED_ORDERING, writes || reads)
}

/// What an MKey names, or may name after a UMR whose outcome is unknown.
struct MkeyHolds {
    pd: hw::Pd,
    doubtful_pds: KVec<hw::Pd>,
    backing: Backing,
}

impl MkeyHolds {
    fn new(pd: &hw::Pd, backing: Backing) -> Self {
        Self {
            pd: pd.clone(),
            doubtful_pds: KVec::new(),
            backing,
        }
    }
}

pub(super) struct Mkey {
    hw: hw::Mkey,
    variant: Atomic<u32>,
    holds: Arc<Mutex<MkeyHolds>>,
}

impl Mkey {
    pub(super) fn key(&self) -> u32 {
        (self.hw.index() << 8) | (self.variant.load(Relaxed) & 0xff)
    }

    /// Returns a new key for a free MKey, which takes that when it is next enabled.
    pub(super) fn next_variant(&self) -> u32 {
        self.variant.add(1, Relaxed);
        self.key()
    }

    /// Lets go of all that it held. Call this while the MKey is free, or has no pages.
    pub(super) fn hold(&self, pd: &hw::Pd, backing: Backing) {
        // Bound, so that it is dropped after the lock.
        let _old = core::mem::replace(&mut *self.holds.lock(), MkeyHolds::new(pd, backing));
    }

    /// Has `change` move the MKey to `pd`. After a failure it may be in either.
    pub(super) fn move_to(&self, pd: &hw::Pd, change: impl FnOnce() -> Result) -> Result {
        let mut holds = self.holds.lock();
        let is_held = |held: &hw::Pd| held.pdn() == pd.pdn();
        if !is_held(&holds.pd) && !holds.doubtful_pds.iter().any(is_held) {
            holds.doubtful_pds.push(pd.clone(), GFP_KERNEL)?;
        }
        drop(holds);
        change()?;
        let holds = &mut *self.holds.lock();
        (holds.pd, holds.doubtful_pds) = (pd.clone(), KVec::new());
        Ok(())
    }
}

/// What a page fault finds behind a key.
pub(super) enum FaultTarget {
    /// It is no MKey of the driver's, such as the L_Key of a null MR.
    Unknown,
    /// Its pages are always present.
    Present,
    Paged(Arc<PagedMr>),
    /// The address at which it starts, and its KLMs.
    Indirect(u64, KVVec<u8>),
}

/// Holds every MKey of a device.
#[pin_data]
pub(super) struct MkeyTable {
    pub(super) hca: Arc<Hca>,
    pub(super) quota: Arc<Quota>,
    #[pin]
    by_index: Table<Arc<Mkey>>,
    /// The PD of the UMR QP, and of free MKeys. No process can name it.
    pub(super) umr_pd: hw::Pd,
    /// Makes a key differ from the last one with its index.
    next_variant: Atomic<u32>,
}

impl MkeyTable {
    pub(super) fn new(hca: &Arc<Hca>, quota: &Arc<Quota>) -> Result<Arc<Self>> {
        let umr_pd = quota.create(Resource::Pd, Owner::Kernel, || hw::Pd::alloc(hca))?;
        let table = pin_init!(Self {
            hca: hca.clone(),
            quota: quota.clone(),
            by_index <- Table::new(),
            umr_pd,
            next_variant: Atomic::new(0),
        });
        Arc::pin_init(table, GFP_KERNEL)
    }

    pub(super) fn create(
        self: &Arc<Self>,
        spec: MkeySpec<'_>,
        backing: Backing,
        owner: Owner,
    ) -> Result<OwnedMkey> {
        let variant = self.next_variant.fetch_add(1, Relaxed);
        let holds = Arc::pin_init(new_mutex!(MkeyHolds::new(spec.pd, backing)), GFP_KERNEL)?;
        let create = || {
            hw::Mkey::create(
                &self.hca,
                spec,
                variant as u8,
                owner == Owner::Process,
                holds.clone(),
            )
        };
        self.add(Mkey {
            hw: self.quota.create(Resource::Mkey, owner, create)?,
            variant: Atomic::new(variant),
            holds,
        })
    }

    /// Has `create` make an indirect MKey with room for `klms`, and gives it what that must hold.
    pub(super) fn create_indirect(
        self: &Arc<Self>,
        pd: &hw::Pd,
        klms: u32,
        create: impl FnOnce(Arc<dyn Send + Sync>) -> Result<hw::Mkey>,
    ) -> Result<OwnedMkey> {
        let holds = MkeyHolds::new(pd, Backing::Indirect(klms));
        let holds = Arc::pin_init(new_mutex!(holds), GFP_KERNEL)?;
        self.add(Mkey {
            hw: create(holds.clone())?,
            variant: Atomic::new(0),
            holds,
        })
    }

    fn add(self: &Arc<Self>, mkey: Mkey) -> Result<OwnedMkey> {
        let mkey = Arc::new(mkey, GFP_KERNEL)?;
        self.by_index.insert(mkey.hw.index(), mkey.clone())?;
        Ok(self.own(mkey))
    }

    /// Makes an MKey for the kernel that covers every DMA address.
    pub(super) fn create_dma(self: &Arc<Self>, pd: &hw::Pd, flags: Access) -> Result<OwnedMkey> {
        let spec = MkeySpec {
            pd,
            access: access(&self.hca, flags | Access::RELAXED_ORDERING),
            translation: Translation::Pa,
        };
        self.create(spec, Backing::None, Owner::Kernel)
    }

    /// Whether the MKey that `key` names is in the PD with that number.
    pub(super) fn is_in_pd(&self, key: u32, pdn: u32) -> bool {
        self.by_index
            .with(key >> 8, |mkey| mkey.holds.lock().pd.pdn())
            == Some(pdn)
    }

    /// Looks up a key. Fails with `EPERM` unless it is in the PD with that number, if one is given.
    pub(super) fn find(&self, key: u32, pdn: Option<u32>) -> Result<FaultTarget> {
        let find = |mkey: &Arc<Mkey>| {
            let holds = mkey.holds.lock();
            if pdn.is_some_and(|pdn| pdn != holds.pd.pdn()) {
                return Err(EPERM);
            }
            match holds.backing {
                // Each bind gives it another variant, of which the driver does not hear.
                Backing::Indirect(count) => {
                    let (start, klms) = mkey.hw.query_klms(count as usize)?;
                    Ok(FaultTarget::Indirect(start, klms))
                }
                _ if mkey.key() != key => Ok(FaultTarget::Unknown),
                Backing::Paged(ref pager) => Ok(FaultTarget::Paged(pager.clone())),
                _ => Ok(FaultTarget::Present),
            }
        };
        self.by_index
            .with(key >> 8, find)
            .unwrap_or(Ok(FaultTarget::Unknown))
    }

    /// Makes an MKey for a process that is free until a UMR fills its table of so many octowords.
    pub(super) fn create_free(
        self: &Arc<Self>,
        mode: AccessMode,
        octowords: u32,
        flags: Access,
    ) -> Result<OwnedMkey> {
        let spec = MkeySpec {
            pd: &self.umr_pd,
            access: access(&self.hca, unchangeable(&self.hca, flags)),
            translation: Translation::Free {
                mode,
                octowords,
                log_page_size: PAGE_SHIFT as u8,
                en_rinval: false,
            },
        };
        self.create(spec, Backing::None, Owner::Process)
    }

    /// Takes an MKey back that has been [parked](OwnedMkey::park).
    pub(super) fn unpark(self: &Arc<Self>, index: u32) -> Option<OwnedMkey> {
        self.by_index
            .with(index, Arc::clone)
            .map(|mkey| self.own(mkey))
    }

    fn own(self: &Arc<Self>, mkey: Arc<Mkey>) -> OwnedMkey {
        OwnedMkey {
            mkey,
            table: self.clone(),
            is_parked: false,
        }
    }
}

/// The one owner of an MKey. Dropping it sleeps until the MKey is destroyed.
pub(super) struct OwnedMkey {
    mkey: Arc<Mkey>,
    pub(super) table: Arc<MkeyTable>,
    is_parked: bool,
}

impl OwnedMkey {
    /// Has the drop leave the MKey in the table, and returns its index.
    pub(super) fn park(&mut self) -> u32 {
        self.is_parked = true;
        self.mkey.hw.index()
    }
}

impl Deref for OwnedMkey {
    type Target = Mkey;

    fn deref(&self) -> &Mkey {
        &self.mkey
    }
}

impl Drop for OwnedMkey {
    fn drop(&mut self) {
        if !self.is_parked {
            self.table.by_index.remove(self.mkey.hw.index());
        }
    }
}
