// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The background process that owns the model and the guests. They die with it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::{Child, Command};
use std::sync::mpsc::{channel, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{bail, ensure, Context, Result};
use connectx_model::control::control_socket;
use rustix::process::{kill_process, setsid, Pid, Signal};

use crate::plan::Plan;
use crate::{qemu, router, state};

const TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(20);
const ROUND: Duration = Duration::from_millis(500);

/// The tie between `up` and the supervisor. The fabric stops when it breaks, so an `up` that is
/// killed leaves nothing behind.
pub struct Leash(UnixStream);

impl Leash {
    /// Lets the fabric outlive this process.
    pub fn release(&mut self) -> io::Result<()> {
        self.0.write_all(&[1])
    }
}

/// Starts the supervisor, and returns once `exec` can connect.
pub fn start(lock: File) -> Result<Leash> {
    let (mut leash, other_end) = UnixStream::pair()?;
    Command::new(env::current_exe()?)
        .arg("supervise")
        .stdin(lock)
        .stdout(OwnedFd::from(other_end))
        .stderr(File::create(state::SUPERVISOR_LOG)?)
        .spawn()?;
    leash.set_read_timeout(Some(2 * TIMEOUT))?;
    ensure!(leash.read(&mut [0])? == 1, "the fabric did not start");
    Ok(Leash(leash))
}

/// Stops the fabric of the current folder, and waits for its last process.
pub fn stop() -> Result<()> {
    let deadline = Instant::now() + TIMEOUT;
    let mut asked = false;
    while state::is_running()? {
        ensure!(Instant::now() < deadline, "the fabric does not stop");
        asked = asked || UnixStream::connect(state::STOP_SOCKET).is_ok();
        thread::sleep(POLL_INTERVAL);
    }
    Ok(())
}

/// The supervisor itself. Its standard input is the lock, and its standard output the leash.
pub fn run() -> Result<()> {
    setsid()?;
    let plan = state::read_plan()?;
    let result = supervise(&plan);
    state::remove_sockets(&plan);
    result
}

fn supervise(plan: &Plan) -> Result<()> {
    let (stop, stopping) = channel();
    let requests = UnixListener::bind(state::STOP_SOCKET)?;
    let on_request = stop.clone();
    thread::spawn(move || on_request.send(requests.accept().map(drop)));

    let mut model = start_model(plan)?;
    let mut guests = Vec::new();
    for node in &plan.nodes {
        let agent = UnixListener::bind(state::agent_socket(node.number))?;
        let clients = UnixListener::bind(state::exec_socket(node.number))?;
        thread::spawn(move || router::run(agent, clients));
        let log = state::qemu_log(node.number);
        guests.push(Process::start(&qemu::command(plan, node)?, &log)?);
    }

    let mut leash = UnixStream::from(io::stdout().as_fd().try_clone_to_owned()?);
    leash.write_all(&[1])?;
    thread::spawn(move || leash.read_exact(&mut [0]).or_else(|_| stop.send(Ok(()))));

    while let Err(RecvTimeoutError::Timeout) = stopping.recv_timeout(ROUND) {
        model.iter_mut().try_for_each(|m| m.check("the model"))?;
        // A node that panics leaves the others running. QEMU fails only if it cannot work.
        for guest in &mut guests {
            if guest.0.try_wait()?.is_some_and(|status| !status.success()) {
                guest.check("QEMU")?;
            }
        }
    }
    Ok(())
}

fn start_model(plan: &Plan) -> Result<Option<Process>> {
    if plan.profiles.is_empty() {
        return Ok(None);
    }
    let mut command = Command::new(state::in_checkout("build/bin/connectx-model")?);
    command.args(["--dir", ".", "--profile", &plan.profiles.join(",")]);
    if let Some(topology) = &plan.subnet.topology {
        command.args(["--topology", topology]);
    }
    for (option, file) in [("--pcap", &plan.pcap), ("--trace", &plan.trace)] {
        if let Some(file) = file {
            command.arg(option).arg(file);
        }
    }
    let mut model = Process::start(&command, state::MODEL_LOG)?;
    let deadline = Instant::now() + TIMEOUT;
    while !control_socket(Path::new(".")).exists() {
        model.check("the model")?;
        ensure!(Instant::now() < deadline, "the model did not start");
        thread::sleep(POLL_INTERVAL);
    }
    Ok(Some(model))
}

/// A child that ends when this is dropped.
struct Process(Child);

impl Process {
    /// The child inherits the lock, and the kernel kills it if the calling thread dies.
    fn start(command: &Command, log: &str) -> Result<Self> {
        let log = File::create(log)?;
        let child = Command::new("setpriv")
            .args(["--pdeathsig", "KILL"])
            .arg(command.get_program())
            .args(command.get_args())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
            .context("cannot run setpriv, which is in the package util-linux")?;
        Ok(Self(child))
    }

    fn check(&mut self, name: &str) -> Result<()> {
        match self.0.try_wait()? {
            Some(status) => bail!("{name} ended ({status})"),
            None => Ok(()),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Ok(None) = self.0.try_wait() {
            let _ = kill_process(Pid::from_child(&self.0), Signal::TERM);
        }
        // Whatever ignores the signal is killed when the supervisor exits.
        let deadline = Instant::now() + Duration::from_secs(5);
        while matches!(self.0.try_wait(), Ok(None)) && Instant::now() < deadline {
            thread::sleep(POLL_INTERVAL);
        }
    }
}
