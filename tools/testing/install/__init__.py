# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The package, `make install`, `ibrs` and `ibrs-qualify`."""
