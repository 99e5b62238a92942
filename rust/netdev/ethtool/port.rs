// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `ethtool -s` and `-A`: the link of an Ethernet port.

use super::{EthtoolOps, Locator, Opaque};
use crate::status;
use kernel::prelude::*;

const MODES: usize = sys::ethtool_link_mode_bit_indices___ETHTOOL_LINK_MODE_MASK_NBITS as usize;
const WORD: usize = usize::BITS as usize;

/// A set of `ethtool`'s link modes. A driver names one by its speed in Mb/s and its lanes, which
/// stands for all media.
#[derive(Default)]
pub struct LinkModes([usize; MODES.div_ceil(WORD)]);

fn bits_of(speed: u32, lanes: u8) -> impl Iterator<Item = usize> {
    (0..MODES).filter(move |&bit| {
        // SAFETY: The table is constant, and has an entry for each mode.
        let mode = unsafe {
            &*(&raw const sys::link_mode_params)
                .cast::<sys::link_mode_info>()
                .add(bit)
        };
        (mode.speed as u32, mode.lanes, mode.duplex.into()) == (speed, lanes, sys::DUPLEX_FULL)
    })
}

impl LinkModes {
    fn set(&mut self, bit: usize) {
        self.0[bit / WORD] |= 1 << (bit % WORD);
    }

    /// Tells whether it has the mode on any medium.
    pub fn contains(&self, (speed, lanes): (u32, u8)) -> bool {
        bits_of(speed, lanes).any(|bit| self.0[bit / WORD] >> (bit % WORD) & 1 != 0)
    }
}

impl FromIterator<(u32, u8)> for LinkModes {
    fn from_iter<I: IntoIterator<Item = (u32, u8)>>(modes: I) -> Self {
        let mut all = Self::default();
        let bits = modes
            .into_iter()
            .flat_map(|(speed, lanes)| bits_of(speed, lanes));
        bits.for_each(|bit| all.set(bit));
        all
    }
}

/// How a link comes about.
#[allow(missing_docs)]
pub struct LinkSettings {
    pub supported: LinkModes,
    pub advertised: LinkModes,
    pub negotiates: bool,
    /// In Mb/s. To get it, that of the link. To set it, the one to use without negotiation.
    pub speed: Option<u32>,
}

/// Whether the port obeys pause frames, and whether it sends them.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Pause {
    pub rx: bool,
    pub tx: bool,
}

/// For the driver of an Ethernet port. Each is the operation of its name.
#[allow(missing_docs)]
pub trait PortOps<T>: EthtoolOps<T> {
    fn get_link_ksettings(data: &T) -> Result<LinkSettings>;
    fn set_link_ksettings(data: &T, settings: &LinkSettings) -> Result;
    fn get_pauseparam(data: &T) -> Result<Pause>;
    fn set_pauseparam(data: &T, pause: Pause) -> Result;
}

pub(crate) const fn with_port<L: Locator, O: PortOps<L::Data>>(
    table: sys::ethtool_ops,
) -> sys::ethtool_ops {
    sys::ethtool_ops {
        get_link_ksettings: Some(get_link_ksettings::<L, O>),
        set_link_ksettings: Some(set_link_ksettings::<L, O>),
        get_pauseparam: Some(get_pauseparam::<L, O>),
        set_pauseparam: Some(set_pauseparam::<L, O>),
        ..table
    }
}

unsafe extern "C" fn get_link_ksettings<L: Locator, O: PortOps<L::Data>>(
    raw: *mut Opaque,
    out: *mut sys::ethtool_link_ksettings,
) -> c_int {
    const AUTONEG: usize =
        sys::ethtool_link_mode_bit_indices_ETHTOOL_LINK_MODE_Autoneg_BIT as usize;
    const PAUSE: usize = sys::ethtool_link_mode_bit_indices_ETHTOOL_LINK_MODE_Pause_BIT as usize;
    // SAFETY: The callback contract.
    let (data, out) = unsafe { (L::data(raw), &mut *out) };
    status(O::get_link_ksettings(data).map(|mut settings| {
        settings.supported.set(AUTONEG);
        settings.supported.set(PAUSE);
        if settings.negotiates {
            settings.advertised.set(AUTONEG);
        }
        out.link_modes.supported = settings.supported.0;
        out.link_modes.advertising = settings.advertised.0;
        out.base.speed = settings.speed.unwrap_or(sys::SPEED_UNKNOWN as u32);
        out.base.duplex = (settings.speed).map_or(sys::DUPLEX_UNKNOWN, |_| sys::DUPLEX_FULL) as u8;
        out.base.port = sys::PORT_OTHER as u8;
        out.base.autoneg = settings.negotiates.into();
    }))
}

unsafe extern "C" fn set_link_ksettings<L: Locator, O: PortOps<L::Data>>(
    raw: *mut Opaque,
    new: *const sys::ethtool_link_ksettings,
) -> c_int {
    // SAFETY: The callback contract.
    let (data, new) = unsafe { (L::data(raw), &*new) };
    let settings = LinkSettings {
        supported: LinkModes(new.link_modes.supported),
        advertised: LinkModes(new.link_modes.advertising),
        negotiates: new.base.autoneg != 0,
        speed: Some(new.base.speed),
    };
    status(O::set_link_ksettings(data, &settings))
}

unsafe extern "C" fn get_pauseparam<L: Locator, O: PortOps<L::Data>>(
    raw: *mut Opaque,
    out: *mut sys::ethtool_pauseparam,
) {
    // SAFETY: The callback contract.
    let (data, out) = unsafe { (L::data(raw), &mut *out) };
    if let Ok(Pause { rx, tx }) = O::get_pauseparam(data) {
        (out.rx_pause, out.tx_pause) = (rx.into(), tx.into());
    }
}

unsafe extern "C" fn set_pauseparam<L: Locator, O: PortOps<L::Data>>(
    raw: *mut Opaque,
    new: *mut sys::ethtool_pauseparam,
) -> c_int {
    // SAFETY: The callback contract.
    let (data, new) = unsafe { (L::data(raw), &*new) };
    if new.autoneg != 0 {
        return EINVAL.to_errno();
    }
    let (rx, tx) = (new.rx_pause != 0, new.tx_pause != 0);
    status(O::set_pauseparam(data, Pause { rx, tx }))
}
