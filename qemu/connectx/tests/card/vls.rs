// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! QPs on a link that has a rate: SLs, weights and static rates.

use connectx::ifc::*;
use connectx::Layout;
use connectx_model::Profile;
use ib_fabric::LocalMad;

use crate::rig::{running, Host, SECOND};
use crate::verbs::*;

const MIB: usize = 1 << 20;
const MESSAGES: usize = 8;

/// Puts SL N on VL N, and gives VLs 1 and 2 these weights.
fn set_weights(host: &Host, weights: [u8; 2]) {
    host.manage(0x17, |map| map[..2].copy_from_slice(&[0x01, 0x23]));
    let mut mad = [0; 256];
    mad[..4].copy_from_slice(&[1, 1, 1, 2]);
    (mad[17], mad[21]) = (0x18, 1);
    mad[64..68].copy_from_slice(&[1, weights[0], 2, weights[1]]);
    host.with_fabric(|card, fabric| fabric.local_mad(card.node(), &mad, LocalMad::default()));
}

/// A connection with an MTU of 4096, and the segments of a message of 1 MiB over it.
struct Stream {
    qp: Qp,
    segments: [Vec<u8>; 2],
}

impl Stream {
    fn new([a, b]: &mut [Host; 2], sl: u8, static_rate: u8) -> Self {
        let change = |context: Qpc| {
            let path = (context.get(Qpc::PRIMARY_ADDRESS_PATH))
                .with(AddressPath::SL, sl)
                .with(AddressPath::STAT_RATE, static_rate);
            context
                .with(Qpc::MTU, 5)
                .with(Qpc::PRIMARY_ADDRESS_PATH, path)
        };
        let (mut qp, mut far) = (Qp::new(a, RC, change), Qp::new(b, RC, change));
        qp.connect(a, far.number);
        far.connect(b, qp.number);
        let (there, here) = (b.reg_mr(MIB as u64, |mkc| mkc), a.alloc(MIB as u64));
        let segments = [
            raddr_seg(there.key, there.start),
            data_seg(MIB, a.lkey, here),
        ];
        Self { qp, segments }
    }

    fn start(&mut self, host: &Host, opcode: u8) {
        (0..MESSAGES).for_each(|_| self.qp.post(host, opcode, &self.segments));
    }
}

#[test]
fn two_qps_share_the_link_by_the_weights_of_their_vls() {
    // A packet takes 65 blocks.
    for (opcode, weights, expected) in [(RDMA_WRITE, [195, 65], 3.0), (RDMA_READ, [65, 130], 0.5)] {
        let mut hosts = running(Profile::cx4());
        hosts.iter().for_each(|host| set_weights(host, weights));
        let mut streams = [1, 2].map(|sl| Stream::new(&mut hosts, sl, 0));
        streams
            .iter_mut()
            .for_each(|stream| stream.start(&hosts[0], opcode));
        let vls = || hosts[usize::from(opcode == RDMA_READ)].stats().lane_bytes;
        while vls().iter().sum::<u64>() < (MESSAGES * MIB) as u64 {
            hosts[0].round(0);
        }
        let ratio = vls()[1] as f64 / vls()[2] as f64;
        assert!((ratio / expected - 1.0).abs() < 0.02, "{ratio}");
        for stream in &mut streams {
            assert_eq!(stream.qp.cq.outcomes(&hosts[0]), [OK; MESSAGES]);
        }
    }
}

#[test]
fn a_qp_keeps_to_its_static_rate_or_else_to_the_link() {
    for (code, gigabits) in [(7, 2.5), (8, 10.0), (1, 56.0), (0, 100.0), (6, 100.0)] {
        for opcode in [RDMA_WRITE, RDMA_READ] {
            let mut hosts = running(Profile::cx4());
            let mut stream = Stream::new(&mut hosts, 0, code);
            stream.start(&hosts[0], opcode);
            assert_eq!(stream.qp.cq.outcomes(&hosts[0]), [OK; MESSAGES]);
            let stats = hosts[usize::from(opcode == RDMA_READ)].stats();
            let rate = 8.0 * stats.lane_bytes[0] as f64 / stats.fabric_time_ns as f64;
            assert!(
                (0.98..=1.0).contains(&(rate / gigabits)),
                "{rate} for {gigabits}"
            );
        }
    }
}

#[test]
fn a_slow_host_causes_no_retry_while_packets_queue() {
    let mut random = fastrand::Rng::with_seed(1);
    for opcode in [RDMA_WRITE, RDMA_READ] {
        let mut hosts = running(Profile::cx4());
        hosts.iter().for_each(|host| set_weights(host, [255, 1]));
        let kinds = [(1, 0), (2, 0), (1, 7)];
        let mut streams = kinds.map(|(sl, rate)| Stream::new(&mut hosts, sl, rate));
        streams
            .iter_mut()
            .for_each(|stream| stream.start(&hosts[0], opcode));
        for _ in 0..400 {
            hosts[0].round(if random.u8(..8) == 0 { SECOND } else { 0 });
        }
        for stream in &mut streams {
            assert_eq!(stream.qp.cq.outcomes(&hosts[0]), [OK; MESSAGES]);
        }
        let sent = hosts[usize::from(opcode == RDMA_READ)].stats().tx_packets;
        assert_eq!(sent as usize, kinds.len() * MESSAGES * MIB / 4096);
    }
}
