// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The Ethernet switch.

use ib_fabric::*;

use crate::sm::config;

const BROADCAST: u8 = 0xff;

fn lan() -> (Fabric, [NodeId; 3]) {
    let mut fabric = Fabric::new();
    let nodes = [1, 2, 3].map(|guid| fabric.add_adapter(config(guid)));
    for node in nodes {
        fabric.join_lan(node);
        fabric.set_lan_enabled(node, true);
        assert_eq!(fabric.next_arrival(node), Some(Arrival::Link(true)));
    }
    (fabric, nodes)
}

/// Which nodes get a frame from `sender`, whose MAC addresses repeat the bytes `from` and `to`.
fn receivers(
    (fabric, nodes): &mut (Fabric, [NodeId; 3]),
    sender: usize,
    from: u8,
    to: u8,
) -> Vec<usize> {
    let frame = [[to; 6], [from; 6]].concat();
    fabric.send_frame(nodes[sender], frame.clone());
    let arrival = Some(Arrival::Frame(frame));
    (0..3)
        .filter(|&node| fabric.next_arrival(nodes[node]) == arrival)
        .collect()
}

#[test]
fn it_floods_until_it_has_learnt_and_follows_an_address_that_moves() {
    let lan = &mut lan();
    assert_eq!(receivers(lan, 0, 2, 4), [1, 2]);
    assert_eq!(receivers(lan, 1, 4, 2), [0]);
    assert_eq!(receivers(lan, 0, 2, 4), [1]);
    assert_eq!(receivers(lan, 2, 4, BROADCAST), [0, 1]);
    assert_eq!(receivers(lan, 0, 2, 4), [2]);
}

#[test]
fn a_pulled_cable_carries_nothing_and_its_addresses_are_forgotten() {
    let lan = &mut lan();
    receivers(lan, 1, 4, BROADCAST);
    lan.0.set_lan_plugged(lan.1[1], false);
    assert_eq!(lan.0.next_arrival(lan.1[1]), Some(Arrival::Link(false)));
    assert_eq!(receivers(lan, 0, 2, 4), [2]);
    assert!(receivers(lan, 1, 4, BROADCAST).is_empty());
}
