// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `netdev_queue`: flow control of a transmit queue.

use crate::NetDevice;
use core::ptr::NonNull;
use kernel::{
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{Acquire, AtomicFlag, Release},
    },
};

/// The driver's end of a transmit queue, with its byte queue limit (BQL).
///
/// # Invariants
///
/// `raw` is a queue of `_device`, whose limit counts at least `outstanding` bytes. This value set
/// `claim`, a flag in `_device`, and so is the queue's only user.
pub struct TxQueue {
    raw: *mut sys::netdev_queue,
    claim: NonNull<AtomicFlag>,
    outstanding: u32,
    _device: ARef<NetDevice>,
}

// SAFETY: Any task may account for a queue.
unsafe impl Send for TxQueue {}

/// The most transmit queues that a driver can start.
pub const MAX_TX_QUEUES: usize = 64;

/// Which transmit queues have a [`TxQueue`]. All zeros stand for none.
pub struct TxClaims([AtomicFlag; MAX_TX_QUEUES]);

/// The right to start the transmit queues of an interface. It holds up the interface's removal.
///
/// # Invariants
///
/// `claims` lies in `device`, and whoever starts a queue of that goes by it.
pub struct TxQueues {
    device: ARef<NetDevice>,
    claims: NonNull<TxClaims>,
}

// SAFETY: The claims are atomic.
unsafe impl Send for TxQueues {}
// SAFETY: As above.
unsafe impl Sync for TxQueues {}

impl TxQueues {
    /// # Safety
    ///
    /// The arguments must meet the invariant.
    pub unsafe fn new(device: &NetDevice, claims: &TxClaims) -> Self {
        Self {
            device: device.into(),
            claims: claims.into(),
        }
    }

    /// The interface.
    pub fn device(&self) -> &NetDevice {
        &self.device
    }

    /// Starts the queue `index`. Fails with `EBUSY` while another value has it.
    pub fn start(&self, index: usize) -> Result<TxQueue> {
        // SAFETY: By the invariant.
        let claim = (unsafe { self.claims.as_ref() }.0.get(index))
            .filter(|_| index < self.device.num_tx_queues())
            .ok_or(EINVAL)?;
        if claim.xchg(true, Acquire) {
            return Err(EBUSY);
        }
        let mut queue = TxQueue {
            // SAFETY: The index is in range.
            raw: unsafe { sys::rs_netdev_get_tx_queue(self.device.as_raw(), index as u32) },
            claim: claim.into(),
            outstanding: 0,
            _device: self.device.clone(),
        };
        queue.wake();
        Ok(queue)
    }
}

impl TxQueue {
    /// Counts a packet that the hardware now has. Unless `more` follow, the limit may stop the
    /// queue.
    #[inline]
    pub fn sent(&mut self, bytes: u32, more: bool) {
        if let Some(total) = self
            .outstanding
            .checked_add(bytes)
            .filter(|&total| total <= sys::RS_DQL_MAX_OBJECT)
        {
            self.outstanding = total;
            // SAFETY: By the invariant.
            unsafe { sys::rs_netdev_tx_sent(self.raw, bytes, more) }
        }
    }

    /// Counts packets that the hardware is done with.
    #[inline]
    pub fn completed(&mut self, packets: u32, bytes: u32) {
        let bytes = bytes.min(self.outstanding);
        self.outstanding -= bytes;
        // SAFETY: The limit counts at least these bytes.
        unsafe { sys::rs_netdev_tx_completed(self.raw, packets, bytes) }
    }

    /// Has the stack hold packets back, since the ring is full.
    pub fn stop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { sys::rs_netif_tx_stop_queue(self.raw) }
    }

    /// Undoes [`TxQueue::stop`].
    pub fn wake(&mut self) {
        // SAFETY: By the invariant.
        unsafe { sys::netif_tx_wake_queue(self.raw) }
    }

    /// Tells whether the driver or the limit has stopped the queue.
    #[inline]
    pub fn is_stopped(&self) -> bool {
        // SAFETY: By the invariant.
        unsafe { sys::rs_netif_xmit_stopped(self.raw) }
    }
}

impl Drop for TxQueue {
    /// Leaves the queue running, so that the watchdog waits for nothing.
    fn drop(&mut self) {
        self.completed(0, self.outstanding);
        self.wake();
        // SAFETY: By the invariant.
        unsafe { self.claim.as_ref() }.store(false, Release);
    }
}
