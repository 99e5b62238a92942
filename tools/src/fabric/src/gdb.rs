// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `gdb`: the host's debugger on a node's kernel.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::time::Duration;
use std::{env, fs};

use anyhow::{ensure, Result};

use crate::kernel::Kernel;
use crate::{exec, out, state};

const TIMEOUT: Duration = Duration::from_secs(30);

/// Becomes gdb.
pub fn run(node: usize, options: &[OsString]) -> Result<u8> {
    let callers_folder = env::current_dir()?;
    let plan = state::enter_running()?;
    plan.node(node)?;
    ensure!(!plan.kernel.is_arm64(), "gdb attaches only to amd64 nodes");
    let mut ask = vec!["fabric-symbols"];
    let is_stripped = matches!(plan.kernel, Kernel::Debian | Kernel::Series(_));
    if is_stripped && !Path::new("boot/image/symbols").exists() {
        ask.push("functions");
    }
    // A node that hangs is the one that most needs a debugger.
    let symbols = exec::checked(node, &ask, TIMEOUT).unwrap_or_else(|error| {
        out::say(format_args!(
            "node {node} does not tell its symbols: {error:#}"
        ));
        String::new()
    });
    let file = format!("symbols{node}");
    fs::write(&file, symbols)?;

    let mut gdb = state::script("qemu/guest/gdb")?;
    gdb.arg(env::current_dir()?)
        .args([state::gdb_socket(node), file])
        .args(options);
    gdb.env("IBRS_KERNEL", plan.kernel.name())
        .current_dir(callers_folder);
    Err(gdb.exec().into())
}
