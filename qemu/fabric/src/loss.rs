// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Tells a sender why its packet was dropped. No real fabric does, so this serves to explain, and
//! nothing of it reaches a guest.

use std::borrow::Cow;

use crate::{Fabric, Lid, NodeId, Packet};

/// A sender hears of no more than this between two looks.
const MOST_WAITING: usize = 256;

#[derive(Clone, Copy)]
pub(crate) struct Origin {
    node: NodeId,
    /// As it was before any router.
    dlid: Lid,
}

impl Origin {
    pub fn of(node: NodeId, packet: &Packet) -> Self {
        let dlid = packet.lrh.dlid;
        Self { node, dlid }
    }

    pub fn on_lan(node: NodeId) -> Self {
        Self { node, dlid: 0 }
    }
}

/// A unicast packet that no QP took. SMPs are left out, since discovery loses them by design.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loss {
    /// 0 under RoCE.
    pub dlid: Lid,
    pub dest_qp: u32,
    pub why: Cow<'static, str>,
    /// The QP is not ready yet, so a receiver that ran faster might have taken it.
    pub is_early: bool,
}

fn is_of_note(packet: &Packet) -> bool {
    !packet.is_multicast() && !packet.is_smp()
}

impl Fabric {
    /// Takes the oldest news of a packet that the adapter has sent.
    pub fn next_loss(&mut self, adapter: NodeId) -> Option<Loss> {
        self.node_mut(adapter).lost.pop_front()
    }

    /// Says why the adapter drops the packet that it has last received.
    pub fn refuse(
        &mut self,
        adapter: NodeId,
        packet: &Packet,
        why: Cow<'static, str>,
        is_early: bool,
    ) {
        if let Some(origin) = self.node(adapter).last_origin {
            self.tell(origin, packet, why, is_early);
        }
    }

    pub(crate) fn discard(&mut self, origin: Origin, packet: &Packet, why: &'static str) {
        self.losses += u64::from(is_of_note(packet));
        self.tell(origin, packet, why.into(), false);
    }

    fn tell(&mut self, origin: Origin, packet: &Packet, why: Cow<'static, str>, is_early: bool) {
        let is_on_lan = self.lan_port(origin.node).is_some();
        let sender = self.node_mut(origin.node);
        let loss = Loss {
            dlid: origin.dlid,
            dest_qp: packet.bth.dest_qp,
            why,
            is_early,
        };
        let is_news = sender.lost.back() != Some(&loss) && sender.lost.len() < MOST_WAITING;
        if is_of_note(packet) && (sender.has_host() || is_on_lan) && is_news {
            sender.lost.push_back(loss);
        }
    }
}
