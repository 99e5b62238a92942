// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The card's time of day: a PTP clock, and the page by which libmlx5 converts a CQE's time stamp.
//!
//! It starts from the system's time and then follows the card's timer, until a daemon steers it.

use crate::core::Hca;
use abi::ib_uverbs_clock_info;
use connectx::{clock::TimeCounter, ifc::GeneralCaps};
use io::{
    ptp,
    work::{Queue, Work, Worker},
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Full, Relaxed, Release},
        new_spinlock, Arc, SpinLock,
    },
    time::Delta,
};
use rdma::uverbs::InfoPage;

/// Dropping it stops the updates.
pub(super) struct Clock {
    _ptp: ptp::Registration<Time>,
    _updater: Worker,
    time: Arc<Time>,
}

#[pin_data]
struct Time {
    hca: Arc<Hca>,
    page: InfoPage,
    #[pin]
    counter: SpinLock<TimeCounter>,
}

impl Clock {
    /// Gives `None` if the card does not tell its timer's rate.
    pub(super) fn start(hca: &Arc<Hca>) -> Result<Option<Self>> {
        let khz = hca.cap(GeneralCaps::DEVICE_FREQUENCY_KHZ);
        let Some(counter) = TimeCounter::new(khz, hca.internal_timer(), io::real_time_ns()) else {
            return Ok(None);
        };
        let time = try_pin_init!(Time {
            hca: hca.clone(),
            page: InfoPage::new()?,
            counter <- new_spinlock!(counter),
        });
        let (time, work) = (
            Arc::pin_init(time, GFP_KERNEL)?,
            Work::new(&Queue::system())?,
        );
        let period = Delta::from_nanos(counter.overflow_period().try_into()?);
        publish(&time.page, &counter);

        let (shared, again) = (time.clone(), work.clone());
        let _updater = work.bind(move || {
            if shared.update(|_| ()).is_ok() {
                again.schedule_after(period);
            }
        })?;
        work.schedule_after(period);
        Ok(Some(Self {
            _ptp: ptp::Registration::new(hca.pci(), time.clone())?,
            _updater,
            time,
        }))
    }

    pub(super) fn info_page(&self) -> &InfoPage {
        &self.time.page
    }
}

impl Time {
    /// Moves on to now, applies `change`, and returns the time.
    fn update(&self, change: impl FnOnce(&mut TimeCounter)) -> Result<u64> {
        let mut counter = self.counter.lock();
        let cycles = self.hca.internal_timer();
        // A card that has left the bus reads as all ones.
        if self.hca.is_dead() || cycles == u64::MAX {
            return Err(EIO);
        }
        counter.advance(cycles);
        change(&mut counter);
        publish(&self.page, &counter);
        Ok(counter.nsec)
    }
}

impl ptp::Operations for Time {
    const NAME: &'static CStr = c"mlx5_ptp";
    const MAX_ADJ: i32 = TimeCounter::MAX_ADJ;

    fn gettime(&self) -> Result<u64> {
        self.update(|_| ())
    }

    fn settime(&self, time: u64) -> Result {
        self.update(|counter| counter.nsec = time).map(drop)
    }

    fn adjtime(&self, step: i64) -> Result {
        self.update(|counter| counter.nsec = counter.nsec.wrapping_add_signed(step))
            .map(drop)
    }

    fn adjfine(&self, scaled_ppm: i64) -> Result {
        self.update(|counter| counter.set_rate(scaled_ppm))
            .map(drop)
    }
}

/// The first word is a sequence count, which is odd during an update.
fn publish(page: &InfoPage, counter: &TimeCounter) {
    let info = ib_uverbs_clock_info {
        nsec: counter.nsec,
        cycles: counter.cycles,
        frac: counter.frac,
        mult: counter.mult,
        shift: counter.shift,
        mask: TimeCounter::MASK,
        overflow_period: counter.overflow_period(),
        ..Default::default()
    };
    let [sign, rest @ ..] = page.words();
    let before = sign.fetch_add(1, Full);
    let mut bytes = &info.as_bytes()[size_of::<u32>()..];
    for word in rest {
        let Some((value, more)) = bytes.split_first_chunk() else {
            break;
        };
        word.store(u32::from_ne_bytes(*value), Relaxed);
        bytes = more;
    }
    sign.store(before.wrapping_add(2), Release);
}
