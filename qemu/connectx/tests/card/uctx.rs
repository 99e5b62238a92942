// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! User contexts and umems, by the rules that the model assumes.

use connectx::ifc::*;
use connectx::Layout;

use crate::rig::{running, Host, PAGE};
use crate::verbs::cx6;

const BAD_PARAM: u8 = 0x03;
const BAD_RES: u8 = 0x05;
const BAD_RES_STATE: u8 = 0x09;

/// A user context with a UAR, and a umem of two pages.
struct Process {
    uid: u16,
    uar: u32,
    umem: u32,
}

impl Process {
    fn new(host: &mut Host, rights: u64) -> Self {
        let uid = host.create(CreateUctx::default(), &[]) as u16;
        let start = host.alloc(2 * PAGE);
        let mtt = [start, start + PAGE].map(|page| (page | rights).to_be_bytes());
        let umem = CreateUmem::default().with(CreateUmem::NUM_OF_MTT, 2);
        Self {
            uid,
            uar: host.create(MboxIn::stamp(AllocObj::new(Opcode::AllocUar), uid), &[]),
            umem: host.create(MboxIn::stamp(umem, uid), mtt.as_flattened()),
        }
    }

    /// A CQ in the first page, with its doorbell record in the second.
    fn cq(&self, eq: u32, change: impl FnOnce(Cqc) -> Cqc) -> CreateCq {
        let cqc = Cqc::ZERO
            .with(Cqc::LOG_CQ_SIZE, 6)
            .with(Cqc::UAR_PAGE, self.uar)
            .with(Cqc::C_EQN, eq)
            .with(Cqc::DBR_UMEM_VALID, true)
            .with(Cqc::DBR_UMEM_ID, self.umem)
            .with(Cqc::DBR_ADDR, PAGE);
        MboxIn::stamp(CreateCq::default(), self.uid)
            .with(CreateCq::CONTEXT, change(cqc))
            .with(CreateCq::CQ_UMEM_VALID, true)
            .with(CreateCq::CQ_UMEM_ID, self.umem)
    }

    fn naming(&self, opcode: Opcode, number: u32) -> ObjCmd {
        MboxIn::stamp(ObjCmd::new(opcode, number), self.uid)
    }
}

fn shared_eq(host: &mut Host) -> u32 {
    let command = MboxIn::stamp(CreateEq::default(), SHARED_UID);
    let eqc = Eqc::ZERO
        .with(Eqc::LOG_EQ_SIZE, 6)
        .with(Eqc::UAR_PAGE, host.uar);
    let page = host.alloc(PAGE).to_be_bytes();
    host.create(command.with(CreateEq::CONTEXT, eqc), &page)
}

#[test]
fn a_command_names_only_what_its_user_context_has() {
    let [mut host, _] = running(cx6());
    let [own, other] = [(); 2].map(|()| Process::new(&mut host, 3));
    let (eq, host) = (shared_eq(&mut host), &host);
    for (command, kind) in [
        (own.cq(eq, |cqc| cqc.with(Cqc::UAR_PAGE, other.uar)), "Uar"),
        (own.cq(eq, |cqc| cqc.with(Cqc::UAR_PAGE, host.uar)), "Uar"),
        (
            own.cq(eq, |cqc| cqc.with(Cqc::DBR_UMEM_ID, other.umem)),
            "Umem",
        ),
        (own.cq(host.eq, |cqc| cqc), "Eq"),
    ] {
        host.refused(command, &[], BAD_RES, kind);
    }
    let cq = host.create(own.cq(eq, |cqc| cqc), &[]);
    host.refused(
        other.naming(Opcode::DestroyCq, cq),
        &[],
        BAD_RES,
        "does not belong",
    );
    assert_eq!(host.stats().violations, 0);
}

#[test]
fn a_queue_lies_within_a_umem_that_has_the_rights() {
    let [mut host, _] = running(cx6());
    let [writable, readable] = [3, 1].map(|rights| Process::new(&mut host, rights));
    let eq = shared_eq(&mut host);
    for command in [
        writable.cq(eq, |cqc| cqc.with(Cqc::LOG_CQ_SIZE, 8)),
        writable.cq(eq, |cqc| cqc.with(Cqc::DBR_ADDR, 2 * PAGE)),
        readable.cq(eq, |cqc| cqc),
    ] {
        assert!(matches!(
            host.attempt(command, &[], 16),
            Err(BAD_PARAM | 0x50)
        ));
        host.expect_violation("CREATE_CQ");
    }
}

#[test]
fn a_umem_and_a_user_context_go_after_their_users() {
    let [mut host, _] = running(cx6());
    let (process, eq) = (Process::new(&mut host, 3), shared_eq(&mut host));
    let cq = host.create(process.cq(eq, |cqc| cqc), &[]);
    let umem = process.naming(Opcode::DestroyUmem, process.umem);
    let uctx = ObjCmd::new(Opcode::DestroyUctx, process.uid.into());
    host.refused(umem, &[], BAD_RES_STATE, "users");
    host.run(process.naming(Opcode::DestroyCq, cq), &[]);
    host.run(umem, &[]);
    host.refused(uctx, &[], BAD_RES_STATE, "users");
    host.run(process.naming(Opcode::DeallocUar, process.uar), &[]);
    host.run(uctx, &[]);
}
