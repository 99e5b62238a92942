# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The verbs providers, and the programs and kernel ULPs that use them."""
