// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The private data of the CM messages of RFC 4755.

use super::{mtu, wire::ENCAP_LEN};

/// The private data of a REQ and of a REP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CmPrivateData {
    /// The sender's UD QPN.
    pub qpn: u32,
    /// The sender's receive MTU: the longest message that it takes, with [`ENCAP_LEN`].
    pub receive_size: u32,
}

impl CmPrivateData {
    /// Reads the private data, unless it leaves no room for the least IP packet.
    pub fn parse(data: &[u8]) -> Option<Self> {
        let [_, high, middle, low, size @ ..] = *data.first_chunk::<8>()?;
        let parsed = Self {
            qpn: u32::from_be_bytes([0, high, middle, low]),
            receive_size: u32::from_be_bytes(size),
        };
        (parsed.receive_size >= mtu::MIN + ENCAP_LEN as u32).then_some(parsed)
    }

    /// Writes the private data.
    pub fn to_bytes(self) -> [u8; 8] {
        ((u64::from(self.qpn) << 32) | u64::from(self.receive_size)).to_be_bytes()
    }
}
