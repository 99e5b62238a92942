/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
#ifndef IBRS_CONSUMER_H
#define IBRS_CONSUMER_H

#include <rdma/ib_addr.h>
#include <rdma/ib_cache.h>
#include <rdma/ib_cm.h>
#include <rdma/ib_pack.h>
#include <rdma/ib_sa.h>
#include <rdma/ib_verbs.h>

#endif
