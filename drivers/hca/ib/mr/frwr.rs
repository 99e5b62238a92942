// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! MRs for fast registration work requests (FRWRs), which a kernel ULP makes valid on its own QP.

use super::{
    backing::Backing,
    mkey::{self, MkeyTable, OwnedMkey},
};
use crate::{
    core::{
        hw::{self, MkeySpec, Translation},
        Hca,
    },
    ib::quota::Owner,
    wq::Xlt,
};
use connectx::{ifc::GeneralCaps, wq::from_log_cap};
use kernel::{page::PAGE_SHIFT, prelude::*, sync::Arc};
use rdma::{provider::MrType, Access};

/// The most pages or SGEs in a fast registration, or 0 if the card has none. A UMR counts them in
/// 16 bits.
pub(in crate::ib) fn max_frwr_entries(hca: &Hca) -> u32 {
    match hca.cap(GeneralCaps::UMR_MODIFY_ENTITY_SIZE_DISABLED) {
        true => 0,
        false => from_log_cap(hca.cap(GeneralCaps::LOG_MAX_KLM_LIST_SIZE).min(15)),
    }
}

pub(super) fn create(
    table: &Arc<MkeyTable>,
    pd: &hw::Pd,
    mr_type: MrType,
    entries: u32,
) -> Result<(OwnedMkey, Arc<Xlt>)> {
    let hca = &table.hca;
    match max_frwr_entries(hca) {
        0 => return Err(EOPNOTSUPP),
        max if entries > max => return Err(EINVAL),
        _ => {}
    }
    let log_page_size = match mr_type {
        MrType::MemReg => PAGE_SHIFT as u8,
        MrType::SgGaps => hca.require(GeneralCaps::IMAICL).map(|()| 0)?,
    };
    let xlt = Arc::new(Xlt::new(hca, mr_type, entries)?, GFP_KERNEL)?;
    let spec = MkeySpec {
        pd,
        access: mkey::access(hca, Access::RELAXED_ORDERING),
        translation: Translation::Free {
            mode: xlt.access_mode(),
            octowords: entries,
            log_page_size,
            en_rinval: false,
        },
    };
    let backing = Backing::Frwr(xlt.clone());
    Ok((table.create(spec, backing, Owner::Kernel)?, xlt))
}
