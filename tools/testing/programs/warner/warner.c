// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Makes the kernel warn, and loads all the same. */

#include <linux/module.h>

static int __init warner_init(void)
{
	WARN(true, "asked to warn\n");
	return 0;
}
module_init(warner_init);

MODULE_DESCRIPTION("Warns when it is loaded");
MODULE_LICENSE("Dual MIT/GPL");
