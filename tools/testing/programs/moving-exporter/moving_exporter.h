/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Each open file of /dev/moving-exporter has two places for one buffer, and
 * maps them one after the other. The buffer starts in the first.
 */
#ifndef MOVING_EXPORTER_H
#define MOVING_EXPORTER_H

#include <linux/ioctl.h>

#define EXPORTER_SIZE (16 * 4096)

/* Returns a descriptor of the dma-buf. */
#define EXPORTER_EXPORT _IO('x', 0)
/* Copies the buffer to its other place, as a GPU's driver may. EBUSY if it is pinned. */
#define EXPORTER_MOVE _IO('x', 1)
/* Takes the buffer away for good, as vfio-pci may. ETIMEDOUT if an importer keeps it mapped. */
#define EXPORTER_REVOKE _IO('x', 2)

#endif
