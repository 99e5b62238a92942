// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The kernel that the guests boot.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{ensure, Context, Result};
use serde::{Deserialize, Serialize};

/// What `qemu/guest/init`, the agent and the verbs need built in.
const BUILT_IN: &str = "X86_64 PCI PCI_MSI ACPI BLK_DEV_INITRD BINFMT_ELF BINFMT_SCRIPT MODULES \
    DEVTMPFS TMPFS HUGETLBFS PROC_FS SYSFS DEBUG_FS CGROUPS UNIX98_PTYS SERIAL_8250_CONSOLE INET IPV6";
/// What they need either built in or as modules.
const PRESENT: &str = "VIRTIO_PCI VIRTIO_CONSOLE NET_9P_VIRTIO 9P_FS OVERLAY_FS CONFIGFS_FS \
    INFINIBAND_USER_ACCESS INFINIBAND_USER_MAD INFINIBAND_ADDR_TRANS";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kernel {
    #[default]
    Debian,
    Debug,
    Tree(PathBuf),
}

impl Kernel {
    pub fn parse(text: &str) -> Result<Self, String> {
        match text {
            "debian" => Ok(Self::Debian),
            "debug" => Ok(Self::Debug),
            tree => Self::tree(Path::new(tree)).map_err(|error| format!("{error:#}")),
        }
    }

    fn tree(path: &Path) -> Result<Self> {
        let config = fs::read_to_string(path.join(".config"))
            .context("it is not debian, debug or a kernel tree with a .config")?;
        let is = |name: &str, value| config.contains(&format!("\nCONFIG_{name}={value}\n"));
        let built_in = BUILT_IN.split_whitespace().filter(|name| !is(name, 'y'));
        let present = (PRESENT.split_whitespace()).filter(|name| !is(name, 'y') && !is(name, 'm'));
        let missing = (built_in.map(|name| format!("CONFIG_{name}=y")))
            .chain(present.map(|name| format!("CONFIG_{name}")));
        let missing = Vec::from_iter(missing).join(" ");
        ensure!(missing.is_empty(), "a node's kernel needs {missing}");
        let image = if is("PVH", 'y') {
            "vmlinux"
        } else {
            "arch/x86/boot/bzImage"
        };
        for file in [image, "modules.order"] {
            ensure!(path.join(file).exists(), "it has no {file}; run make there");
        }
        Ok(Self::Tree(path.canonicalize()?))
    }

    /// As the scripts take it, in `IBRS_KERNEL`.
    pub fn name(&self) -> &OsStr {
        match self {
            Self::Debian => "debian".as_ref(),
            Self::Debug => "debug".as_ref(),
            Self::Tree(path) => path.as_ref(),
        }
    }
}
