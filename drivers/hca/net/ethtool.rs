// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What `ethtool` shows and sets of an interface's channels.

use super::{
    channels::Channels,
    counters::{self, Counter},
};
use crate::core::{hw, Hca};
use core::{fmt::Write, ops::RangeInclusive};
use io::pci::PciDev;
use kernel::{prelude::*, str::NullTerminatedFormatter, sync::Arc};
use netdev::{
    ethtool::{self, Coalesce, EthtoolOps, RingSizes, Rss, RssOps},
    NetDevice, Rtnl,
};

const RING_SIZES: RangeInclusive<u32> = 16..=8192;
const QUEUE_COUNTERS: [Counter; 4] = [
    Counter::RxPackets,
    Counter::RxBytes,
    Counter::TxPackets,
    Counter::TxBytes,
];

/// An interface with channels.
pub(crate) trait HasChannels: 'static {
    /// The names of the port's counters.
    const PORT_STATS: &'static [&'static str] = &[];

    fn channels(&self) -> &Channels;

    fn pci(&self) -> &PciDev;

    /// `None` during a reset.
    fn hca(&self) -> Option<Arc<Hca>>;

    /// In Mbit/s.
    fn link_speed(&self) -> Option<u32>;

    fn port_stats(&self, _values: &mut [u64]) {}
}

pub(crate) struct Ethtool;

impl<T: HasChannels> EthtoolOps<T> for Ethtool {
    const DRIVER: &'static CStr = c"mlx5_rs";
    const STATS: &'static [&'static [&'static str]] = &[counters::NAMES, T::PORT_STATS];
    const QUEUE_STATS: &'static [(&'static str, &'static str)] = &[
        ("rx", "packets"),
        ("rx", "bytes"),
        ("tx", "packets"),
        ("tx", "bytes"),
    ];

    fn bus_device(data: &T) -> Option<&kernel::device::Device> {
        Some(data.pci().as_ref())
    }

    fn fw_version(data: &T) -> [u8; 32] {
        let mut text = [0; 32];
        if let (Some(mut out), Some(hca)) = (NullTerminatedFormatter::new(&mut text), data.hca()) {
            // Too long a PSID is left out.
            let _ = out.write_fmt(fmt!("{} ({})", hca.fw_version(), hca.board_id()));
        }
        text
    }

    fn get_link_speed(data: &T) -> Option<u32> {
        data.link_speed()
    }

    fn get_ethtool_stats(data: &T, stats: &mut [u64], queues: &mut [u64]) {
        let (channels, (totals, port)) = (data.channels(), stats.split_at_mut(counters::ALL.len()));
        for (value, &counter) in totals.iter_mut().zip(counters::ALL) {
            *value = channels.total(counter);
        }
        data.port_stats(port);
        let each = (channels.all.iter())
            .flat_map(|it| QUEUE_COUNTERS.map(|counter| it.counters.get(counter)));
        queues
            .iter_mut()
            .zip(each)
            .for_each(|(to, from)| *to = from);
    }

    fn get_ringparam(data: &T) -> (RingSizes, RingSizes) {
        let most = *RING_SIZES.end();
        (
            data.channels().params().rings,
            RingSizes { rx: most, tx: most },
        )
    }

    fn set_ringparam(data: &T, RingSizes { rx, tx }: RingSizes) -> Result {
        if !RING_SIZES.contains(&rx) || !RING_SIZES.contains(&tx) {
            return Err(EINVAL);
        }
        let rx = rx.next_power_of_two();
        data.channels()
            .change(|params| params.rings = RingSizes { rx, tx })
    }

    fn get_coalesce(data: &T) -> Coalesce {
        data.channels().params().coalesce
    }

    fn set_coalesce(data: &T, coalesce: Coalesce) -> Result {
        if coalesce.frames > hw::Cq::MAX_MODERATION_COUNT.into()
            || coalesce.usecs > hw::Cq::MAX_MODERATION_PERIOD.into()
        {
            return Err(EINVAL);
        }
        data.channels().change(|params| params.coalesce = coalesce)
    }

    fn get_channels(data: &T, _: &NetDevice) -> (ethtool::Channels, ethtool::Channels) {
        let counts = [data.channels().in_use(), data.channels().all.len()];
        let combined = |count| ethtool::Channels {
            combined: count as u32,
            ..Default::default()
        };
        counts.map(combined).into()
    }

    fn set_channels(
        data: &T,
        device: &NetDevice,
        new: ethtool::Channels,
        keeps_rss: bool,
        rtnl: &Rtnl,
    ) -> Result {
        let (count, old) = (new.combined, device.real_num_tx_queues() as u32);
        device.set_real_num_queues(count, count, rtnl)?;
        let changed = data.channels().change(|params| {
            params.channels = count as usize;
            if !keeps_rss {
                params.rss.table = Rss::new(count).table;
            }
        });
        let outcome =
            changed.or_else(|error| device.set_real_num_queues(old, old, rtnl).and(Err(error)));
        data.channels().set_xps(device, rtnl);
        outcome
    }
}

impl<T: HasChannels> RssOps<T> for Ethtool {
    fn get_rxfh(data: &T) -> Rss {
        data.channels().params().rss
    }

    fn set_rxfh(data: &T, rss: &Rss) -> Result {
        data.channels().change(|params| params.rss = *rss)
    }
}
