// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * What one process may not do to another on the same node. The target tells
 * the initiator all its numbers, but shares no connection and no file with it.
 */

#include <infiniband/mlx5dv.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/mlx5-abi.h>
#include <sys/mman.h>

#include "check.h"

static void use_foreign_mr(enum ibv_wr_opcode opcode, bool as_lkey)
{
	struct end *end = connected_in_process();
	struct ibv_sge sge = sge_at(end, PAGE, 300), foreign;
	struct ibv_send_wr wr = send_wr(end, opcode, &sge);

	exchange(&sge, &foreign, sizeof(sge));
	if (initiator && as_lkey) {
		wr.sg_list = &foreign;
	} else if (initiator) {
		wr.wr.rdma.remote_addr = foreign.addr;
		wr.wr.rdma.rkey = foreign.lkey;
	}
	if (initiator) {
		post(end, wr);
		COMPLETES(end, as_lkey ? IBV_WC_LOC_PROT_ERR : IBV_WC_REM_ACCESS_ERR);
	}
	meet();
	UNTOUCHED(end);
	UNTOUCHED(end->twin);
	if (!initiator) {
		post(end, wr);
		SUCCEEDS(end);
	}
}

CASE(foreign_memory)
{
	for (int as_lkey = 0; as_lkey < 2; as_lkey++) {
		use_foreign_mr(IBV_WR_RDMA_WRITE, as_lkey);
		use_foreign_mr(IBV_WR_RDMA_READ, as_lkey);
	}
}

/* The initiator's own objects stand in for the target's, whose handles it does not have. */
CASE(foreign_handles)
{
	struct end *end = connected_in_process();

	if (!initiator)
		end = connected_in_process();
	uint32_t mine[] = { end->qp->handle, end->cq->handle, end->mr->handle }, theirs[3];

	exchange(mine, theirs, sizeof(mine));
	if (initiator) {
		end->qp->handle = theirs[0];
		end->cq->handle = theirs[1];
		end->mr->handle = theirs[2];
		MUST(ibv_modify_qp(end->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR },
				   IBV_QP_STATE));
		EQUAL(ibv_destroy_qp(end->qp), ENOENT);
		EQUAL(ibv_destroy_cq(end->cq), ENOENT);
		EQUAL(ibv_dereg_mr(end->mr), ENOENT);
	}
	meet();
	if (!initiator) {
		struct ibv_sge sge = sge_at(end, PAGE, 300);

		post(end, send_wr(end, IBV_WR_RDMA_WRITE, &sge));
		SUCCEEDS(end);
	}
}

static struct mlx5dv_qp layout_of(struct end *end)
{
	struct mlx5dv_qp qp = { .comp_mask = MLX5DV_QP_MASK_UAR_MMAP_OFFSET };

	OK(mlx5dv_init_obj(&(struct mlx5dv_obj){ .qp = { end->qp, &qp } }, MLX5DV_OBJ_QP));
	return qp;
}

CASE(blueflame_is_offered)
{
	MUST(layout_of(connected_in_process()).bf.size);
}

CASE(blueflame_is_withheld)
{
	struct end *end = connected();

	EQUAL(layout_of(end).bf.size, 0);
	deliver(end, 3, IBV_SEND_INLINE);
}

/* The target writes a WQE, which only a doorbell on its own UAR can start. */
CASE(foreign_doorbell)
{
	struct end *end = connected_in_process();
	struct mlx5dv_qp qp = layout_of(end);
	uint64_t theirs;
	struct ibv_wc wc;

	mlx5dv_set_ctrl_seg(qp.sq.buf, 0, MLX5_OPCODE_NOP, 0, end->qp->qp_num,
			    MLX5_WQE_CTRL_CQ_UPDATE, 1, 0, 0);
	qp.dbrec[MLX5_SND_DBR] = htobe32(!initiator);
	exchange(qp.sq.buf, &theirs, sizeof(theirs));
	if (initiator) {
		*(volatile uint64_t *)qp.bf.reg = theirs;
		/* The card has seen the doorbell by the time that it answers this. */
		query(end);
	}
	meet();
	if (!initiator) {
		EQUAL(ibv_poll_cq(end->cq, 1, &wc), 0);
		*(volatile uint64_t *)qp.bf.reg = *(uint64_t *)qp.sq.buf;
		SUCCEEDS(end);
	}
}

CASE(foreign_uar_mapping)
{
	off_t mine = initiator ? 0 : layout_of(connected_in_process()).uar_mmap_offset, theirs;

	exchange(&mine, &theirs, sizeof(mine));
	if (initiator)
		REFUSED(mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, context->cmd_fd, theirs) != MAP_FAILED,
			EINVAL);
}

/* libmlx5 never names a UAR that is not its own, so this writes the command itself. */
static bool create_cq_on_uar(uint16_t uar_index)
{
	struct {
		struct ib_uverbs_create_cq_resp common;
		struct mlx5_ib_create_cq_resp driver;
	} reply;
	struct {
		struct ib_uverbs_cmd_hdr header;
		struct ib_uverbs_create_cq common;
		struct mlx5_ib_create_cq driver;
	} command = {
		.header = { IB_USER_VERBS_CMD_CREATE_CQ, sizeof(command) / 4, sizeof(reply) / 4 },
		.common = { .response = (uintptr_t)&reply, .cqe = 63, .comp_channel = -1 },
		.driver = {
			.buf_addr = (uintptr_t)filled(PAGE, 0),
			.db_addr = (uintptr_t)memset(filled(PAGE, 0), 0, PAGE),
			.cqe_size = 64,
			.flags = MLX5_IB_CREATE_CQ_FLAGS_UAR_PAGE_INDEX,
			.uar_page_index = uar_index,
		},
	};

	return write(context->cmd_fd, &command, sizeof(command)) == sizeof(command);
}

/* The stock driver takes any UAR index on trust, and so fails this case. */
CASE(foreign_uar_index)
{
	uint16_t mine = MUST(mlx5dv_devx_alloc_uar(context, MLX5DV_UAR_ALLOC_TYPE_NC))->page_id, theirs;

	exchange(&mine, &theirs, sizeof(mine));
	MUST(create_cq_on_uar(mine));
	REFUSED(create_cq_on_uar(theirs), EINVAL);
}
