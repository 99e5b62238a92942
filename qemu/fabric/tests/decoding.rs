// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Packets of arbitrary bytes, with checksums that let them reach the rest of the decoder.
//!
//! `PROPTEST_CASES` makes the run longer.

use crc::{Algorithm, Crc, CRC_32_ISO_HDLC};
use ib_fabric::{DecodeError, Packet};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

const INVARIANT: Crc<u32> = Crc::<u32>::new(&CRC_32_ISO_HDLC);
const VARIANT: Crc<u16> = Crc::<u16>::new(&Algorithm {
    width: 16,
    poly: 0x100b,
    init: 0xffff,
    refin: true,
    refout: true,
    xorout: 0xffff,
    check: 0x0a3d,
    residue: 0x556e,
});

fn with_vcrc(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(VARIANT.checksum(&bytes).to_le_bytes());
    bytes
}

/// Gives `bytes` the right length, next headers and checksums. They hold at least an LRH.
fn sealed(mut bytes: Vec<u8>, has_grh: bool) -> Vec<u8> {
    let words = bytes.len() as u16 / 4 + 1;
    bytes[1] = bytes[1] & 0xf0 | if has_grh { 3 } else { 2 };
    bytes[4..6].copy_from_slice(&words.to_be_bytes());
    if let (true, Some([version, _, _, _, _, _, next])) = (has_grh, bytes.get_mut(8..15)) {
        (*version, *next) = (0x60 | *version & 0x0f, 0x1b);
    }
    let variant_bits = |index| match (has_grh, index) {
        (false, 0) => 0xf0,
        (true, 8) => 0x0f,
        (false, 12) | (true, 0..=11 | 15 | 52) => 0xff,
        _ => 0,
    };
    let invariant: Vec<u8> = (0..)
        .zip(&bytes)
        .map(|(index, byte)| byte | variant_bits(index))
        .collect();
    bytes.extend(INVARIANT.checksum(&invariant).to_le_bytes());
    with_vcrc(bytes)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(0x1b),
        failure_persistence: None,
        ..ProptestConfig::with_cases(1000)
    })]

    #[test]
    fn noise_is_no_packet(bytes in vec(any::<u8>(), 0..100)) {
        prop_assert!(Packet::decode(&bytes).is_err());
        prop_assert!(Packet::decode(&with_vcrc(bytes)).is_err());
    }

    #[test]
    fn a_sealed_packet_is_refused_for_its_headers_or_read_whole(
        words in vec(any::<[u8; 4]>(), 2..32), has_grh: bool,
    ) {
        let bytes = sealed(words.concat(), has_grh);
        match Packet::decode(&bytes) {
            Ok(packet) => {
                prop_assert_eq!(packet.encode().len(), bytes.len());
                prop_assert_eq!(Packet::decode(&packet.encode()), Ok(packet));
            }
            Err(error) => prop_assert!(matches!(error, DecodeError::Length | DecodeError::Reserved)),
        }
    }
}

#[test]
fn sealing_makes_a_packet() {
    for has_grh in [false, true] {
        let packet = Packet::decode(&sealed(vec![0; 80], has_grh)).unwrap();
        assert_eq!(packet.payload.len(), if has_grh { 20 } else { 60 });
    }
}
