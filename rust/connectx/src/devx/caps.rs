// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The capabilities that a process is shown.
//!
//! Libraries use whatever a card offers, and fail at start if that is then refused. So they see
//! only the capabilities that this crate has a name for, and a few that lead to no new field.

use crate::{
    ifc::{caps::LAYOUTS, GeneralCaps},
    layout::Field,
    Layout,
};

/// `vhca_id`, `qp_data_in_order`, `ooo_sl_mask`, `max_wqe_sz_sq_dc` and
/// `sigerr_domain_and_sig_type`, by offset and width.
const INFORMATIVE: [(usize, usize); 5] =
    [(0x30, 16), (0x62, 1), (0x138, 1), (0x2d0, 16), (0x480, 1)];

/// These announce further pages, which a process reads as zeros.
const HIDDEN: [Field<GeneralCaps, bool>; 2] = [GeneralCaps::HCA_CAP_2, GeneralCaps::EVENT_CAP];

const VISIBLE: [u8; GeneralCaps::SIZE] = {
    let (mut mask, named, mut index) = ([0; GeneralCaps::SIZE], LAYOUTS[0].fields, 0);
    while index < named.len() + INFORMATIVE.len() {
        let (mut bit, width) = match index.checked_sub(named.len()) {
            None => (named[index].offset, named[index].width),
            Some(index) => INFORMATIVE[index],
        };
        let end = bit + width;
        while bit < end {
            mask[bit / 8] |= 0x80 >> (bit % 8);
            bit += 1;
        }
        index += 1;
    }
    mask
};

/// What a process may know of the general capabilities.
pub fn visible_caps(caps: &GeneralCaps) -> GeneralCaps {
    let visible = GeneralCaps(core::array::from_fn(|at| caps.0[at] & VISIBLE[at]));
    HIDDEN
        .into_iter()
        .fold(visible, |caps, hidden| caps.with(hidden, false))
}
