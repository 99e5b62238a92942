// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! MRs with T10-DIF, for NVMe over Fabrics and iSER.

use super::{
    backing::Backing,
    frwr,
    mkey::{self, OwnedMkey},
    Mkeys,
};
use crate::{
    core::{
        hw::{self, MkeySpec, Translation},
        Hca,
    },
    ib::quota::Owner,
    wq::SigMr,
};
use connectx::ifc::GeneralCaps;
use kernel::{prelude::*, sync::Arc};
use rdma::{provider::MrType, Access};

/// The most SGEs of data in such an MR, and again of protection information. It is 0 if the card
/// has no signatures.
pub(in crate::ib) fn max_integrity_entries(hca: &Hca) -> u32 {
    let has_klms =
        hca.cap(GeneralCaps::IMAICL) && !hca.cap(GeneralCaps::UMR_INDIRECT_MKEY_DISABLED);
    match hca.cap(GeneralCaps::SHO) && has_klms {
        true => frwr::max_frwr_entries(hca) / 2,
        false => 0,
    }
}

/// Also returns the outer MKey.
pub(super) fn create(mkeys: &Mkeys, pd: &hw::Pd, entries: u32) -> Result<(KBox<SigMr>, OwnedMkey)> {
    let (table, hca) = (&mkeys.table, &mkeys.table.hca);
    if max_integrity_entries(hca) == 0 {
        return Err(EOPNOTSUPP);
    }
    let (inner, xlt) = frwr::create(table, pd, MrType::SgGaps, entries)?;
    let psvs = [hw::Psv::create(hca, pd)?, hw::Psv::create(hca, pd)?];
    let (inner_key, indexes) = (inner.key(), psvs.each_ref().map(hw::Psv::index));
    let spec = MkeySpec {
        pd,
        access: mkey::access(hca, Access::RELAXED_ORDERING),
        translation: Translation::Signature,
    };
    let backing = Backing::Signature(Arc::new((inner, psvs), GFP_KERNEL)?);
    let outer = table.create(spec, backing, Owner::Kernel)?;
    let sig = SigMr::new(&mkeys.sig_mrs, [inner_key, outer.key()], xlt, indexes)?;
    Ok((KBox::new(sig, GFP_KERNEL)?, outer))
}
