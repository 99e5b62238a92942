// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * Calls each verb that reaches the driver, while one failure is injected. A verb
 * that fails is called again, and must then work.
 *
 * Usage: verbs-tour              one tour
 *        verbs-tour allocations  one tour for each allocation, which is made to fail.
 *                                Prints each call that met one, and whether it failed.
 */

#include <fcntl.h>
#include <infiniband/mlx5dv.h>
#include <linux/dma-heap.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define PAGE 4096

static int retries, fail_nth = -1;
static bool has_struck;
static struct ibv_ah_attr path = { .dlid = 1, .port_num = 1 };

static _Noreturn void die(const char *what)
{
	perror(what);
	exit(1);
}

/* Says in which call the allocation has failed, if it was this one. */
static void note(const char *call, bool has_failed)
{
	char left[16] = "";

	if (fail_nth < 0 || has_struck)
		return;
	if (pread(fail_nth, left, sizeof(left) - 1, 0) < 0)
		die("fail-nth");
	has_struck = !atoi(left);
	if (has_struck)
		printf("%s %.*s\n", has_failed ? "refused" : "absorbed", (int)strcspn(call, "("), call);
}

#define TWICE(call, has_failed)                    \
	({                                         \
		__auto_type result = (call);       \
		note(#call, has_failed);           \
		if (has_failed) {                  \
			retries++;                 \
			result = (call);           \
		}                                  \
		if (has_failed)                    \
			die(#call);                \
		result;                            \
	})
#define MAKE(call) TWICE(call, !result)
#define DO(call) TWICE(call, result)

static void visit_port(struct ibv_context *context)
{
	struct ibv_device_attr device;
	struct ibv_port_attr port;

	DO(ibv_query_device(context, &device));
	DO(ibv_query_port(context, 1, &port));
	path.is_global = port.link_layer == IBV_LINK_LAYER_ETHERNET;
	if (path.is_global)
		DO(ibv_query_gid(context, 1, 0, &path.grh.dgid));
}

static void visit_mkeys(struct ibv_pd *pd, int access)
{
	static char memory[256 * PAGE] __attribute__((aligned(PAGE)));
	struct ibv_mr *mr = MAKE(ibv_reg_mr(pd, memory, sizeof(memory), access));
	struct ibv_mw *mw = MAKE(ibv_alloc_mw(pd, IBV_MW_TYPE_2));

	DO(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0,
			IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ));
	DO(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, memory, PAGE, 0));
	DO(ibv_dealloc_mw(mw));
	DO(ibv_dereg_mr(mr));
}

static void visit_rc(struct ibv_pd *pd, struct ibv_cq *cq)
{
	struct ibv_srq_init_attr srq_init = { .attr = { .max_wr = 8, .max_sge = 1 } };
	struct ibv_srq *srq = MAKE(ibv_create_srq(pd, &srq_init));
	struct ibv_qp_init_attr init = {
		.qp_type = IBV_QPT_RC, .send_cq = cq, .recv_cq = cq, .srq = srq, .cap = { 8, 0, 1, 0, 0 }
	};
	struct ibv_qp *qp = MAKE(ibv_create_qp(pd, &init));
	struct ibv_qp_attr attr = {
		.port_num = 1,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = qp->qp_num,
		.ah_attr = path,
	};
	static const int steps[][2] = {
		{ IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS },
		{ IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				       IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER },
		{ IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				       IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC },
		{ IBV_QPS_ERR, 0 },
		{ IBV_QPS_RESET, 0 },
	};

	for (size_t step = 0; step < sizeof(steps) / sizeof(steps[0]); step++) {
		attr.qp_state = steps[step][0];
		DO(ibv_modify_qp(qp, &attr, IBV_QP_STATE | steps[step][1]));
	}
	DO(ibv_query_qp(qp, &attr, IBV_QP_STATE, &init));
	srq_init.attr.srq_limit = 1;
	DO(ibv_modify_srq(srq, &srq_init.attr, IBV_SRQ_LIMIT));
	DO(ibv_query_srq(srq, &srq_init.attr));
	DO(ibv_destroy_qp(qp));
	DO(ibv_destroy_srq(srq));
}

static void visit_ud(struct ibv_pd *pd, struct ibv_cq *cq)
{
	struct ibv_qp_init_attr init = {
		.qp_type = IBV_QPT_UD, .send_cq = cq, .recv_cq = cq, .cap = { 8, 8, 1, 1, 0 }
	};
	struct ibv_qp *qp = MAKE(ibv_create_qp(pd, &init));
	struct ibv_ah *ah = MAKE(ibv_create_ah(pd, &path));
	union ibv_gid group = { .raw = { 0xff, 0x12, [15] = 1 } };

	DO(ibv_attach_mcast(qp, &group, 0xc100));
	DO(ibv_detach_mcast(qp, &group, 0xc100));
	DO(ibv_destroy_ah(ah));
	DO(ibv_destroy_qp(qp));
}

static void visit_xrc(struct ibv_pd *pd, struct ibv_cq *cq)
{
	struct ibv_xrcd_init_attr xrcd_init = {
		.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, .fd = -1, .oflags = O_CREAT
	};
	struct ibv_xrcd *xrcd = MAKE(ibv_open_xrcd(pd->context, &xrcd_init));
	struct ibv_srq_init_attr_ex srq_init = {
		.attr = { .max_wr = 8, .max_sge = 1 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD |
			     IBV_SRQ_INIT_ATTR_CQ,
		.srq_type = IBV_SRQT_XRC, .pd = pd, .xrcd = xrcd, .cq = cq,
	};
	struct ibv_srq *srq = MAKE(ibv_create_srq_ex(pd->context, &srq_init));
	struct ibv_qp_init_attr_ex init = {
		.qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = xrcd
	};
	struct ibv_qp *qp = MAKE(ibv_create_qp_ex(pd->context, &init));

	DO(ibv_destroy_qp(qp));
	DO(ibv_destroy_srq(srq));
	DO(ibv_close_xrcd(xrcd));
}

static void visit_paging(struct ibv_pd *pd)
{
	static char memory[600 * PAGE];
	const int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_ON_DEMAND;
	struct ibv_mr *mrs[] = { MAKE(ibv_reg_mr(pd, memory, sizeof(memory), access)),
				 MAKE(ibv_reg_mr(pd, NULL, SIZE_MAX, access)) };

	for (int index = 0; index < 2; index++) {
		struct ibv_sge sge = { (uintptr_t)memory, sizeof(memory), mrs[index]->lkey };

		DO(ibv_advise_mr(pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, IBV_ADVISE_MR_FLAG_FLUSH,
				 &sge, 1));
		DO(ibv_dereg_mr(mrs[index]));
	}
}

static void visit_dma_buf(struct ibv_pd *pd)
{
	struct dma_heap_allocation_data buffer = { .len = 16 * PAGE, .fd_flags = O_RDWR };
	int heap = TWICE(open("/dev/dma_heap/system", O_RDONLY), result < 0);
	struct ibv_mr *mr;

	DO(ioctl(heap, DMA_HEAP_IOCTL_ALLOC, &buffer));
	mr = MAKE(ibv_reg_dmabuf_mr(pd, 0, buffer.len, 0, buffer.fd, IBV_ACCESS_LOCAL_WRITE));
	DO(ibv_dereg_mr(mr));
	close(buffer.fd);
	close(heap);
}

static void visit_device_memory(struct ibv_pd *pd)
{
	struct ibv_alloc_dm_attr attr = { .length = 2048 };
	struct ibv_dm *dm = MAKE(ibv_alloc_dm(pd->context, &attr));
	struct ibv_mr *mr = MAKE(ibv_reg_dm_mr(pd, dm, 0, attr.length, IBV_ACCESS_ZERO_BASED));

	DO(ibv_dereg_mr(mr));
	DO(ibv_free_dm(dm));
}

static void visit_dct(struct ibv_pd *pd, struct ibv_cq *cq)
{
	struct ibv_srq_init_attr srq_init = { .attr = { .max_wr = 8, .max_sge = 1 } };
	struct ibv_srq *srq = MAKE(ibv_create_srq(pd, &srq_init));
	struct ibv_qp_init_attr_ex init = {
		.qp_type = IBV_QPT_DRIVER, .send_cq = cq, .recv_cq = cq, .srq = srq,
		.comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd,
	};
	struct mlx5dv_qp_init_attr dc = {
		.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC, .dc_init_attr.dc_type = MLX5DV_DCTYPE_DCT
	};
	struct ibv_qp *qp = MAKE(mlx5dv_create_qp(pd->context, &init, &dc));
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT, .port_num = 1, .path_mtu = IBV_MTU_1024, .ah_attr = path
	};

	DO(ibv_modify_qp(qp, &attr,
			 IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	DO(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_MIN_RNR_TIMER | IBV_QP_AV | IBV_QP_PATH_MTU));
	DO(ibv_destroy_qp(qp));
	DO(ibv_destroy_srq(srq));
}

static void visit_xrq(struct ibv_pd *pd)
{
	struct ibv_cq_init_attr_ex cq_init = { .cqe = 16 };
	struct ibv_cq *cq = ibv_cq_ex_to_cq(MAKE(ibv_create_cq_ex(pd->context, &cq_init)));
	struct ibv_srq_init_attr_ex init = {
		.attr = { .max_wr = 64, .max_sge = 1 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_CQ |
			     IBV_SRQ_INIT_ATTR_TM,
		.srq_type = IBV_SRQT_TM, .pd = pd, .cq = cq, .tm_cap = { 8, 8 },
	};
	struct ibv_srq *srq = MAKE(ibv_create_srq_ex(pd->context, &init));

	DO(ibv_query_srq(srq, &init.attr));
	DO(ibv_destroy_srq(srq));
	DO(ibv_destroy_cq(cq));
}

/* In the model, a card has all of these or none, but for tag matching under RoCE. */
static void visit_extensions(struct ibv_pd *pd, struct ibv_cq *cq)
{
	struct ibv_device_attr_ex device;

	DO(ibv_query_device_ex(pd->context, NULL, &device));
	if (!device.max_dm_size)
		return;
	visit_paging(pd);
	visit_dma_buf(pd);
	visit_device_memory(pd);
	visit_dct(pd, cq);
	if (device.tm_caps.max_num_tags)
		visit_xrq(pd);
}

/* libmlx5 opens a context even without a UAR, but then cannot create a CQ or a QP. */
static struct ibv_cq *open_with_cq(struct ibv_device *device)
{
	struct ibv_context *context = ibv_open_device(device);
	struct ibv_cq *cq = context ? ibv_create_cq(context, 16, NULL, NULL, 0) : NULL;

	if (context && !cq)
		ibv_close_device(context);
	return cq;
}

static void tour(struct ibv_device *device)
{
	struct ibv_cq *cq = MAKE(open_with_cq(device));
	struct ibv_context *context = cq->context;
	struct ibv_pd *pd = MAKE(ibv_alloc_pd(context));
	struct ibv_modify_cq_attr moderation = { IBV_CQ_ATTR_MODERATE, { 4, 10 } };

	DO(ibv_resize_cq(cq, 200));
	DO(ibv_modify_cq(cq, &moderation));
	visit_port(context);
	visit_mkeys(pd, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING);
	visit_mkeys(pd, IBV_ACCESS_LOCAL_WRITE);
	visit_rc(pd, cq);
	visit_ud(pd, cq);
	visit_xrc(pd, cq);
	visit_extensions(pd, cq);
	DO(ibv_destroy_cq(cq));
	DO(ibv_dealloc_pd(pd));
	if (ibv_close_device(context))
		die("ibv_close_device");
}

/* Returns whether the tour came as far as allocation number `nth`. */
static bool tour_failing(struct ibv_device *device, int nth)
{
	fail_nth = open("/proc/self/fail-nth", O_RDWR);
	has_struck = false;
	if (fail_nth < 0 || dprintf(fail_nth, "%d", nth) < 0)
		die("fail-nth");
	tour(device);
	note("ibv_close_device", false);
	if (dprintf(fail_nth, "0") < 0)
		die("fail-nth");
	close(fail_nth);
	return has_struck;
}

int main(int argc, char **argv)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	int tours = 1;

	if (!devices || !devices[0])
		die("ibv_get_device_list");
	if (argc > 1 && !strcmp(argv[1], "allocations"))
		while (tour_failing(devices[0], tours))
			tours++;
	else
		tour(devices[0]);
	printf("%d tours, %d retries\n", tours, retries);
	return 0;
}
