/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* What bindgen reads. Each file of shims includes its header from include/. */

#include "io.c"
#include "pci.c"
#include "rdma.c"
#include "consumer.c"
#include "netdev.c"
#include "mlx5_trace.c"

#ifdef IBRS_COMPAT
#include IBRS_COMPAT
#endif
