// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! UARs on a host whose pages have 16 KiB.

use connectx::ifc::*;
use connectx::Layout;

use crate::rig::{powered, Host, PAGE};

fn host(packs: bool) -> Host {
    let [mut host, _] = powered("cx6".parse().unwrap());
    host.run(EnableHca::default(), &[]);
    host.run(SetIssi::default().with(SetIssi::CURRENT_ISSI, 1), &[]);
    host.give_pages();
    let wanted = (host.caps::<GeneralCaps>(0, true))
        .with(GeneralCaps::CMDIF_CHECKSUM, 0)
        .with(GeneralCaps::PKEY_TABLE_SIZE, 0)
        .with(GeneralCaps::LOG_UAR_PAGE_SZ, 2)
        .with(GeneralCaps::UAR_4K, packs);
    host.run(SetHcaCap::default(), wanted.as_bytes());
    host.run(InitHca::default(), &[]);
    host
}

fn alloc(host: &Host) -> u32 {
    host.create(AllocObj::new(Opcode::AllocUar), &[])
}

#[test]
fn four_uars_share_a_page_and_leave_together() {
    let mut host = host(true);
    let caps: GeneralCaps = host.caps(0, true);
    assert_eq!(caps.get(GeneralCaps::NUM_OF_UARS_PER_PAGE), 4);
    let (first, second) = (alloc(&host), alloc(&host));
    assert_eq!((first % 4, second), (0, first + 4));

    host.uar = second + 3;
    let page = host.alloc(PAGE);
    host.write(page, &[1; PAGE as usize]);
    let eq = host.create_eq(page, 0);
    host.write_uar(0x48, &(eq << 24).to_be_bytes());
    let dealloc = |uar| ObjCmd::new(Opcode::DeallocUar, uar);
    host.refused(dealloc(second), &[], 9, "still has 1 users");
    host.refused(dealloc(first + 1), &[], 3, "does not start a page");
    host.run(dealloc(first), &[]);
    assert_eq!(alloc(&host), first);
}

#[test]
fn without_packing_a_uar_has_a_page_to_itself() {
    let host = host(false);
    let (first, second) = (alloc(&host), alloc(&host));
    assert_eq!(second, first + 1);
    host.write_bar(u64::from(second) * 4 * PAGE + PAGE, &[0; 4]);
    host.expect_violation("offset 0x1000");
}
