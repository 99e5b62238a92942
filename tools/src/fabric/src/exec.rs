// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Runs a command in a node.

use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{channel, Receiver};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::{anyhow, bail, Result};
use clap::Args;
use fabric_agent::{Frame, Kind, CHUNK, WINDOW};
use rustix::process::{getpgrp, Signal};
use rustix::termios::tcgetpgrp;

use crate::plan::Plan;
use crate::{out, state};

/// The status of a command whose node could not be reached or was lost, as with ssh.
pub const FAILED: u8 = 255;
/// A longer line is passed on in pieces.
const LONGEST_LINE: usize = 1 << 20;

#[derive(Args)]
pub struct Environment {
    /// Set a variable for the command. May be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    env: Vec<String>,
}

fn assignment(text: &str) -> Result<String, &'static str> {
    let name = text.split_once('=').map(|(name, _)| name);
    (name.filter(|name| !name.is_empty()).map(|_| text.into())).ok_or("write NAME=VALUE")
}

impl Environment {
    /// The command with the variables set.
    pub fn around(&self, command: &[OsString]) -> Vec<OsString> {
        let env = ["env", "--"].into_iter().filter(|_| !self.env.is_empty());
        let prefix = env.chain(self.env.iter().map(String::as_str));
        (prefix.map(OsString::from).chain(command.iter().cloned())).collect()
    }
}

pub fn arguments(command: &[impl AsRef<OsStr>]) -> Vec<u8> {
    Vec::from_iter(command.iter().map(|word| word.as_ref().as_bytes())).join(&0)
}

/// Writes to the stream of this process that `kind` names.
pub fn pass_on(kind: Kind, data: &[u8]) -> io::Result<()> {
    match kind {
        Kind::Stdout => io::stdout().write_all(data).and(io::stdout().flush()),
        _ => io::stderr().write_all(data),
    }
}

/// Runs the command with this process's streams, and returns its status.
pub fn attached(node: usize, command: &[impl AsRef<OsStr>]) -> Result<u8> {
    let stdin = io::stdin();
    // Reading the terminal would stop a job that a shell put in the background.
    let background = stdin.is_terminal() && tcgetpgrp(&stdin).is_ok_and(|g| g != getpgrp());
    let input: Box<dyn Read + Send> = match background {
        true => Box::new(io::empty()),
        false => Box::new(stdin),
    };
    Job::start(node, Kind::Start, &arguments(command))?.finish(input, pass_on)
}

/// Runs the command in all nodes at once, with the node's name before each line. Returns the
/// status of the first node where it fails.
pub fn everywhere(plan: &Plan, command: &[OsString]) -> u8 {
    let statuses = plan.on_each(|node| {
        labelled(node.number, command).unwrap_or_else(|error| {
            out::say(format_args!("fabric: {error:#}"));
            FAILED
        })
    });
    statuses
        .into_iter()
        .find(|&status| status != 0)
        .unwrap_or(0)
}

fn labelled(node: usize, command: &[OsString]) -> Result<u8> {
    let write = |kind, line: &[u8]| {
        let text = line.strip_suffix(b"\n").unwrap_or(line);
        pass_on(
            kind,
            &[format!("node{node}: ").as_bytes(), text, b"\n"].concat(),
        )
    };
    let mut partial = [(Kind::Stdout, Vec::new()), (Kind::Stderr, Vec::new())];
    let job = Job::start(node, Kind::Start, &arguments(command))?;
    let status = job.finish(io::empty(), |kind, data| {
        let line = &mut partial[usize::from(kind == Kind::Stderr)].1;
        for piece in data.split_inclusive(|&byte| byte == b'\n') {
            line.extend(piece);
            if line.ends_with(b"\n") || line.len() >= LONGEST_LINE {
                write(kind, &std::mem::take(line))?;
            }
        }
        Ok(())
    });
    for (kind, line) in partial.iter().filter(|(_, line)| !line.is_empty()) {
        // The status matters more than a reader that has gone.
        let _ = write(*kind, line);
    }
    status
}

/// Returns the command's output, which becomes the error if it fails or is silent for `timeout`.
pub fn checked(node: usize, command: &[&str], timeout: Duration) -> Result<String> {
    let job = Job::start(node, Kind::Start, &arguments(command))?;
    job.stream.set_read_timeout(Some(timeout))?;
    let mut output = Vec::new();
    let status = job.finish(io::empty(), |_, data| output.write_all(data))?;
    let output = String::from_utf8_lossy(&output);
    match status {
        0 => Ok(output.into()),
        status if output.is_empty() => bail!("`{}` gave status {status}", command.join(" ")),
        _ => bail!("{}", output.trim_end()),
    }
}

pub struct Job {
    node: usize,
    stream: UnixStream,
    pub guest: Guest,
}

fn lost(node: usize, error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::WouldBlock => anyhow!("timed out"),
        _ => {
            let log = state::shown(&state::console_log(node));
            anyhow!("node {node} has stopped; its console is in {log}")
        }
    }
}

impl Job {
    pub fn start(node: usize, kind: Kind, payload: &[u8]) -> Result<Self> {
        let lost = |error| lost(node, error);
        let stream = UnixStream::connect(state::exec_socket(node)).map_err(lost)?;
        let guest = Guest(Arc::new(Mutex::new(stream.try_clone()?)));
        guest.send(kind, payload).map_err(lost)?;
        Ok(Self {
            node,
            stream,
            guest,
        })
    }

    /// Carries the streams until the command ends, and returns its status.
    pub fn finish(
        mut self,
        input: impl Read + Send + 'static,
        mut output: impl FnMut(Kind, &[u8]) -> io::Result<()>,
    ) -> Result<u8> {
        let node = self.node;
        let lost = |error| lost(node, error);
        let (credits, window) = channel();
        (0..WINDOW).try_for_each(|_| credits.send(()))?;
        let feeder = self.guest.clone();
        thread::spawn(move || feeder.feed(input, window));

        loop {
            let frame = Frame::read(&mut self.stream).map_err(lost)?;
            match (frame.kind, &frame.payload[..]) {
                (Kind::Exit, [status]) => return Ok(*status),
                (Kind::Ack, _) => credits.send(()).unwrap_or_default(),
                (kind @ (Kind::Stdout | Kind::Stderr), data) => match output(kind, data) {
                    Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                        return Ok(128 + Signal::PIPE.as_raw() as u8);
                    }
                    Err(error) => return Err(error.into()),
                    Ok(()) => self.guest.send(Kind::Ack, &[]).map_err(lost)?,
                },
                (kind, _) => bail!("node {node} sent an unexpected {kind:?}"),
            }
        }
    }
}

/// The sending side of the connection.
#[derive(Clone)]
pub struct Guest(Arc<Mutex<UnixStream>>);

impl Guest {
    pub fn send(&self, kind: Kind, payload: &[u8]) -> io::Result<()> {
        Frame::new(0, kind, payload).write(&mut *self.0.lock().unwrap())
    }

    fn feed(&self, mut input: impl Read, window: Receiver<()>) {
        let mut chunk = vec![0; CHUNK];
        for () in window {
            let length = input.read(&mut chunk).unwrap_or(0);
            if self.send(Kind::Stdin, &chunk[..length]).is_err() || length == 0 {
                return;
            }
        }
    }
}
