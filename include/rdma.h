/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
#ifndef IBRS_RDMA_H
#define IBRS_RDMA_H

#include <linux/dma-buf.h>
#include <linux/eventfd.h>
#include <linux/hmm.h>
#include <linux/hugetlb.h>
#include <linux/mmu_notifier.h>
#include <linux/poll.h>
#include <rdma/ib_addr.h>
#include <rdma/ib_cache.h>
#include <rdma/ib_mad.h>
#include <rdma/ib_pma.h>
#include <rdma/ib_smi.h>
#include <rdma/ib_sysfs.h>
#include <rdma/ib_umem.h>
#include <rdma/ib_verbs.h>
#include <rdma/uverbs_ioctl.h>
#include <rdma/uverbs_std_types.h>
#include <rdma/uverbs_types.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include <rdma/rdma_user_ioctl_cmds.h>

static const unsigned int RS_HPAGE_SHIFT = HPAGE_SHIFT;
static const __poll_t RS_EPOLL_READABLE = EPOLLIN | EPOLLRDNORM;
static const __poll_t RS_EPOLLRDHUP = EPOLLRDHUP;

#endif
