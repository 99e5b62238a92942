// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The page from which libmlx5 turns a CQE's time stamp into the time of day.
//!
//! It starts from the system's time and then follows the card's timer alone, so it never jumps.

use crate::core::Hca;
use abi::ib_uverbs_clock_info;
use connectx::{clock::TimeCounter, ifc::GeneralCaps};
use io::work::{Queue, Work, Worker};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Full, Relaxed, Release},
        Arc,
    },
    time::Delta,
};
use rdma::uverbs::InfoPage;

/// Dropping it stops the updates.
pub(super) struct ClockInfo {
    _updater: Worker,
    pub(super) page: Arc<InfoPage>,
}

impl ClockInfo {
    pub(super) fn is_possible(hca: &Hca) -> bool {
        hca.cap(GeneralCaps::DEVICE_FREQUENCY_KHZ) != 0
    }

    pub(super) fn start(hca: &Arc<Hca>) -> Result<Self> {
        let khz = hca.cap(GeneralCaps::DEVICE_FREQUENCY_KHZ);
        let counter = TimeCounter::new(khz, hca.internal_timer(), io::real_time_ns());
        let mut counter = counter.ok_or(EOPNOTSUPP)?;
        let (page, work) = (
            Arc::new(InfoPage::new()?, GFP_KERNEL)?,
            Work::new(&Queue::system())?,
        );
        let period = Delta::from_nanos(counter.overflow_period().try_into()?);
        publish(&page, &counter);

        let (hca, shared, again) = (hca.clone(), page.clone(), work.clone());
        let _updater = work.bind(move || {
            // A dead card reads as all ones, and stamps no more CQEs.
            if !hca.is_dead() {
                counter.advance(hca.internal_timer());
                publish(&shared, &counter);
                again.schedule_after(period);
            }
        })?;
        work.schedule_after(period);
        Ok(Self { _updater, page })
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
    for (word, bytes) in rest
        .iter()
        .zip(info.as_bytes().chunks_exact(size_of::<u32>()).skip(1))
    {
        word.store(
            u32::from_ne_bytes(bytes.try_into().unwrap_or_default()),
            Relaxed,
        );
    }
    sign.store(before.wrapping_add(2), Release);
}
