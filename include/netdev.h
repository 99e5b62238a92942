/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
#ifndef IBRS_NETDEV_H
#define IBRS_NETDEV_H

#include <linux/ethtool.h>
#include <linux/if_arp.h>
#include <linux/if_infiniband.h>
#include <linux/inetdevice.h>
#include <linux/netdevice.h>
#include <linux/rtnetlink.h>
#include <linux/skbuff.h>
#include <net/addrconf.h>
#include <net/rtnetlink.h>

#endif
