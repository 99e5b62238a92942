# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Moves a card between the drivers without losing the node's root or its IPoIB settings."""
