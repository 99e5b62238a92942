// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The formats and arithmetic of ConnectX adapters.

#![no_std]
