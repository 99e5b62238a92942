// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A CQ whose events schedule a NAPI poll.

use crate::{
    core::{hw, CqEvent, Hca, Subscription},
    wq::CqRing,
};
use io::work::Work;
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};
use netdev::{ethtool::Coalesce, Napi};

/// Whom a channel's CQs wake.
pub(super) struct Waker {
    pub(super) napi: Arc<Napi>,
    /// Replaces the interface's queues.
    pub(super) repair: Work,
    /// Taken modulo the card's completion vectors.
    pub(super) vector: u32,
}

pub(super) struct NapiCq {
    _events: Subscription,
    pub(super) hw: hw::Cq,
    pub(super) ring: CqRing,
    events: Arc<Atomic<u32>>,
    /// The count of events when it was last armed.
    armed: Option<u32>,
}

pub(super) fn moderate(hca: &Hca, cq: &hw::Cq, coalesce: Coalesce) -> Result {
    match hca.cap(connectx::ifc::GeneralCaps::CQ_MODERATION) {
        true => cq.set_moderation(coalesce.frames.try_into()?, coalesce.usecs.try_into()?),
        false => Ok(()),
    }
}

impl NapiCq {
    pub(super) fn new(hca: &Hca, cqes: u32, waker: &Waker, coalesce: Coalesce) -> Result<Self> {
        let vector = waker.vector.checked_rem(hca.comp_vectors()).ok_or(ENODEV)?;
        let (hw, ring) = CqRing::create(hca, cqes, vector)?;
        moderate(hca, &hw, coalesce)?;
        let events = Arc::new(Atomic::new(0), GFP_KERNEL)?;
        let (counted, napi, repair) = (events.clone(), waker.napi.clone(), waker.repair.clone());
        let handler = move |event| match event {
            CqEvent::Completion => {
                counted.add(1, Relaxed);
                napi.schedule();
            }
            CqEvent::Error => repair.schedule(),
            CqEvent::CardDead => (),
        };
        Ok(Self {
            _events: hca.notifier.cqs.subscribe(hw.cqn(), handler)?,
            hw,
            ring,
            events,
            armed: None,
        })
    }

    /// Asks for an event, unless that request still stands.
    #[inline]
    pub(super) fn arm(&mut self) {
        let events = self.events.load(Relaxed);
        if self.armed.replace(events) != Some(events) {
            self.ring.arm(events, false);
        }
    }
}
