// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Packets through cables and switches.

use ib_fabric::*;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::sm::*;

const QP: u32 = 7;

/// A tree of switches with some more cables across it, and adapters anywhere.
fn random_subnet(parents: &[Index], shortcuts: &[(Index, Index)], homes: &[Index]) -> Subnet {
    let mut fabric = Fabric::new();
    let switches: Vec<_> = (0..=parents.len())
        .map(|n| fabric.add_switch(Identity::switch_ib(100 + n as u64), 15))
        .collect();
    let mut used = vec![0; switches.len()];
    let mut free_port = |n: usize| {
        used[n] += 1;
        switches[n].port(used[n])
    };
    for (n, parent) in parents.iter().enumerate() {
        fabric
            .connect(free_port(n + 1), free_port(parent.index(n + 1)))
            .unwrap();
    }
    for (a, b) in shortcuts {
        fabric
            .connect(
                free_port(a.index(switches.len())),
                free_port(b.index(switches.len())),
            )
            .unwrap();
    }
    let adapters: Vec<_> = (1..=homes.len() as u64)
        .map(|guid| fabric.add_adapter(config(guid)))
        .collect();
    for (adapter, home) in adapters.iter().zip(homes) {
        fabric
            .connect(adapter.port(1), free_port(home.index(switches.len())))
            .unwrap();
    }
    Subnet::new(fabric, adapters)
}

proptest! {
    #![proptest_config(crate::seeded(64))]

    #[test]
    fn any_swept_subnet_delivers_each_packet_once(
        parents in prop::collection::vec(any::<Index>(), 0..6),
        shortcuts in prop::collection::vec(any::<(Index, Index)>(), 0..3),
        homes in prop::collection::vec(any::<Index>(), 2..6),
    ) {
        let mut subnet = random_subnet(&parents, &shortcuts, &homes);
        subnet.sweep();
        for from in 0..homes.len() {
            for to in 0..homes.len() {
                prop_assert_eq!(subnet.send(from, subnet.lid(to), QP, b"one"), Delivery::Delivered);
                prop_assert_eq!(subnet.received(to), [datagram(subnet.lid(from), subnet.lid(to), QP, b"one")]);
            }
            subnet.send(from, GROUP, MULTICAST_QP, b"all");
            for to in 0..homes.len() {
                prop_assert_eq!(subnet.received(to).len(), usize::from(to != from));
            }
        }
        prop_assert_eq!(subnet.fabric.losses(), 0);
    }
}

#[test]
fn two_adapters_work_back_to_back() {
    let mut fabric = Fabric::new();
    let adapters = vec![fabric.add_adapter(config(1)), fabric.add_adapter(config(2))];
    fabric
        .connect(adapters[0].port(1), adapters[1].port(1))
        .unwrap();
    let mut subnet = Subnet::new(fabric, adapters);
    subnet.sweep();
    assert_eq!(subnet.send(0, subnet.lid(1), QP, b"x"), Delivery::Delivered);
    assert_eq!(subnet.send(0, 40, QP, b"x"), Delivery::Lost);
    assert_eq!(subnet.received(1).len(), 1);
}

#[test]
fn a_port_takes_one_cable() {
    let mut subnet = Subnet::star(1);
    let (taken, spare) = (subnet.adapters[0], subnet.fabric.add_adapter(config(9)));
    let mut connect = |end| subnet.fabric.connect(spare.port(1), end);
    assert_eq!(
        connect(taken.port(1)),
        Err(CableError::InUse(taken.port(1)))
    );
    assert_eq!(
        connect(taken.port(2)),
        Err(CableError::NoSuchPort(taken.port(2)))
    );
}

#[test]
fn a_pulled_cable_raises_trap_128_and_needs_a_sweep() {
    let mut subnet = Subnet::star(2);
    let (port, lid) = (subnet.adapters[1].port(1), subnet.lid(1));
    for (plugged, event) in [(false, PortEvent::Down), (true, PortEvent::Initialized)] {
        subnet.fabric.set_plugged(port, plugged).unwrap();
        assert_eq!(subnet.events(1), [event]);
        let [trap] = &subnet.received(0)[..] else {
            panic!("not one trap")
        };
        assert_eq!(
            (trap.payload[3], trap.payload[69], trap.lrh.vl),
            (5, 128, VL15)
        );
        assert_eq!(
            subnet.directed(&[1], GET, SWITCH_INFO, 0, &[]).unwrap()[11] & 4,
            4
        );
        assert_eq!(subnet.send(0, lid, QP, b"x"), Delivery::Lost);
    }
    assert_eq!(subnet.fabric.losses(), 2);
    subnet.sweep();
    assert_eq!(subnet.events(1), [PortEvent::Active]);
    assert_eq!(subnet.send(0, lid, QP, b"x"), Delivery::Delivered);
}

#[test]
fn a_link_that_comes_during_the_first_sweep_is_not_forgotten() {
    let mut subnet = Subnet::on(topology::Topology::star(2).unwrap(), vec![config(0); 2]);
    let port = subnet.adapters[1].port(1);
    let mut clearing = [0; 12];
    clearing[11] = 4;
    let flag = |subnet: &mut Subnet, method| {
        subnet
            .directed(&[1], method, SWITCH_INFO, 0, &clearing)
            .unwrap()[11]
            & 4
    };
    subnet.fabric.set_plugged(port, false).unwrap();
    assert_eq!(flag(&mut subnet, GET), 4);
    subnet.fabric.set_plugged(port, true).unwrap();
    assert_eq!([SET, GET, SET].map(|it| flag(&mut subnet, it)), [4, 4, 0]);
}

#[test]
fn power_off_forgets_the_address() {
    let mut subnet = Subnet::star(2);
    subnet.send(0, subnet.lid(1), QP, b"x");
    subnet.fabric.set_powered(subnet.adapters[1], false);
    assert_eq!(subnet.lid(1), 0);
    assert!(!subnet.fabric.has_pending(subnet.adapters[1]));
    assert_eq!(subnet.send(1, 0, QP, b"x"), Delivery::Lost);
}

#[test]
fn a_packet_above_the_mtu_is_discarded() {
    let mut subnet = Subnet::star(2);
    let mut info = [0; 64];
    info[36] = 3 << 4;
    subnet.directed(&[1], SET, PORT_INFO, 2, &info).unwrap();
    assert_eq!(
        subnet.send(0, subnet.lid(1), QP, &[0; 1024]),
        Delivery::Delivered
    );
    assert_eq!(
        subnet.send(0, subnet.lid(1), QP, &[0; 1025]),
        Delivery::Lost
    );
}

#[test]
fn the_last_switch_chooses_the_vl() {
    let mut subnet = Subnet::star(2);
    subnet
        .directed(&[1], SET, 0x17, 0x0102, &[0x02, 0xf0])
        .unwrap();
    for (sl, vls) in [(0, vec![0]), (1, vec![2]), (2, vec![])] {
        let mut packet = datagram(SM_LID, subnet.lid(1), QP, b"x");
        packet.lrh.sl = sl;
        subnet.fabric.send(subnet.adapters[0], packet);
        assert_eq!(
            subnet
                .received(1)
                .iter()
                .map(|packet| packet.lrh.vl)
                .collect::<Vec<_>>(),
            vls
        );
    }
}

#[test]
fn a_directed_route_may_start_at_a_lid() {
    const SWITCH_LID: Lid = 2;
    let mut subnet = Subnet::star(2);
    let mut request = mad(0x81, GET, NODE_INFO, 0, &[]);
    request[7] = 1;
    request[32..36].copy_from_slice(&[0, SM_LID as u8, 0xff, 0xff]);
    request[129] = 2;
    let reply = subnet.ask(SWITCH_LID, 0, &request).unwrap();
    assert_eq!(
        (reply[6], &reply[76..84]),
        (0, &0x0002_c903_0000_0020u64.to_be_bytes()[..])
    );
}

#[test]
fn a_bad_cable_accounts_for_every_packet() {
    let mut subnet = Subnet::star(2);
    let adapter = subnet.adapters[1];
    let noise = Noise {
        drop_percent: 10,
        corrupt_percent: 20,
    };
    subnet.fabric.set_noise(adapter.port(1), noise).unwrap();
    for _ in 0..1000 {
        subnet.send(0, subnet.lid(1), QP, b"whole");
    }
    let arrived = subnet.received(1);
    assert!(arrived.iter().all(|packet| packet.payload == b"whole"));
    let Counters {
        cable_drops,
        cable_crc_errors,
        receive_errors,
        ..
    } = subnet.fabric.port(adapter).counters;
    assert!((70..130).contains(&cable_drops) && (140..220).contains(&cable_crc_errors));
    assert_eq!(receive_errors, cable_crc_errors);
    assert_eq!(subnet.fabric.losses(), cable_drops + cable_crc_errors);
    assert_eq!(subnet.fabric.losses() + arrived.len() as u64, 1000);
}
