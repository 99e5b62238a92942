// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Runs a command in a node.

use std::ffi::OsStr;
use std::io::{self, IsTerminal, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{channel, Receiver};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::{anyhow, bail, Result};
use fabric_agent::{Frame, Kind, CHUNK, WINDOW};
use rustix::process::{getpgrp, Signal};
use rustix::termios::tcgetpgrp;

use crate::state;

/// Runs the command with this process's streams, and returns its status.
pub fn attached(node: usize, command: &[impl AsRef<OsStr>]) -> Result<u8> {
    let stdin = io::stdin();
    // Reading the terminal would stop a job that a shell put in the background.
    let background = stdin.is_terminal() && tcgetpgrp(&stdin).is_ok_and(|g| g != getpgrp());
    let input: Box<dyn Read + Send> = match background {
        true => Box::new(io::empty()),
        false => Box::new(stdin),
    };
    run(node, command, None, input, |kind, data| match kind {
        Kind::Stdout => io::stdout().write_all(data).and(io::stdout().flush()),
        _ => io::stderr().write_all(data),
    })
}

/// Runs the command, and makes its output the error if it fails or is silent for `timeout`.
pub fn checked(node: usize, command: &[&str], timeout: Duration) -> Result<()> {
    let mut output = Vec::new();
    let collect = |_, data: &[u8]| output.write_all(data);
    match run(node, command, Some(timeout), io::empty(), collect)? {
        0 => Ok(()),
        status if output.is_empty() => bail!("`{}` gave status {status}", command.join(" ")),
        _ => bail!("{}", String::from_utf8_lossy(&output).trim_end()),
    }
}

fn run(
    node: usize,
    command: &[impl AsRef<OsStr>],
    timeout: Option<Duration>,
    input: impl Read + Send + 'static,
    mut output: impl FnMut(Kind, &[u8]) -> io::Result<()>,
) -> Result<u8> {
    let lost = |error: io::Error| match error.kind() {
        io::ErrorKind::WouldBlock => anyhow!("timed out"),
        _ => {
            let log = state::shown(&state::console_log(node));
            anyhow!("node {node} has stopped; its console is in {log}")
        }
    };
    let mut stream = UnixStream::connect(state::exec_socket(node)).map_err(lost)?;
    stream.set_read_timeout(timeout)?;
    let guest = Guest(Arc::new(Mutex::new(stream.try_clone()?)));
    let words: Vec<_> = command.iter().map(|w| w.as_ref().as_bytes()).collect();
    guest.send(Kind::Start, &words.join(&0)).map_err(lost)?;

    let (credits, window) = channel();
    (0..WINDOW).try_for_each(|_| credits.send(()))?;
    let feeder = guest.clone();
    thread::spawn(move || feeder.feed(input, window));

    loop {
        let frame = Frame::read(&mut stream).map_err(lost)?;
        match (frame.kind, &frame.payload[..]) {
            (Kind::Exit, [status]) => return Ok(*status),
            (Kind::Ack, _) => credits.send(()).unwrap_or_default(),
            (kind @ (Kind::Stdout | Kind::Stderr), data) => match output(kind, data) {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                    return Ok(128 + Signal::PIPE.as_raw() as u8);
                }
                Err(error) => return Err(error.into()),
                Ok(()) => guest.send(Kind::Ack, &[]).map_err(lost)?,
            },
            (kind, _) => bail!("node {node} sent an unexpected {kind:?}"),
        }
    }
}

/// The sending side of the connection.
#[derive(Clone)]
struct Guest(Arc<Mutex<UnixStream>>);

impl Guest {
    fn send(&self, kind: Kind, payload: &[u8]) -> io::Result<()> {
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
