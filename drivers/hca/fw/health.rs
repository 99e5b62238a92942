// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Watches for a card that has failed.

use super::{eq::Ring, Hca};
use connectx::{segment::Syndrome, Layout};
use io::work::{Queue, Work, Worker};
use kernel::{prelude::*, sync::Arc, time::Delta};

const INTERVAL: Delta = Delta::from_secs(2);
const INTERVAL_WHEN_DEAD: Delta = Delta::from_millis(100);
const MISSED_BEATS_TO_REPORT: u32 = 3;

/// Looks at the card every few seconds, until it is dropped.
pub(super) struct Watch {
    work: Work,
    _worker: Worker,
}

impl Watch {
    /// `rings` are polled too, so that a lost interrupt only delays their events.
    pub(super) fn start(hca: &Arc<Hca>, rings: KVec<Arc<Ring>>) -> Result<Self> {
        let work = Work::with_class(&Queue::system(), kernel::static_lock_class!())?;
        let mut observer = Observer {
            hca: hca.clone(),
            work: work.clone(),
            rings,
            heartbeat: [0; 4],
            missed_beats: 0,
            syndrome: Syndrome::ZERO,
            announced_death: false,
        };
        let worker = work.bind(move || observer.look())?;
        work.schedule_after(INTERVAL);
        Ok(Self {
            work,
            _worker: worker,
        })
    }

    pub(super) fn look_now(&self) {
        self.work.schedule();
        self.work.flush();
    }
}

struct Observer {
    hca: Arc<Hca>,
    work: Work,
    rings: KVec<Arc<Ring>>,
    heartbeat: [u8; 4],
    missed_beats: u32,
    syndrome: Syndrome,
    announced_death: bool,
}

impl Observer {
    fn look(&mut self) {
        if !self.announced_death {
            self.hca.check_vital_signs();
            if !self.hca.device().is_offline() {
                self.report_syndrome();
            }
        }
        if self.hca.is_dead() {
            if !core::mem::replace(&mut self.announced_death, true) {
                self.hca.events.announce_death();
            }
            self.hca.events.remind_cqs_of_death();
            self.work.schedule_after(INTERVAL_WHEN_DEAD);
            return;
        }
        self.report_stall();
        self.rings.iter().for_each(|ring| ring.poll());
        self.work.schedule_after(INTERVAL);
    }

    fn report_syndrome(&mut self) {
        let syndrome = self.hca.segment.syndrome();
        let (code, detail) = (syndrome.get(Syndrome::CODE), syndrome.get(Syndrome::DETAIL));
        if core::mem::replace(&mut self.syndrome, syndrome) != syndrome && !matches!(code, 0 | 0xff)
        {
            let device = self.hca.device();
            dev_err!(device, "firmware error {:#x}, detail {:#x}\n", code, detail);
        }
    }

    /// A stall is not fatal: busy firmware often comes back.
    fn report_stall(&mut self) {
        let heartbeat = self.hca.segment.heartbeat();
        if core::mem::replace(&mut self.heartbeat, heartbeat) != heartbeat {
            self.missed_beats = 0;
            return;
        }
        self.missed_beats = self.missed_beats.saturating_add(1);
        if self.missed_beats == MISSED_BEATS_TO_REPORT {
            dev_err!(self.hca.device(), "the firmware's heartbeat has stopped\n");
        }
    }
}
