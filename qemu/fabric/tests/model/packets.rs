// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The bytes of a packet.

use std::io;

use ib_fabric::*;
use proptest::prelude::*;

use crate::sm::*;

/// The worked example of the InfiniBand specification's section on CRCs.
#[test]
fn the_crcs_are_those_of_the_specification() {
    let packet = Packet {
        lrh: Lrh {
            vl: 7,
            sl: 1,
            dlid: 0x375c,
            slid: 0x17d2,
        },
        bth: Bth {
            opcode: Opcode::new(Transport::Rc, Operation::WriteOnly),
            pkey: 0x2487,
            dest_qp: 0x87_b1b3,
            psn: 0x0d_ec2a,
            ..Bth::default()
        },
        reth: Reth {
            address: 0x0171_0a1c_015d_4002,
            rkey: 0x38f2_7a05,
            length: 14,
        },
        payload: 0xbb88_4d85_fd5c_fba4_728b_c069_0ed4_u128.to_be_bytes()[2..].to_vec(),
        ..Packet::default()
    };
    assert_eq!(packet.encode()[52..], [0x96, 0x25, 0xb7, 0x5a, 0x45, 0xfa]);
}

prop_compose! {
    /// Any opcode with all headers filled in, after a trip through a port has cut it to size.
    fn any_packet()(
        opcode in any::<u8>().prop_filter_map("reserved", Opcode::from_byte),
        [a, b, c, d] in any::<[u32; 4]>(),
        [address, value, compare] in any::<[u64; 3]>(),
        [solicited, migrated, ack_request] in any::<[bool; 3]>(),
        gids in any::<Option<(Gid, Gid)>>(),
        payload in prop::collection::vec(any::<u8>(), 0..300),
    ) -> Packet {
        let syndromes = [AethSyndrome::Ack { credits: b as u8 }, AethSyndrome::ReceiverNotReady { timer: b as u8 }, AethSyndrome::Nak(Nak::RemoteAccess)];
        let packet = Packet {
            eth: None,
            lrh: Lrh { vl: 0, sl: a as u8, dlid: 0, slid: b as u16 },
            grh: gids.map(|(sgid, dgid)| Grh { traffic_class: c as u8, flow_label: d, hop_limit: a as u8, sgid, dgid }),
            bth: Bth { opcode, solicited, migrated, pkey: c as u16, dest_qp: d | 2, ack_request, psn: a },
            deth: Deth { qkey: b, src_qp: c },
            dceth: Dceth { access_key: value, dci: a, connection: b, first_psn: c },
            xrc_srq: b,
            reth: Reth { address, rkey: c, length: d },
            atomic: AtomicEth { address, rkey: d, swap_or_add: value, compare },
            aeth: Aeth { syndrome: syndromes[a as usize % 3], msn: c },
            atomic_original: value,
            immediate: a,
            invalidate_rkey: b,
            payload,
            static_rate: Some(a),
        };
        let mut fabric = Fabric::new();
        let adapter = fabric.add_adapter(config(1));
        fabric.set_powered(adapter, true);
        fabric.send(adapter, packet);
        fabric.receive(adapter).unwrap()
    }
}

prop_compose! {
    /// RoCEv1, or RoCEv2 over IPv4 or IPv6.
    fn any_roce_packet()(
        packet in any_packet(),
        [dmac, smac] in any::<[Mac; 2]>(),
        addresses in any::<[std::net::Ipv4Addr; 2]>(),
        tci: Option<u16>,
        udp_sport: u16,
        kind in 0..3,
    ) -> Packet {
        let [sgid, dgid] = addresses.map(|address| match kind {
            0 => address.to_ipv6_mapped().octets(),
            _ => address.to_ipv6_compatible().octets(),
        });
        let (version, udp_sport) = if kind < 2 { (RoceVersion::V2, udp_sport) } else { (RoceVersion::V1, 0) };
        Packet {
            eth: Some(EthHeader { dmac, smac, tci, version, udp_sport }),
            grh: Some(Grh { traffic_class: smac[0], flow_label: 0, hop_limit: smac[1], sgid, dgid }),
            lrh: Lrh::default(),
            static_rate: None,
            ..packet
        }
    }
}

proptest! {
    #![proptest_config(crate::seeded(1000))]

    #[test]
    fn a_frame_says_what_its_packet_did_whatever_pads_it(packet in any_roce_packet(), padding in 0..20usize) {
        let mut frame = packet.clone().into_frame().unwrap();
        frame.resize(frame.len() + padding, 0);
        prop_assert_eq!(Packet::from_frame(&frame), Some(Ok(packet)));
    }

    #[test]
    fn a_cut_or_changed_frame_is_not_accepted(packet in any_roce_packet(), place: prop::sample::Index) {
        let mut frame = packet.into_frame().unwrap();
        prop_assert!(!matches!(Packet::from_frame(&frame[..place.index(frame.len())]), Some(Ok(_))));
        *frame.iter_mut().nth_back(4).unwrap() ^= 1;
        prop_assert_eq!(Packet::from_frame(&frame), Some(Err(DecodeError::InvariantCrc)));
    }

    #[test]
    fn what_arrives_is_what_the_bytes_say(packet in any_packet()) {
        let bytes = packet.encode();
        prop_assert_eq!(bytes.len(), packet.words() * 4 + 2);
        prop_assert_eq!(Packet::decode(&bytes), Ok(packet));
    }

    #[test]
    fn damage_is_noticed(packet in any_packet(), place: prop::sample::Index, flip in 1..=u8::MAX) {
        let mut bytes = packet.encode();
        prop_assert!(Packet::decode(&bytes[..place.index(bytes.len())]).is_err());
        *place.get_mut(&mut bytes) ^= flip;
        prop_assert_eq!(Packet::decode(&bytes), Err(DecodeError::VariantCrc));
    }

    #[test]
    fn the_icrc_survives_a_change_of_vl(mut packet in any_packet()) {
        let icrc = |packet: &Packet| packet.encode()[packet.words() * 4 - 4..][..4].to_vec();
        let before = icrc(&packet);
        packet.lrh.vl ^= 5;
        prop_assert_eq!(&icrc(&packet), &before);
        packet.bth.psn ^= 1;
        prop_assert_ne!(icrc(&packet), before);
    }
}

#[test]
fn a_full_disk_ends_the_capture_and_not_the_traffic() {
    let mut subnet = Subnet::star(2);
    subnet
        .fabric
        .start_capture(Capture::new(io::Cursor::new([0; 100])).unwrap());
    assert_eq!(
        subnet.send(0, subnet.lid(1), 7, &[0; 100]),
        Delivery::Delivered
    );
    assert!(subnet.fabric.take_capture_error().is_some());
}
