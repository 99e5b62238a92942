// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Polls the card's health, and reports a card that has failed.

use super::{
    device::CoreDev,
    eq::EqRing,
    hca::Hca,
    init_seg::HealthBuffer,
    notifier::{CqEvent, DeviceEvent},
};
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
/// How many polls the users have for leaving a function that is to stop: until the log explains
/// the wait, and until they are cut off.
const POLLS_TO_EXPLAIN: u32 = 15;
const POLLS_TO_LEAVE: u32 = 60;

/// Polls every few seconds, until it is dropped.
pub(super) struct HealthPoll {
    work: Work,
    is_stopping: Arc<AtomicFlag>,
    _workers: [Worker; 3],
}

impl HealthPoll {
    /// `eqs` are polled too, so that a lost interrupt only delays their events.
    pub(super) fn start(
        device: &Arc<CoreDev>,
        hca: &Arc<Hca>,
        eqs: KVec<Arc<EqRing>>,
    ) -> Result<Self> {
        // Writeback over a dead card ends only when its WRs are flushed.
        let work = Work::with_class(
            &Queue::for_reclaim(c"mlx5_rs_health")?,
            static_lock_class!(),
        )?;
        // These two send commands, which must not hold up the poll.
        let probing =
            Work::with_class(&Queue::for_reclaim(c"mlx5_rs_probe")?, static_lock_class!())?;
        let settling = Work::with_class(&Queue::system(), static_lock_class!())?;
        let firmware = hca.firmware.clone();
        let settler = settling.bind(move || firmware.settle_overdue())?;
        let is_stalled = Arc::new(AtomicFlag::new(false), GFP_KERNEL)?;
        let prober = Prober {
            hca: hca.clone(),
            is_stalled: is_stalled.clone(),
        };
        let prober = probing.bind(move || prober.probe())?;
        let is_stopping = Arc::new(AtomicFlag::new(false), GFP_KERNEL)?;
        let mut poller = HealthPoller {
            device: device.clone(),
            hca: hca.clone(),
            work: work.clone(),
            probing,
            settling,
            eqs,
            health_counter: [0; 4],
            missed_beats: 0,
            is_stalled,
            answered_when_busy: None,
            health: HealthBuffer::default(),
            announced_death: false,
            reported_failure: false,
            is_stopping: is_stopping.clone(),
            polls_while_stopping: 0,
        };
        let worker = work.bind(move || poller.poll())?;
        Ok(Self {
            work,
            is_stopping,
            _workers: [worker, prober, settler],
        })
    }

    pub(super) fn begin(&self) {
        self.work.schedule_after(INTERVAL);
    }

    pub(super) fn expect_stop(&self) {
        self.is_stopping.store(true, Relaxed);
        self.poll_now();
    }

    pub(super) fn poll_now(&self) {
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
        let (cmd, was_stalled) = (self.hca.cmd(), self.is_stalled.load(Relaxed));
        if !cmd.is_answering() {
            cmd.fail(match self.is_stalled.load(Relaxed) {
                true => "its heartbeat has stopped, and its firmware answers no command",
                false => "its firmware answers no command",
            });
        } else if was_stalled && self.is_stalled.xchg(false, Relaxed) {
            dev_warn!(cmd.pci(), "the heartbeat has stopped, but commands work\n");
        }
    }
}

struct HealthPoller {
    device: Arc<CoreDev>,
    hca: Arc<Hca>,
    work: Work,
    probing: Work,
    settling: Work,
    eqs: KVec<Arc<EqRing>>,
    health_counter: [u8; 4],
    missed_beats: u32,
    is_stalled: Arc<AtomicFlag>,
    /// The count of answers at the last poll, if a command was waiting then.
    answered_when_busy: Option<u32>,
    health: HealthBuffer,
    announced_death: bool,
    reported_failure: bool,
    is_stopping: Arc<AtomicFlag>,
    polls_while_stopping: u32,
}

impl HealthPoller {
    fn poll(&mut self) {
        self.hca.cmd().check_fatal();
        if !self.hca.is_dead() {
            self.eqs.iter().for_each(|eq| eq.poll());
            self.hca.eqs.poll();
            self.check_heartbeat();
            self.check_answers();
            self.check_leaving();
        }
        if self.hca.is_dead() {
            self.hca.notifier.cqs.notify_all(CqEvent::CardDead);
            if !core::mem::replace(&mut self.announced_death, true) {
                self.hca.notifier.device.notify(DeviceEvent::Fatal);
            }
            if let (Some(failure), false) = (self.hca.cmd().failure.copy(), self.reported_failure) {
                self.reported_failure = true;
                self.device.failed(failure);
            }
            self.work.schedule_after(INTERVAL_WHEN_DEAD);
            return;
        }
        self.report_trouble();
        if self.hca.cmd().has_overdue() {
            self.settling.schedule();
        }
        self.work.schedule_after(INTERVAL);
    }

    fn check_answers(&mut self) {
        let (cmd, answered) = (self.hca.cmd(), self.hca.cmd().answered());
        if self.answered_when_busy == Some(answered) {
            self.probing.schedule();
        }
        self.answered_when_busy = cmd.is_busy().then_some(answered);
    }

    /// A user that waits for a lost CQE would never leave. Closing flushes its WRs.
    fn check_leaving(&mut self) {
        self.polls_while_stopping += u32::from(self.is_stopping.load(Relaxed));
        match self.polls_while_stopping {
            POLLS_TO_EXPLAIN => dev_info!(
                self.hca.pci(),
                "the RDMA core is still waiting for the device's users, or for the subnet manager\n"
            ),
            POLLS_TO_LEAVE => {
                dev_info!(self.hca.pci(), "cutting off the users that remain\n");
                self.hca.cmd().close();
            }
            _ => {}
        }
    }

    /// Logs an error that the firmware survives, such as a high temperature.
    fn report_trouble(&mut self) {
        let health = self.hca.cmd().init_seg.health();
        if core::mem::replace(&mut self.health, health) != health && health.is_survivable() {
            dev_warn!(self.hca.pci(), "the card carries on{}\n", health);
            self.device.troubled();
        }
    }

    /// A health counter that stands still is not fatal alone, since busy firmware often comes back.
    fn check_heartbeat(&mut self) {
        let counter = self.hca.cmd().init_seg.health_counter();
        if core::mem::replace(&mut self.health_counter, counter) != counter {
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
