// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! One command and its three streams.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{channel, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread;

use fabric_agent::{Kind, WindowSize, CHUNK, WINDOW};
use rustix::event::{poll, PollFd, PollFlags};
use rustix::io::{ioctl_fionread, retry_on_intr};
use rustix::process::{kill_process_group, pidfd_open, Pid, PidfdFlags, Signal};

use crate::{terminal, Host};

/// The command's process group, until the command is reaped and the number may be reused.
type Group = Arc<Mutex<Option<Pid>>>;

/// Dropping a job that still runs kills its process group.
pub struct Job {
    group: Group,
    input: Sender<Vec<u8>>,
    credits: Sender<()>,
    terminal: Option<File>,
}

/// The agent's ends of a command's streams.
struct Streams {
    stdin: File,
    outputs: Vec<(Kind, File)>,
    terminal: Option<File>,
}

fn on_pipes(words: &[&OsStr]) -> io::Result<(Child, Streams)> {
    fn file(pipe: Option<impl Into<OwnedFd>>) -> File {
        pipe.expect("piped").into().into()
    }
    let mut child = Command::new(words[0])
        .args(&words[1..])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0)
        .spawn()?;
    let streams = Streams {
        stdin: file(child.stdin.take()),
        outputs: vec![
            (Kind::Stdout, file(child.stdout.take())),
            (Kind::Stderr, file(child.stderr.take())),
        ],
        terminal: None,
    };
    Ok((child, streams))
}

fn on_terminal(words: &[&OsStr], size: WindowSize) -> io::Result<(Child, Streams)> {
    let (child, master) = terminal::start(words, size)?;
    let streams = Streams {
        stdin: master.try_clone()?,
        outputs: vec![(Kind::Stdout, master.try_clone()?)],
        terminal: Some(master),
    };
    Ok((child, streams))
}

impl Job {
    /// Starts the command, on a terminal if it has a size, or tells the host why it cannot.
    pub fn start(host: &Host, id: u32, size: Option<WindowSize>, arguments: &[u8]) -> Option<Self> {
        let words = arguments.split(|byte| *byte == 0).map(OsStr::from_bytes);
        let words: Vec<_> = words.collect();
        let started = match size {
            Some(size) => on_terminal(&words, size),
            None => on_pipes(&words),
        };
        (started.and_then(|(child, streams)| Self::follow(host, id, child, streams)))
            .inspect_err(|error| {
                let message = format!("{}: {error}\n", words[0].to_string_lossy());
                let missing = error.kind() == io::ErrorKind::NotFound;
                host.send(id, Kind::Stderr, message.as_bytes());
                host.send(id, Kind::Exit, &[if missing { 127 } else { 126 }]);
            })
            .ok()
    }

    fn follow(host: &Host, id: u32, child: Child, streams: Streams) -> io::Result<Self> {
        let Streams {
            stdin,
            outputs,
            terminal,
        } = streams;
        let (input, chunks) = channel();
        let (credits, window) = channel();
        let group = Arc::new(Mutex::new(Some(Pid::from_child(&child))));
        let output = Output {
            host: host.clone(),
            id,
            window,
            is_terminal: terminal.is_some(),
        };
        let job = Self {
            group: group.clone(),
            input,
            credits,
            terminal,
        };
        (0..WINDOW).for_each(|_| job.acknowledge());

        let host = host.clone();
        thread::Builder::new().spawn(move || write_input(&host, id, chunks, stdin))?;
        thread::Builder::new().spawn(move || output.follow(child, outputs, &group))?;
        Ok(job)
    }

    pub fn feed(&self, chunk: Vec<u8>) {
        // The command may have closed its input.
        let _ = self.input.send(chunk);
    }

    pub fn resize(&self, size: WindowSize) {
        if let Some(master) = &self.terminal {
            // The command may have ended.
            let _ = terminal::resize(master, size);
        }
    }

    pub fn acknowledge(&self) {
        let _ = self.credits.send(());
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if let Some(group) = *self.group.lock().unwrap() {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

fn write_input(host: &Host, id: u32, chunks: Receiver<Vec<u8>>, mut stdin: File) {
    for chunk in chunks {
        if chunk.is_empty() || stdin.write_all(&chunk).is_err() {
            return;
        }
        host.send(id, Kind::Ack, &[]);
    }
}

struct Output {
    host: Host,
    id: u32,
    window: Receiver<()>,
    is_terminal: bool,
}

impl Output {
    /// Sends the command's output and then its status.
    fn follow(self, mut child: Child, mut pipes: Vec<(Kind, File)>, group: &Group) {
        if let Err(error) = self.forward_until_exit(&child, &mut pipes) {
            eprintln!("fabric-agent: lost a command's output: {error}");
            let _ = child.kill();
        }
        *group.lock().unwrap() = None;
        let status = child.wait().ok();
        let status = status.and_then(|status| status.code().or(status.signal().map(|n| 128 + n)));
        self.host
            .send(self.id, Kind::Exit, &[status.unwrap_or(255) as u8]);

        // What the command left in the background must not die of a closed pipe.
        for (_, mut pipe) in pipes {
            thread::spawn(move || io::copy(&mut pipe, &mut io::sink()));
        }
    }

    fn forward_until_exit(&self, child: &Child, pipes: &mut Vec<(Kind, File)>) -> io::Result<()> {
        let exit = pidfd_open(Pid::from_child(child), PidfdFlags::empty())?;
        loop {
            let mut events = vec![PollFd::new(&exit, PollFlags::IN)];
            events.extend(pipes.iter().map(|(_, p)| PollFd::new(p, PollFlags::IN)));
            retry_on_intr(|| poll(&mut events, None))?;
            let ready: Vec<bool> = events.iter().map(|e| !e.revents().is_empty()).collect();
            // A terminal shows what is left only a part at a time.
            let exited = ready[0] && !(self.is_terminal && ready[1..] == [true]);
            for index in (0..pipes.len()).rev() {
                let (kind, pipe) = &mut pipes[index];
                if self.forward_pending(*kind, pipe)? == 0 && ready[index + 1] {
                    pipes.remove(index);
                }
            }
            if exited {
                return Ok(());
            }
        }
    }

    /// Sends what the pipe holds now, and returns how much that was.
    fn forward_pending(&self, kind: Kind, pipe: &mut File) -> io::Result<usize> {
        let mut pending = vec![0; ioctl_fionread(&*pipe)? as usize];
        pipe.read_exact(&mut pending)?;
        for chunk in pending.chunks(CHUNK) {
            // The window closes for good when the client has gone.
            if self.window.recv().is_ok() {
                self.host.send(self.id, kind, chunk);
            }
        }
        Ok(pending.len())
    }
}
