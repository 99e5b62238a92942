// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The tests, with a fixed seed so that every run tries the same cases.

mod backlog;
mod blocks;
mod dma;
mod mcast;
mod mmio;
mod polling;
mod table;
mod ticket;

use proptest::{
    prelude::*,
    test_runner::{Config, RngAlgorithm, TestRng, TestRunner},
};

/// Runs `test`, which panics to fail, on values of `strategy`.
fn for_all<S: Strategy>(strategy: S, test: impl Fn(S::Value)) {
    let config = Config {
        failure_persistence: None,
        cases: 1024,
        ..Config::default()
    };
    let mut runner =
        TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let outcome = runner.run(&strategy, |value| {
        test(value);
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}

/// Offsets around the end of `size` bytes, and those at which a sum would wrap.
fn offsets(size: usize) -> impl Strategy<Value = usize> {
    prop_oneof![4 => 0..size + 16, 1 => usize::MAX - 128..=usize::MAX]
}
