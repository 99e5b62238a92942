// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Making a WR of a packet, on the ring's UD QP or on one of its connections.

use super::{TxRing, TxState};
use crate::{
    counters::Counter,
    protocol::{
        mtu,
        wire::{Destination, HW_ADDR_LEN},
    },
    tx_error::TxError,
};
use kernel::sync::Arc;
use netdev::SkBuff;
use rdma::consumer::{Ah, QpKey, UdWr};

/// The most WRs for one doorbell, so that the card starts while more are prepared.
const BATCH: u32 = 32;

impl TxRing {
    /// Stages a packet that starts with its hard header, on `connection` if that can take it.
    #[inline]
    pub(crate) fn stage(
        &self,
        state: &mut TxState,
        mut skb: SkBuff,
        to: &Destination,
        ah: Arc<Ah>,
        connection: Option<QpKey>,
        xmit_more: bool,
    ) -> Result<(), TxError> {
        if state.staged.is_none() {
            self.poll_cq(state);
        }
        let is_gso = skb.is_gso();
        skb.pull(HW_ADDR_LEN).map_err(|_| TxError::Malformed)?;
        let connection = connection.filter(|_| !is_gso);
        if let Some(index) = connection.and_then(|key| state.cm.find_usable(key, to)) {
            let Some(skb) = state.cm.admit(index, skb)? else {
                self.counters.add_locked(Counter::TxBacklogged, true);
                return Ok(());
            };
            return self.stage_cm(state, index, skb);
        }

        let gso = is_gso
            .then(|| skb.gso())
            .transpose()
            .map_err(|_| TxError::Malformed)?;
        let longest = gso.map_or(skb.length(), |gso| {
            gso.header_len as u32 + u32::from(gso.mss)
        });
        if mtu::within(longest) > state.ud.mtu() {
            // A passing failure must not lower the sender's path MTU for minutes.
            return Err(match connection {
                Some(_) => TxError::Disconnected,
                None => TxError::TooBig(skb, state.ud.mtu()),
            });
        }
        // The packet keeps its socket. So TCP queues little, and moves to another ring only once
        // this one has sent all that it had.
        let (bytes, needs_checksum) = (skb.length(), skb.needs_checksum());
        let wr = state.ud.wr(ah, to.qpn, gso);
        let is_batch = self.stage_wr(state, state.ud.key(), skb, Some(wr))?;
        state.ud.sent(bytes, xmit_more);
        self.counters
            .add_locked(Counter::TxCsumOffload, needs_checksum);
        self.counters.add_locked(Counter::TxTsoPackets, is_gso);
        if is_batch {
            self.post_send(state);
        }
        Ok(())
    }

    /// Ends a call of `start_xmit`, whatever became of its packet.
    #[inline]
    pub(crate) fn end_xmit(&self, state: &mut TxState, xmit_more: bool) {
        let is_stopped = state.ud.is_stopped();
        if !xmit_more || is_stopped {
            self.post_send(state);
        }
        if is_stopped {
            self.poll_cq(state);
            self.counters
                .add_locked(Counter::TxQueueStops, state.ud.is_stopped());
        }
    }

    /// Stages as much of a connection's backlog as has room.
    pub(super) fn stage_backlog(&self, state: &mut TxState, index: usize) {
        while let Some(skb) = state.cm.pop_backlog(index) {
            if self.stage_cm(state, index, skb).is_err() {
                self.counters.add_locked(Counter::TxErrors, true);
                self.counters.add_locked(Counter::TxDropped, true);
            }
        }
    }

    fn stage_cm(&self, state: &mut TxState, index: usize, mut skb: SkBuff) -> Result<(), TxError> {
        // A socket must not wait for a dead peer's ACK. All packets for a peer take this ring, so
        // none can overtake.
        skb.orphan();
        let is_batch = self.stage_wr(state, state.cm.qp(index).key(), skb, None)?;
        state.cm.sent(index);
        self.counters.add_locked(Counter::TxConnected, true);
        if is_batch {
            self.post_send(state);
        }
        Ok(())
    }

    /// Stages a WR on the QP that has `key`. Tells whether that makes a batch.
    #[inline]
    fn stage_wr(
        &self,
        state: &mut TxState,
        key: QpKey,
        skb: SkBuff,
        ud: Option<UdWr>,
    ) -> Result<bool, TxError> {
        if state.staged.is_some_and(|staged| staged != key) {
            self.post_send(state);
        }
        let bytes = skb.length();
        let staged = {
            let mut sq = state.send_queue(key).ok_or(TxError::Failed)?;
            sq.stage(skb, ud).map_err(|_| TxError::Failed)?;
            sq.staged()
        };
        state.staged = Some(key);
        self.counters.add_locked(Counter::TxPackets, true);
        self.counters.add_locked(Counter::TxBytes, bytes);
        Ok(staged >= BATCH)
    }
}
