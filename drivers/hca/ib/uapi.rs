// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What libmlx5 adds to each verb. The kernel's `rdma/mlx5-abi.h` is the contract.

use kernel::prelude::*;
use zerocopy_derive::Immutable;

/// `RDMA_DRIVER_MLX5`.
pub(super) const DRIVER_ID: u32 = 1;
pub(super) const VERSION: u32 = 1;

/// The page offset at which `mmap` finds the card's clock.
pub(super) const CLOCK_PAGE: usize = 5 << 8;

#[derive(FromBytes)]
#[repr(C)]
pub(super) struct OpenRequest {
    _static_registers: [u32; 2],
    /// The only flag asks for DEVX.
    pub(super) flags: u32,
    pub(super) extensions: u32,
    pub(super) max_cqe_version: u8,
    pub(super) reserved: [u8; 7],
    pub(super) library_caps: u64,
}

impl OpenRequest {
    pub(super) const DYNAMIC_DOORBELL_PAGES: u64 = 1 << 1;
}

#[derive(Default, Immutable, IntoBytes)]
#[repr(C)]
pub(super) struct OpenReply {
    pub(super) qp_table_size: u32,
    pub(super) blueflame_size: u32,
    /// With none, the library asks for doorbell pages as it needs them.
    pub(super) static_registers: u32,
    pub(super) cache_line_size: u32,
    pub(super) max_send_entry: u16,
    pub(super) max_receive_entry: u16,
    pub(super) max_send_blocks: u32,
    pub(super) max_receives: u32,
    pub(super) max_shared_receives: u32,
    pub(super) ports: u16,
    pub(super) flow_actions: u16,
    pub(super) extensions: u32,
    pub(super) length: u32,
    pub(super) cqe_version: u8,
    pub(super) unsupported: [u8; 3],
    pub(super) clock_offset: u64,
    pub(super) log_doorbell_page_size: u32,
    pub(super) doorbell_pages_per_page: u32,
    pub(super) dynamic_registers: u32,
    pub(super) dump_fill_key: u32,
}

impl OpenReply {
    pub(super) const HAS_CLOCK: u32 = 1 << 0;
}

#[derive(FromBytes)]
#[repr(C)]
pub(super) struct CqRequest {
    pub(super) ring: u64,
    pub(super) record: u64,
    pub(super) entry_size: u32,
    pub(super) compression: u8,
    _compression_format: u8,
    pub(super) flags: u16,
    pub(super) doorbell_page: u16,
    pub(super) reserved: [u8; 6],
}

impl CqRequest {
    pub(super) const NAMES_DOORBELL_PAGE: u16 = 1 << 1;
}

#[derive(FromBytes)]
#[repr(C)]
pub(super) struct ResizeRequest {
    pub(super) ring: u64,
    pub(super) entry_size: u16,
    pub(super) reserved: [u8; 6],
}

#[derive(FromBytes)]
#[repr(C)]
pub(super) struct SrqRequest {
    pub(super) ring: u64,
    pub(super) record: u64,
    pub(super) flags: u32,
    pub(super) reserved_low: u32,
    pub(super) user_index: u32,
    pub(super) reserved_high: u32,
}

impl SrqRequest {
    pub(super) const SIGNATURES: u32 = 1 << 0;
}

#[derive(FromBytes)]
#[repr(C)]
pub(super) struct QpRequest {
    pub(super) rings: u64,
    pub(super) record: u64,
    pub(super) send_blocks: u32,
    pub(super) receive_entries: u32,
    pub(super) log_receive_stride: u32,
    pub(super) flags: u32,
    pub(super) user_index: u32,
    pub(super) doorbell_page: u32,
    /// For raw Ethernet, DC, and options that are never advertised.
    _unsupported: [u64; 2],
}

impl QpRequest {
    pub(super) const SIGNATURES: u32 = 1 << 0;
    pub(super) const SCATTER_TO_CQE: u32 = 1 << 1;
    /// Scatter the responses to reads too, though not every send is signalled.
    pub(super) const ALWAYS_SCATTER: u32 = 1 << 8;
    pub(super) const NAMES_DOORBELL_PAGE: u32 = 1 << 10;
}

#[derive(FromBytes)]
#[repr(C)]
pub(super) struct WindowRequest {
    pub(super) extensions: u32,
    pub(super) pieces: u8,
    pub(super) reserved: [u8; 3],
}

/// Fails with `EOPNOTSUPP` unless bytes that a later library may give a meaning are zero.
pub(super) fn check_reserved(bytes: &[u8]) -> Result {
    bytes
        .iter()
        .all(|&byte| byte == 0)
        .then_some(())
        .ok_or(EOPNOTSUPP)
}

kernel::static_assert!(size_of::<OpenRequest>() == 32 && size_of::<OpenReply>() == 72);
kernel::static_assert!(size_of::<CqRequest>() == 32 && size_of::<QpRequest>() == 56);
