// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The checksums that end a packet. All go on the wire low byte first.

use crc::{Algorithm, Crc, Table, CRC_32_ISO_HDLC};

use super::codec::{BTH_SIZE, LRH_SIZE};
use super::GRH_SIZE;

static INVARIANT: Crc<u32, Table<16>> = Crc::<u32, Table<16>>::new(&CRC_32_ISO_HDLC);
static VARIANT: Crc<u16, Table<16>> = Crc::<u16, Table<16>>::new(&Algorithm {
    width: 16,
    poly: 0x100b,
    init: 0xffff,
    refin: true,
    refout: true,
    xorout: 0xffff,
    check: 0x0a3d,
    residue: 0x556e,
});

/// The ICRC of a packet from its LRH to its padding, in which the fields that switches
/// and routers may change count as ones.
pub(super) fn icrc(bytes: &[u8], has_grh: bool) -> [u8; 4] {
    let bth = LRH_SIZE + if has_grh { GRH_SIZE } else { 0 };
    let (headers, rest) = bytes.split_at(bth + BTH_SIZE);
    let mut headers = headers.to_vec();
    if has_grh {
        // A router replaces the whole LRH, the traffic class, the flow label and the hop limit.
        headers[..LRH_SIZE].fill(0xff);
        headers[LRH_SIZE] |= 0x0f;
        headers[LRH_SIZE + 1..LRH_SIZE + 4].fill(0xff);
        headers[LRH_SIZE + 7] = 0xff;
    } else {
        // A switch replaces the VL.
        headers[0] |= 0xf0;
    }
    // Congestion marks.
    headers[bth + 4] = 0xff;

    let mut digest = INVARIANT.digest();
    digest.update(&headers);
    digest.update(rest);
    digest.finalize().to_le_bytes()
}

/// The VCRC, which lasts one hop, over everything before it.
pub(super) fn vcrc(bytes: &[u8]) -> [u8; 2] {
    VARIANT.checksum(bytes).to_le_bytes()
}

/// The ICRC of a RoCE packet from its IP header or GRH to its padding. It starts as if with an LRH
/// of ones. The BTH begins at `bth`.
pub(super) fn roce_icrc(bytes: &[u8], bth: usize, has_udp: bool) -> [u8; 4] {
    let (headers, rest) = bytes.split_at(bth + BTH_SIZE);
    let mut headers = headers.to_vec();
    if headers[0] >> 4 == 4 {
        // The type of service, the time to live and the checksum.
        for at in [1, 8, 10, 11] {
            headers[at] = 0xff;
        }
    } else {
        headers[0] |= 0x0f;
        headers[1..4].fill(0xff);
        headers[7] = 0xff;
    }
    if has_udp {
        headers[bth - 2..bth].fill(0xff);
    }
    headers[bth + 4] = 0xff;
    let mut digest = INVARIANT.digest();
    for part in [&[0xff; LRH_SIZE], &headers[..], rest] {
        digest.update(part);
    }
    digest.finalize().to_le_bytes()
}

/// The FCS of an Ethernet frame.
pub(crate) fn fcs(frame: &[u8]) -> [u8; 4] {
    INVARIANT.checksum(frame).to_le_bytes()
}
