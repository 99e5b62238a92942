// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The back end as QEMU's threads and pipes see it.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::process::Command;
use std::sync::Arc;

use pvrdma_backend::{Adapter, Host};

const REGISTER: u8 = 0;
const UNREGISTER: u8 = 1;
const MAD: u8 = 2;

/// A host, and QEMU's ends of the pipes to it and from it.
fn start(name: &str) -> (Arc<Host>, File, File) {
    let path = format!(
        "{}/{name}-{}",
        env!("CARGO_TARGET_TMPDIR"),
        std::process::id()
    );
    let pipes = [format!("{path}.out"), format!("{path}.in")];
    assert!(Command::new("mkfifo")
        .args(&pipes)
        .status()
        .unwrap()
        .success());
    let host = Host::start(&path).unwrap();
    let [to_host, from_host] = pipes.map(|pipe| {
        let file = File::options().read(true).write(true).open(&pipe).unwrap();
        fs::remove_file(pipe).unwrap();
        file
    });
    (host, to_host, from_host)
}

fn message(operation: u8, fill: u8) -> [u8; 360] {
    let mut message = [fill; 360];
    message[..8].copy_from_slice(&[0, 0, 0, 0, operation, 0, 0, 0]);
    message
}

#[test]
fn a_gid_is_found_as_soon_as_it_is_registered() {
    let (host, mut to_host, _) = start("gids");
    let index = |fill| {
        (0..)
            .map_while(|index| host.gid(index))
            .position(|gid| gid == [fill; 16])
    };
    assert_eq!(index(0), Some(1));
    to_host.write_all(&message(REGISTER, 7)).unwrap();
    assert_eq!(index(7), Some(2));
    to_host.write_all(&message(UNREGISTER, 7)).unwrap();
    to_host.write_all(&message(REGISTER, 8)).unwrap();
    assert_eq!((index(7), index(8)), (None, Some(2)));
}

#[test]
fn no_mad_outlasts_the_last_cq() {
    let (host, mut to_host, mut from_host) = start("datagrams");
    let mut send = |fill| {
        to_host.write_all(&message(MAD, fill)).unwrap();
        // Reading the table first serves the pipe.
        host.gid(0);
    };
    let cq = host.with(Adapter::create_cq).unwrap();
    send(1);
    host.destroy_cq(cq);
    send(2);
    host.with(Adapter::create_cq).unwrap();
    send(3);

    let mut first = [0; 360];
    from_host.read_exact(&mut first).unwrap();
    assert_eq!(first, message(MAD, 3));
}
