// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Watches for a card that has failed, and has it restarted.

use super::{eq::Ring, segment::Health, Hca};
use io::work::{Queue, Work, Worker};
use kernel::{
    prelude::*,
    sync::{
        atomic::{AtomicFlag, Relaxed},
        Arc,
    },
    time::Delta,
};

const INTERVAL: Delta = Delta::from_secs(2);
const INTERVAL_WHEN_DEAD: Delta = Delta::from_millis(100);
const MISSED_BEATS_TO_PROBE: u32 = 3;
/// How many looks the users have for leaving a function that is to stop.
const LOOKS_TO_LEAVE: u32 = 15;

/// Looks at the card every few seconds, until it is dropped.
pub(super) struct Watch {
    work: Work,
    is_stopping: Arc<AtomicFlag>,
    _workers: [Worker; 2],
}

impl Watch {
    /// `rings` are polled too, so that a lost interrupt only delays their events.
    pub(super) fn start(hca: &Arc<Hca>, rings: KVec<Arc<Ring>>) -> Result<Self> {
        let work = Work::with_class(&Queue::system(), kernel::static_lock_class!())?;
        // Settling sends commands, which must not keep the observer from noticing a hang.
        let settling = Work::with_class(&Queue::system(), kernel::static_lock_class!())?;
        let settled = hca.clone();
        let settler = settling.bind(move || settled.settle_overdue())?;
        let is_stopping = Arc::new(AtomicFlag::new(false), GFP_KERNEL)?;
        let mut observer = Observer {
            hca: hca.clone(),
            work: work.clone(),
            settling,
            rings,
            heartbeat: [0; 4],
            missed_beats: 0,
            health: Health::default(),
            announced_death: false,
            is_stopping: is_stopping.clone(),
            looks_while_stopping: 0,
        };
        let worker = work.bind(move || observer.look())?;
        work.schedule_after(INTERVAL);
        Ok(Self {
            work,
            is_stopping,
            _workers: [worker, settler],
        })
    }

    pub(super) fn expect_stop(&self) {
        self.is_stopping.store(true, Relaxed);
        self.work.schedule();
        self.work.flush();
    }
}

struct Observer {
    hca: Arc<Hca>,
    work: Work,
    settling: Work,
    rings: KVec<Arc<Ring>>,
    heartbeat: [u8; 4],
    missed_beats: u32,
    health: Health,
    announced_death: bool,
    is_stopping: Arc<AtomicFlag>,
    looks_while_stopping: u32,
}

impl Observer {
    fn look(&mut self) {
        self.hca.check_vital_signs();
        if !self.hca.is_dead() {
            self.rings.iter().for_each(|ring| ring.poll());
            self.hca.poll_completion_eqs();
            self.check_heartbeat();
            self.check_leaving();
        }
        if self.hca.is_dead() {
            self.hca.events.remind_cqs_of_death();
            if !core::mem::replace(&mut self.announced_death, true) {
                self.hca.events.announce_death();
                self.hca.device().request_restart();
            }
            self.work.schedule_after(INTERVAL_WHEN_DEAD);
            return;
        }
        self.report_trouble();
        if !self.hca.overdue.is_empty() {
            self.settling.schedule();
        }
        self.work.schedule_after(INTERVAL);
    }

    /// A user that waits for a lost completion would never leave. Death flushes its requests.
    fn check_leaving(&mut self) {
        self.looks_while_stopping += u32::from(self.is_stopping.load(Relaxed));
        if self.looks_while_stopping > LOOKS_TO_LEAVE {
            self.hca.fail("its users have not left in 30 seconds");
        }
    }

    /// Logs an error that the firmware survives, such as a high temperature.
    fn report_trouble(&mut self) {
        let health = self.hca.segment.health();
        if core::mem::replace(&mut self.health, health) != health && health.is_survivable() {
            dev_warn!(self.hca.device(), "the card carries on{}\n", health);
        }
    }

    /// A stall alone is not fatal, since busy firmware often comes back.
    fn check_heartbeat(&mut self) {
        let heartbeat = self.hca.segment.heartbeat();
        if core::mem::replace(&mut self.heartbeat, heartbeat) != heartbeat {
            self.missed_beats = 0;
            return;
        }
        self.missed_beats = self.missed_beats.wrapping_add(1);
        if self.missed_beats % MISSED_BEATS_TO_PROBE == 0 {
            self.hca
                .probe("its heartbeat has stopped, and its firmware answers no command");
        }
        if self.missed_beats == MISSED_BEATS_TO_PROBE && !self.hca.is_dead() {
            dev_warn!(
                self.hca.device(),
                "the heartbeat has stopped, but commands work\n"
            );
        }
    }
}
