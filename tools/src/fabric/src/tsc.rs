// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The rate of the time-stamp counter, which a guest shares with an x86 host.
//!
//! A guest that measures it while the host is busy can be wrong many times over, and then so are
//! all its clocks.

#[cfg(target_arch = "x86_64")]
pub fn khz() -> Option<u64> {
    use std::time::{Duration, Instant};

    // Of several readings, the quickest is the one that nothing interrupted.
    let read = || {
        let readings = (0..16).map(|_| {
            let (time, count) = (Instant::now(), safe_arch::read_timestamp_counter());
            (time.elapsed(), time, count)
        });
        readings.min().map(|(_, time, count)| (time, count))
    };
    let (start, first) = read()?;
    std::thread::sleep(Duration::from_millis(20));
    let (end, last) = read()?;
    let cycles = last.checked_sub(first)? as f64;
    Some((cycles / (end - start).as_secs_f64() / 1e3) as u64)
}

#[cfg(not(target_arch = "x86_64"))]
pub fn khz() -> Option<u64> {
    None
}
