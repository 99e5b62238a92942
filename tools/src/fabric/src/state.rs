// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The fabric's folder.
//!
//! It records no process ids, which would go stale. Every process of a running fabric holds one
//! lock instead, so the lock is free exactly when they have all gone.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use anyhow::{bail, Context, Result};
use rustix::fs::{flock, FlockOperation};
use rustix::io::Errno;

use crate::plan::{Plan, MOST_CARDS, MOST_NODES};

const LOCK: &str = "fabric.lock";
const PLAN: &str = "fabric.json";
pub const MODEL_LOG: &str = "model.log";
pub const SUPERVISOR_LOG: &str = "supervisor.log";
/// Connecting to it stops the fabric.
pub const STOP_SOCKET: &str = "stop.sock";
pub const SUPERVISOR_SOCKET: &str = "supervisor.sock";

pub fn console_log(node: usize) -> String {
    format!("node{node}.log")
}

pub fn qemu_log(node: usize) -> String {
    format!("qemu{node}.log")
}

/// Where QEMU connects the guest's serial port.
pub fn agent_socket(node: usize) -> String {
    format!("agent{node}.sock")
}

/// Where `exec` connects.
pub fn exec_socket(node: usize) -> String {
    format!("exec{node}.sock")
}

pub fn gdb_socket(node: usize) -> String {
    format!("gdb{node}.sock")
}

/// Where the plug-in of `--count` answers.
pub fn count_socket(node: usize) -> String {
    format!("count{node}.sock")
}

/// A log that does not exist is empty.
pub fn read_log(name: &str) -> String {
    String::from_utf8_lossy(&fs::read(name).unwrap_or_default()).into()
}

/// What the user has typed to run this program.
pub fn command_name() -> String {
    env::var("IBRS_COMMAND").unwrap_or("tools/fabric".into())
}

pub fn script(path: &str) -> Result<Command> {
    in_checkout(path).map(Command::new)
}

pub fn in_checkout(path: &str) -> Result<PathBuf> {
    let checkout = env::var_os("IBRS_CHECKOUT").context("run this through tools/fabric")?;
    Ok(Path::new(&checkout).join(path))
}

pub fn folder() -> Result<PathBuf> {
    match env::var_os("FABRIC_DIR").filter(|path| !path.is_empty()) {
        Some(path) => Ok(path.into()),
        None => in_checkout("build/fabric"),
    }
}

/// A file of the current folder, by a name that the user can open.
pub fn shown(file: &str) -> String {
    let path = std::path::absolute(file).unwrap_or_else(|_| file.into());
    path.display().to_string()
}

/// Moves into the folder, if there is one.
pub fn enter_existing() -> Result<bool> {
    let folder = folder()?;
    match env::set_current_dir(&folder) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        Err(error) => Err(error).with_context(|| format!("cannot enter {}", folder.display())),
    }
}

/// Moves into the folder of a running fabric.
pub fn enter_running() -> Result<Plan> {
    if !(enter_existing()? && is_running()?) {
        let (folder, command) = (folder()?, command_name());
        bail!(
            "no fabric is up in {}; run `{command} up`",
            folder.display()
        );
    }
    read_plan()
}

/// Moves into the folder, locks it, and clears away the last fabric. `share` keeps its files.
pub fn claim(plan: &Plan) -> Result<File> {
    let folder = folder()?;
    let name = folder.display();
    fs::create_dir_all(folder.join("share")).with_context(|| format!("cannot create {name}"))?;
    enter_existing()?;
    let lock = File::create(LOCK).with_context(|| format!("cannot write in {name}"))?;
    if !try_lock(&lock, FlockOperation::NonBlockingLockExclusive)? {
        let command = command_name();
        bail!("a fabric is already up in {name}; run `{command} down` first, or set FABRIC_DIR");
    }
    // By their names, since the last plan may be another version's.
    remove_sockets();
    for log in (1..=MOST_NODES.into()).flat_map(|node| [console_log(node), qemu_log(node)]) {
        let _ = fs::remove_file(log);
    }
    let _ = fs::remove_file(MODEL_LOG);
    fs::write(PLAN, serde_json::to_string_pretty(plan)?)?;
    Ok(lock)
}

pub fn read_plan() -> Result<Plan> {
    let text = fs::read(PLAN).with_context(|| format!("cannot read {}", shown(PLAN)))?;
    Ok(serde_json::from_slice(&text)?)
}

pub fn is_running() -> Result<bool> {
    match File::open(LOCK) {
        Ok(lock) => Ok(!try_lock(&lock, FlockOperation::NonBlockingLockShared)?),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        Err(error) => Err(error).with_context(|| format!("cannot open {}", shown(LOCK))),
    }
}

fn try_lock(file: &File, operation: FlockOperation) -> io::Result<bool> {
    match flock(file, operation) {
        Ok(()) => Ok(true),
        Err(Errno::WOULDBLOCK) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

pub fn remove_sockets() {
    use connectx_model::control::{card_socket, control_socket};
    let (here, nodes) = (Path::new("."), usize::from(MOST_NODES));
    let mut sockets = vec![
        STOP_SOCKET.into(),
        SUPERVISOR_SOCKET.into(),
        control_socket(here),
    ];
    for node in 1..=nodes {
        let names = [agent_socket, exec_socket, gdb_socket, count_socket];
        sockets.extend(names.map(|name| name(node).into()));
    }
    sockets.extend((1..=nodes * usize::from(MOST_CARDS)).map(|card| card_socket(here, card)));
    for socket in sockets {
        let _ = fs::remove_file(socket);
    }
}
