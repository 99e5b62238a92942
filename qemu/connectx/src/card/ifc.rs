// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Command layouts that the model needs and our driver does not.

use connectx::ifc::Eqc;

connectx::layouts! {
    QueryEqOut[272] = "query_eq_out" {
        CONTEXT as "eq_context_entry": Eqc = 0x80 + 512;
        EVENT_BITMASK: u64 = 0x2c0 + 64;
    }

    Pcam[80] = "pcam_reg" {
        PPCNT as "port_access_reg_cap_mask.regs_5000_to_507f.ppcnt": bool = 0xb7 + 1;
        PTYS_EXTENDED_ETHERNET as "feature_cap_mask.enhanced_features.ptys_extended_ethernet": bool = 0x1b2 + 1;
    }


}

#[test]
fn every_field_matches_the_header() {
    ifc_check::layouts(LAYOUTS).unwrap_or_else(|error| panic!("{error}"));
}
