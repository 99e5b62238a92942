# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The modules of each stack, in the order in which they unload."""

MODULES = {"rust": "ipoib_rs mlx5_rs", "stock": "ib_ipoib mlx5_ib mlx5_core mlxfw"}
