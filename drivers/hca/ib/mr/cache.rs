// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The MKey cache: free MKeys that wait for the next MR of any process.
//!
//! They are in the RDMA core's FRMR pools, which age them. There is a pool for each power of two of
//! MTT entries, and each set of the flags that a UMR cannot change.

use super::{
    backing::Backing,
    mkey::{self, Mkey, MkeyTable, OwnedMkey},
    mtt,
    umr::{self, UmrQp},
};
use crate::core::Resource;
use connectx::ifc::AccessMode;
use core::ops::Deref;
use kernel::{prelude::*, sync::Arc};
use rdma::{
    provider::{Frmr, FrmrKey, FrmrOps, FrmrPools},
    Access,
};

/// The card allocates an MTT in blocks of so many.
const MIN_ENTRIES: usize = 8;
/// A larger MTT takes much of the firmware's memory, and pinning its pages takes far longer than
/// a command. So it is neither rounded up nor kept.
const MAX_ENTRIES: usize = 1 << 20;

struct PoolOps(Arc<MkeyTable>);

fn create_free(table: &Arc<MkeyTable>, entries: usize, access: Access) -> Result<OwnedMkey> {
    table.create_free(AccessMode::Mtt, mtt::octowords(entries)?, access)
}

fn pool_key(table: &MkeyTable, entries: usize, access: Access) -> Option<FrmrKey> {
    (entries <= MAX_ENTRIES.min(umr::max_mtt_entries(&table.hca))).then(|| FrmrKey {
        num_dma_blocks: entries.max(MIN_ENTRIES).next_power_of_two(),
        access: mkey::unchangeable(&table.hca, access),
        ats: false,
        vendor_key: 0,
    })
}

impl FrmrOps for PoolOps {
    fn build_key(&self, wanted: FrmrKey) -> Result<FrmrKey> {
        let key = pool_key(&self.0, wanted.num_dma_blocks, wanted.access);
        key.filter(|_| !wanted.ats && wanted.vendor_key == 0)
            .ok_or(EOPNOTSUPP)
    }

    fn create_frmr(&self, key: FrmrKey) -> Result<u32> {
        create_free(&self.0, key.num_dma_blocks, key.access).map(|mut mkey| mkey.park())
    }

    fn destroy_frmr(&self, index: u32) {
        drop(self.0.unpark(index));
    }
}

pub(super) struct MkeyCache {
    pub(super) pools: FrmrPools,
    table: Arc<MkeyTable>,
}

impl MkeyCache {
    pub(super) fn new(table: &Arc<MkeyTable>) -> Result<Self> {
        Ok(Self {
            pools: FrmrPools::new(PoolOps(table.clone()))?,
            table: table.clone(),
        })
    }

    /// A free MKey with room for `entries`, which a UMR can give `access`.
    pub(super) fn take(&self, entries: usize, access: Access, umr: &Arc<UmrQp>) -> Result<MrMkey> {
        let Some(key) = pool_key(&self.table, entries, access) else {
            return create_free(&self.table, entries, access).map(MrMkey::from);
        };
        let frmr = self.pools.pop(key)?;
        Ok(MrMkey {
            mkey: self.table.unpark(frmr.handle()).ok_or(EIO)?,
            place: Some((frmr, umr.clone())),
            is_revoked: false,
        })
    }
}

/// The MKey of an MR. Dropping it sleeps, and ends all access through it: it is revoked and goes
/// back to the cache, or else is destroyed.
pub(super) struct MrMkey {
    mkey: OwnedMkey,
    /// Present if it came from the cache.
    place: Option<(Frmr, Arc<UmrQp>)>,
    is_revoked: bool,
}

impl MrMkey {
    /// Destroys it, because a UMR has left it in doubt.
    pub(super) fn discard(mut self) {
        self.place = None;
    }

    /// Makes it free, if it is to go back to the cache. Tells whether it now is.
    pub(super) fn revoke(&mut self) -> bool {
        let (table, key) = (&self.mkey.table, self.mkey.key());
        // Idle MKeys must not keep anybody from making others.
        let revoke = |umr: &UmrQp| {
            table.quota.has_plenty(Resource::Mkey) && umr.revoke(key, &table.umr_pd).is_ok()
        };
        self.is_revoked =
            self.is_revoked || self.place.as_ref().is_some_and(|(_, umr)| revoke(umr));
        if !self.is_revoked {
            self.place = None;
        }
        self.is_revoked
    }
}

impl From<OwnedMkey> for MrMkey {
    fn from(mkey: OwnedMkey) -> Self {
        Self {
            mkey,
            place: None,
            is_revoked: false,
        }
    }
}

impl Deref for MrMkey {
    type Target = Mkey;

    fn deref(&self) -> &Mkey {
        &self.mkey
    }
}

impl Drop for MrMkey {
    fn drop(&mut self) {
        if let (true, Some((frmr, _))) = (self.revoke(), self.place.take()) {
            self.mkey.hold(&self.mkey.table.umr_pd, Backing::None);
            self.mkey.park();
            frmr.push();
        }
    }
}
