// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Where the headers of a frame lie.

use std::ops::Range;

use ib_fabric::internet_checksum;

const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86dd;
pub const CVLAN: u16 = 0x8100;
pub const SVLAN: u16 = 0x88a8;
pub const IPV6_HEADER: usize = 40;
pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
pub const TCP_HEADER: usize = 20;
pub const UDP_HEADER: usize = 8;
/// Where an Ethernet frame has its type or its first tag.
pub const AFTER_MACS: usize = 12;

pub fn word(bytes: &[u8], at: usize) -> u16 {
    u16::from_be_bytes([bytes[at], bytes[at + 1]])
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// The type, and two reserved bytes.
    Ipoib,
    Ethernet,
}

impl Framing {
    /// The size of the link header, without tags.
    pub fn size(self) -> usize {
        match self {
            Self::Ipoib => 4,
            Self::Ethernet => 14,
        }
    }

    /// The type of what the frame carries, and where that starts.
    pub fn payload(self, frame: &[u8]) -> Option<(u16, usize)> {
        if self == Self::Ipoib {
            return Some((word(frame.get(..4)?, 0), 4));
        }
        let mut places = [0, 4, 8].map(|tags| AFTER_MACS + tags).into_iter();
        places.find_map(|at| {
            let ethertype = word(frame.get(at..at + 2)?, 0);
            (![CVLAN, SVLAN].contains(&ethertype)).then_some((ethertype, at + 2))
        })
    }

    /// The type and the TCI of the outer VLAN tag.
    pub fn tag(self, frame: &[u8]) -> Option<(u16, u16)> {
        let tag = frame.get(AFTER_MACS..AFTER_MACS + 4)?;
        (self == Self::Ethernet && [CVLAN, SVLAN].contains(&word(tag, 0)))
            .then(|| (word(tag, 0), word(tag, 2)))
    }
}

/// The IP header of a frame, and what follows it.
pub struct Headers {
    pub is_v4: bool,
    pub ip: usize,
    /// The source address, then the destination.
    pub addresses: Range<usize>,
    /// Where the IP header ends.
    pub transport: usize,
    /// Where the IP header says that the packet ends.
    pub end: usize,
    /// `None` in a fragment.
    pub protocol: Option<u8>,
}

impl Headers {
    pub fn parse(frame: &[u8], framing: Framing) -> Option<Self> {
        let (ethertype, at) = framing.payload(frame)?;
        let ip = frame.get(at..).filter(|ip| ip.len() >= 20)?;
        let headers = match (ethertype, ip[0] >> 4) {
            (IPV4, 4) if ip[0] & 0xf >= 5 => Self {
                is_v4: true,
                ip: at,
                addresses: at + 12..at + 20,
                transport: at + usize::from(ip[0] & 0xf) * 4,
                end: at + usize::from(word(ip, 2)),
                protocol: (word(ip, 6) & 0x3fff == 0).then_some(ip[9]),
            },
            (IPV6, 6) => Self {
                is_v4: false,
                ip: at,
                addresses: at + 8..at + IPV6_HEADER,
                transport: at + IPV6_HEADER,
                end: at + IPV6_HEADER + usize::from(word(ip, 4)),
                protocol: Some(ip[6]),
            },
            _ => return None,
        };
        (headers.transport <= frame.len()).then_some(headers)
    }

    pub fn dscp(&self, frame: &[u8]) -> u8 {
        match self.is_v4 {
            true => frame[self.ip + 1] >> 2,
            false => (word(frame, self.ip) >> 6) as u8 & 0x3f,
        }
    }

    /// The source and the destination port of TCP or UDP.
    pub fn ports<'a>(&self, frame: &'a [u8]) -> Option<&'a [u8]> {
        let ports = frame.get(self.transport..self.transport + 4)?;
        [TCP, UDP].contains(&self.protocol?).then_some(ports)
    }

    /// Where the TCP or UDP checksum lies, if the frame holds a whole packet that has one.
    pub fn checksum_place(&self, frame: &[u8]) -> Option<usize> {
        let (size, place) = match self.protocol? {
            TCP => (TCP_HEADER, 16),
            UDP => (UDP_HEADER, 6),
            _ => return None,
        };
        (self.transport + size..=frame.len())
            .contains(&self.end)
            .then_some(self.transport + place)
    }

    pub fn ip_checksum(&self, frame: &[u8]) -> u16 {
        internet_checksum(&[&frame[self.ip..self.transport]])
    }

    pub fn transport_checksum(&self, frame: &[u8]) -> u16 {
        let body = &frame[self.transport..self.end];
        let [high, low] = (body.len() as u16).to_be_bytes();
        internet_checksum(&[
            &frame[self.addresses.clone()],
            &[0, self.protocol.unwrap_or(0), high, low],
            body,
        ])
    }
}
