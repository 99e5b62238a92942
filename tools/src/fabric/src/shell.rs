// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `shell`: a terminal in a node.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::time::Duration;
use std::{env, thread};

use anyhow::Result;
use fabric_agent::{Kind, WindowSize};
use rustix::termios::{tcgetattr, tcgetwinsize, tcsetattr, OptionalActions, Termios};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGWINCH};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use crate::exec::{self, Job};

/// Types Ctrl-D again and again. A terminal has no lasting end of input, and drops the one that
/// waits when a shell changes its mode.
struct EndOfInput;

impl Read for EndOfInput {
    fn read(&mut self, mut buffer: &mut [u8]) -> io::Result<usize> {
        thread::sleep(Duration::from_millis(300));
        buffer.write(b"\x04")
    }
}

fn window_size() -> WindowSize {
    let size = tcgetwinsize(io::stdin())
        .ok()
        .filter(|size| size.ws_row > 0);
    let (rows, columns) = size.map_or((24, 80), |size| (size.ws_row, size.ws_col));
    WindowSize { rows, columns }
}

fn set_modes(modes: &Option<Termios>) {
    if let Some(modes) = modes {
        // It fails only if the terminal has gone.
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, modes);
    }
}

pub fn run(node: usize, command: &[OsString]) -> Result<u8> {
    let term = format!("TERM={}", env::var("TERM").unwrap_or("vt220".into()));
    // Under systemd the agent is a background job, and so ignores SIGINT.
    let mut words = Vec::from(["env", "--default-signal", &term].map(OsString::from));
    match command {
        [] => words.push("bash".into()),
        _ => words.extend_from_slice(command),
    }
    let mut signals = Signals::new([SIGWINCH, SIGHUP, SIGINT, SIGTERM])?;
    let payload = [window_size().encode(), exec::arguments(&words)].concat();
    let job = Job::start(node, Kind::StartTerminal, &payload)?;

    let usual = tcgetattr(io::stdin()).ok();
    let (guest, saved, mut raw) = (job.guest.clone(), usual.clone(), usual.clone());
    raw.iter_mut().for_each(Termios::make_raw);
    set_modes(&raw);
    thread::spawn(move || {
        for signal in &mut signals {
            if signal == SIGWINCH {
                let _ = guest.send(Kind::Resize, &window_size().encode());
            } else {
                set_modes(&saved);
                let _ = emulate_default_handler(signal);
            }
        }
    });
    let status = job.finish(io::stdin().chain(EndOfInput), exec::pass_on);
    set_modes(&usual);
    status
}
