// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Stands in for `rdmacm-mux`, to which QEMU sends the guest's GIDs and MADs.
//!
//! Over a socket, QEMU takes the next message as the answer to its request, and so can swallow a
//! MAD. It cannot wait on a pipe: it logs that it had no answer, and goes on.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;

pub type Gid = [u8; 16];

/// `RdmaCmMuxMsg`. It is shorter than `PIPE_BUF`, so it is never split.
type Message = [u8; 360];
const OPERATION: usize = 4;
const GID: usize = 8;

const REGISTER: u8 = 0;
const UNREGISTER: u8 = 1;
const MAD: u8 = 2;

const O_NONBLOCK: i32 = 0o4000;

pub(crate) struct MadMux {
    from_qemu: File,
    to_qemu: File,
    gids: Vec<Gid>,
}

fn next_message(mut pipe: &File) -> Option<Message> {
    let mut message = [0; size_of::<Message>()];
    pipe.read_exact(&mut message).ok().map(|()| message)
}

impl MadMux {
    /// Opens the two named pipes of `-chardev pipe,path=PATH`.
    pub(crate) fn open(path: &str) -> io::Result<Self> {
        let mut options = File::options();
        options.read(true).write(true).custom_flags(O_NONBLOCK);
        Ok(Self {
            from_qemu: options.open(format!("{path}.out"))?,
            to_qemu: options.open(format!("{path}.in"))?,
            // QEMU loops for ever on a GID that it finds at index 0 or not at all. Those that the
            // guest has not set are zero.
            gids: vec![[0xff; 16], Gid::default()],
        })
    }

    /// Handles what QEMU has sent. MADs go back to it if `deliver` is set.
    pub(crate) fn serve(&mut self, deliver: bool) {
        while let Some(message) = next_message(&self.from_qemu) {
            let gid: Gid = std::array::from_fn(|index| message[GID + index]);
            match message[OPERATION] {
                REGISTER => match self.place_of(Gid::default()) {
                    Some(place) => *place = gid,
                    None => self.gids.push(gid),
                },
                UNREGISTER => {
                    if let Some(place) = self.place_of(gid) {
                        *place = Gid::default();
                    }
                }
                // One that finds the pipe full is lost, as on a wire.
                MAD if deliver => drop(self.to_qemu.write(&message)),
                _ => {}
            }
        }
    }

    /// Takes back the MADs that QEMU has not read.
    pub(crate) fn withdraw(&mut self) {
        self.serve(false);
        while next_message(&self.to_qemu).is_some() {}
    }

    pub(crate) fn gid(&self, index: usize) -> Option<Gid> {
        self.gids.get(index).copied()
    }

    fn place_of(&mut self, gid: Gid) -> Option<&mut Gid> {
        self.gids[2..].iter_mut().find(|place| **place == gid)
    }
}
