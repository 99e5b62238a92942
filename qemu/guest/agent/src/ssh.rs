// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Starts `fabric-sshd` for each connection to port 22, as inetd would.

use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::process::Command;
use std::{io, thread};

pub fn listen() -> io::Result<()> {
    let listener = TcpListener::bind("[::]:22").or_else(|_| TcpListener::bind("0.0.0.0:22"))?;
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            thread::spawn(move || {
                if let Err(error) = serve(stream) {
                    eprintln!("fabric-agent: lost an ssh connection: {error}");
                }
            });
        }
    });
    Ok(())
}

fn serve(stream: TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let socket = OwnedFd::from(stream);
    let mut server = Command::new("fabric-sshd")
        .stdin(socket.try_clone()?)
        .stdout(socket)
        .spawn()?;
    server.wait().map(drop)
}
