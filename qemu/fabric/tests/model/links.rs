// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the two ends of a cable agree on, and what it takes to cross it.

use ib_fabric::link::{Rate, Speed};
use ib_fabric::topology::Topology;
use ib_fabric::*;

use crate::sm::*;

const QP: u32 = 7;
/// The headers and checksums of a datagram.
const OVERHEAD: u64 = 34;

fn rate(subnet: &Subnet, index: usize) -> String {
    subnet.fabric.port(subnet.adapters[index]).rate.to_string()
}

#[test]
fn port_info_shows_every_width_and_speed() {
    // The active width, the plain and the extended speed, and the vendor's FDR10.
    for (link, expected) in [
        ("1xSDR", [1, 1, 0, 0]),
        ("4xDDR", [2, 2, 0, 0]),
        ("8xQDR", [4, 4, 0, 0]),
        ("4xFDR10", [2, 4, 0, 1]),
        ("12xFDR", [8, 4, 1, 0]),
        ("4xEDR", [2, 4, 2, 0]),
        ("2xHDR", [16, 4, 4, 0]),
        ("4xNDR", [2, 4, 8, 0]),
    ] {
        let mut subnet = Subnet::generated(&format!("mesh:2,trunk={link}"), 2);
        let info = subnet.directed(&[1], GET, PORT_INFO, 2, &[]).unwrap();
        let vendor = subnet.directed(&[1], GET, 0xff90, 2, &[]).unwrap();
        let shown = [info[31], info[35] >> 4, info[62] >> 4, vendor[15]];
        assert_eq!(shown, expected, "{link}");
    }
}

#[test]
fn each_card_on_one_switch_runs_at_its_own_speed() {
    let cards = [Speed::Edr, Speed::Hdr, Speed::Ndr].map(|speed| (config(0), Rate::x4(speed)));
    let (fabric, adapters) = Topology::star(3).unwrap().install(&cards).unwrap();
    let subnet = Subnet::new(fabric, adapters);
    assert_eq!(
        [0, 1, 2].map(|at| rate(&subnet, at)),
        ["4xEDR", "4xHDR", "4xNDR"]
    );
    let masks = subnet
        .adapters
        .iter()
        .map(|&at| subnet.fabric.port(at).capability_mask2());
    assert_eq!(masks.collect::<Vec<_>>(), [0x002, 0x032, 0x432]);
}

#[test]
fn what_is_enabled_counts_from_the_next_training() {
    let mut subnet = Subnet::star(2);
    subnet.change_port(&[1], 2, |info| (info[29], info[63]) = (1, 1));
    assert_eq!(rate(&subnet, 1), "4xEDR");
    subnet.change_port(&[1], 2, |info| info[33] = 2 << 4);
    assert_eq!(rate(&subnet, 1), "1xFDR");
    assert_eq!(subnet.events(1), [PortEvent::Down, PortEvent::Initialized]);
}

#[test]
fn ends_without_a_common_width_stay_down() {
    let mut subnet = Subnet::star(2);
    subnet.change_port(&[1, 2], 1, |info| info[29] = 1);
    subnet.change_port(&[1], 2, |info| (info[29], info[33]) = (2, 2 << 4));
    assert_eq!(subnet.events(1), [PortEvent::Down]);
    subnet.traps();
    subnet.change_port(&[1], 2, |info| (info[29], info[33]) = (0xff, 2 << 4));
    assert_eq!(subnet.events(1), [PortEvent::Initialized]);
}

#[test]
fn a_stream_runs_at_the_rate_of_its_slowest_link() {
    const COUNT: u64 = 1000;
    for (mut subnet, megabits) in [
        (Subnet::star(2), 100_000),
        (Subnet::generated("mesh:3,trunk=1xDDR", 2), 5000),
        (
            Subnet::generated("mesh:3,link=1xQDR,trunk=12xNDR", 2),
            10_000,
        ),
    ] {
        subnet.fabric.advance();
        let start = subnet.fabric.clock();
        for _ in 0..COUNT {
            let packet = datagram(SM_LID, subnet.lid(1), QP, &[0; 2048]);
            subnet.fabric.submit(subnet.adapters[0], packet);
        }
        while subnet.fabric.advance() {}
        let ideal = COUNT * (2048 + OVERHEAD) * 8_000_000 / megabits;
        let taken = subnet.fabric.clock() - start;
        assert!((ideal..ideal + ideal / 200).contains(&taken), "{taken}");
        assert_eq!(subnet.received(1).len() as u64, COUNT);
    }
}

#[test]
fn a_narrow_mtu_in_the_middle_discards_what_is_larger() {
    let mut subnet = Subnet::generated("mesh:2,trunk-mtu=512", 2);
    assert_eq!(
        subnet.directed(&[1], GET, PORT_INFO, 2, &[]).unwrap()[41],
        2
    );
    let lid = subnet.lid(1);
    assert_eq!(subnet.send(0, lid, QP, &[0; 512]), Delivery::Delivered);
    assert_eq!(subnet.send(0, lid, QP, &[0; 513]), Delivery::Lost);
    assert_eq!(subnet.counters(2, 2)[14..16], [0, 1]);
}

#[test]
fn a_cable_between_switches_is_routed_around_after_a_sweep() {
    let mut subnet = Subnet::generated("fat-tree:2x4", 2);
    let [from, to] = subnet.adapters[..] else {
        unreachable!()
    };
    let (first, arrives) = subnet.fabric.route(from, to);
    assert!(arrives && first.len() == 4);

    subnet.fabric.set_plugged(first[2], false).unwrap();
    assert_eq!(subnet.traps()[0].0, 128);
    assert_eq!(subnet.fabric.cut_ports().len(), 2);
    assert_eq!(subnet.fabric.route(from, to), (first[..2].to_vec(), false));
    assert_eq!(subnet.send(0, subnet.lid(1), QP, b"x"), Delivery::Lost);

    subnet.sweep();
    assert_eq!(subnet.send(0, subnet.lid(1), QP, b"x"), Delivery::Delivered);
    assert!(!subnet.fabric.route(from, to).0.contains(&first[2]));
}

#[test]
fn a_port_owns_all_lids_of_its_lmc() {
    let mut subnet = Subnet::star(2);
    subnet.change_port(&[1, 2], 1, |info| (info[17], info[34]) = (8, 2));
    subnet.directed(
        &[1],
        SET,
        0x19,
        0,
        &[[0xff, 1, 0, 0], [2; 4], [2; 4], [2; 4]].concat(),
    );
    let arrives = |lid| subnet.send(0, lid, QP, b"x") == Delivery::Delivered;
    assert_eq!([7, 8, 11, 12].map(arrives), [false, true, true, false]);
}
