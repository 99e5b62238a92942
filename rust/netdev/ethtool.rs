// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What `ethtool` shows and sets.

use crate::{status, Device, Driver, Rtnl};
use core::{marker::PhantomData, mem::zeroed};
// The table comes from the `kernel` crate, which only declares `net_device`.
use kernel::{bindings::net_device as Opaque, prelude::*};

/// A number for each direction.
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Rings {
    pub rx: u32,
    pub tx: u32,
}

/// A receive interrupt waits for this many packets or this long, whichever comes first.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Coalescing {
    pub frames: u32,
    pub microseconds: u32,
}

/// The driver's side. All of it may sleep, and the core checks new sizes against the limits.
pub trait Ethtool: Sized {
    /// The driver's name.
    const DRIVER: &'static CStr;
    /// The names of the counters of `ethtool -S`.
    const COUNTERS: &'static [&'static str];

    /// The card.
    fn card(&self) -> Option<&kernel::device::Device>;

    /// The card's firmware version, padded with zeros.
    fn firmware(&self) -> [u8; 32];

    /// The speed of a full-duplex link in Mb/s, if there is a link.
    fn speed(&self) -> Option<u32>;

    /// Reads the counter that has this index in [`Ethtool::COUNTERS`].
    fn counter(&self, index: usize) -> u64;

    /// The sizes of the rings, and their limits.
    fn rings(&self) -> (Rings, Rings);

    /// Resizes the rings.
    fn set_rings(&self, rings: Rings) -> Result;

    /// How receive interrupts are held back.
    fn coalescing(&self) -> Coalescing;

    /// Sets how receive interrupts are held back.
    fn set_coalescing(&self, coalescing: Coalescing) -> Result;

    /// How many transmit queues the interface can use.
    fn max_tx_queues(&self) -> usize;

    /// Sets how many transmit queues it uses.
    fn set_tx_queues(device: &Device<Self>, count: usize, rtnl: &Rtnl) -> Result;
}

/// The entry points. The core calls each under the RTNL, with a device that a `Kind<T>`
/// registered and with arguments that are the callee's to use. That is their safety condition.
pub(crate) struct Operations<T>(PhantomData<T>);

/// Copies as much of `text` as leaves `field` terminated.
fn copy_text(field: &mut [u8], text: &[u8]) {
    let length = text.len().min(field.len() - 1);
    field[..length].copy_from_slice(&text[..length]);
    field[length..].fill(0);
}

#[expect(clippy::missing_safety_doc, reason = "they share one condition")]
impl<T: Driver> Operations<T> {
    pub(crate) const TABLE: &'static sys::ethtool_ops = &sys::ethtool_ops {
        supported_coalesce_params: sys::RS_COALESCE_RX,
        get_drvinfo: Some(Self::describe),
        get_link: Some(Self::has_link),
        get_link_ksettings: Some(Self::link),
        get_sset_count: Some(Self::count_counters),
        get_strings: Some(Self::name_counters),
        get_ethtool_stats: Some(Self::read_counters),
        get_ringparam: Some(Self::rings),
        set_ringparam: Some(Self::set_rings),
        get_coalesce: Some(Self::coalescing),
        set_coalesce: Some(Self::set_coalescing),
        get_channels: Some(Self::channels),
        set_channels: Some(Self::set_channels),
        // SAFETY: The rest are numbers and optional function pointers.
        ..unsafe { zeroed() }
    };

    unsafe extern "C" fn describe(raw: *mut Opaque, out: *mut sys::ethtool_drvinfo) {
        // SAFETY: See the type.
        let (data, out) = unsafe { (Device::<T>::from_raw(raw.cast()).data(), &mut *out) };
        copy_text(&mut out.driver, T::DRIVER.to_bytes());
        copy_text(&mut out.fw_version, &data.firmware());
        if let Some(card) = data.card() {
            copy_text(&mut out.bus_info, card.name().to_bytes());
        }
    }

    unsafe extern "C" fn has_link(raw: *mut Opaque) -> u32 {
        // SAFETY: See the type.
        unsafe { sys::ethtool_op_get_link(raw.cast()) }
    }

    unsafe extern "C" fn link(raw: *mut Opaque, out: *mut sys::ethtool_link_ksettings) -> c_int {
        // SAFETY: See the type.
        let (speed, out) = unsafe {
            (
                Device::<T>::from_raw(raw.cast()).data().speed(),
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

    extern "C" fn count_counters(_: *mut Opaque, set: c_int) -> c_int {
        match set as u32 {
            sys::ethtool_stringset_ETH_SS_STATS => T::COUNTERS.len() as c_int,
            _ => EOPNOTSUPP.to_errno(),
        }
    }

    unsafe extern "C" fn name_counters(_: *mut Opaque, set: u32, out: *mut u8) {
        if set == sys::ethtool_stringset_ETH_SS_STATS {
            let out = out.cast::<[u8; sys::ETH_GSTRING_LEN as usize]>();
            for (index, name) in T::COUNTERS.iter().enumerate() {
                // SAFETY: `out` is zeroed, and has room for what `count_counters` said.
                copy_text(unsafe { &mut *out.add(index) }, name.as_bytes());
            }
        }
    }

    unsafe extern "C" fn read_counters(
        raw: *mut Opaque,
        _: *mut sys::ethtool_stats,
        out: *mut u64,
    ) {
        for index in 0..T::COUNTERS.len() {
            // SAFETY: See the type. `out` has room for what `count_counters` said.
            unsafe {
                out.add(index)
                    .write(Device::<T>::from_raw(raw.cast()).data().counter(index))
            };
        }
    }

    unsafe extern "C" fn rings(
        raw: *mut Opaque,
        out: *mut sys::ethtool_ringparam,
        _: *mut sys::kernel_ethtool_ringparam,
        _: *mut sys::netlink_ext_ack,
    ) {
        // SAFETY: See the type.
        let ((now, limit), out) =
            unsafe { (Device::<T>::from_raw(raw.cast()).data().rings(), &mut *out) };
        (out.rx_pending, out.rx_max_pending) = (now.rx, limit.rx);
        (out.tx_pending, out.tx_max_pending) = (now.tx, limit.tx);
    }

    unsafe extern "C" fn set_rings(
        raw: *mut Opaque,
        new: *mut sys::ethtool_ringparam,
        _: *mut sys::kernel_ethtool_ringparam,
        _: *mut sys::netlink_ext_ack,
    ) -> c_int {
        // SAFETY: See the type.
        let (data, new) = unsafe { (Device::<T>::from_raw(raw.cast()).data(), &*new) };
        status(data.set_rings(Rings {
            rx: new.rx_pending,
            tx: new.tx_pending,
        }))
    }

    unsafe extern "C" fn coalescing(
        raw: *mut Opaque,
        out: *mut sys::ethtool_coalesce,
        _: *mut sys::kernel_ethtool_coalesce,
        _: *mut sys::netlink_ext_ack,
    ) -> c_int {
        // SAFETY: See the type.
        let (now, out) = unsafe {
            (
                Device::<T>::from_raw(raw.cast()).data().coalescing(),
                &mut *out,
            )
        };
        (out.rx_max_coalesced_frames, out.rx_coalesce_usecs) = (now.frames, now.microseconds);
        0
    }

    unsafe extern "C" fn set_coalescing(
        raw: *mut Opaque,
        new: *mut sys::ethtool_coalesce,
        _: *mut sys::kernel_ethtool_coalesce,
        _: *mut sys::netlink_ext_ack,
    ) -> c_int {
        // SAFETY: See the type.
        let (data, new) = unsafe { (Device::<T>::from_raw(raw.cast()).data(), &*new) };
        status(data.set_coalescing(Coalescing {
            frames: new.rx_max_coalesced_frames,
            microseconds: new.rx_coalesce_usecs,
        }))
    }

    unsafe extern "C" fn channels(raw: *mut Opaque, out: *mut sys::ethtool_channels) {
        // SAFETY: See the type.
        let (device, out) = unsafe { (Device::<T>::from_raw(raw.cast()), &mut *out) };
        (out.rx_count, out.max_rx) = (1, 1);
        out.tx_count = device.tx_queues() as u32;
        out.max_tx = device.data().max_tx_queues().min(device.max_tx_queues()) as u32;
    }

    unsafe extern "C" fn set_channels(raw: *mut Opaque, new: *mut sys::ethtool_channels) -> c_int {
        // SAFETY: See the type.
        status(unsafe {
            T::set_tx_queues(
                Device::from_raw(raw.cast()),
                (*new).tx_count as usize,
                &Rtnl::held(),
            )
        })
    }
}
