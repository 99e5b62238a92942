// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The subnet and performance management agents.

use ib_fabric::topology::Topology;
use ib_fabric::*;
use proptest::prelude::*;

use crate::sm::*;

/// The PortInfo of adapter 1, ready to be written back without a change.
fn port_info(subnet: &mut Subnet) -> Vec<u8> {
    let mut info = subnet.directed(&[1, 2], GET, PORT_INFO, 1, &[]).unwrap();
    info[32..34].fill(0);
    info
}

fn set(subnet: &mut Subnet, attribute: u16, modifier: u32, data: &[u8]) -> u16 {
    status(
        &subnet
            .ask(subnet.lid(1), 0, &mad(1, SET, attribute, modifier, data))
            .unwrap(),
    )
}

#[test]
fn changes_reach_the_host_as_events() {
    let mut subnet = Subnet::star(2);
    let mut info = port_info(&mut subnet);
    assert_eq!(set(&mut subnet, PORT_INFO, 1, &info), 0);
    assert_eq!(subnet.events(1), []);

    assert_eq!(set(&mut subnet, 0x16, 3, &[0x80, 0x05]), 0);
    assert_eq!(set(&mut subnet, 0x16, 4, &[]), BAD_VALUE);
    assert_eq!(set(&mut subnet, 0x14, 0, &[9; 16]), 0);
    (info[17], info[51]) = (50, 0x80);
    assert_eq!(set(&mut subnet, PORT_INFO, 1, &info), 0);

    use PortEvent::*;
    assert_eq!(
        subnet.events(1),
        [PkeysChanged, GuidsChanged, LidChanged, ClientReregister]
    );
    let port = subnet.fabric.port(subnet.adapters[1]);
    assert_eq!(
        (port.matching_pkey(0x0005), port.matching_pkey(0x8006)),
        (Some(96), None)
    );
    assert_eq!(
        port.guids[..2],
        [0x0002_c903_0000_0020, 0x0909_0909_0909_0909]
    );
    assert!(port.owns_gid(&port.gid(1).unwrap()) && !port.owns_gid(&port.gid(2).unwrap()));
}

#[test]
fn a_refused_port_info_changes_nothing() {
    let mut subnet = Subnet::star(2);
    let before = port_info(&mut subnet);
    for (offset, value) in [
        (16, 0xc0),
        (29, 8),
        (32, 3),
        (33, 0x50),
        (36, 0x60),
        (43, 0x50),
    ] {
        let mut info = before.clone();
        (info[17], info[offset]) = (50, value);
        assert_eq!(set(&mut subnet, PORT_INFO, 1, &info), BAD_VALUE);
        assert_eq!(port_info(&mut subnet), before);
    }
    assert_eq!(subnet.events(1), []);
}

#[test]
fn a_port_answers_before_it_goes_down() {
    let mut subnet = Subnet::star(2);
    let mut info = port_info(&mut subnet);
    info[33] = 3 << 4;
    assert_eq!(set(&mut subnet, PORT_INFO, 1, &info), 0);
    assert_eq!(subnet.events(1), [PortEvent::Down]);
    assert_eq!(
        subnet.fabric.port(subnet.adapters[1]).physical_state(),
        PhysicalState::Disabled
    );
}

#[test]
fn the_m_key_guards_a_port() {
    let mut subnet = Subnet::star(2);
    let mut info = port_info(&mut subnet);
    (info[7], info[34]) = (42, 2 << 6);
    assert_eq!(set(&mut subnet, PORT_INFO, 1, &info), 0);

    let mut request = mad(1, GET, PORT_INFO, 1, &[]);
    subnet.send(0, subnet.lid(1), 0, &request);
    let [(256, details)] = &subnet.traps()[..] else {
        panic!("not trap 256 alone")
    };
    assert_eq!(details[2..10], [0, SM_LID as u8, 0, 0, GET, 0, 0, 0x15]);
    for check_m_key in [false, true] {
        let reply = subnet
            .fabric
            .local_mad(subnet.adapters[1], &request, LocalMad { check_m_key });
        assert_eq!(reply.is_none(), check_m_key);
    }
    request[31] = 42;
    assert_eq!(
        subnet.ask(subnet.lid(1), 0, &request).unwrap()[64 + 45],
        2,
        "violations"
    );
}

#[test]
fn a_new_capability_mask_raises_trap_144() {
    let mut subnet = Subnet::star(2);
    let expected = subnet.fabric.port(subnet.adapters[1]).capability_mask | capability::IS_SM;
    for _ in 0..2 {
        subnet
            .fabric
            .set_capability_mask(subnet.adapters[1], capability::IS_SM);
    }
    let [trap] = &subnet.received(0)[..] else {
        panic!("not one trap")
    };
    assert_eq!(
        (trap.payload[69], &trap.payload[80..84]),
        (144, &expected.to_be_bytes()[..])
    );
}

#[test]
fn the_host_gets_what_the_adapter_does_not_answer() {
    for (agents, replies, passed_on) in [
        (Agents::Firmware, 1, 1),
        (Agents::Host, 0, 2),
        (Agents::Light, 1, 0),
    ] {
        let other = AdapterConfig {
            agents,
            ..config(2)
        };
        let mut subnet = Subnet::on(Topology::star(2).unwrap(), [config(1), other]);
        let answered =
            [NODE_INFO, 0x20].map(|attribute| subnet.directed(&[1, 2], GET, attribute, 0, &[]));
        assert_eq!(
            (answered.iter().flatten().count(), subnet.received(1).len()),
            (replies, passed_on)
        );
    }
}

#[test]
fn counters_count_words_and_reset_one_by_one() {
    let mut subnet = Subnet::star(2);
    let extended = |subnet: &mut Subnet, method, select| {
        let request = mad(4, method, 0x1d, 0, &[0, 1, 0, select]);
        let reply = subnet
            .fabric
            .local_mad(subnet.adapters[1], &request, LocalMad::default())
            .unwrap();
        [80, 96].map(|offset| u64::from_be_bytes(reply[offset..][..8].try_into().unwrap()))
    };
    assert_eq!(extended(&mut subnet, SET, 0xff), [0, 0]);
    subnet.send(0, subnet.lid(1), 7, &[0; 97]);
    assert_eq!(
        extended(&mut subnet, GET, 0xff),
        [(8 + 12 + 8 + 100 + 4) / 4, 1]
    );
    assert_eq!(extended(&mut subnet, SET, 2), [0, 1]);

    let reply = subnet
        .ask(subnet.lid(1), 1, &mad(4, GET, 0x12, 0, &[0, 1]))
        .unwrap();
    let packets = subnet
        .fabric
        .port(subnet.adapters[1])
        .counters
        .received
        .packets();
    assert_eq!(reply[100..104], (packets as u32).to_be_bytes());
}

fn any_request() -> impl Strategy<Value = Mad> {
    let attributes = prop::sample::select(vec![
        1, 0x10, 0x11, 0x12, 0x14, 0x15, 0x16, 0x17, 0x18, 0x19, 0x1b, 0x1d, 0x33, 0xff90,
    ]);
    let small = || prop_oneof![4 => 0..4u8, 1 => any::<u8>()];
    let noise = prop::collection::vec(small(), MAD_SIZE);
    let modifier = prop_oneof![0..4u32, any::<[u8; 4]>().prop_map(u32::from_be_bytes)];
    (
        prop::sample::select(vec![1, 4, 0x81]),
        GET..=SET,
        attributes,
        modifier,
        noise,
    )
        .prop_map(|(class, method, attribute, modifier, noise)| {
            let mut request = mad(class, method, attribute, modifier, &noise[64..]);
            request[4..8].copy_from_slice(&noise[4..8]);
            request[32..36].fill(if noise[0] > 0 { 0xff } else { noise[1] });
            request
        })
}

proptest! {
    #![proptest_config(crate::seeded(200))]

    #[test]
    fn no_request_gets_two_replies_or_a_panic(requests in prop::collection::vec((any_request(), 0..5u16), 1..40)) {
        let mut subnet = Subnet::star(2);
        for (request, target) in requests {
            let dlid = target.checked_sub(1).unwrap_or(PERMISSIVE_LID);
            subnet.send(0, dlid, u32::from(request[1] == 4), &request);
            let replies = subnet.received(0).iter().filter(|packet| packet.payload[3] == 0x81).count();
            prop_assert!(replies <= 1);
        }
    }
}
