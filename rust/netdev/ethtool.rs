// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `ethtool_ops`.

use crate::{status, Device, Driver, Rtnl};
use core::{marker::PhantomData, mem::zeroed};
// The table comes from the `kernel` crate, which only declares `net_device`.
use kernel::{bindings::net_device as Opaque, prelude::*};

/// The number of entries of the receive and transmit rings.
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct RingSizes {
    pub rx: u32,
    pub tx: u32,
}

/// A receive interrupt waits for this many packets or this long, whichever comes first.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Coalesce {
    pub frames: u32,
    pub usecs: u32,
}

/// What `ethtool` shows and sets, for interfaces whose private data is a `T`. All of it may sleep,
/// and the core checks new sizes against the limits.
pub trait EthtoolOps<T: Driver>: 'static {
    /// The driver's name.
    const DRIVER: &'static CStr;
    /// The names of the counters of `ethtool -S`.
    const STATS: &'static [&'static str];

    /// The device whose name `ethtool -i` shows as `bus-info`.
    fn bus_device(data: &T) -> Option<&kernel::device::Device>;

    /// The firmware version, padded with zeros.
    fn fw_version(data: &T) -> [u8; 32];

    /// The speed of a full-duplex link in Mb/s, if there is a link.
    fn get_link_speed(data: &T) -> Option<u32>;

    /// Reads the counter that has this index in [`EthtoolOps::STATS`].
    fn get_ethtool_stat(data: &T, index: usize) -> u64;

    /// The sizes of the rings, and their limits.
    fn get_ringparam(data: &T) -> (RingSizes, RingSizes);

    /// Resizes the rings.
    fn set_ringparam(data: &T, sizes: RingSizes) -> Result;

    /// How receive interrupts are held back.
    fn get_coalesce(data: &T) -> Coalesce;

    /// Sets how receive interrupts are held back.
    fn set_coalesce(data: &T, coalesce: Coalesce) -> Result;

    /// How many transmit queues the interface can use.
    fn max_tx_channels(data: &T) -> usize;

    /// Sets how many transmit queues it uses.
    fn set_channels(device: &Device<T>, tx_count: usize, rtnl: &Rtnl) -> Result;
}

/// The entry points. The core calls each under the RTNL, with a device that a `LinkKind<T>`
/// registered and with arguments that are the callee's to use. That is their safety condition.
pub(crate) struct EthtoolVtable<T, O>(PhantomData<(T, O)>);

/// Copies as much of `text` as leaves `field` terminated.
fn copy_text(field: &mut [u8], text: &[u8]) {
    let length = text.len().min(field.len() - 1);
    field[..length].copy_from_slice(&text[..length]);
    field[length..].fill(0);
}

#[expect(clippy::missing_safety_doc, reason = "they share one condition")]
impl<T: Driver, O: EthtoolOps<T>> EthtoolVtable<T, O> {
    pub(crate) const TABLE: &'static sys::ethtool_ops = &sys::ethtool_ops {
        supported_coalesce_params: sys::RS_COALESCE_RX,
        get_drvinfo: Some(Self::get_drvinfo),
        get_link: Some(Self::get_link),
        get_link_ksettings: Some(Self::get_link_ksettings),
        get_sset_count: Some(Self::get_sset_count),
        get_strings: Some(Self::get_strings),
        get_ethtool_stats: Some(Self::get_ethtool_stats),
        get_ringparam: Some(Self::get_ringparam),
        set_ringparam: Some(Self::set_ringparam),
        get_coalesce: Some(Self::get_coalesce),
        set_coalesce: Some(Self::set_coalesce),
        get_channels: Some(Self::get_channels),
        set_channels: Some(Self::set_channels),
        // SAFETY: The rest are numbers and optional function pointers.
        ..unsafe { zeroed() }
    };

    unsafe extern "C" fn get_drvinfo(raw: *mut Opaque, out: *mut sys::ethtool_drvinfo) {
        // SAFETY: See the type.
        let (data, out) = unsafe { (Device::<T>::from_raw(raw.cast()).data(), &mut *out) };
        copy_text(&mut out.driver, O::DRIVER.to_bytes());
        copy_text(&mut out.fw_version, &O::fw_version(data));
        if let Some(card) = O::bus_device(data) {
            copy_text(&mut out.bus_info, card.name().to_bytes());
        }
    }

    unsafe extern "C" fn get_link(raw: *mut Opaque) -> u32 {
        // SAFETY: See the type.
        unsafe { sys::ethtool_op_get_link(raw.cast()) }
    }

    unsafe extern "C" fn get_link_ksettings(
        raw: *mut Opaque,
        out: *mut sys::ethtool_link_ksettings,
    ) -> c_int {
        // SAFETY: See the type.
        let (speed, out) = unsafe {
            (
                O::get_link_speed(Device::<T>::from_raw(raw.cast()).data()),
                &mut (*out).base,
            )
        };
        out.speed = speed.unwrap_or(sys::SPEED_UNKNOWN as u32);
        out.duplex = speed.map_or(sys::DUPLEX_UNKNOWN, |_| sys::DUPLEX_FULL) as u8;
        out.port = sys::PORT_OTHER as u8;
        out.phy_address = u8::MAX;
        out.autoneg = sys::AUTONEG_ENABLE as u8;
        0
    }

    extern "C" fn get_sset_count(_: *mut Opaque, set: c_int) -> c_int {
        match set as u32 {
            sys::ethtool_stringset_ETH_SS_STATS => O::STATS.len() as c_int,
            _ => EOPNOTSUPP.to_errno(),
        }
    }

    unsafe extern "C" fn get_strings(_: *mut Opaque, set: u32, out: *mut u8) {
        if set == sys::ethtool_stringset_ETH_SS_STATS {
            let out = out.cast::<[u8; sys::ETH_GSTRING_LEN as usize]>();
            for (index, name) in O::STATS.iter().enumerate() {
                // SAFETY: `out` is zeroed, and has room for what `get_sset_count` said.
                copy_text(unsafe { &mut *out.add(index) }, name.as_bytes());
            }
        }
    }

    unsafe extern "C" fn get_ethtool_stats(
        raw: *mut Opaque,
        _: *mut sys::ethtool_stats,
        out: *mut u64,
    ) {
        for index in 0..O::STATS.len() {
            // SAFETY: See the type. `out` has room for what `get_sset_count` said.
            unsafe {
                out.add(index).write(O::get_ethtool_stat(
                    Device::<T>::from_raw(raw.cast()).data(),
                    index,
                ))
            };
        }
    }

    unsafe extern "C" fn get_ringparam(
        raw: *mut Opaque,
        out: *mut sys::ethtool_ringparam,
        _: *mut sys::kernel_ethtool_ringparam,
        _: *mut sys::netlink_ext_ack,
    ) {
        // SAFETY: See the type.
        let ((now, limit), out) = unsafe {
            (
                O::get_ringparam(Device::<T>::from_raw(raw.cast()).data()),
                &mut *out,
            )
        };
        (out.rx_pending, out.rx_max_pending) = (now.rx, limit.rx);
        (out.tx_pending, out.tx_max_pending) = (now.tx, limit.tx);
    }

    unsafe extern "C" fn set_ringparam(
        raw: *mut Opaque,
        new: *mut sys::ethtool_ringparam,
        _: *mut sys::kernel_ethtool_ringparam,
        _: *mut sys::netlink_ext_ack,
    ) -> c_int {
        // SAFETY: See the type.
        let (data, new) = unsafe { (Device::<T>::from_raw(raw.cast()).data(), &*new) };
        status(O::set_ringparam(
            data,
            RingSizes {
                rx: new.rx_pending,
                tx: new.tx_pending,
            },
        ))
    }

    unsafe extern "C" fn get_coalesce(
        raw: *mut Opaque,
        out: *mut sys::ethtool_coalesce,
        _: *mut sys::kernel_ethtool_coalesce,
        _: *mut sys::netlink_ext_ack,
    ) -> c_int {
        // SAFETY: See the type.
        let (now, out) = unsafe {
            (
                O::get_coalesce(Device::<T>::from_raw(raw.cast()).data()),
                &mut *out,
            )
        };
        (out.rx_max_coalesced_frames, out.rx_coalesce_usecs) = (now.frames, now.usecs);
        0
    }

    unsafe extern "C" fn set_coalesce(
        raw: *mut Opaque,
        new: *mut sys::ethtool_coalesce,
        _: *mut sys::kernel_ethtool_coalesce,
        _: *mut sys::netlink_ext_ack,
    ) -> c_int {
        // SAFETY: See the type.
        let (data, new) = unsafe { (Device::<T>::from_raw(raw.cast()).data(), &*new) };
        status(O::set_coalesce(
            data,
            Coalesce {
                frames: new.rx_max_coalesced_frames,
                usecs: new.rx_coalesce_usecs,
            },
        ))
    }

    unsafe extern "C" fn get_channels(raw: *mut Opaque, out: *mut sys::ethtool_channels) {
        // SAFETY: See the type.
        let (device, out) = unsafe { (Device::<T>::from_raw(raw.cast()), &mut *out) };
        (out.rx_count, out.max_rx) = (1, 1);
        out.tx_count = device.real_num_tx_queues() as u32;
        out.max_tx = O::max_tx_channels(device.data()).min(device.num_tx_queues()) as u32;
    }

    unsafe extern "C" fn set_channels(raw: *mut Opaque, new: *mut sys::ethtool_channels) -> c_int {
        // SAFETY: See the type.
        status(unsafe {
            O::set_channels(
                Device::from_raw(raw.cast()),
                (*new).tx_count as usize,
                &Rtnl::held(),
            )
        })
    }
}
