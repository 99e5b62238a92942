// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a subnet with virtual functions needs of its subnet manager, and Debian's OpenSM lacks.

/// The GUID by which a VF addresses the SA, whichever port that runs on.
const SA_WELL_KNOWN_GUID: u64 = 0x0200_0000_0000_0002;

pub fn is_sa_gid(gid: &[u8; 16]) -> bool {
    gid[8..] == SA_WELL_KNOWN_GUID.to_be_bytes()
}

/// If the MAD is the SA's answer with a path, gives that a hop limit, so that its user sends a GRH.
pub fn make_path_global(mad: &mut [u8]) {
    const SA_CLASS: u8 = 0x03;
    const GET_RESPONSE: u8 = 0x81;
    const PATH_RECORD: [u8; 2] = [0x00, 0x35];
    const HOP_LIMIT: usize = 56 + 47;
    if mad.len() > HOP_LIMIT
        && (mad[1], mad[3]) == (SA_CLASS, GET_RESPONSE)
        && mad[16..18] == PATH_RECORD
    {
        mad[HOP_LIMIT] = mad[HOP_LIMIT].max(2);
    }
}
