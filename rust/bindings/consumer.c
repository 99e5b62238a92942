// SPDX-License-Identifier: GPL-2.0-only OR MIT

#include <consumer.h>

/* Devices and ports */

u32 rs_client_first_port(const struct ib_device *dev) { return rdma_start_port(dev); }
u32 rs_client_last_port(const struct ib_device *dev) { return rdma_end_port(dev); }
bool rs_client_protocol_ib(const struct ib_device *dev, u32 port) { return rdma_protocol_ib(dev, port); }
bool rs_client_is_opa(struct ib_device *dev, u32 port) { return rdma_cap_opa_ah(dev, port); }
struct net *rs_client_get_net(struct ib_device *dev) { return maybe_get_net(rdma_dev_net(dev)); }
void rs_client_put_net(struct net *net) { put_net(net); }

/* Verbs */

struct ib_pd *rs_client_alloc_pd(struct ib_device *dev) { return ib_alloc_pd(dev, 0); }
struct ib_qp *rs_client_create_qp(struct ib_pd *pd, struct ib_qp_init_attr *attr) { return ib_create_qp(pd, attr); }
struct ib_srq *rs_client_create_srq(struct ib_pd *pd, struct ib_srq_init_attr *attr) { return ib_create_srq(pd, attr); }
int rs_client_poll_cq(struct ib_cq *cq, int count, struct ib_wc *wc) { return ib_poll_cq(cq, count, wc); }
int rs_client_arm_cq(struct ib_cq *cq) { return ib_req_notify_cq(cq, IB_CQ_NEXT_COMP | IB_CQ_REPORT_MISSED_EVENTS); }
int rs_client_post_send(struct ib_qp *qp, const struct ib_send_wr *wr, const struct ib_send_wr **bad) { return ib_post_send(qp, wr, bad); }
int rs_client_post_recv(struct ib_qp *qp, const struct ib_recv_wr *wr, const struct ib_recv_wr **bad) { return ib_post_recv(qp, wr, bad); }
int rs_client_post_srq_recv(struct ib_srq *srq, const struct ib_recv_wr *wr, const struct ib_recv_wr **bad) { return ib_post_srq_recv(srq, wr, bad); }

struct ib_cq *rs_client_create_cq(struct ib_device *dev, ib_comp_handler handler, void *context, const struct ib_cq_init_attr *attr)
{
	return ib_create_cq(dev, handler, NULL, context, attr);
}

/* Streaming DMA for sends */

u64 rs_client_map(struct ib_device *dev, const void *data, size_t len) { return ib_dma_map_single(dev, (void *)data, len, DMA_TO_DEVICE); }
u64 rs_client_map_page(struct ib_device *dev, struct page *page, size_t offset, size_t len) { return ib_dma_map_page(dev, page, offset, len, DMA_TO_DEVICE); }
bool rs_client_map_failed(struct ib_device *dev, u64 address) { return ib_dma_mapping_error(dev, address); }
void rs_client_unmap(struct ib_device *dev, u64 address, size_t len) { ib_dma_unmap_single(dev, address, len, DMA_TO_DEVICE); }
void rs_client_unmap_page(struct ib_device *dev, u64 address, size_t len) { ib_dma_unmap_page(dev, address, len, DMA_TO_DEVICE); }
