// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `ethtool -S`. A lower driver's counters are added to those of the same name, or else follow.
//!
//! The core sizes its buffers by [`get_sset_count`]. What that depends on changes only under the
//! RTNL, which the core keeps until it has had them filled.

use super::{copy_text, EthtoolOps, Locator, Opaque};
use core::{ptr::null_mut, slice};
use kernel::{prelude::*, str::CString};

type Name = [u8; sys::ETH_GSTRING_LEN as usize];

const SET: u32 = sys::ethtool_stringset_ETH_SS_STATS;

/// The names of an interface's counters.
struct Names {
    all: KVec<Name>,
    /// How many of them are the driver's own, without and with those of its queues.
    own: (usize, usize),
    /// Where each of the lower driver's is among them.
    lower: KVec<usize>,
}

impl Names {
    unsafe fn of<L: Locator, O: EthtoolOps<L::Data>>(raw: *mut Opaque) -> Result<Self> {
        // SAFETY: The callback contract.
        let (queues, lower) = unsafe {
            (
                (*raw.cast::<sys::net_device>()).real_num_rx_queues,
                L::lower(raw),
            )
        };
        let mut all = KVec::new();
        let mut add = |text: &[u8]| {
            let mut name = Name::default();
            copy_text(&mut name, text);
            all.push(name, GFP_KERNEL).map(|()| all.len())
        };
        let mut own = (0, 0);
        for name in O::STATS.iter().copied().flatten() {
            own.0 = add(name.as_bytes())?;
        }
        for queue in 0..queues {
            for (side, name) in O::QUEUE_STATS {
                add(CString::try_from_fmt(fmt!("{side}{queue}_{name}"))?.to_bytes())?;
            }
        }
        own.1 = all.len();
        let mut names = Self {
            all,
            own,
            lower: KVec::new(),
        };
        let Some((Some(count), Some(strings))) =
            lower.map(|it| (it.ethtool.get_sset_count, it.ethtool.get_strings))
        else {
            return Ok(names);
        };
        // SAFETY: The callback contract, and the buffer has the size that the driver asks for.
        let theirs = unsafe {
            let mut theirs = KVec::from_elem(
                Name::default(),
                count(raw, SET as c_int).try_into()?,
                GFP_KERNEL,
            )?;
            strings(raw, SET, theirs.as_mut_ptr().cast());
            theirs
        };
        for name in theirs {
            let known = names.all[..own.1].iter().position(|it| *it == name);
            names
                .lower
                .push(known.unwrap_or(names.all.len()), GFP_KERNEL)?;
            if known.is_none() {
                names.all.push(name, GFP_KERNEL)?;
            }
        }
        Ok(names)
    }
}

pub(super) unsafe extern "C" fn get_sset_count<L: Locator, O: EthtoolOps<L::Data>>(
    raw: *mut Opaque,
    set: c_int,
) -> c_int {
    if set as u32 != SET {
        return EOPNOTSUPP.to_errno();
    }
    // SAFETY: The callback contract.
    unsafe { Names::of::<L, O>(raw) }.map_or_else(Error::to_errno, |names| names.all.len() as c_int)
}

pub(super) unsafe extern "C" fn get_strings<L: Locator, O: EthtoolOps<L::Data>>(
    raw: *mut Opaque,
    set: u32,
    out: *mut u8,
) {
    // SAFETY: The callback contract. `out` has room for what `get_sset_count` said.
    unsafe {
        if let (SET, Ok(Names { all, .. })) = (set, Names::of::<L, O>(raw)) {
            out.cast::<Name>().copy_from(all.as_ptr(), all.len());
        }
    }
}

pub(super) unsafe extern "C" fn get_ethtool_stats<L: Locator, O: EthtoolOps<L::Data>>(
    raw: *mut Opaque,
    _: *mut sys::ethtool_stats,
    out: *mut u64,
) {
    // SAFETY: The callback contract. Each buffer is zeroed, and has the size that was asked for.
    let read = || unsafe {
        let names = Names::of::<L, O>(raw)?;
        let out = slice::from_raw_parts_mut(out, names.all.len());
        let (stats, queues) = out[..names.own.1].split_at_mut(names.own.0);
        O::get_ethtool_stats(L::data(raw), stats, queues);
        let get = L::lower(raw).and_then(|lower| lower.ethtool.get_ethtool_stats);
        if let Some(get) = get.filter(|_| !names.lower.is_empty()) {
            let mut theirs = KVec::from_elem(0, names.lower.len(), GFP_KERNEL)?;
            get(raw, null_mut(), theirs.as_mut_ptr());
            for (&place, &value) in names.lower.iter().zip(&theirs) {
                out[place] = out[place].wrapping_add(value);
            }
        }
        Ok(())
    };
    // Without memory all read as zero, since this cannot fail.
    let _: Result = read();
}
