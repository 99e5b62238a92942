// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The protocol between `tools/fabric exec` and the agent in a guest.
//!
//! All jobs of a node share one serial port. Each side acknowledges the data that it has passed
//! on, and the sender keeps at most [`WINDOW`] chunks unacknowledged, so a job whose reader
//! stalls holds up no other.

#![forbid(unsafe_code)]

use std::io::{self, Read, Write};

/// The most data that a sender puts in one frame.
pub const CHUNK: usize = 16 << 10;
/// How many chunks of one job may be in flight in each direction.
pub const WINDOW: usize = 16;
/// Room for the longest command line.
const MAX_PAYLOAD: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// From the guest, once: it has booted.
    Ready,
    /// Starts a job. The payload is its arguments, separated by NUL.
    Start,
    /// Data for the job, or the end of it if the payload is empty.
    Stdin,
    Stdout,
    Stderr,
    /// One chunk has been passed on.
    Ack,
    /// The job has ended. The payload is one byte, its status as a shell reports it.
    Exit,
    /// The client has gone, so the job must end.
    Hangup,
    /// Starts a job on a terminal. The payload is a [`WindowSize`], and then as for `Start`.
    StartTerminal,
    /// The payload is the terminal's new [`WindowSize`].
    Resize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WindowSize {
    pub rows: u16,
    pub columns: u16,
}

impl WindowSize {
    pub fn encode(self) -> Vec<u8> {
        [self.rows, self.columns].map(u16::to_le_bytes).concat()
    }

    /// The size at the start of a payload, and the rest of it.
    pub fn decode(payload: &[u8]) -> Option<(Self, &[u8])> {
        let (&[r0, r1, c0, c1], rest) = payload.split_first_chunk()?;
        let [rows, columns] = [[r0, r1], [c0, c1]].map(u16::from_le_bytes);
        Some((Self { rows, columns }, rest))
    }
}

impl Kind {
    fn decode(code: u8) -> Option<Self> {
        use Kind::*;
        [
            Ready,
            Start,
            Stdin,
            Stdout,
            Stderr,
            Ack,
            Exit,
            Hangup,
            StartTerminal,
            Resize,
        ]
        .into_iter()
        .find(|kind| *kind as u8 == code)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Frame {
    /// Clients leave this 0; the supervisor numbers their jobs.
    pub job: u32,
    pub kind: Kind,
    pub payload: Vec<u8>,
}

impl Frame {
    pub fn new(job: u32, kind: Kind, payload: &[u8]) -> Self {
        let payload = payload.to_vec();
        Self { job, kind, payload }
    }

    pub fn read(from: &mut impl Read) -> io::Result<Self> {
        let mut header = [0; 9];
        from.read_exact(&mut header)?;
        let [code, j0, j1, j2, j3, length @ ..] = header;
        let length = u32::from_le_bytes(length) as usize;
        let kind = Kind::decode(code)
            .filter(|_| length <= MAX_PAYLOAD)
            .ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "malformed frame"))?;
        let mut payload = vec![0; length];
        from.read_exact(&mut payload)?;
        let job = u32::from_le_bytes([j0, j1, j2, j3]);
        Ok(Self { job, kind, payload })
    }

    pub fn write(&self, to: &mut impl Write) -> io::Result<()> {
        if self.payload.len() > MAX_PAYLOAD {
            return Err(io::ErrorKind::ArgumentListTooLong.into());
        }
        let mut bytes = vec![self.kind as u8];
        bytes.extend(self.job.to_le_bytes());
        bytes.extend((self.payload.len() as u32).to_le_bytes());
        bytes.extend(&self.payload);
        to.write_all(&bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded(frame: &Frame) -> Vec<u8> {
        let mut bytes = Vec::new();
        frame.write(&mut bytes).unwrap();
        bytes
    }

    #[test]
    fn a_frame_survives_the_trip() {
        let frame = Frame::new(0x0102_0304, Kind::Stderr, b"a\0b");
        assert_eq!(Frame::read(&mut &encoded(&frame)[..]).unwrap(), frame);
    }

    #[test]
    fn a_damaged_frame_is_refused() {
        let good = encoded(&Frame::new(1, Kind::Stdin, b"data"));
        for length in 0..good.len() {
            assert!(Frame::read(&mut &good[..length]).is_err());
        }
        for kind_or_length in [0, 8] {
            let mut bad = good.clone();
            bad[kind_or_length] = 0xff;
            let error = Frame::read(&mut &bad[..]).unwrap_err();
            assert_eq!(error.kind(), io::ErrorKind::InvalidData);
        }
    }
}
