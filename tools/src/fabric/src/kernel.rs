// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The kernel that the guests boot.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{bail, ensure, Context, Result};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

/// What `qemu/guest/init`, the agent and the verbs need built in.
const BUILT_IN: &str = "X86_64 PCI PCI_MSI ACPI BLK_DEV_INITRD BINFMT_ELF BINFMT_SCRIPT MODULES \
    DEVTMPFS TMPFS HUGETLBFS PROC_FS SYSFS DEBUG_FS CGROUPS UNIX98_PTYS SERIAL_8250_CONSOLE INET IPV6";
/// What they need either built in or as modules.
const PRESENT: &str = "VIRTIO_PCI VIRTIO_CONSOLE NET_9P_VIRTIO 9P_FS OVERLAY_FS CONFIGFS_FS \
    INFINIBAND_USER_ACCESS INFINIBAND_USER_MAD INFINIBAND_ADDR_TRANS";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Arch {
    #[value(alias = "x86_64")]
    Amd64,
    #[value(alias = "aarch64")]
    Arm64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kernel {
    #[default]
    Debian,
    Debug,
    /// Another series of Debian's backports, such as 7.2.
    Series(String),
    Arm64,
    /// With pages of 16 KiB.
    Arm64Large,
    Tree(PathBuf),
}

fn is_series(text: &str) -> bool {
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|c| c.is_ascii_digit());
    (text.split_once('.')).is_some_and(|(major, minor)| is_number(major) && is_number(minor))
}

impl Kernel {
    pub fn parse(text: &str) -> Result<Self, String> {
        match text {
            "debian" => Ok(Self::Debian),
            "debug" => Ok(Self::Debug),
            "16k" => Ok(Self::Arm64Large),
            series if is_series(series) => Ok(Self::Series(series.into())),
            tree => Self::tree(Path::new(tree)).map_err(|error| format!("{error:#}")),
        }
    }

    fn tree(path: &Path) -> Result<Self> {
        let config = fs::read_to_string(path.join(".config"))
            .context("it is not debian, debug, 16k, a series or a kernel tree with a .config")?;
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

    /// The kernel of this kind for an architecture.
    pub fn on(&self, arch: Arch) -> Result<Self> {
        match (self, arch) {
            (Self::Debian, Arch::Arm64) => Ok(Self::Arm64),
            (kernel, _) if kernel.is_arm64() == (arch == Arch::Arm64) => Ok(kernel.clone()),
            (_, Arch::Arm64) => bail!("--arch arm64 has only the kernels debian and 16k"),
            (_, Arch::Amd64) => bail!("--kernel 16k needs --arch arm64"),
        }
    }

    pub fn is_arm64(&self) -> bool {
        matches!(self, Self::Arm64 | Self::Arm64Large)
    }

    /// As the scripts take it, in `IBRS_KERNEL`.
    pub fn name(&self) -> &OsStr {
        match self {
            Self::Debian => "debian".as_ref(),
            Self::Debug => "debug".as_ref(),
            Self::Series(series) => series.as_ref(),
            Self::Arm64 => "arm64".as_ref(),
            Self::Arm64Large => "arm64-16k".as_ref(),
            Self::Tree(path) => path.as_ref(),
        }
    }
}
