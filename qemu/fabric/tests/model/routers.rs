// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Two subnets and a router.

use ib_fabric::topology::Topology;
use ib_fabric::*;

use crate::sm::*;

const PREFIXES: [u64; 2] = [0xfec0 << 48 | 1, 0xfec0 << 48 | 2];

/// One card in each subnet, which is also its SM.
fn two_subnets(spec: Option<&str>) -> Subnet {
    let given = spec.map(|spec| Topology::load(spec).unwrap());
    let mut both = Subnet::on(
        Topology::arrange(given, 2, 2, &[]).unwrap(),
        vec![config(0); 2],
    );
    for prefix in PREFIXES {
        both.sweep_with_prefix(prefix);
        both.adapters.swap(0, 1);
    }
    both
}

fn router_port(both: &Subnet, number: u64) -> &Port {
    let node = both.fabric.find(0x0002_c903_00fe_0000 + number).unwrap();
    both.fabric.port(node)
}

fn crossing(both: &Subnet) -> Packet {
    let gid = |index: usize| both.fabric.port(both.adapters[index]).gid(0).unwrap();
    Packet {
        grh: Some(Grh {
            hop_limit: 2,
            sgid: gid(0),
            dgid: gid(1),
            ..Grh::default()
        }),
        ..datagram(both.lid(0), router_port(both, 1).lid, 7, b"over")
    }
}

#[test]
fn a_packet_crosses_with_new_lids_and_one_hop_less() {
    for (spec, cables) in [(None, 4), (Some("fat-tree:2x4"), 8)] {
        let mut both = two_subnets(spec);
        both.received(1);
        let sent = crossing(&both);
        assert_eq!(both.send_packet(0, sent.clone()), Delivery::Delivered);
        let [got] = &both.received(1)[..] else {
            panic!("not one packet");
        };
        assert_eq!(
            (got.lrh.slid, got.lrh.dlid),
            (router_port(&both, 2).lid, both.lid(1))
        );
        assert_eq!(
            got.grh,
            sent.grh.map(|grh| Grh {
                hop_limit: 1,
                ..grh
            })
        );
        assert_eq!(got.payload, sent.payload);
        let (exits, arrives) = both.fabric.route(both.adapters[0], both.adapters[1]);
        assert_eq!((exits.len(), arrives), (cables, true));
    }
}

#[test]
fn a_manager_finds_a_router_and_nothing_beyond_it() {
    let mut both = two_subnets(None);
    let info = both.directed(&[1, 2], GET, NODE_INFO, 0, &[]).unwrap();
    assert_eq!((info[2], info[3], info[36]), (3, 2, 1));
    assert_eq!(both.directed(&[1, 2, 2], GET, NODE_INFO, 0, &[]), None);
}

#[test]
fn the_sender_learns_why_a_packet_did_not_cross() {
    type Change = fn(&mut Packet);
    let mut both = two_subnets(None);
    let cases: [(Change, &str); 6] = [
        (
            |packet| packet.grh.as_mut().unwrap().hop_limit = 1,
            "hop limit",
        ),
        (
            |packet| packet.grh.as_mut().unwrap().dgid[7] = 9,
            "no active port in the subnet",
        ),
        (
            |packet| packet.grh.as_mut().unwrap().dgid[9] = 9,
            "no port beyond the router",
        ),
        (|packet| packet.bth.pkey = 0x8042, "P_Key"),
        (|packet| packet.grh = None, "has no host"),
        (|packet| packet.lrh.dlid = 50, "no route"),
    ];
    for (change, cause) in cases {
        let mut packet = crossing(&both);
        change(&mut packet);
        assert_eq!(both.send_packet(0, packet), Delivery::Lost);
        let loss = both.fabric.next_loss(both.adapters[0]).unwrap();
        assert!(loss.why.contains(cause) && loss.dest_qp == 7, "{loss:?}");
    }
}
