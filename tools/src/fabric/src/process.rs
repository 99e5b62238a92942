// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A child of the supervisor.

use std::fs::File;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{bail, Context, Result};
use rustix::process::{kill_process, Pid, Signal};

pub const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// It ends when this is dropped.
pub struct Process(Child);

impl Process {
    /// The child inherits the lock, and the kernel kills it if the calling thread dies.
    pub fn start(command: &Command, log: &str) -> Result<Self> {
        let log = File::options().create(true).append(true).open(log)?;
        let child = Command::new("setpriv")
            .args(["--pdeathsig", "KILL"])
            .arg(command.get_program())
            .args(command.get_args())
            .envs((command.get_envs()).filter_map(|(name, value)| Some((name, value?))))
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
            .context("cannot run setpriv, which is in the package util-linux")?;
        Ok(Self(child))
    }

    /// `None` while it runs.
    pub fn status(&mut self) -> io::Result<Option<ExitStatus>> {
        self.0.try_wait()
    }

    pub fn check(&mut self, name: &str) -> Result<()> {
        match self.status()? {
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
