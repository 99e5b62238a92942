// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Whatever a peer sends or an operator writes is read without a panic, and as it was meant.
//!
//! `PROPTEST_CASES` makes the run longer.

use ipoib_protocol::{
    cm::CmPrivateData,
    mode::Mode,
    mtu, text,
    wire::{self, HardHeader, HwAddr, ENCAP_LEN, HW_ADDR_LEN},
};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

/// Made mostly of the bytes that the parsers look for.
fn bytes() -> impl Strategy<Value = Vec<u8>> {
    let telling = select(vec![0, 0x08, 0x06, 0x86, 0xdd, 20, 0x80, 0xff]);
    vec(prop_oneof![3 => telling, 1 => any::<u8>()], 0..64)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(4755),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_hard_header_is_read_as_it_was_built(to: [u8; HW_ADDR_LEN], rest in bytes()) {
        if let Some(header) = HardHeader::parse(&[&to[..], &rest].concat()) {
            prop_assert!(rest.len() >= ENCAP_LEN);
            prop_assert_eq!(&rest[..2], header.protocol.to_be_bytes());
            prop_assert_eq!(HardHeader::parse(&HardHeader::build(&to, header.protocol)), Some(header));
            prop_assert!(!(header.to.accepts_rc && header.to.destination.is_multicast()));
        }
    }

    #[test]
    fn only_arp_for_infiniband_has_a_sender(is_arp: bool, fits: bool, mut packet in bytes()) {
        if let [high, low, _, _, _, _, _, _, address_length, ..] = &mut packet[..] {
            if is_arp {
                [*high, *low] = wire::ARP.to_be_bytes();
            }
            if fits {
                *address_length = HW_ADDR_LEN as u8;
            }
        }
        let expected = packet
            .get(12..32)
            .filter(|_| packet[..2] == [8, 6] && packet[8] == 20)
            .map(|sender| HwAddr::parse(sender.try_into().unwrap()).destination);
        prop_assert_eq!(wire::arp_sender(&packet), expected);
    }

    #[test]
    fn cm_private_data_names_a_qp_and_a_usable_size(data in bytes()) {
        if let Some(private_data) = CmPrivateData::parse(&data) {
            prop_assert!(private_data.qpn < 1 << 24 && mtu::within(private_data.receive_size) >= mtu::MIN);
            prop_assert_eq!(&private_data.to_bytes()[1..], &data[1..8]);
        }
    }

    #[test]
    fn a_number_is_read_in_each_base(number in 0..0x12000u32) {
        for written in [format!("{number}"), format!("{number:#x}"), format!("0X{number:X}"), format!("0{number:o}")] {
            prop_assert_eq!(text::number(&written), number.try_into().ok());
        }
    }

    #[test]
    fn only_digits_make_a_number(written in vec(select("00xX19afg+- _é€\0".chars().collect::<Vec<_>>()), 0..6)) {
        let written: String = written.into_iter().collect();
        let digits = written.strip_prefix("0x").or(written.strip_prefix("0X")).unwrap_or(&written);
        prop_assert!(text::number(&written).is_none() || digits.bytes().all(|byte| byte.is_ascii_hexdigit()));
        prop_assert_eq!(Mode::from_name(&written), None);
    }

    #[test]
    fn a_child_name_fits_and_ends_in_its_key(parent in bytes(), pkey: u16) {
        let mut buffer = [0; 15];
        let name = text::child_name(&parent, pkey, &mut buffer);
        let stem = name.strip_suffix(format!(".{pkey:04x}").as_bytes());
        prop_assert!(stem.is_some_and(|stem| parent.starts_with(stem)));
    }
}
