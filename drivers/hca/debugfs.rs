// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A function's folder in debugfs.

use crate::fw::Hca;
use connectx::{
    ifc::{AtomicCaps, GeneralCaps},
    Layout,
};
use kernel::{debugfs::Scope, prelude::*, str::CString};

/// The capability pages as the card gave them, for bug reports.
struct Pages {
    general: [u8; GeneralCaps::SIZE],
    atomic: [u8; AtomicCaps::SIZE],
}

/// Dropping it removes the folder.
pub(crate) struct Folder {
    _scope: Pin<KBox<Scope<Pages>>>,
}

impl Folder {
    pub(crate) fn new(hca: &Hca) -> Result<Self> {
        let name = CString::try_from_fmt(fmt!("mlx5_rs-{}", hca.device().name()))?;
        let pages = Pages {
            general: hca.caps.general.0,
            atomic: hca.caps.atomic.0,
        };
        let scope = Scope::dir(pages, &name, |pages, folder| {
            folder.read_binary_file(c"general_caps", &pages.general);
            folder.read_binary_file(c"atomic_caps", &pages.atomic);
        });
        Ok(Self {
            _scope: KBox::pin_init(scope, GFP_KERNEL)?,
        })
    }
}
