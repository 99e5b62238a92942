// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A command that leads a session on a pseudo-terminal.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::process::{Child, Command};

use fabric_agent::WindowSize;
use rustix::pty::{ioctl_tiocgptpeer, openpt, unlockpt, OpenptFlags};
use rustix::termios::{tcsetwinsize, Winsize};

/// Returns the command, and the master side of its terminal.
pub fn start(words: &[&OsStr], size: WindowSize) -> io::Result<(Child, File)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = File::from(openpt(flags)?);
    unlockpt(&master)?;
    resize(&master, size)?;
    let slave = ioctl_tiocgptpeer(&master, flags)?;
    // The child leads no process group yet, so setsid keeps its process id.
    let child = Command::new("setsid")
        .arg("--ctty")
        .args(words)
        .stdin(slave.try_clone()?)
        .stdout(slave.try_clone()?)
        .stderr(slave)
        .spawn()?;
    Ok((child, master))
}

pub fn resize(master: &File, size: WindowSize) -> io::Result<()> {
    let size = Winsize {
        ws_row: size.rows,
        ws_col: size.columns,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    Ok(tcsetwinsize(master, size)?)
}
