# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The project's own tools, on the host."""
