// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Watches for a card that has failed, and has it restarted.

use super::{eq::Ring, init_seg::Health, Hca};
use io::work::{Queue, Work, Worker};
use kernel::{
    prelude::*,
    static_lock_class,
    sync::{
        atomic::{AtomicFlag, Relaxed},
        Arc,
    },
    time::Delta,
};

const INTERVAL: Delta = Delta::from_secs(2);
const INTERVAL_WHEN_DEAD: Delta = Delta::from_millis(100);
const MISSED_BEATS_TO_PROBE: u32 = 3;
/// How many looks the users have for leaving a function that is to stop: until the log explains
/// the wait, and until they are cut off.
const LOOKS_TO_EXPLAIN: u32 = 15;
const LOOKS_TO_LEAVE: u32 = 60;

/// Looks at the card every few seconds, until it is dropped.
pub(super) struct Watch {
    work: Work,
    is_stopping: Arc<AtomicFlag>,
    _workers: [Worker; 3],
}

impl Watch {
    /// `rings` are polled too, so that a lost interrupt only delays their events.
    pub(super) fn start(hca: &Arc<Hca>, rings: KVec<Arc<Ring>>) -> Result<Self> {
        // Writeback over a dead card ends only when its requests are flushed.
        let work = Work::with_class(
            &Queue::for_reclaim(c"mlx5_rs_health")?,
            static_lock_class!(),
        )?;
        // These two send commands, which must not keep the observer from looking.
        let probing =
            Work::with_class(&Queue::for_reclaim(c"mlx5_rs_probe")?, static_lock_class!())?;
        let settling = Work::with_class(&Queue::system(), static_lock_class!())?;
        let settled = hca.clone();
        let settler = settling.bind(move || settled.settle_overdue())?;
        let is_stalled = Arc::new(AtomicFlag::new(false), GFP_KERNEL)?;
        let prober = Prober {
            hca: hca.clone(),
            is_stalled: is_stalled.clone(),
        };
        let prober = probing.bind(move || prober.probe())?;
        let is_stopping = Arc::new(AtomicFlag::new(false), GFP_KERNEL)?;
        let mut observer = Observer {
            hca: hca.clone(),
            work: work.clone(),
            probing,
            settling,
            rings,
            heartbeat: [0; 4],
            missed_beats: 0,
            is_stalled,
            answers_when_busy: None,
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
            _workers: [worker, prober, settler],
        })
    }

    pub(super) fn expect_stop(&self) {
        self.is_stopping.store(true, Relaxed);
        self.look_now();
    }

    pub(super) fn look_now(&self) {
        self.work.schedule();
        self.work.flush();
    }
}

/// Tells firmware that is slow from firmware that has stopped.
struct Prober {
    hca: Arc<Hca>,
    /// The heartbeat has stopped, and the log has yet to say so.
    is_stalled: Arc<AtomicFlag>,
}

impl Prober {
    fn probe(&self) {
        let was_stalled = self.is_stalled.load(Relaxed);
        if !self.hca.is_answering() {
            self.hca.fail(match self.is_stalled.load(Relaxed) {
                true => "its heartbeat has stopped, and its firmware answers no command",
                false => "its firmware answers no command",
            });
        } else if was_stalled && self.is_stalled.xchg(false, Relaxed) {
            let device = self.hca.device();
            dev_warn!(device, "the heartbeat has stopped, but commands work\n");
        }
    }
}

struct Observer {
    hca: Arc<Hca>,
    work: Work,
    probing: Work,
    settling: Work,
    rings: KVec<Arc<Ring>>,
    heartbeat: [u8; 4],
    missed_beats: u32,
    is_stalled: Arc<AtomicFlag>,
    /// The count of answers at the last look, if a command was waiting then.
    answers_when_busy: Option<u32>,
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
            self.check_answers();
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

    fn check_answers(&mut self) {
        let answers = self.hca.answers.load(Relaxed);
        if self.answers_when_busy == Some(answers) {
            self.probing.schedule();
        }
        self.answers_when_busy = self.hca.queue.is_busy().then_some(answers);
    }

    /// A user that waits for a lost completion would never leave. Closing flushes its requests.
    fn check_leaving(&mut self) {
        self.looks_while_stopping += u32::from(self.is_stopping.load(Relaxed));
        match self.looks_while_stopping {
            LOOKS_TO_EXPLAIN => dev_info!(
                self.hca.device(),
                "the RDMA core is still waiting for the device's users, or for the subnet manager\n"
            ),
            LOOKS_TO_LEAVE => {
                dev_info!(self.hca.device(), "cutting off the users that remain\n");
                self.hca.close();
            }
            _ => {}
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
            self.is_stalled.store(false, Relaxed);
            return;
        }
        self.missed_beats = self.missed_beats.wrapping_add(1);
        if self.missed_beats == MISSED_BEATS_TO_PROBE {
            self.is_stalled.store(true, Relaxed);
        }
        if self.missed_beats % MISSED_BEATS_TO_PROBE == 0 {
            self.probing.schedule();
        }
    }
}
