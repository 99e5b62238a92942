// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Partition filters, the M_Key's lease, and the traps that tell of violations.

use ib_fabric::*;

use crate::sm::*;

const SECOND: u64 = 1_000_000_000;
const SWITCH_LID: Lid = 2;
const INBOUND: u8 = 8;
const OUTBOUND: u8 = 4;

/// Three adapters. The switch's port 2 filters for the default partition, 1 as full and 2 as limited.
fn filtering(direction: u8) -> Subnet {
    let mut subnet = Subnet::star(3);
    subnet.directed(&[1], SET, 0x16, 2 << 16, &[0xff, 0xff, 0x80, 1, 0, 2]);
    let info = subnet.change_port(&[1], 2, |info| info[43] |= direction);
    assert_eq!(info[43] & 0xf, direction);
    subnet
}

fn passes(subnet: &mut Subnet, from: usize, to: usize, pkey: u16) -> bool {
    let mut packet = datagram(subnet.lid(from), subnet.lid(to), 7, b"x");
    packet.bth.pkey = pkey;
    subnet.send_packet(from, packet) == Delivery::Delivered
}

const PKEYS: [u16; 6] = [0x8001, 0x0001, 0x8002, 0x0002, 0x8003, 0];

#[test]
fn the_inbound_filter_stops_what_a_port_may_not_send() {
    let mut subnet = filtering(INBOUND);
    let passed = PKEYS.map(|pkey| passes(&mut subnet, 1, 2, pkey));
    assert_eq!(passed, [true, true, false, true, false, false]);
    assert!(passes(&mut subnet, 2, 1, 0x8003));

    let [(259, details)] = &subnet.traps()[..] else {
        panic!("not one trap 259")
    };
    assert_eq!(
        (&details[6..8], &details[48..51]),
        (&[0x80, 2][..], &[0, 2, 2][..])
    );
    assert_eq!(subnet.counters(SWITCH_LID, 2)[16..18], [0, 3]);
}

#[test]
fn the_outbound_filter_stops_what_a_port_may_not_receive() {
    let mut subnet = filtering(OUTBOUND);
    let passed = PKEYS.map(|pkey| passes(&mut subnet, 2, 1, pkey));
    assert_eq!(passed, [true, true, true, false, false, false]);
    subnet.traps();
    assert_eq!(subnet.counters(SWITCH_LID, 2)[16..18], [3, 0]);
}

#[test]
fn no_filter_stops_an_smp() {
    let mut subnet = filtering(INBOUND | OUTBOUND);
    subnet.directed(&[1], SET, 0x16, 2 << 16, &[]);
    assert!(subnet.directed(&[1, 2], GET, NODE_INFO, 0, &[]).is_some());
}

#[test]
fn a_port_tells_of_bad_keys_once_a_second() {
    let mut subnet = Subnet::star(2);
    let (adapter, mut packet) = (subnet.adapters[1], datagram(SM_LID, subnet.lid(1), 7, b""));
    (packet.bth.pkey, packet.deth.qkey) = (0x8005, 0x1234);
    subnet.fabric.reject_pkey(adapter, &packet);
    subnet.fabric.reject_qkey(adapter, &packet);
    subnet.fabric.set_host_time(SECOND);
    subnet.fabric.reject_qkey(adapter, &packet);

    let traps = subnet.traps();
    let keys: Vec<_> = traps
        .iter()
        .map(|(trap, details)| (*trap, &details[8..10]))
        .collect();
    assert_eq!(keys, [(257, &[0x80, 5][..]), (258, &[0x12, 0x34][..])]);
    let port = subnet.fabric.port(adapter);
    assert_eq!((port.pkey_violations, port.qkey_violations), (1, 2));
}

#[test]
fn the_m_key_is_given_away_when_its_lease_ends() {
    let mut subnet = Subnet::star(2);
    subnet.change_port(&[1, 2], 1, |info| {
        (info[7], info[27], info[34]) = (42, 10, 3 << 6)
    });
    let mut key_shown = |seconds: u64, offered: u8| {
        let mut request = mad(1, GET, PORT_INFO, 1, &[]);
        request[31] = offered;
        subnet.fabric.set_host_time(seconds * SECOND);
        let options = LocalMad { check_m_key: true };
        let reply = subnet
            .fabric
            .local_mad(subnet.adapters[1], &request, options);
        reply.map(|reply| reply[64 + 7])
    };
    assert_eq!(key_shown(0, 0), None);
    assert_eq!(key_shown(9, 42), Some(42), "the owner is there");
    assert_eq!(key_shown(11, 0), None);
    assert_eq!(key_shown(20, 0), None);
    assert_eq!(key_shown(21, 0), Some(42));
}
