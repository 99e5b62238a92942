// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the driver and the device exchange in memory, in the CPU's byte order.
//!
//! A command or reply that is only a few words is an array where it is used. States, MTUs, events,
//! statuses and access flags have the numbers that the RDMA core gives them.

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
    CreateContext,
    DestroyContext,
    BindGid,
    UnbindGid,
    CreateSrq,
    ModifySrq,
    QuerySrq,
    DestroySrq,
}

formats! {
    derive(Clone, Copy, Default, Immutable, IntoBytes):

    /// The capabilities follow it. Each of `rings` is a number of pages and a directory.
    SharedRegion {
        version: u64, guest: u64, slots: [u64; 2], rings: [[u64; 2]; 2], doorbell_frame: u64,
    }
    CommandHeader { cookie: u64, command: u32, reserved: u32, }
    CreateMr {
        start: u64, length: u64, directory: u64, pd: u32, access: u32, flags: u32, pages: u32,
    }
    CreateCq { directory: u64, context: u32, entries: u32, pages: u32, reserved: u32, }
    CreateSrq { directory: u64, pd: u32, pages: u32, entries: u32, pieces: u32, limit: u64, }
    CreateQp {
        directory: u64, pd: u32, send_cq: u32, receive_cq: u32, srq: u32,
        sends: u32, receives: u32, send_pieces: u32, receive_pieces: u32,
        inline_bytes: u32, key: u32, access: u32, pages: u16, send_pages: u16,
        atomic_size: u16, signal_all: u8, kind: u8, has_srq: u8, reserved: [u8; 3],
    }
    ModifyQp {
        qp: u32, mask: u32,
        qp_state: u32, cur_qp_state: u32, path_mtu: u32, path_mig_state: u32,
        qkey: u32, rq_psn: u32, sq_psn: u32, dest_qp_num: u32, qp_access_flags: u32,
        pkey_index: u16, alt_pkey_index: u16, en_sqd_async_notify: u8, sq_draining: u8,
        max_rd_atomic: u8, max_dest_rd_atomic: u8, min_rnr_timer: u8, port_num: u8,
        timeout: u8, retry_cnt: u8, rnr_retry: u8, reserved: [u8; 31], ah_attr: Path, alt_path: Path,
    }
    Path {
        dgid: [u8; 16], flow_label: u32, sgid_index: u8, hop_limit: u8, traffic_class: u8,
        reserved: [u8; 5], sl: u8, path_bits: u8, static_rate: u8, flags: u8, port: u8,
        dmac: [u8; 6], padding: u8,
    }
    BindGid { mtu: u32, vlan: u32, index: u32, gid: [u8; 16], kind: u8, reserved: [u8; 3], }
    UnbindGid { index: u32, gid: [u8; 16], }

    /// The address of a datagram.
    Route {
        port_and_pd: u32, class_and_flow: u32, dgid: [u8; 16], path_bits: u8, sgid_index: u8,
        static_rate: u8, hop_limit: u8, dmac: [u8; 6], reserved: [u8; 6],
    }
    /// Starts an entry of either work queue. In a receive entry the pieces follow.
    WorkHeader { id: u64, pieces: u32, reserved: u32, }
    /// Comes between the header and the pieces of a send entry.
    Datagram {
        operation: u32, flags: u32, immediate: u32, reserved: u32, qp: u32, qkey: u32, route: Route,
    }
    Piece { address: u64, length: u32, key: u32, }
}

formats! {
    derive(FromBytes, IntoBytes):

    Caps {
        firmware: u64, node_guid: [u8; 8], system_guid: [u8; 8], max_mr_size: u64,
        _extended: [u32; 10], revision: u32, max_qp: u32, max_qp_wr: u32, _flags: u32,
        max_sge: u32, _read_sge: u32, max_cq: u32, max_cqe: u32, max_mr: u32, max_pd: u32,
        max_qp_rd_atom: u32, _responder: [u32; 2], max_qp_init_rd_atom: u32, _unused: [u32; 12],
        max_srq: u32, max_srq_wr: u32, max_srq_sge: u32, doorbell_pages: u32, _gids: u32,
        max_pkeys: u16, ack_delay: u8, ports: u8, mode: u8, _operations: [u8; 2], gid_types: u8,
        _fast_pages: u32,
    }
    ReplyHeader { cookie: u64, command: u32, error: u8, _reserved: [u8; 3], }
    Port {
        state: u32, max_mtu: u32, active_mtu: u32, gids: u32, flags: u32, max_message: u32,
        bad_pkeys: u32, bad_qkeys: u32, pkeys: u16, _subnet: [u8; 9], width: u8, speed: u8,
        physical_state: u8, _reserved: u16,
    }
    Cqe {
        id: u64, qp: u64, operation: u32, status: u32, length: u32, _immediate: u32,
        source_qp: u32, flags: u32, vendor_error: u32, _rest: [u8; 20],
    }
}

kernel::static_assert!(size_of::<Caps>() == 208 && size_of::<ModifyQp>() == 168);
kernel::static_assert!(size_of::<Datagram>() == 64 && size_of::<Cqe>() == 64);
