// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The background process that owns the model and the guests. They die with it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::Command;
use std::sync::mpsc::{channel, Sender};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{ensure, Context, Result};
use connectx_model::control::control_socket;
use rustix::process::setsid;
use serde::{Deserialize, Serialize};

use crate::guest::{Guest, Life};
use crate::plan::Plan;
use crate::process::{Process, POLL_INTERVAL};
use crate::state;

const TIMEOUT: Duration = Duration::from_secs(60);
const ROUND: Duration = Duration::from_millis(200);

/// The tie between `up` and the supervisor. The fabric stops when it breaks, so an `up` that is
/// killed leaves nothing behind.
pub struct Leash(UnixStream);

impl Leash {
    /// Says that the first boot is over. From now on, a node that reboots comes back.
    pub fn announce(&mut self) -> Result<()> {
        self.0.write_all(&[1]).context("the fabric has stopped")
    }

    /// Lets the fabric outlive this process. It comes after `announce`.
    pub fn release(mut self) -> Result<()> {
        self.announce()
    }
}

/// Each is a JSON line, and is answered with the life of every node.
#[derive(Serialize, Deserialize)]
enum Request {
    Lives,
    Restart(usize),
}

enum Event {
    Announced,
    Stop,
    Asked(Request, UnixStream),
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

fn ask(request: Request) -> Result<Vec<Life>> {
    let call = || {
        let mut stream = UnixStream::connect(state::SUPERVISOR_SOCKET)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        writeln!(stream, "{}", serde_json::to_string(&request)?)?;
        anyhow::Ok(serde_json::from_reader(BufReader::new(stream))?)
    };
    let log = state::shown(state::SUPERVISOR_LOG);
    call().with_context(|| format!("the fabric has stopped; {log} may say why"))
}

/// In the order of the nodes.
pub fn lives() -> Result<Vec<Life>> {
    ask(Request::Lives)
}

/// Returns when the node has begun to boot.
pub fn restart(node: usize) -> Result<()> {
    ask(Request::Restart(node)).map(drop)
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
    let result = supervise(&state::read_plan()?);
    state::remove_sockets();
    result
}

fn listen(requests: UnixListener, events: Sender<Event>) {
    let read = |client: UnixStream| {
        client.set_read_timeout(Some(TIMEOUT)).ok()?;
        let line = BufReader::new(&client).lines().next()?.ok()?;
        Some(Event::Asked(serde_json::from_str(&line).ok()?, client))
    };
    let _ = (requests.incoming().flatten().filter_map(read)).try_for_each(|e| events.send(e));
}

fn hold(mut leash: UnixStream, events: Sender<Event>) {
    let mut is_told = || leash.read_exact(&mut [0]).is_ok();
    if !(is_told() && events.send(Event::Announced).is_ok() && is_told()) {
        let _ = events.send(Event::Stop);
    }
}

fn supervise(plan: &Plan) -> Result<()> {
    let (events, pending) = channel();
    let stops = UnixListener::bind(state::STOP_SOCKET)?;
    let requests = UnixListener::bind(state::SUPERVISOR_SOCKET)?;
    let (on_stop, on_request) = (events.clone(), events.clone());
    thread::spawn(move || stops.accept().map(|_| on_stop.send(Event::Stop)));
    thread::spawn(move || listen(requests, on_request));

    let mut model = start_model(plan)?;
    let guests = plan.nodes.iter().map(|node| Guest::start(plan, node));
    let mut guests = guests.collect::<Result<Vec<_>>>()?;

    let mut leash = UnixStream::from(io::stdout().as_fd().try_clone_to_owned()?);
    leash.write_all(&[1])?;
    thread::spawn(move || hold(leash, events));

    let mut is_up = false;
    loop {
        let event = pending.recv_timeout(ROUND);
        if let Ok(Event::Stop) = event {
            return Ok(());
        }
        is_up |= matches!(event, Ok(Event::Announced));
        model.iter_mut().try_for_each(|m| m.check("the model"))?;
        guests.iter_mut().try_for_each(|guest| guest.tend(is_up))?;
        if let Ok(Event::Asked(request, client)) = event {
            if let Request::Restart(node) = request {
                let guest = guests.get_mut(node.wrapping_sub(1));
                guest.map_or(Ok(()), Guest::power_cycle)?;
            }
            // The client may have gone.
            let _ = serde_json::to_writer(client, &Vec::from_iter(guests.iter().map(Guest::life)));
        }
    }
}

fn start_model(plan: &Plan) -> Result<Option<Process>> {
    if plan.profiles.is_empty() {
        return Ok(None);
    }
    let mut command = Command::new(state::in_checkout("build/bin/connectx-model")?);
    command.args(["--dir", ".", "--profile", &plan.profiles.join(",")]);
    command.args(plan.subnet.model_options());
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
