// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the queues count. `ipoib_rs` adds those to its own counters that have the same name.

use io::sync::Unordered;

macro_rules! counters {
    ($($variant:ident = $name:literal,)*) => {
        #[derive(Clone, Copy)]
        pub(super) enum Counter { $($variant,)* }

        pub(super) const ALL: &[Counter] = &[$(Counter::$variant,)*];
        pub(super) const NAMES: &[&str] = &[$($name,)*];
    };
}

// Those of an RQ come first, and fill a cache line.
counters! {
    RxPackets = "rx_packets",
    RxBytes = "rx_bytes",
    RxDropped = "rx_dropped",
    RxErrors = "rx_errors",
    RxLengthErrors = "rx_length_errors",
    RxCsumOffload = "rx_csum_offload",
    Multicast = "multicast",
    Restarts = "restarts",
    TxPackets = "tx_packets",
    TxBytes = "tx_bytes",
    TxDropped = "tx_dropped",
    TxErrors = "tx_errors",
    TxCsumOffload = "tx_csum_offload",
    TxTsoPackets = "tx_tso_packets",
    TxDoorbells = "tx_doorbells",
    TxQueueStops = "tx_queue_stops",
}

/// Those of one channel. Each is written under one lock only.
#[repr(align(64))]
pub(super) struct Counters([Unordered<u64>; ALL.len()]);

impl Counters {
    pub(super) const fn new() -> Self {
        Self([const { Unordered::new(0) }; ALL.len()])
    }

    #[inline]
    pub(super) fn add(&self, counter: Counter, amount: impl Into<u64>) {
        self.0[counter as usize].set(self.get(counter).wrapping_add(amount.into()));
    }

    #[inline]
    pub(super) fn get(&self, counter: Counter) -> u64 {
        self.0[counter as usize].get()
    }
}
