// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A packet as an Ethernet frame: RoCEv1 with a GRH, or RoCEv2 in UDP over IPv4 or IPv6.

use std::net::{Ipv4Addr, Ipv6Addr};

use super::codec::{Reader, BTH_SIZE, GRH_NEXT_IS_BTH, ICRC_SIZE};
use super::{crc, DecodeError, Gid, Grh, Packet, GRH_SIZE};

pub type Mac = [u8; 6];

pub const ROCE_UDP_PORT: u16 = 4791;

const VLAN: u16 = 0x8100;
const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86dd;
const ROCE_V1: u16 = 0x8915;
const UDP: u8 = 17;
const IPV4_SIZE: usize = 20;
const UDP_SIZE: usize = 8;
const DONT_FRAGMENT: u16 = 0x4000;

pub fn is_group_mac(mac: &Mac) -> bool {
    mac[0] & 1 != 0
}

/// The Internet checksum of several parts, of which only the last may have an odd length.
pub fn internet_checksum(parts: &[&[u8]]) -> u16 {
    let mut sum = 0;
    for part in parts {
        let words = part.chunks_exact(4);
        let mut last = [0; 4];
        last[..words.remainder().len()].copy_from_slice(words.remainder());
        sum += u64::from(u32::from_le_bytes(last));
        sum += words
            .map(|word| u64::from(u32::from_le_bytes([word[0], word[1], word[2], word[3]])))
            .sum::<u64>();
    }
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    !(sum as u16).swap_bytes()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RoceVersion {
    V1,
    V2,
}

/// What a RoCE packet has in place of an LRH.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EthHeader {
    pub dmac: Mac,
    pub smac: Mac,
    /// The priority and the VLAN of its tag.
    pub tci: Option<u16>,
    pub version: RoceVersion,
    pub udp_sport: u16,
}

fn ipv4(gid: &Gid) -> Option<Ipv4Addr> {
    Ipv6Addr::from(*gid).to_ipv4_mapped()
}

impl Grh {
    /// Whether RoCEv2 carries it as an IPv4 header.
    pub fn is_ipv4(&self) -> bool {
        ipv4(&self.sgid).is_some()
    }
}

/// Reads an IPv4 header for UDP, and the length of what follows it.
fn read_ipv4(reader: &mut Reader<'_>) -> Option<(Grh, usize)> {
    let header: [u8; IPV4_SIZE] = reader.take().ok()?;
    let word = |at: usize| u16::from_be_bytes([header[at], header[at + 1]]);
    let gid = |at: usize| {
        let address = Ipv4Addr::new(header[at], header[at + 1], header[at + 2], header[at + 3]);
        address.to_ipv6_mapped().octets()
    };
    let is_plain = header[0] == 0x45 && word(6) & !DONT_FRAGMENT == 0 && header[9] == UDP;
    let grh = Grh {
        traffic_class: header[1],
        flow_label: 0,
        hop_limit: header[8],
        sgid: gid(12),
        dgid: gid(16),
    };
    let length = usize::from(word(2)).checked_sub(IPV4_SIZE)?;
    (is_plain && internet_checksum(&[&header]) == 0).then_some((grh, length))
}

impl Packet {
    /// The IP header of a RoCEv2 packet. That of IPv4 is in the last 20 bytes.
    pub(super) fn ip_header(&self, grh: &Grh) -> [u8; GRH_SIZE] {
        let length = UDP_SIZE + self.transport_size();
        if !grh.is_ipv4() {
            return grh.encode(length, UDP);
        }
        let mut bytes = [0; GRH_SIZE];
        let header = &mut bytes[GRH_SIZE - IPV4_SIZE..];
        header[..2].copy_from_slice(&[0x45, grh.traffic_class]);
        header[2..4].copy_from_slice(&((IPV4_SIZE + length) as u16).to_be_bytes());
        header[6..8].copy_from_slice(&DONT_FRAGMENT.to_be_bytes());
        header[8..10].copy_from_slice(&[grh.hop_limit, UDP]);
        header[12..16].copy_from_slice(&grh.sgid[12..]);
        header[16..].copy_from_slice(&grh.dgid[12..]);
        let sum = internet_checksum(&[header]);
        header[10..12].copy_from_slice(&sum.to_be_bytes());
        bytes
    }

    /// The frame of a packet that has `eth` and `grh`.
    pub fn into_frame(mut self) -> Option<Vec<u8>> {
        self.trim_to_wire();
        let (eth, grh, network) = (self.eth?, self.grh?, self.grh_bytes()?);
        let has_udp = eth.version == RoceVersion::V2;
        let (ethertype, network) = match (has_udp, grh.is_ipv4()) {
            (false, _) => (ROCE_V1, &network[..]),
            (true, false) => (IPV6, &network[..]),
            (true, true) => (IPV4, &network[GRH_SIZE - IPV4_SIZE..]),
        };
        let mut out = Vec::with_capacity(72 + self.transport_size());
        out.extend([eth.dmac, eth.smac].as_flattened());
        if let Some(tci) = eth.tci {
            out.extend([VLAN, tci].map(u16::to_be_bytes).as_flattened());
        }
        out.extend(ethertype.to_be_bytes());
        let start = out.len();
        out.extend(network);
        if has_udp {
            // The ICRC stands in for the checksum.
            let length = (UDP_SIZE + self.transport_size()) as u16;
            let udp = [eth.udp_sport, ROCE_UDP_PORT, length, 0];
            out.extend(udp.map(u16::to_be_bytes).as_flattened());
        }
        let bth = out.len() - start;
        self.encode_transport(&mut out);
        out.extend(crc::roce_icrc(&out[start..], bth, has_udp));
        Some(out)
    }

    /// Reads a frame, unless it is not RoCE at all.
    pub fn from_frame(frame: &[u8]) -> Option<Result<Self, DecodeError>> {
        let mut reader = Reader(frame);
        let (dmac, smac) = (reader.take().ok()?, reader.take().ok()?);
        let (tci, ethertype) = match reader.u16().ok()? {
            VLAN => (Some(reader.u16().ok()?), reader.u16().ok()?),
            ethertype => (None, ethertype),
        };
        let network = reader.0;
        let (version, (grh, length)) = match ethertype {
            ROCE_V1 => (RoceVersion::V1, reader.grh(GRH_NEXT_IS_BTH).ok()?),
            IPV6 => (RoceVersion::V2, reader.grh(UDP).ok()?),
            IPV4 => (RoceVersion::V2, read_ipv4(&mut reader)?),
            _ => return None,
        };
        let end = network.len() - reader.0.len() + length;
        let mut udp_sport = 0;
        if version == RoceVersion::V2 {
            udp_sport = reader.u16().ok()?;
            reader.u16().ok().filter(|&port| port == ROCE_UDP_PORT)?;
            reader.take::<4>().ok()?;
        }
        let bth = network.len() - reader.0.len();
        if end > network.len() || end < bth + BTH_SIZE + ICRC_SIZE {
            return Some(Err(DecodeError::Length));
        }
        let (body, icrc) = network[..end].split_at(end - ICRC_SIZE);
        if crc::roce_icrc(body, bth, version == RoceVersion::V2) != icrc {
            return Some(Err(DecodeError::InvariantCrc));
        }
        let eth = EthHeader {
            dmac,
            smac,
            tci,
            version,
            udp_sport,
        };
        let packet = Self {
            eth: Some(eth),
            grh: Some(grh),
            ..Self::default()
        };
        Some(packet.decode_transport(Reader(&body[bth..])))
    }
}
