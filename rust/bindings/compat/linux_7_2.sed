# SPDX-License-Identifier: GPL-2.0-only OR MIT
# Edits bindgen's output for Linux 7.2, ours and the kernel's. No layout changes.

# A device's limits were `int`, and are never negative.
/^pub struct ib_device_attr {/,/^}/s/: ffi::c_int,/: u32,/

# The kernel's crate has no members for it, so subtract.awk is to keep our definition.
/^pub struct nla_policy {/,/^}/s/pub _address: /_unused: /

# It was mlx5's own.
s/\bmlx5_ib_clock_info\b/ib_uverbs_clock_info/g
