# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The emulated cluster: tools/fabric, its topologies and their management."""
