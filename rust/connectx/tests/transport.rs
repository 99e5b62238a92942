// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The initialisation segment, command descriptors, mailboxes and events.

use connectx::{
    command::{self, status, Descriptor, Extent, Link},
    event::{self, Eqe, Event, PortEvent, QpEvent, SrqEvent},
    segment::{self, QueueShape},
    Layout,
};
use proptest::{prelude::*, test_runner::RngSeed};
use std::{path::Path, process::Command};

/// Has the C compiler assert `conditions` under the kernel's `mlx5/device.h`.
fn assert_in_c(conditions: impl IntoIterator<Item = String>) {
    let mut program = String::from("#include <linux/mlx5/device.h>\n");
    for condition in conditions {
        program += &format!("_Static_assert({condition}, {condition:?});\n");
    }
    let compile = r#"cd /kernel && echo "$0" | x86_64-linux-gnu-gcc-14 -fsyntax-only -xc - \
        -nostdinc -std=gnu11 -fms-extensions -w -D__KERNEL__ -DCC_USING_FENTRY \
        -I{source,build}/include{,/uapi} -Ibuild/include/generated/uapi \
        -I{source/arch/x86/include,build/arch/x86/include/generated}{,/uapi} \
        -DKBUILD_MODNAME=\"test\" -include linux/kconfig.h -include linux/compiler_types.h"#;
    let guest = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../qemu/guest");
    let kernel = Command::new(guest.join("kernel")).output().unwrap();
    assert!(kernel.status.success(), "qemu/guest/kernel failed");
    let mut enter = Command::new(guest.join("enter"));
    let output = enter
        .args(["bash", "-c", compile, &program])
        .output()
        .unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{errors}");
}

fn same_offsets(structure: &str, members: &[(&str, usize)]) {
    let equal = |(member, at): &(_, _)| format!("offsetof(struct {structure}, {member}) == {at}");
    assert_in_c(members.iter().map(equal));
}

#[test]
fn the_descriptor_matches_the_header() {
    ifc_check::layouts(command::LAYOUTS).unwrap_or_else(|error| panic!("{error}"));
}

#[test]
fn the_segment_matches_the_header() {
    same_offsets(
        "mlx5_init_seg",
        &[
            ("fw_rev", segment::VERSION),
            ("cmdif_rev_fw_sub", segment::REVISION),
            ("cmdq_addr_h", segment::QUEUE_HIGH),
            ("cmdq_addr_l_sz", segment::QUEUE_LOW),
            ("cmd_dbell", segment::COMMAND_DOORBELL),
            ("initializing", segment::PROGRESS),
            ("health.fw_ver", segment::HEALTH_VERSION),
            ("health.rfr_severity", segment::HEALTH_SEVERITY),
            (
                "health.synd",
                segment::HEALTH_SYNDROME + segment::Syndrome::CODE.byte_offset(),
            ),
            ("internal_timer_h", segment::CLOCK),
            ("health_counter", segment::HEALTH_COUNTER),
        ],
    );
}

#[test]
fn the_mailbox_matches_the_header() {
    let data = command::MAILBOX_DATA;
    same_offsets(
        "mlx5_cmd_prot_block",
        &[
            ("next", data + Link::NEXT.byte_offset()),
            ("block_num", data + Link::BLOCK_NUMBER.byte_offset()),
            ("token", data + Link::TOKEN.byte_offset()),
            ("sig", command::MAILBOX_SIZE - 1),
        ],
    );
}

#[test]
fn the_event_entry_matches_the_header() {
    same_offsets(
        "mlx5_eqe",
        &[
            ("type", Eqe::TYPE.byte_offset()),
            ("sub_type", Eqe::SUBTYPE.byte_offset()),
            ("data.cmd.vector", Eqe::COMMAND_SLOTS.byte_offset()),
            ("data.cq_err.cqn", Eqe::FAILED_CQ.byte_offset() - 1),
            ("data.cq_err.syndrome", Eqe::CQ_SYNDROME.byte_offset()),
            ("data.req_pages.func_id", Eqe::PAGES_FUNCTION.byte_offset()),
            ("data.req_pages.num_pages", Eqe::PAGES_COUNT.byte_offset()),
            ("data.port.port", Eqe::PORT.byte_offset()),
            ("data.qp_srq.type", Eqe::QUEUE_KIND.byte_offset()),
            ("data.qp_srq.qp_srq_n", Eqe::NUMBER.byte_offset() - 1),
            ("data.comp.cqn", Eqe::NUMBER.byte_offset() - 1),
            ("owner", Eqe::OWNER.byte_offset()),
        ],
    );
}

#[test]
fn the_codes_match_the_header() {
    let codes = [
        ("EVENT_TYPE_PATH_MIG", QpEvent::PathMigrated as u8),
        ("EVENT_TYPE_COMM_EST", QpEvent::Established as u8),
        ("EVENT_TYPE_SQ_DRAINED", QpEvent::SendQueueDrained as u8),
        ("EVENT_TYPE_WQ_CATAS_ERROR", QpEvent::Fatal as u8),
        ("EVENT_TYPE_PATH_MIG_FAILED", QpEvent::MigrationFailed as u8),
        (
            "EVENT_TYPE_WQ_INVAL_REQ_ERROR",
            QpEvent::InvalidRequest as u8,
        ),
        ("EVENT_TYPE_WQ_ACCESS_ERROR", QpEvent::AccessError as u8),
        ("EVENT_TYPE_SRQ_LAST_WQE", QpEvent::LastWqeReached as u8),
        ("EVENT_TYPE_SRQ_CATAS_ERROR", SrqEvent::Fatal as u8),
        ("EVENT_TYPE_SRQ_RQ_LIMIT", SrqEvent::LimitReached as u8),
        ("EVENT_TYPE_CMD", event::COMMAND_MASK.ilog2() as u8),
        ("EVENT_TYPE_PAGE_REQUEST", event::PAGE_MASK.ilog2() as u8),
        ("PORT_CHANGE_SUBTYPE_DOWN", PortEvent::Down as u8),
        ("PORT_CHANGE_SUBTYPE_ACTIVE", PortEvent::Active as u8),
        (
            "PORT_CHANGE_SUBTYPE_INITIALIZED",
            PortEvent::Initialized as u8,
        ),
        ("PORT_CHANGE_SUBTYPE_LID", PortEvent::LidChanged as u8),
        ("PORT_CHANGE_SUBTYPE_PKEY", PortEvent::PkeyChanged as u8),
        ("PORT_CHANGE_SUBTYPE_GUID", PortEvent::GuidChanged as u8),
        (
            "PORT_CHANGE_SUBTYPE_CLIENT_REREG",
            PortEvent::Reregister as u8,
        ),
        ("CMD_STAT_BAD_OP_ERR", status::BAD_OPCODE),
        ("CMD_STAT_BAD_PARAM_ERR", status::BAD_PARAMETER),
        ("CMD_STAT_BAD_RES_ERR", status::BAD_RESOURCE),
        ("CMD_STAT_RES_BUSY", status::RESOURCE_BUSY),
        ("CMD_STAT_NOT_READY", status::NOT_READY),
        ("CMD_STAT_LIM_ERR", status::OVER_LIMIT),
        ("CMD_STAT_BAD_RES_STATE_ERR", status::BAD_RESOURCE_STATE),
        ("CMD_STAT_IX_ERR", status::BAD_INDEX),
        ("CMD_STAT_NO_RES_ERR", status::EXHAUSTED),
        ("CMD_STAT_BAD_QP_STATE_ERR", status::BAD_QP_STATE),
        ("CMD_STAT_BAD_PKT_ERR", status::BAD_PACKET),
        ("CMD_STAT_BAD_SIZE_OUTS_CQES_ERR", status::TOO_MANY_CQES),
    ];
    assert_in_c(codes.map(|(name, code)| format!("MLX5_{name} == {code}")));
}

#[test]
fn only_usable_queue_shapes_are_accepted() {
    let shape = |byte| QueueShape([0, 0, 0, byte]).slots_and_stride();
    assert_eq!(shape(0x56), Some((32, 64)));
    assert_eq!(shape(0x1b), Some((2, 2048)));
    for bad in [0x06, 0x66, 0x55, 0x58, 0xff] {
        assert_eq!(shape(bad), None, "{bad:#x}");
    }
}

#[test]
fn entries_are_ready_on_their_own_lap_only() {
    assert!(!Eqe::is_ready(Eqe::UNUSED, 255, 8));
    assert!(Eqe::is_ready(0, 255, 8));
    assert!(!Eqe::is_ready(0, 256, 8));
    assert!(Eqe::is_ready(1, u32::MAX, 8));
}

#[test]
fn events_decode() {
    let entry = |kind| Eqe::ZERO.with(Eqe::TYPE, kind).with(Eqe::NUMBER, 0xabcdef);
    assert_eq!(entry(0).decode(), Some(Event::Completion(0xabcdef)));
    assert_eq!(
        entry(0x13).decode(),
        Some(Event::Qp(0xabcdef, QpEvent::LastWqeReached))
    );
    assert_eq!(entry(0x13).with(Eqe::QUEUE_KIND, 1).decode(), None);
    assert_eq!(
        entry(0x14).decode(),
        Some(Event::Srq(0xabcdef, SrqEvent::LimitReached))
    );
    let pages = entry(0x0b).with(Eqe::PAGES_COUNT, -5_i32 as u32);
    assert_eq!(pages.decode(), Some(Event::Pages(0, -5)));
    let mut port = entry(0x09).with(Eqe::SUBTYPE, 4);
    port.0[0x28] = 0x1f;
    assert_eq!(port.decode(), Some(Event::Port(1, PortEvent::Active)));
    assert_eq!(port.with(Eqe::SUBTYPE, 2).decode(), None);
    assert_eq!(entry(0xff).decode(), None);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn descriptors_are_signed_and_keep_their_addresses(
        inline: [u8; 16], input: u64, output: u64, length: u32, token: u8,
    ) {
        let extent = |address: u64| Extent { length, first: address & !1023 };
        let bytes = Descriptor::new(inline, extent(input), extent(output), token).0;
        prop_assert_eq!(bytes.iter().fold(0, |sum, byte| sum ^ byte), 0xff);
        prop_assert_eq!(&bytes[0x08..0x10], (input & !1023).to_be_bytes());
        prop_assert_eq!(&bytes[0x30..0x38], (output & !1023).to_be_bytes());
        prop_assert!(Descriptor::card_owns(bytes[Descriptor::OWNERSHIP.byte_offset()]));
    }

    #[test]
    fn pieces_cover_each_byte_once(start in 0..1100_usize, length in 0..2000_usize) {
        let mut covered = 0;
        for piece in command::pieces(start, length) {
            let (base, size) = piece.mailbox.map_or((0, 16), |number| (16 + number * 512, 512));
            prop_assert_eq!(piece.bytes.start, covered);
            prop_assert_eq!(base + piece.offset, start + covered);
            prop_assert!(piece.offset + piece.bytes.len() <= size);
            prop_assert!(piece.mailbox < Some(command::mailbox_count(start + length)));
            covered = piece.bytes.end;
        }
        prop_assert_eq!(covered, length);
    }
}
