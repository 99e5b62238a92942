// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Writes to the card's registers and UARs that no correct driver makes.

use connectx::ifc::*;
use connectx::Layout;
use connectx_model::Profile;

use crate::rig::{running, PAGE};
use crate::verbs::*;

#[test]
fn a_register_takes_only_what_it_defines() {
    let [host, _] = running(Profile::minimal());
    let uar = u64::from(host.uar) * PAGE;
    for (offset, size, text) in [
        (0x18, 2, "a write of 2 bytes"),
        (0x00, 4, "read-only"),
        (uar + PAGE, 4, "not allocated"),
        (uar + 0x10, 4, "offset 0x10"),
        (uar + 0x24, 4, "half of a CQ doorbell"),
        (uar + 0x804, 4, "half of a send doorbell"),
        (uar + 0x808, 4, "not offered"),
        (uar + 0x40, 4, "does not serve EQ"),
    ] {
        host.write_bar(offset, &vec![0; size]);
        host.expect_violation(text);
    }
    host.write_bar(0x14, &0x40u32.to_be_bytes());
    host.expect_violation("address ends in");
}

#[test]
fn a_command_needs_bus_mastering() {
    let [host, _] = running(Profile::minimal());
    host.with_fabric(|card, fabric| card.write_config(fabric, 4, &[2]));
    host.submit(0, &host.prepare(AllocObj::new(Opcode::Nop).as_bytes(), 16));
    host.expect_violation("bus mastering");
}

#[test]
fn a_qp_without_an_sq_cannot_be_rung() {
    let [mut host, _] = running(Profile::minimal());
    let qp = Qp::new(&mut host, RC, |context| context.with(Qpc::NO_SQ, true));
    host.write_uar(0x800, &u64::from(qp.number << 8).to_be_bytes());
    host.expect_violation("no SQ");
}

#[test]
fn a_wqe_bears_its_own_index_and_qp() {
    for byte in [2, 6] {
        let Pair { a, qa, .. } = &mut Pair::reliable();
        let wqe = qa.stage(a, NOP, CQ_UPDATE, 0, &[]);
        a.write(
            qa.buffer + u64::from(DEPTH) * 16 + byte,
            &[!wqe[byte as usize]],
        );
        a.write_uar(0x800, &wqe[..8]);
        assert_eq!(qa.cq.outcomes(a), [0x02]);
        a.expect_violation("another index or QP");
    }
}
