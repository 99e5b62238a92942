// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The MKey cache: free MKeys that wait for the next MR of any process.
//!
//! They are in the RDMA core's FRMR pools, which age them. There is a pool for each power of two of
//! MTT entries, and each set of the flags that a UMR cannot change.

use super::{
    backing::Backing,
    mkey::{self, MkeyTable, OwnedMkey},
    mtt,
    umr::{self, UmrQp},
};
use crate::{
    core::{
        hw::{MkeySpec, Translation},
        Resource,
    },
    ib::quota::Owner,
};
use connectx::ifc::AccessMode;
use kernel::{page::PAGE_SHIFT, prelude::*, sync::Arc};
use rdma::{
    provider::{Frmr, FrmrKey, FrmrOps, FrmrPools},
    Access,
};

/// The card allocates an MTT in blocks of so many.
const MIN_ENTRIES: usize = 8;
/// A larger MTT takes much of the firmware's memory, and pinning its pages takes far longer than
/// a command. So it is neither rounded up nor kept.
const MAX_ENTRIES: usize = 1 << 16;

struct PoolOps(Arc<MkeyTable>);

fn create_free(table: &Arc<MkeyTable>, entries: usize, access: Access) -> Result<OwnedMkey> {
    let spec = MkeySpec {
        pd: &table.umr_pd,
        access: mkey::access(&table.hca, access),
        translation: Translation::Free {
            mode: AccessMode::Mtt,
            octowords: mtt::octowords(entries)?,
            log_page_size: PAGE_SHIFT as u8,
            en_rinval: false,
        },
    };
    table.create(spec, Backing::None, Owner::Process)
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
        create_free(&self.0, key.num_dma_blocks, key.access).map(OwnedMkey::park)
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

    /// A free MKey with room for `entries`, which a UMR can give `access`. If it may go back to
    /// the cache, its place there comes with it.
    pub(super) fn take(&self, entries: usize, access: Access) -> Result<(OwnedMkey, Option<Frmr>)> {
        let Some(key) = pool_key(&self.table, entries, access) else {
            let access = mkey::unchangeable(&self.table.hca, access);
            return Ok((create_free(&self.table, entries, access)?, None));
        };
        let frmr = self.pools.pop(key)?;
        Ok((self.table.unpark(frmr.handle()).ok_or(EIO)?, Some(frmr)))
    }
}

/// A valid MKey from the cache. Dropping it revokes it and puts it back, or else destroys it.
pub(super) struct CachedMkey {
    /// Present until the drop.
    parts: Option<(OwnedMkey, Frmr)>,
    umr: Arc<UmrQp>,
}

impl CachedMkey {
    pub(super) fn new(mkey: OwnedMkey, frmr: Frmr, umr: Arc<UmrQp>) -> Self {
        Self {
            parts: Some((mkey, frmr)),
            umr,
        }
    }

    pub(super) fn get(&self) -> Option<&OwnedMkey> {
        self.parts.as_ref().map(|(mkey, _)| mkey)
    }
}

impl Drop for CachedMkey {
    fn drop(&mut self) {
        let Some((mkey, frmr)) = self.parts.take() else {
            return;
        };
        // Idle MKeys must not keep anybody from making others.
        let (table, key) = (&mkey.table, mkey.key());
        if table.quota.has_plenty(Resource::Mkey) && self.umr.revoke(key, &table.umr_pd).is_ok() {
            mkey.hold(&table.umr_pd, Backing::None);
            mkey.park();
            frmr.push();
        }
    }
}
