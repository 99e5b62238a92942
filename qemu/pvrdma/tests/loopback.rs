// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Messages between the adapter's QPs.

use std::sync::{Arc, Mutex};

use pvrdma_backend::*;

const START: u64 = 0x1000;
const SIZE: usize = 4096;
const QKEY: u32 = 7;

#[derive(Clone)]
struct Bytes(Arc<Mutex<Vec<u8>>>);

impl Memory for Bytes {
    fn size(&self) -> usize {
        SIZE
    }

    fn read(&self, offset: usize, bytes: &mut [u8]) {
        bytes.copy_from_slice(&self.0.lock().unwrap()[offset..][..bytes.len()]);
    }

    fn write(&self, offset: usize, bytes: &[u8]) {
        self.0.lock().unwrap()[offset..][..bytes.len()].copy_from_slice(bytes);
    }
}

/// Two ready QPs on one CQ, and an MR whose bytes count up.
struct Rig {
    adapter: Adapter,
    bytes: Bytes,
    key: u32,
    cq: u32,
    qps: [u32; 2],
}

impl Rig {
    fn new(datagrams: bool) -> Self {
        let mut adapter = Adapter::default();
        let bytes = Bytes(Arc::new(Mutex::new((0..=255).cycle().take(SIZE).collect())));
        let cq = adapter.create_cq().unwrap();
        let setup = QpSetup {
            datagrams,
            pd: 1,
            send_cq: cq,
            receive_cq: cq,
            srq: None,
        };
        let qps = [(); 2].map(|()| adapter.create_qp(setup).unwrap());
        for (qp, peer) in [(qps[0], qps[1]), (qps[1], qps[0])] {
            let change = QpChange {
                state: Some(QpState::Rts),
                peer: Some(peer),
                qkey: Some(QKEY),
            };
            adapter.modify_qp(qp, &change).unwrap();
        }
        let mut rig = Self {
            adapter,
            bytes,
            key: 0,
            cq,
            qps,
        };
        rig.register(1, true);
        rig
    }

    fn register(&mut self, pd: u32, writable: bool) {
        let memory = Box::new(self.bytes.clone());
        self.key = self
            .adapter
            .reg_mr(MemoryRegion {
                pd,
                start: START,
                writable,
                memory,
            })
            .unwrap();
    }

    fn request(&self, id: u64, spans: &[(u64, u32)]) -> WorkRequest {
        let sge = |&(offset, length)| Sge {
            address: START + offset,
            length,
            key: self.key,
        };
        WorkRequest {
            id,
            sg_list: spans.iter().map(sge).collect(),
        }
    }

    fn send(&mut self, id: u64, spans: &[(u64, u32)]) {
        self.adapter
            .post_send(self.qps[0], self.request(id, spans))
            .unwrap();
    }

    fn send_datagram(&mut self, id: u64, length: u32, qkey: u32) {
        let to = UdDestination {
            qp: self.qps[1],
            qkey,
            source_gid: [1; 16],
            gid: [2; 16],
        };
        let request = self.request(id, &[(0, length)]);
        self.adapter
            .post_datagram(self.qps[0], request, &to)
            .unwrap();
    }

    fn receive(&mut self, id: u64, spans: &[(u64, u32)]) {
        self.adapter
            .post_recv(self.qps[1], self.request(id, spans))
            .unwrap();
    }

    fn outcomes(&mut self) -> Vec<(u64, WcStatus)> {
        let completions = std::iter::from_fn(|| self.adapter.poll(self.cq));
        completions.map(|done| (done.id, done.status)).collect()
    }

    fn at(&self, offset: usize, length: usize) -> Vec<u8> {
        self.bytes.0.lock().unwrap()[offset..][..length].to_vec()
    }
}

#[test]
fn a_send_waits_for_a_receive_and_is_split_over_its_sges() {
    let mut rig = Rig::new(false);
    rig.send(1, &[(10, 2), (20, 3)]);
    assert_eq!(rig.outcomes(), []);
    rig.receive(2, &[(1024, 3), (2048, 100)]);
    assert_eq!(
        rig.outcomes(),
        [(2, WcStatus::Success), (1, WcStatus::Success)]
    );
    assert_eq!(rig.at(1024, 4), [10, 11, 20, 3]);
    assert_eq!(rig.at(2048, 3), [21, 22, 2]);
}

#[test]
fn a_short_receive_fails_both_ends_and_flushes_them() {
    let mut rig = Rig::new(false);
    rig.receive(1, &[(1024, 3)]);
    rig.receive(2, &[(2048, 100)]);
    rig.send(3, &[(10, 4)]);
    rig.send(4, &[(10, 1)]);
    let failures = [
        (1, WcStatus::LocalLength),
        (3, WcStatus::RemoteInvalidRequest),
    ];
    assert_eq!(
        rig.outcomes(),
        [failures, [(2, WcStatus::Flushed), (4, WcStatus::Flushed)]].concat()
    );
    assert_eq!(rig.at(1024, 3), [0, 1, 2]);
}

#[test]
fn a_receive_needs_writable_memory_of_its_pd_within_bounds() {
    for (pd, writable, offset) in [(2, true, 0), (1, false, 0), (1, true, SIZE as u64 - 3)] {
        let mut rig = Rig::new(false);
        rig.send(1, &[(10, 4)]);
        rig.register(pd, writable);
        rig.receive(2, &[(offset, 4)]);
        assert_eq!(
            rig.outcomes(),
            [
                (2, WcStatus::LocalProtection),
                (1, WcStatus::RemoteOperation)
            ]
        );
    }
}

#[test]
fn a_send_fails_when_its_peer_does() {
    let mut rig = Rig::new(false);
    rig.send(1, &[(0, 1)]);
    let failed = QpChange {
        state: Some(QpState::Error),
        ..QpChange::default()
    };
    rig.adapter.modify_qp(rig.qps[1], &failed).unwrap();
    assert_eq!(rig.outcomes(), [(1, WcStatus::RetriesExceeded)]);
}

#[test]
fn a_spare_send_to_a_peer_that_has_ended_spoils_no_earlier_one() {
    let mut rig = Rig::new(false);
    rig.receive(1, &[(1024, 1)]);
    rig.send(2, &[(0, 1)]);
    rig.adapter.destroy_qp(rig.qps[1]);
    rig.send(3, &[(0, 1)]);
    assert_eq!(rig.outcomes(), [(2, WcStatus::Success)]);
}

#[test]
fn a_datagram_needs_a_receive_the_qkey_and_to_fit_a_packet() {
    let mut rig = Rig::new(true);
    rig.send_datagram(1, 2, QKEY);
    rig.receive(2, &[(2048, 2048)]);
    rig.send_datagram(3, 2, QKEY + 1);
    rig.send_datagram(4, MTU as u32 + 1, QKEY);
    let lost = [
        (1, WcStatus::Success),
        (3, WcStatus::Success),
        (4, WcStatus::LocalLength),
    ];
    assert_eq!(rig.outcomes(), lost);

    rig.send_datagram(5, 2, QKEY);
    let received = rig.adapter.poll(rig.cq).unwrap();
    assert_eq!(
        (received.id, received.length, received.source),
        (2, 42, Some(rig.qps[0]))
    );
    assert_eq!(
        rig.at(2048 + 8, 34),
        [&[1; 16][..], &[2; 16], &[0, 1]].concat()
    );
}

#[test]
fn qpns_fit_the_guests_table() {
    let mut adapter = Adapter::default();
    let numbers: Vec<_> = std::iter::from_fn(|| adapter.create_qp(QpSetup::default())).collect();
    assert_eq!(numbers, Vec::from_iter(2..QP_NUMBERS));
    adapter.destroy_qp(9);
    assert_eq!(adapter.create_qp(QpSetup::default()), Some(9));
}
