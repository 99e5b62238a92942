// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What varies by kernel series.
//!
//! bindgen numbers the anonymous unions of a structure, so their names shift whenever the kernel
//! adds one. No other file spells those names out.
//!
//! The drivers are written for the newest series. `compat/` has what each older one lacks.

/// The place of a member that C reaches through an anonymous union.
///
/// `member!(wc, ib_wc::wr_id)` is C's `wc.wr_id`.
#[macro_export]
macro_rules! member {
    ($s:expr, attribute_group::is_visible) => {
        $s.__bindgen_anon_1.is_visible
    };
    ($s:expr, attribute_group::attrs) => {
        $s.__bindgen_anon_2.attrs
    };
    ($s:expr, device_attribute::show) => {
        $s.__bindgen_anon_1.show
    };
    ($s:expr, device_attribute::store) => {
        $s.__bindgen_anon_2.store
    };
    ($s:expr, ib_recv_wr::wr_id) => {
        $s.__bindgen_anon_1.wr_id
    };
    ($s:expr, ib_send_wr::wr_id) => {
        $s.__bindgen_anon_1.wr_id
    };
    ($s:expr, ib_srq_ext::xrc) => {
        $s.__bindgen_anon_1.xrc
    };
    ($s:expr, ib_srq_ext::tag_matching) => {
        $s.__bindgen_anon_1.tag_matching
    };
    ($s:expr, ib_wc::wr_id) => {
        $s.__bindgen_anon_1.wr_id
    };
    ($s:expr, rdma_ah_attr::ib) => {
        $s.__bindgen_anon_1.ib
    };
    ($s:expr, rdma_ah_attr::roce) => {
        $s.__bindgen_anon_1.roce
    };
    ($s:expr, sa_path_rec::ib) => {
        $s.__bindgen_anon_1.ib
    };
    ($s:expr, uapi_definition::object_start) => {
        $s.__bindgen_anon_1.object_start
    };
    ($s:expr, uapi_definition::chain_obj_tree) => {
        $s.__bindgen_anon_2.chain_obj_tree
    };
}

/// The offset of `dev` in an `ib_device`.
pub const IB_DEVICE_DEV_OFFSET: usize = core::mem::offset_of!(crate::ib_device, __bindgen_anon_1);

/// The type of `element` in an `ib_event`.
pub type ib_event_element = crate::ib_event__bindgen_ty_1;
