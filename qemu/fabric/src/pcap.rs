// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Packet captures for Wireshark, which reads InfiniBand as ERF records inside a pcap file.
//! Ethernet frames are such records too, so that one file holds both.

use std::io::{self, Write};
use std::time::{SystemTime, UNIX_EPOCH};

use crate::packet::fcs;
use crate::Packet;

const PCAP_MAGIC: u32 = 0xa1b2_c3d4;
const PCAP_VERSION: [u16; 2] = [2, 4];
const SNAPSHOT_LENGTH: u32 = 0xffff;
const LINKTYPE_ERF: u32 = 197;
const ERF_HEADER_SIZE: usize = 16;
const ERF_TYPE_ETHERNET: u8 = 2;
const ERF_TYPE_INFINIBAND: u8 = 21;
const ERF_VARIABLE_LENGTH: u8 = 4;

/// A pcap stream. Each packet is one write, so a file is readable while it grows.
pub struct Capture {
    sink: Box<dyn Write + Send>,
}

impl Capture {
    pub fn new(mut sink: impl Write + Send + 'static) -> io::Result<Self> {
        let mut header = PCAP_MAGIC.to_le_bytes().to_vec();
        header.extend(PCAP_VERSION.map(u16::to_le_bytes).as_flattened());
        header.extend(
            [0, 0, SNAPSHOT_LENGTH, LINKTYPE_ERF]
                .map(u32::to_le_bytes)
                .as_flattened(),
        );
        sink.write_all(&header)?;
        Ok(Self {
            sink: Box::new(sink),
        })
    }

    pub fn record(&mut self, packet: &Packet) -> io::Result<()> {
        self.write(ERF_TYPE_INFINIBAND, packet.encode())
    }

    /// The record has two bytes before the frame, and the FCS after it.
    pub fn record_frame(&mut self, frame: &[u8]) -> io::Result<()> {
        self.write(ERF_TYPE_ETHERNET, [&[0; 2], frame, &fcs(frame)].concat())
    }

    fn write(&mut self, erf_type: u8, bytes: Vec<u8>) -> io::Result<()> {
        let size = ERF_HEADER_SIZE + bytes.len();
        let now = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        let fraction = (u64::from(now.subsec_nanos()) << 32) / 1_000_000_000;

        let header = [
            now.as_secs() as u32,
            now.subsec_micros(),
            size as u32,
            size as u32,
        ];
        let mut record = header.map(u32::to_le_bytes).as_flattened().to_vec();
        record.extend((now.as_secs() << 32 | fraction).to_le_bytes());
        record.extend([erf_type, ERF_VARIABLE_LENGTH]);
        let lost = 0;
        let on_wire = bytes.len() - if erf_type == ERF_TYPE_ETHERNET { 2 } else { 0 };
        record.extend(
            [size as u16, lost, on_wire as u16]
                .map(u16::to_be_bytes)
                .as_flattened(),
        );
        record.extend(bytes);
        self.sink.write_all(&record)
    }
}
