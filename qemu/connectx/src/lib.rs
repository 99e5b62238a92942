// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A model of the ConnectX-4 InfiniBand adapter.

#![forbid(unsafe_code)]

pub mod control;
