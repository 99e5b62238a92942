// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The structures of `infiniband/verbs.h`, each as far as QEMU 7.2 and this library use it.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use pvrdma_backend::{Gid, Sge};

/// A pointer that neither side follows.
type Unused = usize;

pub const QP_STATE: c_int = 1 << 0;
pub const QP_QKEY: c_int = 1 << 6;
pub const QP_DEST_QPN: c_int = 1 << 20;
pub const QPT_UD: u32 = 4;
pub const ACCESS_LOCAL_WRITE: c_int = 1;
pub const WC_GRH: u32 = 1;

#[repr(C)]
pub struct Device {
    pub head: [Unused; 3],
    pub name: [u8; 64],
    pub dev_name: [u8; 64],
}

/// Where a post reports the WR that failed.
pub type Bad<'a, Request> = &'a mut MaybeUninit<*const Request>;

type Post<Queue, Request> = unsafe extern "C" fn(&Queue, *const Request, Bad<'_, Request>) -> c_int;

/// The header's inline functions call through this table.
#[repr(C)]
pub struct Context {
    pub head: [Unused; 12],
    pub poll_cq: unsafe extern "C" fn(&Cq, c_int, *mut Wc) -> c_int,
    pub req_notify_cq: extern "C" fn(&Cq, c_int) -> c_int,
    pub before_srq: [Unused; 7],
    pub post_srq_recv: Post<Srq, RecvWr>,
    pub before_qp: [Unused; 4],
    pub post_send: Post<Qp, SendWr>,
    pub post_recv: Post<Qp, RecvWr>,
    /// It ends with `abi_compat`, whose zero says that there is no extended table.
    pub tail: [Unused; 13],
}

const _: () = assert!(size_of::<Context>() == 328);

#[repr(C)]
pub struct Channel {
    pub context: &'static Context,
    pub fd: c_int,
}

#[repr(C)]
pub struct Pd {
    pub context: &'static Context,
    pub handle: u32,
}

#[repr(C)]
pub struct Mr {
    pub head: [Unused; 4],
    pub handle: u32,
    pub lkey: u32,
    pub rkey: u32,
}

#[repr(C)]
pub struct Cq {
    pub context: &'static Context,
    pub head: [Unused; 2],
    pub handle: u32,
}

#[repr(C)]
pub struct Srq {
    pub context: &'static Context,
    pub head: [Unused; 2],
    pub handle: u32,
    /// This library's own.
    pub sizes: [u32; 2],
}

#[repr(C)]
pub struct Qp {
    pub context: &'static Context,
    pub head: [Unused; 5],
    pub handle: u32,
    pub qp_num: u32,
    pub state: u32,
    pub qp_type: u32,
}

/// QEMU never looks inside.
pub struct Ah {
    pub source_gid: Gid,
    pub gid: Gid,
}

#[repr(C)]
pub struct AhAttr {
    pub dgid: Gid,
    _flow_label: u32,
    pub sgid_index: u8,
}

#[repr(C)]
pub struct DeviceAttr {
    pub head: [u64; 10],
    pub max_mr_size: u64,
    pub page_size_cap: u64,
    pub identity: [u32; 3],
    /// From `max_qp` to `max_srq_sge`.
    pub limits: [u32; 29],
}

#[derive(Default)]
#[repr(C)]
pub struct PortAttr {
    pub state: u32,
    pub max_mtu: u32,
    pub active_mtu: u32,
    pub gid_tbl_len: u32,
    pub before_pkeys: [u32; 4],
    pub pkey_tbl_len: u16,
    pub before_phys_state: [u8; 11],
    pub phys_state: u8,
}

#[repr(C)]
pub struct SrqAttr {
    pub sizes: [u32; 2],
    pub limit: u32,
}

#[repr(C)]
pub struct SrqInitAttr {
    _context: Unused,
    pub attr: SrqAttr,
}

#[repr(C)]
pub struct QpInitAttr<'a> {
    _context: Unused,
    pub send_cq: &'a Cq,
    pub recv_cq: &'a Cq,
    pub srq: Option<&'a Srq>,
    _caps: [u32; 5],
    pub qp_type: u32,
}

#[repr(C)]
pub struct QpAttr {
    pub state: u32,
    pub current_state: u32,
    pub path_mtu: u32,
    _migration: u32,
    pub qkey: u32,
    _psns: [u32; 2],
    pub dest_qp_num: u32,
}

#[repr(C)]
pub struct RecvWr {
    pub id: u64,
    pub next: *const RecvWr,
    pub sg_list: *const Sge,
    pub count: c_int,
}

/// The last three fields are set for a datagram alone.
#[repr(C)]
pub struct SendWr {
    pub id: u64,
    pub next: *const SendWr,
    pub sg_list: *const Sge,
    pub count: c_int,
    _operation: [u32; 3],
    pub ah: *const Ah,
    pub remote_qpn: u32,
    pub remote_qkey: u32,
}

#[derive(Default)]
#[repr(C)]
pub struct Wc {
    pub id: u64,
    pub status: u32,
    /// QEMU keeps its own.
    pub opcode: u32,
    pub vendor_err: u32,
    pub byte_len: u32,
    pub imm_data: u32,
    pub qp_num: u32,
    pub src_qp: u32,
    pub flags: u32,
    pub tail: [u16; 4],
}
