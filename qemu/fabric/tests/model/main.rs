// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The subnet model, seen through its public interface.

mod agents;
mod files;
mod keys;
mod lan;
mod links;
mod packets;
mod routers;
mod routing;
mod seats;
mod sm;
mod topologies;
mod vls;

use proptest::test_runner::{Config, RngSeed};

fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(0x1b),
        failure_persistence: None,
        ..Config::default()
    }
}
