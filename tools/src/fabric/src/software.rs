// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The user's own software: folders of the host, Debian packages, and compiling for the guests.

use std::ffi::OsString;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{ensure, Context, Result};
use clap::Args;
use serde::{Deserialize, Serialize};

use crate::state;

/// A node cannot work with a folder over one of these.
const ESSENTIAL: [&str; 13] = [
    "/bin",
    "/dev",
    "/etc",
    "/lib",
    "/lib64",
    "/proc",
    "/run/fabric",
    "/sbin",
    "/share",
    "/src",
    "/sys",
    "/usr/lib",
    "/usr/local/sbin",
];

#[derive(Args, Clone, Debug, Default, Serialize, Deserialize)]
pub struct Software {
    /// A folder of the host, writable, and its place in every node. May be repeated
    #[arg(long = "mount", value_name = "HOST:GUEST", value_parser = |text: &str| Mount::parse(text).map_err(|error| format!("{error:#}")))]
    mounts: Vec<Mount>,
    /// Debian packages for every node, installed once on the host and cached
    #[arg(long = "package", value_name = "NAME", value_delimiter = ',', value_parser = package_name)]
    pub packages: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mount {
    pub host: PathBuf,
    pub guest: PathBuf,
}

impl Mount {
    fn parse(text: &str) -> Result<Self> {
        let colon = text.rfind(":/");
        let colon = colon.context("write HOST:GUEST with a whole path for GUEST, as in .:/work")?;
        let (host, guest) = (Path::new(&text[..colon]), Path::new(&text[colon + 1..]));
        ensure!(!text[colon + 1..].contains(':'), "a mount takes no options");
        ensure!(host.is_dir(), "`{}` is not a folder", host.display());
        ensure!(
            !guest.components().any(|part| part == Component::ParentDir),
            "GUEST may not have `..` in it"
        );
        let hidden = ESSENTIAL
            .iter()
            .find(|path| Path::new(path).starts_with(guest));
        if let Some(hidden) = hidden {
            anyhow::bail!("it would hide {hidden}, which a node needs");
        }
        Ok(Self {
            host: host.canonicalize()?,
            guest: guest.components().collect(),
        })
    }
}

/// As Debian's policy has it, so that apt cannot take one for an option or a pattern.
fn package_name(text: &str) -> Result<String, &'static str> {
    let name = text.trim();
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_valid = name.starts_with(is_plain)
        && !name.ends_with('-')
        && name.chars().all(|c| is_plain(c) || "+-.".contains(c));
    (is_valid.then(|| name.into())).ok_or("it is not the name of a Debian package")
}

impl Software {
    /// Each comes before those inside it.
    pub fn mounts(&self) -> Vec<&Mount> {
        let mut mounts = Vec::from_iter(&self.mounts);
        mounts.sort_by_key(|mount| &mount.guest);
        mounts
    }

    pub fn check(&self) -> Result<()> {
        for pair in self.mounts().windows(2) {
            let place = pair[0].guest.display();
            ensure!(
                pair[0].guest != pair[1].guest,
                "two folders are mounted on {place}"
            );
        }
        Ok(())
    }

    /// Becomes the command, on the host, among the files that it would see in a node.
    pub fn build(&self, command: &[OsString]) -> Result<u8> {
        self.check()?;
        let share = state::folder()?.join("share");
        fs::create_dir_all(&share).with_context(|| format!("cannot create {}", share.display()))?;
        // First, so that a failure here is not taken for the command's.
        let mut check = state::script("qemu/guest/enter")?;
        let check = check
            .env("IBRS_PACKAGES", self.packages.join(" "))
            .arg("true");
        ensure!(check.status()?.success(), "the nodes' root cannot be made");
        let mut enter = state::script("qemu/guest/enter")?;
        enter.env("IBRS_PACKAGES", self.packages.join(" "));
        enter.args(["--die-with-parent", "--remount-ro", "/src"]);
        enter.args(["--tmpfs", "/usr/local", "--dir", "/root"]);
        enter.arg("--bind").arg(share).arg("/share");
        for mount in self.mounts() {
            enter.arg("--bind").args([&mount.host, &mount.guest]);
        }
        // env gives the statuses 126 and 127.
        Err(enter
            .args(["--", "env", "--chdir=/root", "--"])
            .args(command)
            .exec()
            .into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_is_a_folder_and_a_free_place() {
        let mount = Mount::parse("/tmp/.://my work/").unwrap();
        assert_eq!(
            [mount.host, mount.guest],
            ["/tmp", "/my work"].map(PathBuf::from)
        );
        for (text, cause) in [
            (".", "HOST:GUEST"),
            (".:work", "HOST:GUEST"),
            (".:/work:ro", "no options"),
            ("Cargo.toml:/work", "not a folder"),
            (".:/", "would hide"),
            (".:/usr/", "would hide /usr/lib"),
            (".:/work/../usr", "`..`"),
        ] {
            let error = Mount::parse(text).unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }

    #[test]
    fn a_package_has_a_plain_name() {
        for name in ["g++", "libucx-dev", "python3.13", " gdb"] {
            assert_eq!(package_name(name).unwrap(), name.trim());
        }
        for name in ["", "-y", "gcc-", "a b", "lib*", "./x.deb", "?essential"] {
            assert!(package_name(name).is_err(), "{name}");
        }
    }
}
