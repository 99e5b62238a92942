# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Failing cards and links, exhausted resources, and bad requests."""
