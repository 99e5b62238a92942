// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The structures and numbers that the drivers exchange with their libraries in rdma-core.
//!
//! bindgen takes them from the kernel's headers under `include/uapi/rdma`, with their C names. The
//! structures convert to and from bytes, so a driver needs no `unsafe` for them. The crate holds no
//! code, so it is compiled once and never linked.

#![allow(missing_docs, non_camel_case_types, non_upper_case_globals)]
#![allow(clippy::undocumented_unsafe_blocks)]

use kernel::ffi;
use zerocopy_derive::{FromBytes, Immutable, IntoBytes};

include!(env!("IBRS_ABI"));

/// Both members of this union are 64 bits.
type mlx5_ib_create_qp__bindgen_ty_1 = u64;

impl mlx5_ib_create_qp {
    /// The DC key of a DCT. For a raw packet QP the same union holds `sq_buf_addr`.
    #[inline]
    pub fn access_key(&self) -> u64 {
        self.__bindgen_anon_1
    }
}
