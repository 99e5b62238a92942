// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Passes the kernel's device events to `fabric-hotplug`.

use std::process::Command;
use std::{io, thread};

use rustix::net::netlink::{SocketAddrNetlink, KOBJECT_UEVENT};
use rustix::net::{bind, socket_with, sockopt, AddressFamily, SocketFlags, SocketType};

/// Starting a shell for every other device would slow the guest down.
const DEVICES: [&str; 3] = ["eth0", "ib0", "issm0"];
const KERNEL_GROUP: u32 = 1;

pub fn watch() -> io::Result<()> {
    let socket = socket_with(
        AddressFamily::NETLINK,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        Some(KOBJECT_UEVENT),
    )?;
    sockopt::set_socket_recv_buffer_size_force(&socket, 16 << 20)?;
    bind(&socket, &SocketAddrNetlink::new(0, KERNEL_GROUP))?;
    thread::spawn(move || loop {
        let mut event = [0; 4096];
        let result = rustix::io::read(&socket, &mut event).map_err(io::Error::from);
        if let Err(error) = result.and_then(|length| handle(&event[..length])) {
            eprintln!("fabric-agent: lost a device event: {error}");
        }
    });
    Ok(())
}

/// An event starts with `ACTION@PATH` and a NUL.
fn handle(event: &[u8]) -> io::Result<()> {
    let event = String::from_utf8_lossy(event);
    let summary = event.split('\0').next().unwrap_or_default();
    let (action, path) = summary.split_once('@').unwrap_or_default();
    let device = path.rsplit('/').next().unwrap_or_default();
    if DEVICES.contains(&device) {
        Command::new("fabric-hotplug")
            .args([action, device])
            .status()?;
    }
    Ok(())
}
