// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Memory windows (MWs). Each is a free MKey of KLMs, which its process binds with a UMR.

use super::{backing::Backing, mkey::OwnedMkey};
use crate::{
    core::hw::{MkeyAccess, MkeySpec, Translation},
    ib::{pd::Pd, quota::Owner, IbDev, User},
};
use connectx::ifc::{AccessMode, GeneralCaps};
use kernel::prelude::*;
use rdma::provider;

pub(crate) struct Mw(OwnedMkey);

impl provider::Mw<IbDev> for Mw {
    fn alloc_mw(device: &IbDev, pd: &Pd, type_2: bool, user: User<'_>) -> Result<Self> {
        device.hca.require(GeneralCaps::IMAICL)?;
        let request: abi::mlx5_ib_alloc_mw = user.udata.read(0)?;
        if (request.comp_mask, request.reserved1, request.reserved2) != (0, 0, 0) {
            return Err(EOPNOTSUPP);
        }
        // The header has no structure for this: an empty `comp_mask`, and `response_length`.
        user.udata
            .respond(&[0, user.udata.outlen().min(8) as u32])?;
        let spec = MkeySpec {
            pd,
            access: MkeyAccess::default(),
            translation: Translation::Free {
                mode: AccessMode::Klm,
                octowords: request.num_klms.into(),
                log_page_size: 0,
                en_rinval: type_2,
            },
        };
        device
            .mkeys
            .table
            .create(
                spec,
                Backing::Indirect(request.num_klms.max(1).into()),
                Owner::Process,
            )
            .map(Self)
    }

    fn rkey(&self) -> u32 {
        self.0.key()
    }
}
