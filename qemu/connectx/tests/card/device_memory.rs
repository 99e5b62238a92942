// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Device memory, and the MKey that has no memory at all.

use connectx::ifc::*;
use connectx::Layout;

use crate::rig::{running, Host, PAGE};
use crate::verbs::*;

fn request(host: &Host, page: u64, size: u64) -> AllocMemic {
    let window = host
        .caps::<DeviceMemCaps>(15, true)
        .get(DeviceMemCaps::MEMIC_BAR_START_ADDR);
    AllocMemic::default()
        .with(AllocMemic::RANGE_START_ADDR, window + page * PAGE)
        .with(AllocMemic::RANGE_SIZE, size.next_multiple_of(PAGE) as u32)
        .with(AllocMemic::MEMIC_SIZE, size as u32)
}

fn alloc(host: &Host, page: u64, size: u64) -> u64 {
    host.run(request(host, page, size), &[])
        .get(AllocMemicOut::MEMIC_START_ADDR)
}

fn dealloc(start: u64, size: u32) -> DeallocMemic {
    DeallocMemic::default()
        .with(DeallocMemic::MEMIC_START_ADDR, start)
        .with(DeallocMemic::MEMIC_SIZE, size)
}

fn context(start: u64, len: u64) -> Mkc {
    Mkc::ZERO
        .with(Mkc::ACCESS_MODE_4_2, 1)
        .with(Mkc::ACCESS_MODE_1_0, 1)
        .with(Mkc::RW, true)
        .with(Mkc::START_ADDR, start)
        .with(Mkc::LEN, len)
}

#[test]
fn a_qp_and_the_host_see_the_same_bytes() {
    let pair = &mut Pair::new(cx6(), RC, |qpc| qpc);
    let start = alloc(&pair.b, 3, 128);
    assert_eq!(start % PAGE, PAGE - 128);
    pair.b.write_bar(start + 64, b"abcd");
    let key = pair.b.create_mkey(context(start + 64, 64), &[]);
    assert_eq!(pair.write(key, 2, b"XY"), [OK]);
    assert_eq!(pair.b.read_bar(start + 64).to_be_bytes(), *b"abXY");
    assert_eq!(pair.write(key, 63, b"XY"), [REMOTE_ACCESS]);
}

#[test]
fn allocations_keep_to_their_pages_their_alignment_and_the_total() {
    let [host, _] = running(cx6());
    alloc(&host, 1, 64);
    assert_eq!(host.attempt(request(&host, 0, 2 * PAGE), &[], 16), Err(0xf));
    let aligned = request(&host, 0, 64).with(AllocMemic::LOG_MEMIC_ADDR_ALIGNMENT, 4);
    assert_eq!(
        host.run(aligned, &[]).get(AllocMemicOut::MEMIC_START_ADDR) % PAGE,
        3072
    );
    let rest = alloc(&host, 2, (128 << 10) - 128);
    assert_eq!(host.attempt(request(&host, 100, 64), &[], 16), Err(8));
    host.run(dealloc(rest, (128 << 10) - 128), &[]);
    alloc(&host, 100, 64);
    assert_eq!(host.stats().objects["memic"], 3);
    host.refused(request(&host, 5, 65), &[], 3, "memic_size is 65");
    host.refused(request(&host, 256, 64), &[], 3, "of the window");
}

#[test]
fn memory_is_freed_whole_after_its_mkeys_and_is_not_cleared() {
    let [host, _] = running(cx6());
    let start = alloc(&host, 0, 128);
    host.write_bar(start, b"kept");
    let beyond = CreateMkey::default().with(CreateMkey::CONTEXT, context(start + 64, 65));
    host.refused(beyond, &[], 3, "no device memory holds");
    let key = host.create_mkey(context(start, 128), &[]);
    host.refused(dealloc(start, 64), &[], 5, "no allocation has 64 bytes");
    host.refused(dealloc(start, 128), &[], 9, "still has 1 MKeys");
    host.run(ObjCmd::new(Opcode::DestroyMkey, key >> 8), &[]);
    host.run(dealloc(start, 128), &[]);
    host.read_bar(start);
    host.expect_violation("which is not allocated");
    assert_eq!(host.read_bar(alloc(&host, 0, 128)).to_be_bytes(), *b"kept");
}

#[test]
fn the_dump_fill_mkey_is_local_reads_as_zeros_and_keeps_nothing() {
    let pair = &mut Pair::new(cx6(), RC, |qpc| qpc);
    let special = pair.a.run(QuerySpecialContexts::default(), &[]);
    let null = special.get(QuerySpecialContextsOut::DUMP_FILL_MKEY);
    let (mr, local) = (pair.b.reg_mr(PAGE, |mkc| mkc), pair.a.alloc(PAGE));
    pair.a.write(local, b"here");
    pair.b.write(mr.start, b"there");
    for opcode in [RDMA_READ, RDMA_WRITE] {
        pair.qa.post(
            &pair.a,
            opcode,
            &[raddr_seg(mr.key, mr.start), data_seg(4, null, local)],
        );
        assert_eq!(pair.qa.cq.outcomes(&pair.a), [OK]);
    }
    assert_eq!(pair.a.read(local, 4), b"here");
    assert_eq!(pair.b.read(mr.start, 5), b"\0\0\0\0e");
    assert_eq!(pair.write(null, 0, b"x"), [REMOTE_ACCESS]);
}
