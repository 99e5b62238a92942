// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What `ip -s link` and `ethtool -S` show.

use kernel::sync::atomic::{Atomic, Relaxed};

macro_rules! counters {
    ($($variant:ident = $name:literal,)*) => {
        /// A running total, or for the last four a gauge.
        #[derive(Clone, Copy)]
        pub(crate) enum Counter { $($variant,)* }

        pub(crate) const ALL: &[Counter] = &[$(Counter::$variant,)*];
        pub(crate) const NAMES: &[&str] = &[$($name,)*];
    };
}

counters! {
    RxPackets = "rx_packets",
    TxPackets = "tx_packets",
    RxBytes = "rx_bytes",
    TxBytes = "tx_bytes",
    TxErrors = "tx_errors",
    RxDropped = "rx_dropped",
    TxDropped = "tx_dropped",
    Multicast = "multicast",
    RxErrors = "rx_errors",
    RxLengthErrors = "rx_length_errors",
    RxCsumOffload = "rx_csum_offload",
    RxConnected = "rx_connected",
    TxConnected = "tx_connected",
    TxCsumOffload = "tx_csum_offload",
    TxTsoPackets = "tx_tso_packets",
    TxDoorbells = "tx_doorbells",
    TxQueueStops = "tx_queue_stops",
    TxMalformed = "tx_malformed",
    TxTooBig = "tx_too_big",
    TxUnresolved = "tx_unresolved",
    TxBacklogged = "tx_backlogged",
    TxCongested = "tx_congested",
    PathQueries = "path_queries",
    PathFailures = "path_failures",
    Joins = "joins",
    JoinFailures = "join_failures",
    ConnectionFailures = "connection_failures",
    Restarts = "restarts",
    Paths = "paths",
    Groups = "groups",
    ConnectionsOut = "connections_out",
    ConnectionsIn = "connections_in",
}

/// One set of counters. Each ring has its own, so that CPUs share no cache line.
pub(crate) struct Counters([Atomic<u64>; ALL.len()]);

impl Counters {
    pub(crate) const fn new() -> Self {
        Self([const { Atomic::new(0) }; ALL.len()])
    }

    /// Counts from anywhere.
    pub(crate) fn add(&self, counter: Counter, amount: u64) {
        self.0[counter as usize].add(amount, Relaxed);
    }

    /// Counts more cheaply, where a lock keeps out all other writers of the set.
    #[inline]
    pub(crate) fn add_locked(&self, counter: Counter, amount: impl Into<u64>) {
        self.set(counter, self.get(counter).wrapping_add(amount.into()));
    }

    #[inline]
    pub(crate) fn set(&self, counter: Counter, value: u64) {
        self.0[counter as usize].store(value, Relaxed);
    }

    #[inline]
    pub(crate) fn get(&self, counter: Counter) -> u64 {
        self.0[counter as usize].load(Relaxed)
    }
}
