// SPDX-License-Identifier: GPL-2.0-only OR MIT

#include <netdev.h>

/* Devices */

void rs_dev_hold(struct net_device *dev) { dev_hold(dev); }
void rs_dev_put(struct net_device *dev) { dev_put(dev); }
void *rs_netdev_priv(const struct net_device *dev) { return netdev_priv(dev); }
struct net *rs_dev_net(const struct net_device *dev) { return dev_net(dev); }
void rs_dev_net_set(struct net_device *dev, struct net *net) { dev_net_set(dev, net); }
bool rs_netdev_is_registered(const struct net_device *dev) { return READ_ONCE(dev->reg_state) == NETREG_REGISTERED; }
bool rs_netdev_is_leaving(const struct net_device *dev) { return dev->dismantle || !list_empty(&dev->unreg_list); }
void rs_netdev_write_mtu(struct net_device *dev, u32 mtu) { WRITE_ONCE(dev->mtu, mtu); }
u64 rs_netdev_features(const struct net_device *dev) { return READ_ONCE(dev->features); }
u32 rs_netdev_tx_queues(const struct net_device *dev) { return READ_ONCE(dev->real_num_tx_queues); }
u32 rs_netdev_mtu(const struct net_device *dev) { return READ_ONCE(dev->mtu); }
bool rs_netif_carrier_ok(const struct net_device *dev) { return netif_carrier_ok(dev); }
bool rs_netif_is_rxfh_configured(const struct net_device *dev) { return netif_is_rxfh_configured(dev); }
void rs_netdev_nest_locks(struct net_device *dev) { netdev_lockdep_set_classes(dev); }
int rs_netdev_ifindex(const struct net_device *dev) { return READ_ONCE(dev->ifindex); }
void rs_netdev_copy_name(const struct net_device *dev, char name[IFNAMSIZ]) { data_race(strscpy(name, dev->name, IFNAMSIZ)); }
void rs_netif_keep_dst(struct net_device *dev) { netif_keep_dst(dev); }
void rs_netdev_disable_netpoll(struct net_device *dev) { dev->priv_flags |= IFF_DISABLE_NETPOLL; }
int rs_netif_set_xps_queue(struct net_device *dev, const struct cpumask *mask, u16 index) { return netif_set_xps_queue(dev, mask, index); }
bool rs_netif_is_l3_master(const struct net_device *dev) { return netif_is_l3_master(dev); }
struct in_device *rs_in_dev_get_rcu(const struct net_device *dev) { return __in_dev_get_rcu(dev); }
bool rs_netdev_may_administer(void) { return capable(CAP_NET_ADMIN); }
void rs_netdev_attr_init(struct attribute *attr) { sysfs_attr_init(attr); }

void rs_netdev_copy_addresses(const struct net_device *dev, u8 own[MAX_ADDR_LEN], u8 broadcast[MAX_ADDR_LEN])
{
	data_race(memcpy(own, dev->dev_addr, dev->addr_len));
	data_race(memcpy(broadcast, dev->broadcast, dev->addr_len));
}

void rs_netdev_set_ethernet_flags(struct net_device *dev)
{
	dev->priv_flags &= ~IFF_TX_SKB_SHARING;
	dev->priv_flags |= IFF_UNICAST_FLT | IFF_LIVE_ADDR_CHANGE;
}

void rs_netdev_log(const struct net_device *dev, const char *level, const void *arguments)
{
	printk("%s%s: %pA\n", level, netdev_name(dev), arguments);
}

/* Netlink */

struct net *rs_rtnl_newlink_link_net(struct rtnl_newlink_params *params) { return rtnl_newlink_link_net(params); }
u16 rs_nla_get_u16(const struct nlattr *attr) { return nla_get_u16(attr); }
u32 rs_nla_get_u32(const struct nlattr *attr) { return nla_get_u32(attr); }
int rs_nla_put_u16(struct sk_buff *skb, int type, u16 value) { return nla_put_u16(skb, type, value); }
int rs_nla_total_size(int payload) { return nla_total_size(payload); }

/* Transmit queues */

struct netdev_queue *rs_netdev_get_tx_queue(const struct net_device *dev, u32 index) { return netdev_get_tx_queue(dev, index); }
void rs_netif_tx_stop_queue(struct netdev_queue *queue) { netif_tx_stop_queue(queue); }
bool rs_netif_xmit_stopped(const struct netdev_queue *queue) { return netif_xmit_stopped(queue); }
bool rs_netdev_xmit_more(void) { return netdev_xmit_more(); }
void rs_netdev_tx_sent(struct netdev_queue *queue, u32 bytes, bool more) { __netdev_tx_sent_queue(queue, bytes, more); }
void rs_netdev_tx_completed(struct netdev_queue *queue, u32 packets, u32 bytes) { netdev_tx_completed_queue(queue, packets, bytes); }

/* NAPI */

void rs_netif_napi_add(struct net_device *dev, struct napi_struct *napi, int (*poll)(struct napi_struct *, int)) { netif_napi_add(dev, napi, poll); }
void rs_netif_napi_del(struct napi_struct *napi) { netif_napi_del(napi); }
void rs_napi_schedule(struct napi_struct *napi) { napi_schedule(napi); }
void rs_napi_gro_receive(struct napi_struct *napi, struct sk_buff *skb)
{
	skb->dev = napi->dev;
	napi_gro_receive(napi, skb);
}
bool rs_napi_irqs_disabled(void) { return irqs_disabled(); }
void rs_napi_bh_disable(void) { local_bh_disable(); }
void rs_napi_bh_enable(void) { local_bh_enable(); }

/* Packets */

struct skb_shared_info *rs_skb_shinfo(const struct sk_buff *skb) { return skb_shinfo(skb); }
struct sk_buff *rs_skb_next(const struct sk_buff *skb) { return skb->next; }
void rs_skb_set_next(struct sk_buff *skb, struct sk_buff *next) { skb->next = next; }
u32 rs_skb_headroom(const struct sk_buff *skb) { return skb_headroom(skb); }
bool rs_pskb_may_pull(struct sk_buff *skb, u32 len) { return pskb_may_pull(skb, len); }
int rs_skb_linearize(struct sk_buff *skb) { return skb_linearize(skb); }
void rs_skb_reserve(struct sk_buff *skb, int len) { skb_reserve(skb, len); }
void rs_skb_reset_mac_header(struct sk_buff *skb) { skb_reset_mac_header(skb); }
void rs_skb_set_mac_header(struct sk_buff *skb, int offset) { skb_set_mac_header(skb, offset); }
void rs_skb_orphan(struct sk_buff *skb) { skb_orphan(skb); }
void rs_skb_dst_drop(struct sk_buff *skb) { skb_dst_drop(skb); }
bool rs_skb_has_dst(const struct sk_buff *skb) { return skb_valid_dst(skb); }
u8 rs_skb_ip_summed(const struct sk_buff *skb) { return skb->ip_summed; }
u16 rs_skb_protocol(const struct sk_buff *skb) { return ntohs(skb->protocol); }
int rs_skb_transport_offset(const struct sk_buff *skb) { return skb_transport_offset(skb); }
void rs_skb_set_dev(struct sk_buff *skb, struct net_device *dev) { skb->dev = dev; }
void rs_skb_free(struct sk_buff *skb) { dev_kfree_skb_any(skb); }
void rs_skb_consume(struct sk_buff *skb) { dev_consume_skb_any(skb); }
void rs_dev_queue_xmit(struct sk_buff *skb) { dev_queue_xmit(skb); }
u32 rs_skb_frag_size(const skb_frag_t *frag) { return skb_frag_size(frag); }
u32 rs_skb_frag_off(const skb_frag_t *frag) { return skb_frag_off(frag); }
struct page *rs_skb_frag_page(const skb_frag_t *frag) { return skb_frag_page(frag); }
void rs_skb_update_pmtu(struct sk_buff *skb, u32 mtu) { skb_dst_update_pmtu_no_confirm(skb, mtu); }
void rs_icmp_too_big(struct sk_buff *skb, u32 mtu) { icmp_ndo_send(skb, ICMP_DEST_UNREACH, ICMP_FRAG_NEEDED, htonl(mtu)); }
void rs_icmpv6_too_big(struct sk_buff *skb, u32 mtu) { icmpv6_ndo_send(skb, ICMPV6_PKT_TOOBIG, 0, mtu); }

void rs_skb_add_rx_page(struct sk_buff *skb, struct page *page, int len)
{
	skb_add_rx_frag(skb, skb_shinfo(skb)->nr_frags, page, 0, len, PAGE_SIZE);
}

void rs_skb_describe(struct sk_buff *skb, u16 protocol, u8 type, u8 ip_summed)
{
	skb->protocol = htons(protocol);
	skb->pkt_type = type;
	skb->ip_summed = ip_summed;
}

void rs_skb_set_csum_unnecessary(struct sk_buff *skb) { skb->ip_summed = CHECKSUM_UNNECESSARY; }
u8 rs_skb_set_ethernet_type(struct sk_buff *skb, struct net_device *dev)
{
	skb->protocol = eth_type_trans(skb, dev);
	return skb->pkt_type;
}

void rs_skb_set_flow(struct sk_buff *skb, u16 queue, u32 hash, bool l4)
{
	skb_record_rx_queue(skb, queue);
	skb_set_hash(skb, hash, l4 ? PKT_HASH_TYPE_L4 : PKT_HASH_TYPE_L3);
}

void rs_skb_set_csum_complete(struct sk_buff *skb, u16 sum)
{
	skb->ip_summed = CHECKSUM_COMPLETE;
	skb->csum = csum_unfold((__force __sum16)htons(sum));
}

/* Mappings for sending */

struct page *rs_tx_page_of(const void *address) { return virt_to_page(address); }
void rs_tx_unmap(struct device *dev, u64 address, u32 len) { dma_unmap_page(dev, address, len, DMA_TO_DEVICE); }

bool rs_tx_map(struct device *dev, struct page *page, size_t offset, u32 len, u64 *address)
{
	*address = dma_map_page(dev, page, offset, len, DMA_TO_DEVICE);
	return !dma_mapping_error(dev, *address);
}

/* Receive pages */

struct page_pool *rs_page_pool_create(struct device *dev, u32 size)
{
	return page_pool_create(&(struct page_pool_params){
		.flags = RS_PAGE_POOL_MAPS,
		.pool_size = min(size, 16384),
		.nid = dev_to_node(dev),
		.dev = dev,
		.dma_dir = DMA_FROM_DEVICE,
		.max_len = PAGE_SIZE,
	});
}

struct page_pool *rs_page_pool_of(const struct page *page) { return page->pp; }
void rs_page_pool_put(struct page *page) { page_pool_put_full_page(page->pp, page, false); }
u64 rs_page_pool_dma_addr(const struct page *page) { return page_pool_get_dma_addr(page); }
void *rs_page_pool_address(const struct page *page) { return page_address(page); }
void rs_page_pool_sync_for_cpu(const struct page *page, u32 offset, u32 len) { page_pool_dma_sync_for_cpu(page->pp, page, offset, len); }

void rs_page_pool_sync_for_device(const struct page *page, u32 offset, u32 len)
{
	dma_sync_single_range_for_device(page->pp->p.dev, page_pool_get_dma_addr(page), offset, len, DMA_FROM_DEVICE);
}

struct sk_buff *rs_page_pool_build_skb(struct page *page, u32 headroom, u32 len)
{
	struct sk_buff *skb;

	page_pool_dma_sync_for_cpu(page->pp, page, headroom, len);
	skb = napi_build_skb(page_address(page), PAGE_SIZE);
	if (skb) {
		skb_mark_for_recycle(skb);
		skb_reserve(skb, headroom);
		skb_reset_mac_header(skb);
		__skb_put(skb, len);
	}
	return skb;
}
