// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* One end of a connection, and the waits that cases share. */

#include <infiniband/mlx5dv.h>
#include <poll.h>
#include <sys/mman.h>
#include <time.h>

#include "check.h"

#define PATIENCE_SECONDS 60

uint64_t next_random(uint64_t *state)
{
	*state = *state * 6364136223846793005u + 1442695040888963407u;
	return *state ^ *state >> 32;
}

void fill(uint8_t *memory, size_t size, uint64_t seed)
{
	for (size_t offset = 0; offset < size; offset += sizeof(seed)) {
		uint64_t word = next_random(&seed);

		memcpy(memory + offset, &word, sizeof(word));
	}
}

static uint8_t *map(size_t size, int flags)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags,
			    -1, 0);

	MUST(memory != MAP_FAILED);
	return memory;
}

uint8_t *filled(size_t size, uint64_t seed)
{
	uint8_t *memory = map(size, MAP_POPULATE);

	fill(memory, size, seed);
	return memory;
}

void same_bytes(const char *file, int line, const uint8_t *actual, const uint8_t *expected,
		size_t size)
{
	size_t offset = 0;

	if (!memcmp(actual, expected, size))
		return;
	while (actual[offset] == expected[offset])
		offset++;
	fail(file, line, "byte %zu of %zu is %#x, not %#x", offset, size, actual[offset],
	     expected[offset]);
}

static struct ibv_qp *create_raw_wqe_qp(struct end *end, const struct ibv_qp_init_attr *plain)
{
	struct ibv_qp_init_attr_ex init = {
		.qp_type = plain->qp_type,
		.send_cq = plain->send_cq,
		.recv_cq = plain->recv_cq,
		.cap = plain->cap,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = end->pd,
	};
	struct mlx5dv_qp_init_attr dv = {
		.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS,
		.send_ops_flags = MLX5DV_QP_EX_WITH_RAW_WQE,
	};

	return mlx5dv_create_qp(context, &init, &dv);
}

static void create_qp(struct end *end)
{
	struct ibv_device_attr device;
	struct ibv_srq_init_attr srq = { .attr = { .max_wr = QUEUE_DEPTH, .max_sge = MAX_SGE } };
	struct ibv_qp_init_attr init = {
		.qp_type = end->options.type,
		.send_cq = end->cq,
		.recv_cq = end->cq,
		.cap = { QUEUE_DEPTH, QUEUE_DEPTH, MAX_SGE, MAX_SGE, MAX_INLINE },
	};
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.port_num = PORT,
		.qkey = QKEY,
		.qp_access_flags = init.qp_type == IBV_QPT_RC ? REMOTE_ACCESS : IBV_ACCESS_REMOTE_WRITE,
	};

	OK(ibv_query_device(context, &device));
	if (device.atomic_cap == IBV_ATOMIC_NONE)
		attr.qp_access_flags &= ~IBV_ACCESS_REMOTE_ATOMIC;
	if (end->options.use_srq || init.qp_type == IBV_QPT_DRIVER)
		end->srq = init.srq = MUST(ibv_create_srq(end->pd, &srq));
	if (init.qp_type == IBV_QPT_DRIVER)
		return create_dc(end);
	end->qp = MUST(end->options.raw_wqes ? create_raw_wqe_qp(end, &init) :
					       ibv_create_qp(end->pd, &init));
	OK(ibv_modify_qp(end->qp, &attr,
			 IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
				 (init.qp_type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS)));
}

static void make_ordinary_mr(struct end *end)
{
	const struct options *options = &end->options;
	/* A driver may map the pages of a paged MR that it finds, and then sees no fault. */
	int populate = options->extra_access & IBV_ACCESS_ON_DEMAND ? 0 : MAP_POPULATE;

	end->memory = map(options->size, options->huge_pages ? MAP_HUGETLB : populate);
	end->mr = MUST(ibv_reg_mr_iova2(end->pd, end->memory, options->size,
					options->iova ?: (uintptr_t)end->memory,
					FULL_ACCESS | options->extra_access));
}

struct end *create_end(struct options options)
{
	struct end *end = MUST(calloc(1, sizeof(*end)));
	struct ibv_port_attr port;

	OK(ibv_query_port(context, PORT, &port));
	options.type = options.type ?: IBV_QPT_RC;
	options.mtu = options.mtu ?: IBV_MTU_4096;
	if (is_roce && options.mtu > port.active_mtu)
		options.mtu = port.active_mtu;
	options.global |= is_roce;
	options.size = options.size ?: 4 * PAGE;
	end->options = options;
	/* libmlx5 would copy a small message out of its CQE to the IOVA, as if it were an address. */
	if (options.iova)
		OK(setenv("MLX5_SCATTER_TO_CQE", "0", true));
	end->pd = options.pd ?: MUST(ibv_alloc_pd(context));
	end->cq = options.cq ?: MUST(ibv_create_cq(context, 2 * QUEUE_DEPTH, NULL, NULL, 0));
	(options.make_mr ?: make_ordinary_mr)(end);
	fill(end->memory, options.size, own_seed());
	end->local.memory = options.iova ?: (uintptr_t)end->memory;
	end->local.needs_grh = is_roce || port.flags & IBV_QPF_GRH_REQUIRED;
	create_qp(end);

	OK(ibv_query_gid(context, PORT, gid_index, &end->local.gid));
	end->local.lid = port.lid;
	end->local.rkey = end->mr->rkey;
	end->local.qpn = (end->dct ?: end->qp)->qp_num;
	/* Close below the point where PSNs wrap. */
	end->local.psn = 0xffffff - 20 * own_seed();
	return end;
}

struct ibv_ah_attr peer_ah_attr(const struct end *end)
{
	return (struct ibv_ah_attr){
		.dlid = end->remote.lid,
		.port_num = PORT,
		.is_global = end->options.global || end->local.needs_grh || end->remote.needs_grh,
		.grh = { .dgid = end->remote.gid, .sgid_index = gid_index, .hop_limit = 1 },
	};
}

static void connect_to_remote(struct end *end)
{
	int rtr = IBV_QP_STATE, rts = IBV_QP_STATE | IBV_QP_SQ_PSN;
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTR,
		.ah_attr = peer_ah_attr(end),
		.path_mtu = end->options.mtu,
		.dest_qp_num = end->remote.qpn,
		.rq_psn = end->remote.psn,
		.sq_psn = end->local.psn,
		.max_dest_rd_atomic = RD_ATOMIC,
		.max_rd_atomic = RD_ATOMIC,
		.min_rnr_timer = 12,
		.timeout = ACK_TIMEOUT,
		.retry_cnt = 7,
		.rnr_retry = end->options.no_rnr_retries ? 0 : 7,
	};

	if (end->dct) {
		end->dc_ah = MUST(ibv_create_ah(end->pd, &attr.ah_attr));
		return;
	}
	if (end->options.type == IBV_QPT_UD)
		end->ah = MUST(ibv_create_ah(end->pd, &attr.ah_attr));
	else
		rtr |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	if (end->options.type == IBV_QPT_RC) {
		rtr |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
		rts |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
	}
	OK(ibv_modify_qp(end->qp, &attr, rtr));
	attr.qp_state = IBV_QPS_RTS;
	if (!end->options.stay_in_rtr)
		OK(ibv_modify_qp(end->qp, &attr, rts));
}

void connect_end(struct end *end)
{
	exchange(&end->local, &end->remote, sizeof(end->local));
	connect_to_remote(end);
	meet();
}

struct end *connected_in_process(void)
{
	struct end *end = create_end((struct options){});

	end->twin = create_end((struct options){ .pd = end->pd, .cq = end->cq });
	end->remote = end->twin->local;
	end->twin->remote = end->local;
	connect_to_remote(end);
	connect_to_remote(end->twin);
	return end;
}

struct ibv_qp_attr query(const struct end *end)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	OK(ibv_query_qp(end->qp, &attr, IBV_QP_STATE, &init));
	return attr;
}

void move_to(struct end *end, enum ibv_qp_state state)
{
	OK(ibv_modify_qp(end->qp, &(struct ibv_qp_attr){ .qp_state = state }, IBV_QP_STATE));
}

struct ibv_sge sge_at(const struct end *end, size_t offset, uint32_t length)
{
	return (struct ibv_sge){ end->local.memory + offset, length, end->mr->lkey };
}

struct ibv_send_wr send_wr(const struct end *end, enum ibv_wr_opcode opcode, struct ibv_sge *sge)
{
	struct ibv_send_wr wr = {
		.opcode = opcode,
		.send_flags = IBV_SEND_SIGNALED,
		.sg_list = sge,
		.num_sge = sge != NULL,
	};

	if (end->ah) {
		wr.wr.ud.ah = end->ah;
		wr.wr.ud.remote_qpn = end->remote.qpn;
		wr.wr.ud.remote_qkey = QKEY;
	} else if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr.wr.atomic.remote_addr = end->remote.memory;
		wr.wr.atomic.rkey = end->remote.rkey;
	} else {
		wr.wr.rdma.remote_addr = end->remote.memory;
		wr.wr.rdma.rkey = end->remote.rkey;
	}
	return wr;
}

void post(struct end *end, struct ibv_send_wr wr)
{
	struct ibv_send_wr *bad;

	if (end->dct)
		post_dc(end, &wr);
	else
		OK(ibv_post_send(end->qp, &wr, &bad));
}

void post_receive_list(struct end *end, uint64_t id, struct ibv_sge *list, int count)
{
	struct ibv_recv_wr wr = { .wr_id = id, .sg_list = list, .num_sge = count }, *bad;

	OK(end->srq ? ibv_post_srq_recv(end->srq, &wr, &bad) : ibv_post_recv(end->qp, &wr, &bad));
}

void post_receive(struct end *end, uint64_t id, struct ibv_sge sge)
{
	post_receive_list(end, id, &sge, 1);
}

void deliver(struct end *end, int count, unsigned int flags)
{
	struct ibv_sge sge = sge_at(end, 0, 100);
	struct ibv_send_wr wr = send_wr(end, IBV_WR_SEND, &sge);

	wr.send_flags |= flags;
	for (int index = 0; !initiator && index < count; index++)
		post_receive(end, index, sge_at(end, 0, PAGE));
	meet();
	for (int index = 0; initiator && index < count; index++) {
		post(end, wr);
		SUCCEEDS(end);
	}
	meet();
}

struct ibv_wc next_completion(struct ibv_cq *cq)
{
	time_t deadline = time(NULL) + PATIENCE_SECONDS;
	struct ibv_wc wc;
	int count;

	/* Spinning would take a core from the peer or from the model. */
	while (!(count = ibv_poll_cq(cq, 1, &wc))) {
		if (time(NULL) > deadline)
			FAIL("no completion");
		usleep(200);
	}
	EQUAL(count, 1);
	return wc;
}

bool readable(int fd, int milliseconds)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, milliseconds) == 1;
}

struct ibv_async_event await_event(enum ibv_event_type type)
{
	struct ibv_async_event event;

	do {
		if (!readable(context->async_fd, PATIENCE_SECONDS * 1000))
			FAIL("no event \"%s\"", ibv_event_type_str(type));
		OK(ibv_get_async_event(context, &event));
		ibv_ack_async_event(&event);
	} while (event.event_type != type);
	return event;
}
