/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
#ifndef IBRS_NETDEV_H
#define IBRS_NETDEV_H

#include <linux/etherdevice.h>
#include <linux/ethtool.h>
#include <linux/icmpv6.h>
#include <linux/if_arp.h>
#include <linux/inetdevice.h>
#include <linux/netdevice.h>
#include <linux/rtnetlink.h>
#include <linux/skbuff.h>
#include <net/addrconf.h>
#include <net/dcbnl.h>
#include <net/dst_metadata.h>
#include <net/icmp.h>
#include <net/netdev_lock.h>
#include <net/page_pool/helpers.h>
#include <net/pkt_sched.h>
#include <net/rtnetlink.h>

static const u64 RS_NETIF_F_SG = NETIF_F_SG;
static const u64 RS_NETIF_F_IP_CSUM = NETIF_F_IP_CSUM;
static const u64 RS_NETIF_F_IPV6_CSUM = NETIF_F_IPV6_CSUM;
static const u64 RS_NETIF_F_RXHASH = NETIF_F_RXHASH;
static const u64 RS_NETIF_F_TSO6 = NETIF_F_TSO6;
static const u64 RS_NETIF_F_RXCSUM = NETIF_F_RXCSUM;
static const u64 RS_NETIF_F_TSO = NETIF_F_TSO;
static const u64 RS_NETIF_F_HIGHDMA = NETIF_F_HIGHDMA;
static const u64 RS_NETIF_F_VLAN_CHALLENGED = NETIF_F_VLAN_CHALLENGED;
static const u32 RS_PAGE_POOL_MAPS = PP_FLAG_DMA_MAP | PP_FLAG_DMA_SYNC_DEV;
static const u32 RS_COALESCE_RX = ETHTOOL_COALESCE_RX_USECS | ETHTOOL_COALESCE_RX_MAX_FRAMES;
static const u8 RS_RSS_HASH_TOP = ETH_RSS_HASH_TOP;
static const u32 RS_DQL_MAX_OBJECT = DQL_MAX_OBJECT;
static const size_t RS_SKB_HEAD_SPACE = SKB_WITH_OVERHEAD(PAGE_SIZE);
static const size_t RS_MAX_SKB_FRAGS = MAX_SKB_FRAGS;
static const size_t RS_NAPI_UNUSED = NAPIF_STATE_SCHED;

#endif
