# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Compares the Rust and the stock drivers. See Documentation/benchmarks.md."""
