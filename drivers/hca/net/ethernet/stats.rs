// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the port counts. The names are those of `mlx5_core`, which monitoring knows.

use super::card::Card;
use connectx::{
    ifc::{
        whole, Ieee8023Counters as Ieee, PriorityCounters as Priority, QueryQCounterOut,
        Rfc2819Counters, Rfc2863Counters,
    },
    layout::Field,
    Layout,
};
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};
use netdev::Stats64;

macro_rules! names {
    ($($name:literal,)*; $($priority:literal)*) => {
        &[$($name,)* $(
            concat!("rx_prio", $priority, "_bytes"),
            concat!("rx_prio", $priority, "_packets"),
            concat!("rx_prio", $priority, "_pause"),
            concat!("tx_prio", $priority, "_bytes"),
            concat!("tx_prio", $priority, "_packets"),
            concat!("tx_prio", $priority, "_pause"),
        )*]
    };
}

/// In the order in which [`read`] gives them.
pub(super) const NAMES: &[&str] = names! {
    "rx_out_of_buffer",
    "rx_undersize_pkts_phy",
    "rx_oversize_pkts_phy",
    "rx_in_range_len_errors_phy",
    "rx_crc_errors_phy",
    "rx_symbol_err_phy",
    "rx_packets_phy",
    "rx_bytes_phy",
    "rx_pause_ctrl_phy",
    "tx_packets_phy",
    "tx_bytes_phy",
    "tx_pause_ctrl_phy",
    "rx_discards_phy",
    "tx_discards_phy",
    ; 0 1 2 3 4 5 6 7
};

const IEEE: [Field<Ieee, u32>; 10] = [
    Ieee::FRAME_TOO_LONG_ERRORS,
    Ieee::IN_RANGE_LENGTH_ERRORS,
    Ieee::FCS_ERRORS,
    Ieee::SYMBOL_ERRORS,
    Ieee::FRAMES_RECEIVED,
    Ieee::OCTETS_RECEIVED,
    Ieee::PAUSE_RECEIVED,
    Ieee::FRAMES_TRANSMITTED,
    Ieee::OCTETS_TRANSMITTED,
    Ieee::PAUSE_TRANSMITTED,
];

const PRIORITY: [Field<Priority, u32>; 6] = [
    Priority::RX_OCTETS,
    Priority::RX_FRAMES,
    Priority::RX_PAUSE,
    Priority::TX_OCTETS,
    Priority::TX_FRAMES,
    Priority::TX_PAUSE,
];

/// Reads as many counters as `values` has room for, with no command for the rest.
pub(super) fn read(card: &Card, values: &mut [u64]) -> Result {
    let mut values = values.iter_mut();
    // Tells whether there is room for more.
    let mut put = |counts: &[u64]| {
        counts
            .iter()
            .zip(&mut values)
            .for_each(|(from, to)| *to = *from);
        values.len() > 0
    };
    let missed = card.q_counter.as_ref().map(|set| set.query()).transpose()?;
    put(&[missed.map_or(0, |set| set.get(QueryQCounterOut::OUT_OF_BUFFER).into())]);
    let sizes: Rfc2819Counters = card.port.query_counters(0)?;
    put(&[sizes.get(whole(Rfc2819Counters::UNDERSIZE))]);
    let ieee: Ieee = card.port.query_counters(0)?;
    if put(&IEEE.map(|field| ieee.get(whole(field)))) {
        let discards: Rfc2863Counters = card.port.query_counters(0)?;
        let fields = [Rfc2863Counters::IN_DISCARDS, Rfc2863Counters::OUT_DISCARDS];
        put(&fields.map(|field| discards.get(whole(field))));
        for priority in 0..8 {
            let counters: Priority = card.port.query_counters(priority)?;
            put(&PRIORITY.map(|field| counters.get(whole(field))));
        }
    }
    Ok(())
}

/// The first of those as last read, for `ip -s link`, which cannot wait for a command.
pub(super) struct PortErrors([Atomic<u64>; 5]);

impl PortErrors {
    pub(super) fn new() -> Self {
        Self([const { Atomic::new(0) }; 5])
    }

    pub(super) fn update(&self, card: &Card) -> Result {
        let mut values = [0; 5];
        read(card, &mut values)?;
        self.0
            .iter()
            .zip(values)
            .for_each(|(to, from)| to.store(from, Relaxed));
        Ok(())
    }

    pub(super) fn add_to(&self, stats: Stats64) -> Stats64 {
        let [missed, short, long, cut, damaged] = self.0.each_ref().map(|it| it.load(Relaxed));
        let length = short.wrapping_add(long).wrapping_add(cut);
        Stats64 {
            rx_missed_errors: missed,
            rx_crc_errors: damaged,
            rx_length_errors: stats.rx_length_errors.wrapping_add(length),
            rx_errors: stats.rx_errors.wrapping_add(length).wrapping_add(damaged),
            ..stats
        }
    }
}
