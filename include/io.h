/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
#ifndef IBRS_IO_H
#define IBRS_IO_H

#include <linux/completion.h>
#include <linux/delay.h>
#include <linux/dma-mapping.h>
#include <linux/dmapool.h>
#include <linux/hwmon.h>
#include <linux/interrupt.h>
#include <linux/io.h>
#include <linux/pci.h>
#include <linux/ptp_clock_kernel.h>
#include <linux/random.h>
#include <linux/rcupdate.h>
#include <linux/sched/mm.h>
#include <linux/sched/signal.h>
#include <linux/semaphore.h>
#include <linux/spinlock.h>
#include <linux/workqueue.h>
#include <linux/xarray.h>
#include <net/devlink.h>

static const size_t RS_CACHE_LINE = SMP_CACHE_BYTES;

#endif
