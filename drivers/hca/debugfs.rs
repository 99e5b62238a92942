// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A function's folder in debugfs.

use crate::core::Hca;
use kernel::{debugfs::Scope, prelude::*, str::CString, sync::Arc};

/// Dropping it removes the folder.
pub(crate) struct Folder {
    _scope: Pin<KBox<Scope<Arc<Hca>>>>,
}

impl Folder {
    pub(crate) fn new(hca: &Arc<Hca>) -> Result<Self> {
        let name = CString::try_from_fmt(fmt!("mlx5_rs-{}", hca.device().name()))?;
        let scope = Scope::dir(hca.clone(), &name, |hca, folder| {
            // The capability pages as the card gave them, for bug reports.
            folder.read_binary_file(c"general_caps", &hca.caps.general.0);
            folder.read_binary_file(c"atomic_caps", &hca.caps.atomic.0);
            folder.read_callback_file(c"usage", hca, &|hca, out| hca.show_usage(out));
            folder.read_callback_file(c"commands", hca, &|hca, out| hca.show_commands(out));
            folder.read_callback_file(c"failures", hca, &|hca, out| hca.show_failures(out));
        });
        Ok(Self {
            _scope: KBox::pin_init(scope, GFP_KERNEL)?,
        })
    }
}
