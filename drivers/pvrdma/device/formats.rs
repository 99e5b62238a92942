// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the driver and the device exchange in memory, in the CPU's byte order.
//!
//! A command or reply that is only a few words is an array where it is used. States, MTUs, events,
//! statuses and access flags have the numbers that the RDMA core gives them. What libraries
//! see too, such as CQEs and SGEs, is in the `abi` crate.

use kernel::prelude::*;
use zerocopy_derive::Immutable;

/// Defines structures that the driver writes, or ones that it reads.
macro_rules! formats {
    ($derive:meta: $($(#[$doc:meta])* $name:ident { $($field:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[$derive]
        #[repr(C)]
        pub(crate) struct $name {
            $(pub(crate) $field: $type,)*
        }
    )*};
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Command {
    QueryPort,
    QueryPkey,
    CreatePd,
    DestroyPd,
    CreateMr,
    DestroyMr,
    CreateCq,
    DestroyCq = 8,
    CreateQp,
    ModifyQp,
    DestroyQp = 12,
    CreateUcontext,
    DestroyUcontext,
    BindGid,
    UnbindGid,
    CreateSrq,
    ModifySrq,
    QuerySrq,
    DestroySrq,
}

/// A doorbell has room for this much of a handle.
pub(super) const HANDLE_BITS: u32 = abi::PVRDMA_UAR_HANDLE_MASK.count_ones();

/// What a command can create.
#[derive(Clone, Copy)]
pub(crate) enum ObjectType {
    Ucontext,
    Pd,
    Mr,
    Cq,
    Qp,
    Srq,
}

impl ObjectType {
    /// The commands that create and destroy one.
    pub(super) fn commands(self) -> (Command, Command) {
        match self {
            Self::Ucontext => (Command::CreateUcontext, Command::DestroyUcontext),
            Self::Pd => (Command::CreatePd, Command::DestroyPd),
            Self::Mr => (Command::CreateMr, Command::DestroyMr),
            Self::Cq => (Command::CreateCq, Command::DestroyCq),
            Self::Qp => (Command::CreateQp, Command::DestroyQp),
            Self::Srq => (Command::CreateSrq, Command::DestroySrq),
        }
    }
}

formats! {
    derive(Clone, Copy, Default, Immutable, IntoBytes):

    /// The device shared region (DSR), which the capabilities follow. Each of `rings` is a number
    /// of pages and a page directory.
    SharedRegion {
        version: u64, guest: u64, slots: [u64; 2], rings: [[u64; 2]; 2], uar_pfn: u64,
    }
    CommandHeader { cookie: u64, command: u32, reserved: u32, }
    CreateMr {
        start: u64, length: u64, pdir_dma: u64, pd: u32, access: u32, flags: u32, pages: u32,
    }
    CreateCq { pdir_dma: u64, ucontext: u32, cqe: u32, pages: u32, reserved: u32, }
    CreateSrq {
        pdir_dma: u64, pd: u32, pages: u32, max_wr: u32, max_sge: u32, srq_limit: u64,
    }
    CreateQp {
        pdir_dma: u64, pd: u32, send_cq: u32, recv_cq: u32, srq: u32,
        max_send_wr: u32, max_recv_wr: u32, max_send_sge: u32, max_recv_sge: u32,
        max_inline_data: u32, lkey: u32, access: u32, pages: u16, send_pages: u16,
        atomic_size: u16, sq_sig_all: u8, qp_type: u8, has_srq: u8, reserved: [u8; 3],
    }
    ModifyQp {
        qp: u32, mask: u32,
        qp_state: u32, cur_qp_state: u32, path_mtu: u32, path_mig_state: u32,
        qkey: u32, rq_psn: u32, sq_psn: u32, dest_qp_num: u32, qp_access_flags: u32,
        pkey_index: u16, alt_pkey_index: u16, en_sqd_async_notify: u8, sq_draining: u8,
        max_rd_atomic: u8, max_dest_rd_atomic: u8, min_rnr_timer: u8, port_num: u8,
        timeout: u8, retry_cnt: u8, rnr_retry: u8, reserved: [u8; 31],
        ah_attr: AddressVector, alt_ah_attr: AddressVector,
    }
    AddressVector {
        dgid: [u8; 16], flow_label: u32, sgid_index: u8, hop_limit: u8, traffic_class: u8,
        reserved: [u8; 5], sl: u8, path_bits: u8, static_rate: u8, flags: u8, port: u8,
        dmac: [u8; 6], padding: u8,
    }
    BindGid { mtu: u32, vlan: u32, index: u32, gid: [u8; 16], gid_type: u8, reserved: [u8; 3], }
    UnbindGid { index: u32, gid: [u8; 16], }

    /// Comes between the header and the SGEs of a UD QP's send WQE.
    UdSendWqe {
        opcode: u32, send_flags: u32, imm_data: u32, reserved: u32, remote_qpn: u32,
        remote_qkey: u32, av: abi::pvrdma_av,
    }
}

formats! {
    derive(FromBytes, IntoBytes):

    Caps {
        firmware: u64, node_guid: [u8; 8], system_guid: [u8; 8], max_mr_size: u64,
        _extended: [u32; 10], revision: u32, max_qp: u32, max_qp_wr: u32, _flags: u32,
        max_sge: u32, _read_sge: u32, max_cq: u32, max_cqe: u32, max_mr: u32, max_pd: u32,
        max_qp_rd_atom: u32, _responder: [u32; 2], max_qp_init_rd_atom: u32, _unused: [u32; 12],
        max_srq: u32, max_srq_wr: u32, max_srq_sge: u32, uars: u32, _gids: u32,
        max_pkeys: u16, ack_delay: u8, ports: u8, mode: u8, _operations: [u8; 2], gid_types: u8,
        _fast_pages: u32,
    }
    ReplyHeader { cookie: u64, command: u32, error: u8, _reserved: [u8; 3], }
    PortInfo {
        state: u32, max_mtu: u32, active_mtu: u32, gids: u32, flags: u32, max_message: u32,
        bad_pkeys: u32, bad_qkeys: u32, pkeys: u16, _subnet: [u8; 9], width: u8, speed: u8,
        physical_state: u8, _reserved: u16,
    }
}

kernel::static_assert!(size_of::<Caps>() == 208 && size_of::<ModifyQp>() == 168);
kernel::static_assert!(size_of::<UdSendWqe>() == 64);
