// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `ethtool_ops`.
//!
//! # Safety
//!
//! The core calls each `extern "C"` function here and below under the RTNL, with an interface that
//! suits the [`Locator`], and with arguments that are the callee's to use. The comments call that
//! the *callback contract*.

#![expect(clippy::missing_safety_doc, reason = "they share one condition")]

#[cfg(pci)]
mod port;
#[cfg(pci)]
mod rss;
mod stats;

#[cfg(pci)]
pub(crate) use port::with_port;
#[cfg(pci)]
pub use port::{LinkModes, LinkSettings, Pause, PortOps};
#[cfg(pci)]
pub use rss::{with_rss, Rss, RssOps};

use crate::{status, Device, Driver, Lower, NetDevice, Rtnl};
use core::{marker::PhantomData, mem::zeroed, ptr::null_mut};
// The table comes from the `kernel` crate, which only declares `net_device`.
use kernel::{bindings::net_device as Opaque, error::to_result, prelude::*};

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

/// Numbers of queues: those that receive, those that send, and the pairs that share an interrupt.
#[derive(Clone, Copy, Default)]
#[allow(missing_docs)]
pub struct Channels {
    pub rx: u32,
    pub tx: u32,
    pub combined: u32,
}

/// What `ethtool` shows and sets, for interfaces whose state is a `T`. All of it may sleep, and the
/// core checks new sizes against the limits.
pub trait EthtoolOps<T>: 'static {
    /// The driver's name.
    const DRIVER: &'static CStr;

    /// The names of the counters of `ethtool -S`, in any number of lists.
    const STATS: &'static [&'static [&'static str]];

    /// Those of the counters that each receive queue in use adds, with its number between the parts.
    const QUEUE_STATS: &'static [(&'static str, &'static str)] = &[];

    /// The device whose name `ethtool -i` shows as `bus-info`.
    fn bus_device(data: &T) -> Option<&kernel::device::Device>;

    /// The firmware version, padded with zeros.
    fn fw_version(data: &T) -> [u8; 32];

    /// The speed of a full-duplex link in Mb/s, if there is a link.
    fn get_link_speed(data: &T) -> Option<u32>;

    /// Reads the counters in the order of their names, and then those of each queue.
    fn get_ethtool_stats(data: &T, stats: &mut [u64], queues: &mut [u64]);

    /// The sizes of the rings, and their limits.
    fn get_ringparam(data: &T) -> (RingSizes, RingSizes);

    /// Resizes the rings.
    fn set_ringparam(data: &T, sizes: RingSizes) -> Result;

    /// How receive interrupts are held back.
    fn get_coalesce(data: &T) -> Coalesce;

    /// Sets how receive interrupts are held back.
    fn set_coalesce(data: &T, coalesce: Coalesce) -> Result;

    /// How many queues the interface uses, and how many it can.
    fn get_channels(data: &T, device: &NetDevice) -> (Channels, Channels);

    /// Sets how many it uses. `keeps_rss` says that the administrator has set the RSS table.
    fn set_channels(
        data: &T,
        device: &NetDevice,
        new: Channels,
        keeps_rss: bool,
        rtnl: &Rtnl,
    ) -> Result;
}

/// How a table finds the state of an interface.
pub trait Locator: 'static {
    /// The state.
    type Data: 'static;

    /// # Safety
    ///
    /// The callback contract must hold for `raw` throughout `'a`.
    unsafe fn data<'a>(raw: *mut Opaque) -> &'a Self::Data;

    /// # Safety
    ///
    /// As for [`Self::data`].
    unsafe fn lower<'a>(_raw: *mut Opaque) -> Option<&'a Lower> {
        None
    }
}

/// For the interfaces that this crate has made for `T`.
pub(crate) struct Own<T>(PhantomData<T>);

impl<T: Driver> Locator for Own<T> {
    type Data = T;

    unsafe fn data<'a>(raw: *mut Opaque) -> &'a T {
        // SAFETY: The caller's promise.
        unsafe { Device::<T>::from_raw(raw.cast()) }.data()
    }

    unsafe fn lower<'a>(raw: *mut Opaque) -> Option<&'a Lower> {
        // SAFETY: The caller's promise.
        unsafe { Device::<T>::from_raw(raw.cast()) }.lower()
    }
}

/// The entry points for `O`.
pub const fn table<L: Locator, O: EthtoolOps<L::Data>>() -> sys::ethtool_ops {
    sys::ethtool_ops {
        supported_coalesce_params: sys::RS_COALESCE_RX,
        get_drvinfo: Some(get_drvinfo::<L, O>),
        get_link: Some(get_link),
        get_link_ksettings: Some(get_link_ksettings::<L, O>),
        get_sset_count: Some(stats::get_sset_count::<L, O>),
        get_strings: Some(stats::get_strings::<L, O>),
        get_ethtool_stats: Some(stats::get_ethtool_stats::<L, O>),
        get_ringparam: Some(get_ringparam::<L, O>),
        set_ringparam: Some(set_ringparam::<L, O>),
        get_coalesce: Some(get_coalesce::<L, O>),
        set_coalesce: Some(set_coalesce::<L, O>),
        get_channels: Some(get_channels::<L, O>),
        set_channels: Some(set_channels::<L, O>),
        // SAFETY: The rest are numbers and optional function pointers.
        ..unsafe { zeroed() }
    }
}

/// Leaves the queues to the lower driver, and the rest to the interface's own.
pub(crate) fn merge(own: &sys::ethtool_ops, lower: &sys::ethtool_ops) -> sys::ethtool_ops {
    sys::ethtool_ops {
        get_drvinfo: own.get_drvinfo,
        get_link: own.get_link,
        get_link_ksettings: own.get_link_ksettings,
        get_sset_count: own.get_sset_count,
        get_strings: own.get_strings,
        get_ethtool_stats: own.get_ethtool_stats,
        ..*lower
    }
}

/// # Safety
///
/// `ops` must be a table for `raw`, which nothing else may use.
pub(crate) unsafe fn resize_rings(
    raw: *mut sys::net_device,
    ops: &sys::ethtool_ops,
    sizes: RingSizes,
) -> Result {
    let mut new = sys::ethtool_ringparam {
        rx_pending: sizes.rx,
        tx_pending: sizes.tx,
        ..Default::default()
    };
    // SAFETY: The caller's promises. Nobody has to be told why it fails.
    (ops.set_ringparam).map_or(Ok(()), |set| unsafe {
        to_result(set(raw.cast(), &mut new, &mut zeroed(), null_mut()))
    })
}

/// Copies as much of `text` as leaves `field` terminated.
fn copy_text(field: &mut [u8], text: &[u8]) {
    let length = text.len().min(field.len() - 1);
    field[..length].copy_from_slice(&text[..length]);
    field[length..].fill(0);
}

unsafe extern "C" fn get_drvinfo<L: Locator, O: EthtoolOps<L::Data>>(
    raw: *mut Opaque,
    out: *mut sys::ethtool_drvinfo,
) {
    // SAFETY: The callback contract.
    let (data, out) = unsafe { (L::data(raw), &mut *out) };
    copy_text(&mut out.driver, O::DRIVER.to_bytes());
    copy_text(&mut out.version, io::module::version().to_bytes());
    copy_text(&mut out.fw_version, &O::fw_version(data));
    if let Some(card) = O::bus_device(data) {
        copy_text(&mut out.bus_info, card.name().to_bytes());
    }
}

unsafe extern "C" fn get_link(raw: *mut Opaque) -> u32 {
    // SAFETY: The callback contract.
    unsafe { sys::ethtool_op_get_link(raw.cast()) }
}

unsafe extern "C" fn get_link_ksettings<L: Locator, O: EthtoolOps<L::Data>>(
    raw: *mut Opaque,
    out: *mut sys::ethtool_link_ksettings,
) -> c_int {
    // SAFETY: The callback contract.
    let (speed, out) = unsafe { (O::get_link_speed(L::data(raw)), &mut (*out).base) };
    out.speed = speed.unwrap_or(sys::SPEED_UNKNOWN as u32);
    out.duplex = speed.map_or(sys::DUPLEX_UNKNOWN, |_| sys::DUPLEX_FULL) as u8;
    out.port = sys::PORT_OTHER as u8;
    out.phy_address = u8::MAX;
    out.autoneg = sys::AUTONEG_ENABLE as u8;
    0
}

unsafe extern "C" fn get_ringparam<L: Locator, O: EthtoolOps<L::Data>>(
    raw: *mut Opaque,
    out: *mut sys::ethtool_ringparam,
    _: *mut sys::kernel_ethtool_ringparam,
    _: *mut sys::netlink_ext_ack,
) {
    // SAFETY: The callback contract.
    let ((now, limit), out) = unsafe { (O::get_ringparam(L::data(raw)), &mut *out) };
    (out.rx_pending, out.rx_max_pending) = (now.rx, limit.rx);
    (out.tx_pending, out.tx_max_pending) = (now.tx, limit.tx);
}

unsafe extern "C" fn set_ringparam<L: Locator, O: EthtoolOps<L::Data>>(
    raw: *mut Opaque,
    new: *mut sys::ethtool_ringparam,
    _: *mut sys::kernel_ethtool_ringparam,
    _: *mut sys::netlink_ext_ack,
) -> c_int {
    // SAFETY: The callback contract.
    let (data, rx, tx) = unsafe { (L::data(raw), (*new).rx_pending, (*new).tx_pending) };
    status(O::set_ringparam(data, RingSizes { rx, tx }))
}

unsafe extern "C" fn get_coalesce<L: Locator, O: EthtoolOps<L::Data>>(
    raw: *mut Opaque,
    out: *mut sys::ethtool_coalesce,
    _: *mut sys::kernel_ethtool_coalesce,
    _: *mut sys::netlink_ext_ack,
) -> c_int {
    // SAFETY: The callback contract.
    let (now, out) = unsafe { (O::get_coalesce(L::data(raw)), &mut *out) };
    (out.rx_max_coalesced_frames, out.rx_coalesce_usecs) = (now.frames, now.usecs);
    0
}

unsafe extern "C" fn set_coalesce<L: Locator, O: EthtoolOps<L::Data>>(
    raw: *mut Opaque,
    new: *mut sys::ethtool_coalesce,
    _: *mut sys::kernel_ethtool_coalesce,
    _: *mut sys::netlink_ext_ack,
) -> c_int {
    // SAFETY: The callback contract.
    let (data, new) = unsafe { (L::data(raw), &*new) };
    let (frames, usecs) = (new.rx_max_coalesced_frames, new.rx_coalesce_usecs);
    status(O::set_coalesce(data, Coalesce { frames, usecs }))
}

unsafe extern "C" fn get_channels<L: Locator, O: EthtoolOps<L::Data>>(
    raw: *mut Opaque,
    out: *mut sys::ethtool_channels,
) {
    // SAFETY: The callback contract.
    let (data, device, out) = unsafe { (L::data(raw), NetDevice::from_raw(raw.cast()), &mut *out) };
    let (now, limit) = O::get_channels(data, device);
    (out.rx_count, out.tx_count, out.combined_count) = (now.rx, now.tx, now.combined);
    (out.max_rx, out.max_tx, out.max_combined) = (limit.rx, limit.tx, limit.combined);
}

unsafe extern "C" fn set_channels<L: Locator, O: EthtoolOps<L::Data>>(
    raw: *mut Opaque,
    new: *mut sys::ethtool_channels,
) -> c_int {
    // SAFETY: The callback contract.
    status(unsafe {
        let new = Channels {
            rx: (*new).rx_count,
            tx: (*new).tx_count,
            combined: (*new).combined_count,
        };
        let keeps_rss = sys::rs_netif_is_rxfh_configured(raw.cast());
        O::set_channels(
            L::data(raw),
            NetDevice::from_raw(raw.cast()),
            new,
            keeps_rss,
            &Rtnl::held(),
        )
    })
}
