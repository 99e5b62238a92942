// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Arbitration, credits and static rates, in the fabric's own time.

use ib_fabric::*;
use proptest::prelude::*;

use crate::sm::*;

const SL_TO_VL_TABLE: u16 = 0x17;
const ARBITRATION: u16 = 0x18;
const LOW: u32 = 1 << 16;
const HIGH: u32 = 3 << 16;
/// A datagram with this payload takes 16 blocks of 64 bytes.
const PAYLOAD: usize = 988;
const WIRE_BITS: u64 = 8 * (PAYLOAD as u64 + 34);

/// A QP that sends whenever the fabric has room for it.
#[derive(Clone, Copy)]
struct Stream {
    from: usize,
    to: usize,
    sl: u8,
    static_rate: Option<u32>,
}

fn stream(from: usize, to: usize, sl: u8) -> Stream {
    Stream {
        from,
        to,
        sl,
        static_rate: None,
    }
}

/// Puts SL N on VL N, at the cards and at the SM's switch.
fn map_sls_to_vls(subnet: &mut Subnet) {
    const ALL_PORTS: u32 = 3 << 16;
    let map = [0x01, 0x23];
    subnet
        .directed(&[1], SET, SL_TO_VL_TABLE, ALL_PORTS, &map)
        .unwrap();
    for &adapter in &subnet.adapters {
        let request = mad(1, SET, SL_TO_VL_TABLE, 0, &map);
        subnet
            .fabric
            .local_mad(adapter, &request, LocalMad::default());
    }
}

/// Runs until `total` packets have come. Returns each stream's count, and the time taken.
fn saturate(subnet: &mut Subnet, streams: &[Stream], total: u32) -> (Vec<u32>, Picoseconds) {
    let (mut sent, mut arrived) = (vec![0; streams.len()], vec![0; streams.len()]);
    subnet.fabric.advance();
    let start = subnet.fabric.clock();
    while arrived.iter().sum::<u32>() < total {
        for (index, stream) in streams.iter().enumerate() {
            let (adapter, src_qp) = (subnet.adapters[stream.from], 10 + index as u32);
            while subnet.fabric.has_room(adapter, Flow::Datagrams { src_qp }) {
                let lids = [stream.from, stream.to].map(|at| subnet.lid(at));
                let mut packet = datagram(lids[0], lids[1], src_qp, &[0; PAYLOAD]);
                (packet.lrh.sl, packet.bth.psn) = (stream.sl, sent[index]);
                packet.static_rate = stream.static_rate;
                subnet.fabric.submit(adapter, packet);
                sent[index] += 1;
            }
        }
        subnet.fabric.advance();
        for packet in (0..subnet.adapters.len()).flat_map(|at| subnet.received(at)) {
            let count = &mut arrived[packet.deth.src_qp as usize - 10];
            assert_eq!(packet.bth.psn, *count, "a stream stays in order");
            *count += 1;
        }
    }
    (arrived, subnet.fabric.clock() - start)
}

#[track_caller]
fn assert_near(value: f64, expected: f64) {
    assert!(
        (value / expected - 1.0).abs() < 0.02,
        "{value} is not {expected}"
    );
}

fn ratio(counts: &[u32]) -> f64 {
    f64::from(counts[0]) / f64::from(counts[1])
}

fn megabits(packets: u32, time: Picoseconds) -> f64 {
    (u64::from(packets) * WIRE_BITS) as f64 * 1e6 / time as f64
}

proptest! {
    #![proptest_config(crate::seeded(16))]

    #[test]
    fn two_saturated_vls_share_a_link_by_their_weights(a in 1..16u8, b in 1..16u8, at_switch: bool) {
        let mut subnet = Subnet::star(3);
        map_sls_to_vls(&mut subnet);
        let table = [1, 16 * a, 2, 16 * b];
        let streams = if at_switch {
            subnet.directed(&[1], SET, ARBITRATION, LOW | 3, &table).unwrap();
            [stream(0, 2, 1), stream(1, 2, 2)]
        } else {
            subnet.directed(&[], SET, ARBITRATION, LOW, &table).unwrap();
            [stream(0, 2, 1), stream(0, 1, 2)]
        };
        let (counts, time) = saturate(&mut subnet, &streams, 8000);
        assert_near(ratio(&counts), f64::from(a) / f64::from(b));
        assert_near(megabits(counts[0] + counts[1], time), 100_000.0);
    }
}

#[test]
fn the_high_priority_yields_at_its_limit() {
    // A limit counts 4096 bytes, which are four of these packets, and one more may begin.
    for (limit, expected) in [(0, Some(1.0)), (2, Some(9.0)), (255, None)] {
        let mut subnet = Subnet::star(2);
        map_sls_to_vls(&mut subnet);
        subnet
            .directed(&[], SET, ARBITRATION, HIGH, &[1, 1])
            .unwrap();
        subnet
            .directed(&[], SET, ARBITRATION, LOW, &[2, 255])
            .unwrap();
        subnet.change_port(&[], 1, |info| info[38] = limit);
        let (counts, _) = saturate(&mut subnet, &[stream(0, 1, 1), stream(0, 1, 2)], 4000);
        match expected {
            Some(expected) => assert_near(ratio(&counts), expected),
            None => assert_eq!(counts[1], 0),
        }
    }
}

#[test]
fn a_vl_without_credits_holds_up_only_itself() {
    // Card 1 lies behind a slow cable, and card 2 shares the SM's switch.
    for (sl, expected) in [(2, 96_000.0..98_000.0), (1, 2000.0..3000.0)] {
        let mut subnet = Subnet::generated("mesh:2,adapters=2,trunk=1xSDR", 3);
        map_sls_to_vls(&mut subnet);
        let streams = [stream(0, 1, 1), stream(0, 2, sl)];
        let (counts, time) = saturate(&mut subnet, &streams, 20_000);
        assert_near(megabits(counts[0], time), 2500.0);
        assert!(expected.contains(&megabits(counts[1], time)), "{counts:?}");
        let waited = subnet
            .fabric
            .port(subnet.adapters[0])
            .counters
            .transmit_wait;
        assert_eq!(4000 * waited > time / 2, sl == 1);
        assert_eq!(subnet.fabric.losses(), 0);
    }
}

#[test]
fn a_static_rate_is_honoured_and_leaves_the_rest_to_others() {
    for rate in [2500, 10_000, 40_000] {
        let mut subnet = Subnet::generated("mesh:2", 2);
        let paced = Stream {
            static_rate: Some(rate),
            ..stream(0, 1, 0)
        };
        let (counts, time) = saturate(&mut subnet, &[paced, stream(0, 1, 0)], 100_000);
        assert_near(megabits(counts[0], time), rate.into());
        assert_near(megabits(counts[1], time), (100_000 - rate).into());
    }
}

#[test]
fn an_smp_overtakes_a_full_queue() {
    let mut subnet = Subnet::generated("mesh:2,trunk=1xSDR", 2);
    saturate(&mut subnet, &[stream(0, 1, 0)], 100);
    let request = datagram(SM_LID, subnet.lid(1), 0, &mad(1, GET, NODE_INFO, 0, &[]));
    subnet.fabric.submit(subnet.adapters[0], request);
    assert!(subnet.fabric.is_carrying());
    assert_eq!(subnet.received(0)[0].lrh.vl, VL15);
}

#[test]
fn a_vl_without_weight_or_beyond_the_operational_ones_loses_its_packets() {
    let mut subnet = Subnet::star(2);
    map_sls_to_vls(&mut subnet);
    subnet
        .directed(&[1], SET, ARBITRATION, LOW | 2, &[0, 1, 1, 0, 2, 1])
        .unwrap();
    subnet.change_port(&[1], 2, |info| info[43] = 2 << 4);
    let outcomes = [0, 1, 2].map(|sl| {
        let mut packet = datagram(SM_LID, subnet.lid(1), 7, b"x");
        packet.lrh.sl = sl;
        subnet.send_packet(0, packet)
    });
    assert_eq!(
        outcomes,
        [Delivery::Delivered, Delivery::Lost, Delivery::Lost]
    );
    assert_eq!(subnet.counters(2, 2)[14..16], [0, 2]);
}

#[test]
fn a_credit_loop_ends_in_discards() {
    const EACH: usize = 300;
    let mut subnet = Subnet::generated("torus:5", 5);
    for from in 0..5 {
        for to in (0..5).flat_map(|to| [to; EACH]).filter(|&to| to != from) {
            let packet = datagram(subnet.lid(from), subnet.lid(to), 7, &[0; 4096]);
            let (route, _) = subnet
                .fabric
                .route(subnet.adapters[from], subnet.adapters[to]);
            // Two hops upwards round the ring.
            if route.len() == 4 && route[1].number == 2 {
                subnet.fabric.submit(subnet.adapters[from], packet);
            }
        }
    }
    while subnet.fabric.advance() {}
    let arrived: usize = (0..5).map(|at| subnet.received(at).len()).sum();
    assert!(subnet.fabric.losses() > 0);
    assert_eq!(arrived + subnet.fabric.losses() as usize, 5 * EACH);
    assert_eq!(subnet.send(0, subnet.lid(1), 7, b"x"), Delivery::Delivered);
}
