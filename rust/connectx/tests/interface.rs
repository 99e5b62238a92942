// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The initialisation segment, the command queue, mailboxes and EQEs.

use connectx::{
    cmd::{self, status, CmdMsg, CmdQueueEntry, MailboxTrailer},
    eqe::{self, Eqe, Event, PortEvent, QpEvent, SrqEvent},
    init_seg::{self, CmdqAddrLSz},
    layout::Field,
    Layout,
};
use proptest::{prelude::*, test_runner::RngSeed};
use std::{path::Path, process::Command};

/// Has the C compiler assert `conditions` under the kernel's `mlx5/qp.h` and `mlx5/device.h`.
fn assert_in_c(conditions: impl IntoIterator<Item = String>) {
    let mut program = String::from("#include <linux/mlx5/qp.h>\n");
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
fn the_command_queue_entry_matches_the_header() {
    ifc_check::layouts(cmd::LAYOUTS).unwrap_or_else(|error| panic!("{error}"));
}

#[test]
fn the_init_seg_matches_the_header() {
    same_offsets(
        "mlx5_init_seg",
        &[
            ("fw_rev", init_seg::FW_REV),
            ("cmdif_rev_fw_sub", init_seg::CMDIF_REV_FW_SUB),
            ("cmdq_addr_h", init_seg::CMDQ_ADDR_H),
            ("cmdq_addr_l_sz", init_seg::CMDQ_ADDR_L_SZ),
            ("cmd_dbell", init_seg::CMD_DBELL),
            ("initializing", init_seg::INITIALIZING),
            ("health.fw_ver", init_seg::HEALTH_FW_VER),
            ("health.rfr_severity", init_seg::HEALTH_RFR_SEVERITY),
            (
                "health.synd",
                init_seg::HEALTH_SYND + init_seg::HealthSynd::SYND.byte_offset(),
            ),
            ("internal_timer_h", init_seg::INTERNAL_TIMER_H),
            ("health_counter", init_seg::HEALTH_COUNTER),
        ],
    );
}

#[test]
fn the_mailbox_matches_the_header() {
    let data = cmd::MAILBOX_DATA_SIZE;
    same_offsets(
        "mlx5_cmd_prot_block",
        &[
            ("next", data + MailboxTrailer::NEXT.byte_offset()),
            ("block_num", data + MailboxTrailer::BLOCK_NUM.byte_offset()),
            ("token", data + MailboxTrailer::TOKEN.byte_offset()),
            ("sig", cmd::MAILBOX_SIZE - 1),
        ],
    );
}

#[test]
fn the_eqe_matches_the_header() {
    same_offsets(
        "mlx5_eqe",
        &[
            ("type", Eqe::TYPE.byte_offset()),
            ("sub_type", Eqe::SUB_TYPE.byte_offset()),
            ("data.cmd.vector", Eqe::CMD_VECTOR.byte_offset()),
            ("data.cq_err.cqn", Eqe::CQ_ERR_CQN.byte_offset() - 1),
            ("data.cq_err.syndrome", Eqe::CQ_ERR_SYNDROME.byte_offset()),
            ("data.req_pages.func_id", Eqe::FUNC_ID.byte_offset()),
            ("data.req_pages.num_pages", Eqe::NUM_PAGES.byte_offset()),
            ("data.port.port", Eqe::PORT.byte_offset()),
            ("data.qp_srq.type", Eqe::QUEUE_TYPE.byte_offset()),
            ("data.qp_srq.qp_srq_n", Eqe::QUEUE_NUMBER.byte_offset() - 1),
            ("data.comp.cqn", Eqe::QUEUE_NUMBER.byte_offset() - 1),
            ("owner", Eqe::OWNER.byte_offset()),
        ],
    );
}

#[test]
fn signature_formats_match_the_headers() {
    use connectx::signature::*;
    let at = |field: Field<Bsf, u8>| field.byte_offset();
    same_offsets(
        "mlx5_bsf",
        &[
            ("basic.check_byte_mask", at(Bsf::CHECK_MASK)),
            ("basic.wire", at(Bsf::COPY_MASK)),
            ("basic.mem", at(Bsf::MEM_BLOCK_SIZE)),
            ("basic.raw_data_size", Bsf::RAW_DATA_SIZE.byte_offset()),
            ("basic.w_bfs_psv", Bsf::WIRE_PSV.byte_offset() - 1),
            ("basic.m_bfs_psv", Bsf::MEM_PSV.byte_offset() - 1),
            ("w_inl", Bsf::WIRE_DIF.byte_offset()),
            ("m_inl", Bsf::MEM_DIF.byte_offset()),
            ("m_inl.dif_apptag", 48 + BsfDif::APP_TAG.byte_offset()),
            ("m_inl.dif_reftag", 48 + BsfDif::REF_TAG.byte_offset()),
            ("m_inl.sig_type", 48 + BsfDif::GUARD_TYPE.byte_offset()),
            ("m_inl.rp_inv_seed", 48 + BsfDif::SEED.byte_offset()),
            (
                "m_inl.dif_inc_ref_guard_check",
                48 + BsfDif::APP_ESCAPE.byte_offset(),
            ),
            (
                "m_inl.dif_app_bitmask_check",
                48 + BsfDif::APP_TAG_MASK.byte_offset(),
            ),
        ],
    );
    same_offsets(
        "mlx5_sig_err_cqe",
        &[
            (
                "expected_trans_sig",
                SigErrCqe::EXPECTED_GUARD.byte_offset(),
            ),
            ("actual_trans_sig", SigErrCqe::ACTUAL_GUARD.byte_offset()),
            ("expected_reftag", SigErrCqe::EXPECTED_REF_TAG.byte_offset()),
            ("actual_reftag", SigErrCqe::ACTUAL_REF_TAG.byte_offset()),
            ("syndrome", SigErrCqe::BAD_GUARD.byte_offset()),
            ("mkey", SigErrCqe::MKEY.byte_offset()),
            ("err_offset", SigErrCqe::ERR_OFFSET.byte_offset()),
        ],
    );
}

#[test]
fn the_codes_match_the_header() {
    let codes = [
        ("EVENT_TYPE_PATH_MIG", QpEvent::PathMig as u8),
        ("EVENT_TYPE_COMM_EST", QpEvent::CommEst as u8),
        ("EVENT_TYPE_SQ_DRAINED", QpEvent::SqDrained as u8),
        ("EVENT_TYPE_WQ_CATAS_ERROR", QpEvent::WqCatasError as u8),
        ("EVENT_TYPE_PATH_MIG_FAILED", QpEvent::PathMigFailed as u8),
        (
            "EVENT_TYPE_WQ_INVAL_REQ_ERROR",
            QpEvent::WqInvalReqError as u8,
        ),
        ("EVENT_TYPE_WQ_ACCESS_ERROR", QpEvent::WqAccessError as u8),
        ("EVENT_TYPE_SRQ_LAST_WQE", QpEvent::SrqLastWqe as u8),
        ("EVENT_TYPE_SRQ_CATAS_ERROR", SrqEvent::CatasError as u8),
        ("EVENT_TYPE_SRQ_RQ_LIMIT", SrqEvent::RqLimit as u8),
        ("EVENT_TYPE_CMD", eqe::CMD_MASK.ilog2() as u8),
        (
            "EVENT_TYPE_PAGE_REQUEST",
            eqe::PAGE_REQUEST_MASK.ilog2() as u8,
        ),
        ("PORT_CHANGE_SUBTYPE_DOWN", PortEvent::Down as u8),
        ("PORT_CHANGE_SUBTYPE_ACTIVE", PortEvent::Active as u8),
        (
            "PORT_CHANGE_SUBTYPE_INITIALIZED",
            PortEvent::Initialized as u8,
        ),
        ("PORT_CHANGE_SUBTYPE_LID", PortEvent::Lid as u8),
        ("PORT_CHANGE_SUBTYPE_PKEY", PortEvent::Pkey as u8),
        ("PORT_CHANGE_SUBTYPE_GUID", PortEvent::Guid as u8),
        (
            "PORT_CHANGE_SUBTYPE_CLIENT_REREG",
            PortEvent::ClientRereg as u8,
        ),
        ("CMD_STAT_BAD_OP_ERR", status::BAD_OP_ERR),
        ("CMD_STAT_BAD_PARAM_ERR", status::BAD_PARAM_ERR),
        ("CMD_STAT_BAD_RES_ERR", status::BAD_RES_ERR),
        ("CMD_STAT_RES_BUSY", status::RES_BUSY),
        ("CMD_STAT_NOT_READY", status::NOT_READY),
        ("CMD_STAT_LIM_ERR", status::LIM_ERR),
        ("CMD_STAT_BAD_RES_STATE_ERR", status::BAD_RES_STATE_ERR),
        ("CMD_STAT_IX_ERR", status::IX_ERR),
        ("CMD_STAT_NO_RES_ERR", status::NO_RES_ERR),
        ("CMD_STAT_BAD_QP_STATE_ERR", status::BAD_QP_STATE_ERR),
        ("CMD_STAT_BAD_PKT_ERR", status::BAD_PKT_ERR),
        (
            "CMD_STAT_BAD_SIZE_OUTS_CQES_ERR",
            status::BAD_SIZE_OUTS_CQES_ERR,
        ),
    ];
    assert_in_c(codes.map(|(name, code)| format!("MLX5_{name} == {code}")));
}

#[test]
fn only_usable_command_queue_sizes_are_accepted() {
    let shape = |byte| CmdqAddrLSz([0, 0, 0, byte]).slots_and_stride();
    assert_eq!(shape(0x56), Some((32, 64)));
    assert_eq!(shape(0x1b), Some((2, 2048)));
    for bad in [0x06, 0x66, 0x55, 0x58, 0xff] {
        assert_eq!(shape(bad), None, "{bad:#x}");
    }
}

#[test]
fn eqes_are_ready_on_their_own_lap_only() {
    assert!(!Eqe::is_ready(Eqe::OWNER_INIT, 255, 8));
    assert!(Eqe::is_ready(0, 255, 8));
    assert!(!Eqe::is_ready(0, 256, 8));
    assert!(Eqe::is_ready(1, u32::MAX, 8));
}

#[test]
fn events_decode() {
    let entry = |kind| {
        Eqe::ZERO
            .with(Eqe::TYPE, kind)
            .with(Eqe::QUEUE_NUMBER, 0xabcdef)
    };
    assert_eq!(entry(0).decode(), Some(Event::Comp(0xabcdef)));
    assert_eq!(
        entry(0x13).decode(),
        Some(Event::Qp(0xabcdef, QpEvent::SrqLastWqe))
    );
    assert_eq!(entry(0x13).with(Eqe::QUEUE_TYPE, 1).decode(), None);
    assert_eq!(
        entry(0x14).decode(),
        Some(Event::Srq(0xabcdef, SrqEvent::RqLimit))
    );
    let pages = entry(0x0b).with(Eqe::NUM_PAGES, -5_i32 as u32);
    assert_eq!(pages.decode(), Some(Event::PageRequest(0, -5)));
    let mut port = entry(0x09).with(Eqe::SUB_TYPE, 4);
    port.0[0x28] = 0x1f;
    assert_eq!(port.decode(), Some(Event::PortChange(1, PortEvent::Active)));
    assert_eq!(port.with(Eqe::SUB_TYPE, 2).decode(), None);
    assert_eq!(entry(0xff).decode(), None);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn command_queue_entries_are_signed_and_keep_their_addresses(
        inline: [u8; 16], input: u64, output: u64, length: u32, token: u8,
    ) {
        let msg = |address: u64| CmdMsg { length, mailbox: address & !1023 };
        let bytes = CmdQueueEntry::new(inline, msg(input), msg(output), token).0;
        prop_assert_eq!(bytes.iter().fold(0, |sum, byte| sum ^ byte), 0xff);
        prop_assert_eq!(&bytes[0x08..0x10], (input & !1023).to_be_bytes());
        prop_assert_eq!(&bytes[0x30..0x38], (output & !1023).to_be_bytes());
        prop_assert!(CmdQueueEntry::is_hw_owned(bytes[CmdQueueEntry::OWNERSHIP.byte_offset()]));
    }

    #[test]
    fn chunks_cover_each_byte_once(start in 0..1100_usize, length in 0..2000_usize) {
        let mut covered = 0;
        for chunk in cmd::msg_chunks(start, length) {
            let (base, size) = chunk.mailbox.map_or((0, 16), |number| (16 + number * 512, 512));
            prop_assert_eq!(chunk.bytes.start, covered);
            prop_assert_eq!(base + chunk.offset, start + covered);
            prop_assert!(chunk.offset + chunk.bytes.len() <= size);
            prop_assert!(chunk.mailbox < Some(cmd::mailbox_count(start + length)));
            covered = chunk.bytes.end;
        }
        prop_assert_eq!(covered, length);
    }
}
