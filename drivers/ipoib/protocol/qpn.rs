// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Getting an interface's QPN back after a reset, since it is part of the hardware address.
//!
//! No verb asks for a number. But firmware counts upwards from the same start each time, so making
//! QPs until the old number comes up works for every interface that was made soon after that start.

/// The most QPs that are made for one interface.
pub const MAX_TRIES: u32 = 512;

/// Makes QPs until one has the QPN `wanted`, or that is out of reach, and returns the last.
pub fn seek<T, E>(
    wanted: Option<u32>,
    mut create: impl FnMut() -> Result<(u32, T), E>,
) -> Result<(u32, T), E> {
    let (mut previous, mut tries_left) = (None, MAX_TRIES);
    loop {
        let (qpn, qp) = create()?;
        tries_left -= 1;
        let reach = previous.replace(qpn).map_or(u32::MAX, |previous| {
            qpn.saturating_sub(previous).saturating_mul(tries_left)
        });
        let distance = wanted.map_or(0, |wanted| wanted.saturating_sub(qpn));
        if !(1..=reach).contains(&distance) {
            return Ok((qpn, qp));
        }
    }
}
