// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* The `kernel` crate's `module!` takes no version. Kbuild defines this one. */

#include <linux/module.h>

MODULE_VERSION(IBRS_VERSION);
