// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Datagrams, and the filters that they pass.

use connectx::ifc::*;
use connectx::Layout;
use connectx_model::Profile;

use crate::rig::word;
use crate::verbs::*;

const GROUP: [u8; 16] = [0xff, 0x12, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1];

fn address(qkey: u32, qpn: u32, lid: u16, gid: Option<[u8; 16]>) -> Vec<u8> {
    let words = [
        qkey,
        0,
        1 << 31 | qpn,
        lid.into(),
        0,
        0,
        0,
        u32::from(gid.is_some()) << 30,
    ];
    [
        words.map(u32::to_be_bytes).concat(),
        gid.unwrap_or_default().to_vec(),
    ]
    .concat()
}

fn datagrams() -> Pair {
    Pair::new(Profile::cx4(), UD, |context| context)
}

#[test]
fn a_datagram_lands_after_room_for_a_grh() {
    let mut pair = datagrams();
    let source = pair.source(b"hello");
    let Pair { a, b, qa, qb } = &mut pair;
    let buffer = qb.receive(b, 45);
    qa.post(a, SEND, &[address(Q_KEY, qb.number, b.lid(), None), source]);
    let completion = qb.cq.poll(b).unwrap();
    assert_eq!(
        (byte_count(&completion), word(&completion, 24)),
        (45, qa.number)
    );
    assert_eq!(b.read(buffer + 40, 5), b"hello");
    assert_ne!(b.read(buffer, 40), [0; 40]);
}

#[test]
fn a_wrong_q_key_lid_or_gid_is_dropped() {
    let Pair { a, b, qa, qb } = &mut datagrams();
    qb.receive(b, 64);
    qa.post(a, SEND, &[address(Q_KEY + 1, qb.number, b.lid(), None)]);
    qa.post(a, SEND, &[address(Q_KEY, qb.number, 9, None)]);
    qa.post(
        a,
        SEND,
        &[address(Q_KEY, qb.number, b.lid(), Some([7; 16]))],
    );
    assert_eq!(
        (qa.cq.outcomes(a), qb.cq.outcomes(b)),
        (vec![OK; 3], vec![])
    );
    assert_eq!(
        b.with_fabric(|card, fabric| fabric.port(card.node()).qkey_violations),
        1
    );
}

#[test]
fn one_of_two_members_of_a_partition_must_be_a_full_one() {
    for (ours, theirs, arrives) in [
        (0x8001, 0x0001, true),
        (0x0001, 0x0001, false),
        (0x8001, 0x8002, false),
    ] {
        let Pair { a, b, qa, qb } = &mut datagrams();
        for (host, pkey) in [(&a, ours), (&b, theirs)] {
            host.manage(0x16, |table| {
                table[..2].copy_from_slice(&u16::to_be_bytes(pkey))
            });
        }
        assert_eq!(b.events(), [0x09]);
        qb.receive(b, 64);
        qa.post(a, SEND, &[address(Q_KEY, qb.number, b.lid(), None)]);
        assert_eq!(qb.cq.poll(b).is_some(), arrives);
        assert_eq!(
            b.with_fabric(|card, fabric| fabric.port(card.node()).pkey_violations),
            u16::from(!arrives)
        );
    }
}

#[test]
fn a_datagram_beyond_the_mtu_stops_only_the_sq() {
    let mut pair = datagrams();
    let source = pair.source(&[0; 257]);
    let Pair { a, b, qa, qb } = &mut pair;
    let to_b = address(Q_KEY, qb.number, b.lid(), None);
    qa.post(a, SEND, &[to_b.clone(), source]);
    qa.post(a, SEND, std::slice::from_ref(&to_b));
    assert_eq!(qa.cq.outcomes(a), [0x01, FLUSHED]);
    assert_eq!(qa.query(a).get(Qpc::STATE), 4);
    a.run(qa.transition(Opcode::Sqerr2RtsQp), &[]);
    qa.post(a, SEND, &[to_b]);
    assert_eq!(qa.cq.outcomes(a), [OK]);
}

#[test]
fn multicast_reaches_attached_qps_and_loops_back_unless_blocked() {
    for is_blocked in [false, true] {
        let Pair { a, b, qa, qb } = &mut Pair::new(Profile::cx4(), UD, |context| {
            context.with(Qpc::BLOCK_LB_MC, is_blocked)
        });
        let attach = AttachToMcg::default().with(AttachToMcg::MULTICAST_GID, GROUP);
        let to_group = [address(Q_KEY, 0xff_ffff, 0xc000, Some(GROUP))];
        qa.receive(a, 64);
        qb.receive(b, 64);
        a.run(attach.with(AttachToMcg::QPN, qa.number), &[]);
        qa.post_with(a, SEND, 0, 0, &to_group);
        assert_eq!((qa.cq.poll(a).is_none(), qb.cq.poll(b)), (is_blocked, None));

        b.run(attach.with(AttachToMcg::QPN, qb.number), &[]);
        qa.post_with(a, SEND, 0, 0, &to_group);
        assert_eq!(qb.cq.outcomes(b), [OK]);
        b.refused(ObjCmd::new(Opcode::DestroyQp, qb.number), &[], 9, "users");
    }
}

#[test]
fn a_port_that_is_not_active_passes_no_data() {
    const DOWN: u8 = 1;
    let Pair { a, b, qa, qb } = &mut datagrams();
    qb.receive(b, 64);
    b.set_port_state(DOWN);
    assert!(b.events().contains(&0x09));
    qa.post(a, SEND, &[address(Q_KEY, qb.number, b.lid(), None)]);
    assert_eq!((qa.cq.outcomes(a), qb.cq.outcomes(b)), (vec![OK], vec![]));
}
