// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The command interface refuses what silicon would, and shows injected faults.

use connectx::ifc::*;
use connectx::Layout;
use connectx_model::control::Fault;
use connectx_model::Profile;

use crate::rig::{powered, running, word, Host, PAGE, SECOND};
use crate::verbs::{Cq, Qp, RC};

fn take_pages(host: &Host, count: u32) -> u32 {
    let take = ManagePages::default()
        .with(ManagePages::OP_MOD, 2)
        .with(ManagePages::INPUT_NUM_ENTRIES, count);
    word(
        &host.attempt(take, &[], 16 + 8 * count as usize).unwrap(),
        8,
    )
}

#[test]
fn start_up_has_an_order() {
    let [mut host, _] = powered(Profile::minimal());
    host.refused(InitHca::default(), &[], 4, "Disabled");
    host.run(EnableHca::default(), &[]);
    host.refused(AllocObj::new(Opcode::AllocPd), &[], 4, "Enabled");
    host.refused(InitHca::default(), &[], 4, "0 of 10 pages");
    host.give_pages();
    host.refused(InitHca::default(), &[], 4, "SET_ISSI");
}

#[test]
fn a_damaged_command_is_not_delivered() {
    let [host, _] = powered(Profile::minimal());
    let input = [EnableHca::default().as_bytes(), &[0; 16]].concat();
    for (byte, status, text) in [
        (0, 0x10, "Type"),
        (1, 9, "Reserved"),
        (15, 5, "InputPointer"),
        (60, 2, "Token"),
    ] {
        let mut entry = host.prepare(&input, 16);
        entry[byte] ^= 8;
        entry[0x3d] ^= 8;
        host.submit(0, &entry);
        host.wait(SECOND);
        assert_eq!(host.delivery(0), Some(status));
        host.expect_violation(text);
    }
    let mut entry = host.prepare(&input, 16);
    host.write(host.input_mailbox() + 0x23b, &[1]);
    host.submit(0, &entry);
    host.wait(SECOND);
    host.expect_violation("BlockNumber");
    entry[0x3d] ^= 1;
    host.submit(0, &entry);
    host.wait(SECOND);
    host.expect_violation("Signature");
}

#[test]
fn commands_overtake_each_other() {
    let [host, _] = running(Profile::minimal());
    let entry = host.prepare(AllocObj::new(Opcode::Nop).as_bytes(), 16);
    let overtaken = (0..8).any(|_| {
        (0..32).for_each(|slot| host.submit(slot, &entry));
        host.wait(0);
        let done: Vec<_> = (0..32).map(|slot| host.delivery(slot).is_some()).collect();
        host.wait(SECOND);
        done.windows(2).any(|pair| pair == [false, true])
    });
    assert!(overtaken);
}

#[test]
fn the_command_that_makes_the_command_eq_posts_no_event() {
    let [mut host, _] = running(Profile::minimal());
    let page = host.alloc(PAGE);
    host.create_eq(page, 1 << 0x0a);
    assert_eq!(host.read(page + 1, 1), [0]);
    host.create(AllocObj::new(Opcode::AllocPd), &[]);
    assert_eq!(host.read(page + 1, 1), [0x0a]);
}

#[test]
fn a_clean_stop_returns_every_page() {
    let [mut host, _] = powered(Profile::minimal());
    for _ in 0..2 {
        host.start();
        assert_eq!(take_pages(&host, 64), 0);
        host.run(TeardownHca::default(), &[]);
        assert_eq!(take_pages(&host, 64), 10);
        host.run(DisableHca::default(), &[]);
    }
    assert_eq!(host.stats().firmware_pages, 0);
}

#[test]
fn leaks_and_misused_pages_are_reported() {
    let [mut host, _] = powered(Profile::minimal());
    let first = host.start();
    host.create(AllocObj::new(Opcode::AllocPd), &[]);
    host.attempt(TeardownHca::default(), &[], 16).unwrap();
    host.expect_violation("1 of pd");
    host.write(first + 9 * PAGE, &[0; 8]);
    take_pages(&host, 1);
    host.expect_violation("wrote to firmware page");
    host.card().memory().unmap(first + 8 * PAGE, PAGE);
    take_pages(&host, 1);
    host.expect_violation("not mapped");
    host.attempt(DisableHca::default(), &[], 16).unwrap();
    host.expect_violation("8 firmware pages");
}

#[test]
fn the_firmware_asks_for_pages_as_qps_appear() {
    let [mut host, _] = running(Profile::minimal());
    let page = host.alloc(PAGE);
    host.create_eq(page, 1 << 0x0b);
    Qp::new(&mut host, RC, |context| context);
    let event = host.read(page, 64);
    assert_eq!((event[1], word(&event, 36)), (0x0b, 16));
}

#[test]
fn limits_and_references_are_enforced() {
    let [mut host, _] = running(Profile::minimal());
    let qp = Qp::new(&mut host, RC, |context| context);
    host.refused(
        ObjCmd::new(Opcode::DestroyCq, qp.cq.number),
        &[],
        9,
        "users",
    );
    host.refused(ObjCmd::new(Opcode::DeallocPd, host.pd + 1), &[], 5, "no pd");
    let create = |context| CreateQp::default().with(CreateQp::QPC, context);
    host.refused(
        create(qp.context.with(Qpc::LOG_SQ_SIZE, 15)),
        &[],
        3,
        "log_sq_size",
    );
    host.refused(
        create(qp.context.with(Qpc::CS_RES, 1)),
        &[],
        3,
        "capability",
    );
    host.refused(create(qp.context), &[], 0x50, "needs 5 pages");
    host.run(ObjCmd::new(Opcode::DestroyQp, qp.number), &[]);
    host.run(ObjCmd::new(Opcode::DestroyCq, qp.cq.number), &[]);
    assert_eq!(Cq::new(&mut host, 1).number, qp.cq.number);
}

#[test]
fn a_transition_takes_only_its_own_fields() {
    let [mut host, _] = running(Profile::cx4());
    let mut qp = Qp::new(&mut host, RC, |context| context);
    host.refused(qp.transition(Opcode::Init2RtrQp), &[], 0x10, "Rst");
    qp.connect(&host, 77);
    qp.context = qp
        .context
        .with(Qpc::REMOTE_QPN, 5)
        .with(Qpc::RWE, false)
        .with(Qpc::RRE, false);
    let change = |mask| {
        qp.transition(Opcode::Rts2RtsQp)
            .with(ModifyQp::OPT_PARAM_MASK, mask)
    };
    host.refused(change(1 << 5), &[], 3, "do not apply");
    host.run(change(1 << 3), &[]);
    let held = qp.query(&host);
    assert_eq!(
        (
            held.get(Qpc::REMOTE_QPN),
            held.get(Qpc::RWE),
            held.get(Qpc::RRE)
        ),
        (77, false, true)
    );
}

#[test]
fn commands_fail_lag_and_hang_on_request() {
    let [host, _] = running(Profile::minimal());
    let nop = AllocObj::new(Opcode::Nop);
    host.fault(Fault::CmdFail(2));
    assert_eq!(
        [(); 3].map(|()| host.attempt(nop, &[], 16).err()),
        [None, Some(1), None]
    );
    for (fault, cure) in [
        (Fault::CmdLate(3.0), None),
        (Fault::CmdHang, Some(Fault::Clear)),
        (Fault::CmdHangAt(1), Some(Fault::Clear)),
    ] {
        host.fault(fault);
        host.submit(0, &host.prepare(nop.as_bytes(), 16));
        host.wait(2 * SECOND);
        assert_eq!(host.delivery(0), None);
        cure.into_iter().for_each(|cure| host.fault(cure));
        host.wait(2 * SECOND);
        assert_eq!(host.delivery(0), Some(0));
    }
}

#[test]
fn the_function_is_disabled_until_enable_hca_completes() {
    let [host, _] = powered(Profile::minimal());
    let is_disabled = || host.read_bar(0x14) >> 8 & 7 == 1;
    host.attach();
    for (opcode, was_disabled) in [(Opcode::EnableHca, true), (Opcode::DisableHca, false)] {
        host.fault(Fault::CmdLate(3.0));
        host.submit(0, &host.prepare(AllocObj::new(opcode).as_bytes(), 16));
        host.wait(2 * SECOND);
        assert_eq!(is_disabled(), was_disabled);
        host.wait(2 * SECOND);
        assert_eq!(is_disabled(), !was_disabled);
    }
}

#[test]
fn a_function_reset_revives_a_dead_card() {
    let [mut host, _] = running(Profile::minimal());
    host.fault(Fault::Fatal);
    assert!(host.read_bar(0x238) >> 31 == 1 && host.read_bar(0x23c) != 0);
    host.with_fabric(|card, fabric| card.write_config(fabric, 0x69, &[0x80]));
    let stats = host.stats();
    assert_eq!(
        (
            stats.resets,
            stats.firmware_pages,
            stats.objects.values().sum()
        ),
        (1, 0, 0u64)
    );
    let interface_state = |host: &Host| host.read_bar(0x14) >> 8 & 7;
    assert_eq!(interface_state(&host), 1);
    host.attach();
    host.start();
    assert_eq!(interface_state(&host), 0);
    host.fault(Fault::PciRemove);
    assert_eq!(host.read_bar(0x230), u32::MAX);
}

#[test]
fn a_slot_is_rung_once_and_only_when_the_card_owns_it() {
    let [host, _] = running(Profile::minimal());
    let entry = host.prepare(AllocObj::new(Opcode::Nop).as_bytes(), 16);
    (0..2).for_each(|_| host.submit(0, &entry));
    host.expect_violation("while in use");
    host.wait(SECOND);
    host.write_bar(0x18, &1u32.to_be_bytes());
    host.wait(SECOND);
    host.expect_violation("software owns it");
}

#[test]
fn a_new_driver_can_start_where_the_last_never_stopped() {
    let [mut host, _] = running(Profile::minimal());
    host.attach();
    host.start();
    assert_eq!((host.stats().resets, host.stats().objects["pd"]), (0, 0));
}

#[test]
fn the_health_counter_moves_until_it_stalls() {
    let [host, _] = running(Profile::minimal());
    let moves = || {
        let before = host.read_bar(0x1010);
        host.wait(SECOND);
        host.read_bar(0x1010) != before
    };
    assert!(moves());
    host.fault(Fault::Stall);
    assert!(!moves());
}

#[test]
fn lengths_and_the_output_chain_are_checked() {
    let [host, _] = running(Profile::minimal());
    let query = QueryAdapter::default();
    for (byte, flip, status, text) in [
        (0x07, 0x10, 7, "InputLength"),
        (0x38, 0x80, 8, "OutputLength"),
        (0x36, 0x02, 4, "OutputPointer"),
    ] {
        let mut entry = host.prepare(query.as_bytes(), QueryAdapterOut::SIZE);
        entry[byte] ^= flip;
        entry[0x3d] ^= flip;
        host.submit(0, &entry);
        host.wait(SECOND);
        assert_eq!(host.delivery(0), Some(status));
        host.expect_violation(text);
    }
    let entry = host.prepare(query.as_bytes(), QueryAdapterOut::SIZE);
    host.write(host.output_mailbox() + 0x23d, &[1]);
    host.submit(0, &entry);
    host.wait(SECOND);
    host.expect_violation("Token");
    host.refused(query, &[], 0x51, "output needs");
    host.refused(AllocObj::new(Opcode::CreateQp), &[], 0x50, "are needed");
}

#[test]
fn only_some_capabilities_can_be_set() {
    let profile = Profile::minimal();
    let [mut host, _] = powered(profile);
    host.run(EnableHca::default(), &[]);
    let set = SetHcaCap::default();
    host.refused(set, profile.caps.as_bytes(), 4, "0 of 2 pages");
    host.give_pages();
    for (caps, text) in [
        (profile.caps.with(GeneralCaps::LOG_MAX_QP, 13), "log_max_qp"),
        (profile.caps.with(GeneralCaps::DCT, true), "cannot change"),
    ] {
        host.refused(set, caps.as_bytes(), 3, text);
    }
    host.run(
        set,
        profile.caps.with(GeneralCaps::LOG_MAX_QP, 1).as_bytes(),
    );
}

#[test]
fn numbers_are_large_and_sparse_even_for_qp0_and_qp1() {
    let [mut host, _] = running(Profile::minimal());
    let numbers = [7, 8, RC].map(|service| Qp::new(&mut host, service, |context| context).number);
    assert!(numbers[0] > 0xffff && numbers.windows(2).all(|pair| pair[1] > pair[0] + 1));
}
