// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A function's folder in debugfs. While the firmware is down, only `failures` has any content.

use crate::core::{Caps, CoreDev, Hca, Resource};
use connectx::Layout;
use kernel::{
    debugfs::{BinaryWriter, Scope},
    fmt,
    fs::file,
    prelude::*,
    str::CString,
    sync::Arc,
    uaccess::UserSliceWriter,
};

const USAGE_ROWS: [(&str, Resource); Resource::COUNT] = [
    ("QPs", Resource::Qp),
    ("CQs", Resource::Cq),
    ("SRQs", Resource::Srq),
    ("memory keys", Resource::Mkey),
    ("protection domains", Resource::Pd),
    ("UAR space", Resource::Uar),
];

/// A capability page as the card gave it, for bug reports.
struct CapsFile(Arc<CoreDev>, fn(&Caps) -> &[u8]);

impl BinaryWriter for CapsFile {
    fn write_to_slice(&self, out: &mut UserSliceWriter, at: &mut file::Offset) -> Result<usize> {
        // Not under the lock, since the reader's page fault must not hold up a reset.
        let caps = self.0.with_hca(|hca| hca.caps.clone()).ok_or(ENODEV)?;
        out.write_slice_file(self.1(&caps), at)
    }
}

struct Files {
    device: Arc<CoreDev>,
    general_caps: CapsFile,
    atomic_caps: CapsFile,
}

/// Dropping it removes the folder.
pub(crate) struct Folder {
    _scope: Pin<KBox<Scope<Files>>>,
}

impl Folder {
    pub(crate) fn new(device: &Arc<CoreDev>) -> Result<Self> {
        let name = CString::try_from_fmt(fmt!("mlx5_rs-{}", device.pci.name()))?;
        let files = Files {
            device: device.clone(),
            general_caps: CapsFile(device.clone(), |caps| caps.general.as_bytes()),
            atomic_caps: CapsFile(device.clone(), |caps| caps.atomic.as_bytes()),
        };
        let scope = Scope::dir(files, &name, |files, folder| {
            let device = &files.device;
            folder.read_binary_file(c"general_caps", &files.general_caps);
            folder.read_binary_file(c"atomic_caps", &files.atomic_caps);
            folder.read_callback_file(c"usage", device, &|device, out| {
                device
                    .with_hca(|hca| show_usage(hca, out))
                    .unwrap_or(Ok(()))
            });
            folder.read_callback_file(c"commands", device, &|device, out| {
                device
                    .with_hca(|hca| hca.show_commands(out))
                    .unwrap_or(Ok(()))
            });
            folder.read_callback_file(c"failures", device, &|device, out| {
                device.failures.show(out)
            });
        });
        Ok(Self {
            _scope: KBox::pin_init(scope, GFP_KERNEL)?,
        })
    }
}

fn show_usage(hca: &Hca, out: &mut fmt::Formatter<'_>) -> fmt::Result {
    for (name, resource) in USAGE_ROWS {
        let (used, limit) = hca.usage(resource);
        writeln!(out, "{name}: {used} of {limit}")?;
    }
    writeln!(out, "firmware pages: {}", hca.fw_pages())?;
    writeln!(out, "held until a reset: {}", hca.quarantined())
}
