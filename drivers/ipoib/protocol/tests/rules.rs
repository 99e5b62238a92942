// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The formats against the RFCs' layouts, and the rules against their promises.

use ipoib_protocol::{
    carrier::{Capacity, NoCarrier},
    cm::CmPrivateData,
    mode::Mode,
    mtu::MtuPolicy,
    qpn,
    retry::{Clock, LastUse, Retry},
    text,
    window::Window,
    wire::{self, BroadcastDomain, Destination, HardHeader, HwAddr},
};
use proptest::{prelude::*, test_runner::RngSeed};

const PEER: [u8; 20] = [
    0x80, 0, 0x01, 0x48, 0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0, 2, 0xc9, 3, 0, 0, 0, 7,
];

fn at(now: u64) -> Clock {
    Clock::new(now, u64::MAX)
}

#[test]
fn an_address_holds_flags_qp_and_gid() {
    let address = HwAddr::parse(&PEER);
    assert!(address.accepts_rc);
    assert_eq!(address.destination.qpn, 0x148);
    assert_eq!(address.destination.gid, PEER[4..]);
    assert_eq!(address.destination.service_id(), 0x1000_0000_0000_0148);
}

#[test]
fn an_address_ends_in_a_guid_that_is_not_zero() {
    assert_eq!(HwAddr::guid(&PEER), Some([0, 2, 0xc9, 3, 0, 0, 0, 7]));
    let mut without = PEER;
    without[12..].fill(0);
    assert_eq!(HwAddr::guid(&without), None);
}

#[test]
fn the_broadcast_group_names_the_partition_as_a_full_member() {
    let destination = BroadcastDomain {
        pkey: 0x0123,
        scope: BroadcastDomain::LINK_LOCAL,
    }
    .broadcast();
    assert_eq!(
        HwAddr {
            destination,
            accepts_rc: false
        }
        .to_bytes(),
        [
            0, 0xff, 0xff, 0xff, 0xff, 0x12, 0x40, 0x1b, 0x81, 0x23, 0, 0, 0, 0, 0, 0, 0xff, 0xff,
            0xff, 0xff
        ]
    );
    assert!(destination.is_ip_multicast());
}

#[test]
fn groups_for_ip_take_the_scope_of_the_broadcast_address() {
    let address = |gid: u128| {
        let destination = Destination {
            gid: gid.to_be_bytes(),
            qpn: 0xff_ffff,
        };
        HwAddr {
            destination,
            accepts_rc: false,
        }
        .to_bytes()
    };
    let scopes = [0xff15_401b, 0xff10_401b, 0xfe85_0000]
        .map(|top| BroadcastDomain::scope_of(&address(top << 96)));
    assert_eq!(scopes, [5, 2, 2]);
    let group = |gid: u128| {
        u128::from_be_bytes(
            BroadcastDomain {
                pkey: 0x8001,
                scope: 5,
            }
            .mgid(gid.to_be_bytes())
            .gid,
        )
    };
    assert_eq!(
        group((0xff12_601b_ffff << 80) | 1),
        (0xff15_601b_8001 << 80) | 1
    );
    assert_eq!(
        group((0xff12_a01b_ffff << 80) | 1),
        (0xff12_a01b_8001 << 80) | 1
    );
}

#[test]
fn neighbour_discovery_names_its_sender() {
    let sender = |next: u8, kind: u8, option: u8| {
        let ip = [
            &[0x86, 0xdd, 0, 0, 0x60, 0, 0, 0, 0, 48, next, 255][..],
            &[0; 32],
        ]
        .concat();
        let packet = [&ip[..], &[kind], &[0; 23], &[option, 3, 0, 0], &PEER].concat();
        assert_eq!(wire::ndisc_sender(&packet[..packet.len() - 1]), None);
        wire::ndisc_sender(&packet)
    };
    let peer = Some(HwAddr::parse(&PEER).destination);
    assert_eq!([sender(58, 135, 1), sender(58, 136, 2)], [peer; 2]);
    assert_eq!(
        [sender(17, 135, 1), sender(58, 137, 2), sender(58, 135, 14)],
        [None; 3]
    );
}

#[test]
fn only_known_types_are_sent_and_arp_keeps_to_the_own_qp() {
    let parse = |protocol| HardHeader::parse(&HardHeader::build(&PEER, protocol));
    assert!(!parse(wire::IPV4).unwrap().needs_own_qp());
    assert!(parse(wire::ARP).unwrap().needs_own_qp());
    assert_eq!(parse(0x1234), None);
    assert_eq!(
        HardHeader::parse(&HardHeader::build(&PEER, wire::IPV4)[..23]),
        None
    );
}

#[test]
fn arp_names_its_sender() {
    let packet = [&[8, 6, 0, 0, 0, 32, 8, 0, 20, 4, 0, 1][..], &PEER].concat();
    assert_eq!(
        wire::arp_sender(&packet),
        Some(HwAddr::parse(&PEER).destination)
    );
    assert_eq!(wire::arp_sender(&packet[..31]), None);
}

#[test]
fn cm_private_data_must_leave_room_for_a_packet() {
    let private_data = CmPrivateData {
        qpn: 0x148,
        receive_size: 65524,
    };
    assert_eq!(private_data.to_bytes(), [0, 0, 1, 0x48, 0, 0, 0xff, 0xf4]);
    assert_eq!(
        CmPrivateData::parse(&private_data.to_bytes()),
        Some(private_data)
    );
    assert_eq!(CmPrivateData::parse(&[0, 0, 1, 0x48, 0, 0, 0, 71]), None);
}

#[test]
fn the_guids_of_a_subnet_make_short_chains() {
    for (seed, step) in [(7, 1), (4391, 16), (u64::MAX, 1 << 32)] {
        let mut chains = vec![0; 1 << 16];
        for node in 0..49_151_u128 {
            let gid = ((0xfe80 << 112) | (node * step)).to_be_bytes();
            chains[Destination { gid, qpn: 0 }.hash(seed) % (1 << 16)] += 1;
        }
        assert!(chains.iter().all(|&length| length <= 10));
    }
}

#[test]
fn numbers_are_read_as_in_c() {
    for (written, value) in [("0x8001", 0x8001), ("32769", 0x8001), ("010", 8), ("0", 0)] {
        assert_eq!(text::number(written), Some(value));
    }
    for wrong in ["", "0x", "-1", "+1", "0x+1", "08", "65536", "1 2", "é"] {
        assert_eq!(text::number(wrong), None, "{wrong}");
    }
    assert_eq!(
        [0, 0x8000, 1].map(text::full_pkey),
        [None, None, Some(0x8001)]
    );
}

#[test]
fn a_long_parent_name_is_cut() {
    let mut buffer = [0; 15];
    assert_eq!(text::child_name(b"ib0", 0x123, &mut buffer), b"ib0.0123");
    assert_eq!(
        text::child_name(b"ibp129s0f1np1", 0x80ab, &mut buffer),
        b"ibp129s0f1.80ab"
    );
}

#[test]
fn the_datagram_mtu_follows_the_group_unless_a_lower_one_was_chosen() {
    let mut policy = MtuPolicy::new(4092, 65520);
    policy.set_group(2044);
    assert_eq!(policy.request(Mode::Datagram, 3000), Some(2044));
    policy.set_group(4092);
    assert_eq!(policy.preferred(Mode::Datagram), 3000);
    assert_eq!(policy.request(Mode::Datagram, 4093), None);
    assert_eq!(policy.request(Mode::Connected, 65521), None);
    assert_eq!(policy.request(Mode::Connected, 9000), Some(9000));
    assert_eq!(policy.request(Mode::Datagram, 4092), Some(4092));
    policy.set_group(2044);
    assert_eq!(policy.preferred(Mode::Datagram), 2044);
}

#[test]
fn a_refusal_names_what_the_port_lacks() {
    let capacity = |rate, mtu| Capacity {
        rate: Some(rate),
        mtu,
    };
    let explain = |group| NoCarrier::for_refusal(0x8001, capacity(56_000, 2048), group).to_string();
    assert_eq!(
        explain(Some(capacity(100_000, 2048))),
        "join refused: the group's rate is 100000 Mb/s, and the port's 56000"
    );
    assert_eq!(
        explain(Some(capacity(56_250, 4096))),
        "join refused: the group's MTU is 4096, and the port's 2048"
    );
    assert_eq!(
        explain(Some(capacity(10_000, 2048))),
        "join refused: see the subnet manager's log"
    );
    assert_eq!(
        explain(None),
        "join refused: partition 0x8001 has no broadcast group"
    );
}

#[test]
fn failures_back_off_to_a_limit_until_a_success() {
    let mut retry = Retry::default();
    let pauses = [(); 80].map(|()| {
        let mut clock = at(1000);
        retry.fail(&mut clock);
        clock.pause()
    });
    assert_eq!(pauses[..7], [250, 500, 1000, 2000, 4000, 8000, 8000]);
    assert_eq!(pauses[79], 8000);
    assert!(!retry.is_due(&mut at(8999)));
    assert!(retry.is_due(&mut at(9000)));
    retry.succeed();
    assert!(!retry.is_due(&mut at(u64::MAX)));
    assert_eq!(retry.fail(&mut at(1000)), 1250);
}

#[test]
fn use_puts_off_expiry() {
    let mut last_use = LastUse::now(&at(0));
    assert!(!last_use.expires(true, &at(90), 100));
    assert!(!last_use.expires(false, &at(189), 100));
    assert!(last_use.expires(false, &at(190), 100));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4391), ..ProptestConfig::default() })]

    #[test]
    fn addresses_survive_a_round_trip(bytes: [u8; 20]) {
        let address = HwAddr::parse(&bytes);
        prop_assert_eq!(HwAddr::parse(&address.to_bytes()), address);
        prop_assert_eq!(&address.to_bytes()[1..], &bytes[1..]);
    }

    #[test]
    fn short_packets_yield_nothing(bytes in prop::collection::vec(any::<u8>(), 0..64)) {
        prop_assert_eq!(wire::protocol(&bytes).is_some(), bytes.len() >= 4);
        prop_assert_eq!(wire::grh_gids(&bytes).is_some(), bytes.len() >= 40);
        prop_assert!(wire::arp_sender(&bytes).is_none() || bytes.len() >= 32);
        prop_assert!(CmPrivateData::parse(&bytes).is_none() || bytes.len() >= 8);
    }

    #[test]
    fn a_request_is_never_sent_twice_and_never_oversleeps(steps in prop::collection::vec((0..3_u8, 0..10_000_u64), 0..50)) {
        let (mut retry, mut now) = (Retry::default(), 0);
        for (step, wait) in steps {
            now += wait;
            match step {
                0 => retry.start(),
                1 => retry.succeed(),
                _ => prop_assert!(retry.fail(&mut at(now)) > now),
            }
            let mut clock = at(now);
            prop_assert!(!retry.is_due(&mut clock));
            prop_assert_eq!(retry.due().is_some(), step == 2);
            if step == 2 {
                prop_assert!(clock.pause() <= 8_000);
                prop_assert!(retry.is_due(&mut at(now + clock.pause())));
            }
        }
    }
}

#[test]
fn an_old_qpn_is_sought_only_while_it_is_in_reach() {
    // Returns the QPN, and how many QPs were made.
    let seek = |wanted, step: i32| {
        let mut made = 0;
        let found = qpn::seek(wanted, || {
            made += 1;
            Ok::<_, ()>((1000u32.wrapping_add_signed(step * (made - 1)), ()))
        });
        (found.unwrap().0, made as u32)
    };
    let furthest = 1000 + 7 * (qpn::MAX_TRIES - 1);
    assert_eq!(seek(None, 7), (1000, 1));
    assert_eq!(seek(Some(1000), 7), (1000, 1));
    assert_eq!(seek(Some(993), 7), (1000, 1));
    assert_eq!(seek(Some(1021), 7), (1021, 4));
    assert_eq!(seek(Some(1020), 7), (1021, 4));
    assert_eq!(seek(Some(furthest), 7), (furthest, qpn::MAX_TRIES));
    assert_eq!(seek(Some(furthest + 7), 7), (1007, 2));
    assert_eq!(seek(Some(1021), 0), (1000, 2));
    assert_eq!(seek(Some(1021), -1), (999, 2));
}

#[test]
fn the_window_opens_for_a_prompt_sa_and_closes_for_a_slow_one() {
    let mut window = Window::new(64);
    assert_eq!(window.size(), 4);
    (0..100).for_each(|_| window.note(10));
    assert_eq!(window.size(), 64);
    window.note(300);
    assert_eq!(window.size(), 32);
    (0..100).for_each(|_| window.note(3000));
    assert_eq!(window.size(), 4);
}
