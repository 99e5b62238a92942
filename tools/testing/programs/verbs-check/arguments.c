// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Verbs that must be refused, and the errno of each. */

#include <infiniband/mlx5dv.h>
#include <sys/mman.h>

#include "check.h"

static struct ibv_device_attr limits(void)
{
	struct ibv_device_attr attr;

	OK(ibv_query_device(context, &attr));
	return attr;
}

static struct ibv_qp *create_qp(struct end *end, enum ibv_qp_type type, struct ibv_qp_cap cap)
{
	struct ibv_qp_init_attr init = {
		.qp_type = type,
		.send_cq = end->cq,
		.recv_cq = end->cq,
		.cap = cap,
	};

	return ibv_create_qp(end->pd, &init);
}

CASE(invalid_queries)
{
	struct ibv_port_attr port;
	union ibv_gid gid;
	__be16 pkey;

	EQUAL(ibv_query_port(context, 0, &port), EINVAL);
	EQUAL(ibv_query_port(context, PORT + 1, &port), EINVAL);
	OK(ibv_query_port(context, PORT, &port));
	MUST(ibv_query_gid(context, PORT, port.gid_tbl_len, &gid));
	MUST(ibv_query_pkey(context, PORT, port.pkey_tbl_len, &pkey));
}

CASE(invalid_regions)
{
	struct ibv_pd *pd = MUST(ibv_alloc_pd(context));
	uint8_t *memory = filled(3 * PAGE, 0);

	OK(mprotect(memory + PAGE, PAGE, PROT_READ));
	OK(munmap(memory + 2 * PAGE, PAGE));
	REFUSED(ibv_reg_mr(pd, memory, 3 * PAGE, 0), EFAULT);
	REFUSED(ibv_reg_mr(pd, memory, 2 * PAGE, IBV_ACCESS_LOCAL_WRITE), EFAULT);
	REFUSED(ibv_reg_mr(pd, memory, 0, 0), EINVAL);
	REFUSED(ibv_reg_mr(pd, memory, SIZE_MAX, 0), EINVAL);
	REFUSED(ibv_reg_mr(pd, memory, PAGE, IBV_ACCESS_REMOTE_WRITE), EINVAL);
	REFUSED(ibv_reg_mr(pd, memory, PAGE, 1 << 15), EINVAL);
	/* The IOVA must have the address's offset in its page. */
	REFUSED(ibv_reg_mr_iova2(pd, memory, PAGE, 1, 0), EINVAL);
	MUST(ibv_reg_mr(pd, memory, 2 * PAGE, IBV_ACCESS_REMOTE_READ));
}

CASE(invalid_queues)
{
	struct end *end = create_end((struct options){});
	uint32_t wrs = 1 << 20, sges = 4 * limits().max_sge;

	REFUSED(ibv_create_cq(context, 0, NULL, NULL, 0), EINVAL);
	REFUSED(ibv_create_cq(context, 1 << 25, NULL, NULL, 0), EINVAL);
	REFUSED(ibv_create_cq(context, 1, NULL, NULL, context->num_comp_vectors), EINVAL);
	REFUSED(create_qp(end, IBV_QPT_RC, (struct ibv_qp_cap){ wrs, 1, 1, 1, 0 }), EINVAL);
	REFUSED(create_qp(end, IBV_QPT_RC, (struct ibv_qp_cap){ 1, wrs, 1, 1, 0 }), EINVAL);
	REFUSED(create_qp(end, IBV_QPT_RC, (struct ibv_qp_cap){ 1, 1, sges, 1, 0 }), EINVAL);
	REFUSED(create_qp(end, IBV_QPT_RC, (struct ibv_qp_cap){ 1, 1, 1, sges, 0 }), EINVAL);
	REFUSED(create_qp(end, IBV_QPT_RC, (struct ibv_qp_cap){ 1, 1, 1, 1, 1 << 20 }), EINVAL);
}

/* Gives each SRQ buffer the offset in its page that is the parent domain's pd_context. */
static void *allocate_at(struct ibv_pd *pd, void *offset, size_t size, size_t alignment,
			 uint64_t type)
{
	(void)pd, (void)alignment;
	if (type != MLX5DV_RES_TYPE_SRQ)
		return IBV_ALLOCATOR_USE_DEFAULT;
	return filled(size + PAGE, 0) + (uintptr_t)offset;
}

static void keep(struct ibv_pd *pd, void *offset, void *memory, uint64_t type)
{
	(void)pd, (void)offset, (void)memory, (void)type;
}

static struct ibv_pd *pd_with_offset(uintptr_t offset)
{
	struct ibv_parent_domain_init_attr init = {
		.pd = MUST(ibv_alloc_pd(context)),
		.comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
		.alloc = allocate_at,
		.free = keep,
		.pd_context = (void *)offset,
	};

	return MUST(ibv_alloc_parent_domain(context, &init));
}

/* The card can be told of offsets in the first half of a page only. */
CASE(srq_offsets)
{
	struct ibv_srq_init_attr init = { .attr = { .max_wr = 8, .max_sge = 1 } };

	deliver(connected(.pd = pd_with_offset(PAGE / 2 - 64), .use_srq = true), 3, 0);
	REFUSED(ibv_create_srq(pd_with_offset(PAGE / 2), &init), EINVAL);
}

#define MODIFY(end, mask, ...) \
	ibv_modify_qp((end)->qp, &(struct ibv_qp_attr){ __VA_ARGS__ }, mask)

CASE(invalid_transitions)
{
	const int to_rtr = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
			   IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	struct end *end = create_end((struct options){});
	const struct ibv_qp_attr good = {
		.qp_state = IBV_QPS_RTR,
		.path_mtu = IBV_MTU_1024,
		.ah_attr = { .dlid = end->local.lid, .port_num = PORT },
	};
	struct ibv_qp_attr bad[] = { good, good, good, good };

	EQUAL(MODIFY(end, IBV_QP_STATE, .qp_state = IBV_QPS_RTS), EINVAL);
	EQUAL(MODIFY(end, IBV_QP_STATE, .qp_state = IBV_QPS_RTR), EINVAL);
	EQUAL(MODIFY(end, IBV_QP_STATE, .qp_state = 99), EINVAL);
	EQUAL(MODIFY(end, IBV_QP_STATE | IBV_QP_QKEY, .qp_state = IBV_QPS_INIT), EINVAL);
	EQUAL(MODIFY(end, IBV_QP_PORT, .port_num = PORT + 1), EINVAL);
	EQUAL(MODIFY(end, IBV_QP_PKEY_INDEX, .pkey_index = limits().max_pkeys), EINVAL);

	bad[0].path_mtu = 0;
	bad[1].path_mtu = IBV_MTU_4096 + 1;
	bad[2].max_dest_rd_atomic = 255;
	bad[3].ah_attr.port_num = PORT + 1;
	for (size_t index = 0; index < ARRAY_SIZE(bad); index++)
		if (ibv_modify_qp(end->qp, &bad[index], to_rtr) != EINVAL)
			FAIL("attributes %zu do not give EINVAL", index);

	/* No refusal has harmed the QP. */
	EQUAL(query(end).qp_state, IBV_QPS_INIT);
	connect_end(end);
	deliver(end, 1, 0);
}

CASE(objects_in_use)
{
	struct end *end = connected(.type = IBV_QPT_UD);
	union ibv_gid group = { .raw = { 0xff, 0x12, [15] = 1 } };

	EQUAL(ibv_dealloc_pd(end->pd), EBUSY);
	EQUAL(ibv_destroy_cq(end->cq), EBUSY);
	EQUAL(ibv_attach_mcast(end->qp, &end->local.gid, 0xc001), EINVAL);
	EQUAL(ibv_detach_mcast(end->qp, &group, 0xc001), EINVAL);
	OK(ibv_attach_mcast(end->qp, &group, 0xc001));
	EQUAL(ibv_destroy_qp(end->qp), EBUSY);
	deliver(end, 1, 0);

	OK(ibv_detach_mcast(end->qp, &group, 0xc001));
	OK(ibv_destroy_qp(end->qp));
	OK(ibv_destroy_cq(end->cq));
	OK(ibv_dereg_mr(end->mr));
	OK(ibv_destroy_ah(end->ah));
	OK(ibv_dealloc_pd(end->pd));
}

CASE(unsupported_verbs)
{
	struct end *end = create_end((struct options){});
	struct ibv_sge sge = sge_at(end, 0, PAGE);

	REFUSED(ibv_reg_mr(end->pd, end->memory, PAGE, IBV_ACCESS_ON_DEMAND), EOPNOTSUPP);
	EQUAL(ibv_advise_mr(end->pd, IBV_ADVISE_MR_ADVICE_PREFETCH, 0, &sge, 1), EOPNOTSUPP);
}

/* The stock driver asks the firmware regardless, which the model counts as a violation. */
CASE(raw_packet_qp)
{
	REFUSED(create_qp(create_end((struct options){}), IBV_QPT_RAW_PACKET,
			  (struct ibv_qp_cap){ 1, 1, 1, 1, 0 }), EOPNOTSUPP);
}

/* libibverbs has no names for reliable datagram and the raw datagrams, only the kernel has. */
CASE(missing_transports)
{
	struct end *end = create_end((struct options){});

	for (int type = 5; type <= 7; type++)
		REFUSED(create_qp(end, type, (struct ibv_qp_cap){ 1, 1, 1, 1, 0 }), EINVAL);
}
