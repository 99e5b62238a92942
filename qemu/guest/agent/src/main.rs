// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The agent in a guest: runs the host's commands, and reacts to devices as udev would.

#![forbid(unsafe_code)]

mod hotplug;
mod job;
mod ssh;
mod terminal;

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufReader};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{env, thread};

use fabric_agent::{Frame, Kind, WindowSize};

use job::Job;

/// The sending side of the serial port.
#[derive(Clone)]
struct Host(Arc<Mutex<File>>);

impl Host {
    fn send(&self, job: u32, kind: Kind, payload: &[u8]) {
        // If the port fails, so does the main loop's read, which reports it.
        let _ = Frame::new(job, kind, payload).write(&mut *self.0.lock().unwrap());
    }
}

/// Opens the guest's only virtio serial port, which appears some time after its controller.
fn open_port() -> io::Result<File> {
    let open = || {
        let port = fs::read_dir("/sys/class/virtio-ports")?.next();
        let name = port.ok_or(io::ErrorKind::NotFound)??.file_name();
        let path = std::path::Path::new("/dev").join(name);
        File::options().read(true).write(true).open(path)
    };
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        match open() {
            Err(_) if Instant::now() < deadline => thread::sleep(Duration::from_millis(20)),
            result => return result,
        }
    }
}

fn main() -> io::Result<()> {
    hotplug::watch()?;
    if env::var_os("FABRIC_SYSTEMD").is_none() {
        ssh::listen()?;
    }
    // If it fails, the console and `status` tell so, and commands still run.
    if env::var_os("FABRIC_REJOIN").is_some() {
        Command::new("fabric-rejoin").status()?;
    }
    let port = open_port()?;
    let host = Host(Arc::new(Mutex::new(port.try_clone()?)));
    host.send(0, Kind::Ready, &[]);

    let mut port = BufReader::new(port);
    let mut jobs = HashMap::new();
    loop {
        let Frame { job, kind, payload } = Frame::read(&mut port)?;
        let start = |size, arguments| Some((job, Job::start(&host, job, size, arguments)?));
        match (kind, jobs.get(&job)) {
            (Kind::Start, None) => jobs.extend(start(None, &payload)),
            (Kind::StartTerminal, None) => {
                let parts = WindowSize::decode(&payload);
                jobs.extend(parts.and_then(|(size, arguments)| start(Some(size), arguments)))
            }
            (Kind::Resize, Some(job)) => {
                if let Some((size, _)) = WindowSize::decode(&payload) {
                    job.resize(size)
                }
            }
            (Kind::Stdin, Some(job)) => job.feed(payload),
            (Kind::Ack, Some(job)) => job.acknowledge(),
            (Kind::Hangup, Some(_)) => drop(jobs.remove(&job)),
            _ => {}
        }
    }
}
