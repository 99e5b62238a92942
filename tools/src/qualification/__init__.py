# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Runs the checks and the benchmark on a card, with the stock driver and with ours."""
