// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `dcbnl_rtnl_ops`: priority flow control, and the priorities of DSCPs.
//!
//! The core calls each entry point under the RTNL, with an Ethernet interface of `T` and with
//! arguments that are the callee's to use. That is the safety condition of them all.

#![expect(clippy::missing_safety_doc, reason = "they share one condition")]

use crate::{ethernet::EthernetOps, status, Device, Driver};
use core::mem::zeroed;
use kernel::{error::to_result, prelude::*};

/// The host sets the port, and no agent in the firmware does.
const MODE: u8 = (sys::DCB_CAP_DCBX_HOST | sys::DCB_CAP_DCBX_VER_IEEE) as u8;

pub(crate) const fn table<T: Driver, O: EthernetOps<T>>() -> sys::dcbnl_rtnl_ops {
    sys::dcbnl_rtnl_ops {
        ieee_getpfc: Some(get_pfc::<T, O>),
        ieee_setpfc: Some(set_pfc::<T, O>),
        ieee_setapp: Some(change_app::<T, O, true>),
        ieee_delapp: Some(change_app::<T, O, false>),
        getdcbx: Some(get_dcbx),
        setdcbx: Some(set_dcbx),
        // SAFETY: The rest are optional function pointers.
        ..unsafe { zeroed() }
    }
}

extern "C" fn get_dcbx(_: *mut sys::net_device) -> u8 {
    MODE
}

extern "C" fn set_dcbx(_: *mut sys::net_device, mode: u8) -> u8 {
    (mode != MODE).into()
}

unsafe extern "C" fn get_pfc<T: Driver, O: EthernetOps<T>>(
    raw: *mut sys::net_device,
    out: *mut sys::ieee_pfc,
) -> c_int {
    // SAFETY: See the module.
    let (data, out) = unsafe { (Device::<T>::from_raw(raw).data(), &mut *out) };
    out.pfc_cap = sys::IEEE_8021QAZ_MAX_TCS as u8;
    status(O::get_pfc(data).map(|priorities| out.pfc_en = priorities))
}

unsafe extern "C" fn set_pfc<T: Driver, O: EthernetOps<T>>(
    raw: *mut sys::net_device,
    new: *mut sys::ieee_pfc,
) -> c_int {
    // SAFETY: See the module. Netlink aligns the attribute only to four bytes.
    let (data, new) = unsafe { (Device::<T>::from_raw(raw).data(), new.read_unaligned()) };
    status(O::set_pfc(data, new.pfc_en))
}

/// The core keeps the table, and the driver gets all of it after each change.
unsafe extern "C" fn change_app<T: Driver, O: EthernetOps<T>, const ADDS: bool>(
    raw: *mut sys::net_device,
    app: *mut sys::dcb_app,
) -> c_int {
    let change = |adds| {
        // SAFETY: See the module.
        to_result(unsafe {
            if adds {
                sys::dcb_ieee_setapp(raw, app)
            } else {
                sys::dcb_ieee_delapp(raw, app)
            }
        })
    };
    // SAFETY: See the module.
    let (data, entry) = unsafe { (Device::<T>::from_raw(raw).data(), *app) };
    if u32::from(entry.selector) != sys::IEEE_8021QAZ_APP_SEL_DSCP {
        return EOPNOTSUPP.to_errno();
    } else if entry.protocol >= 64 || entry.priority >= 8 {
        return EINVAL.to_errno();
    }
    status(change(ADDS).and_then(|()| {
        let mut masks = sys::dcb_ieee_app_dscp_map { map: [0; 64] };
        // SAFETY: See the module.
        unsafe { sys::dcb_ieee_getapp_dscp_prio_mask_map(raw, &mut masks) };
        let highest = masks
            .map
            .map(|mask| mask.checked_ilog2().map(|bit| bit as u8));
        O::set_dscp_priorities(data, &highest).inspect_err(|_| _ = change(!ADDS))
    }))
}
