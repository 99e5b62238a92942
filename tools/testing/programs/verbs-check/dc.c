// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* The dynamically connected transport. */

#include <infiniband/mlx5dv.h>

#include "check.h"

#define DC_KEY 0x1122334455667788

static void start_dci(struct end *end)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.port_num = PORT,
		.path_mtu = end->options.mtu,
		.ah_attr = { .port_num = PORT, .is_global = end->local.needs_grh,
			     .grh.sgid_index = gid_index },
		.sq_psn = 0xffffff - 20,
		.timeout = ACK_TIMEOUT,
		.retry_cnt = 7,
		.rnr_retry = 7,
		.max_rd_atomic = RD_ATOMIC,
	};

	OK(ibv_modify_qp(end->qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT));
	attr.qp_state = IBV_QPS_RTR;
	OK(ibv_modify_qp(end->qp, &attr, IBV_QP_STATE | IBV_QP_PATH_MTU | IBV_QP_AV));
	attr.qp_state = IBV_QPS_RTS;
	OK(ibv_modify_qp(end->qp, &attr,
			 IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				 IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));
}

static void start_dct(struct end *end)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.port_num = PORT,
		.qp_access_flags = REMOTE_ACCESS,
		.path_mtu = end->options.mtu,
		.min_rnr_timer = 12,
		.ah_attr = { .port_num = PORT, .is_global = true,
			     .grh = { .sgid_index = gid_index, .hop_limit = 1 } },
	};

	OK(ibv_modify_qp(end->dct, &attr,
			 IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	OK(ibv_modify_qp(end->dct, &attr,
			 IBV_QP_STATE | IBV_QP_MIN_RNR_TIMER | IBV_QP_AV | IBV_QP_PATH_MTU));
}

void create_dc(struct end *end)
{
	struct ibv_qp_init_attr_ex init = {
		.qp_type = IBV_QPT_DRIVER,
		.send_cq = end->cq,
		.recv_cq = end->cq,
		.srq = end->srq,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = end->pd,
	};
	struct mlx5dv_qp_init_attr dv = {
		.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC,
		.dc_init_attr = { .dc_type = MLX5DV_DCTYPE_DCT, .dct_access_key = DC_KEY },
	};

	end->dc_key = DC_KEY;
	end->dct = MUST(mlx5dv_create_qp(context, &init, &dv));
	start_dct(end);

	init.srq = NULL;
	init.cap = (struct ibv_qp_cap){ QUEUE_DEPTH, 0, MAX_SGE, 0, MAX_INLINE };
	init.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	init.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM |
			      IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM |
			      IBV_QP_EX_WITH_RDMA_READ;
	dv.dc_init_attr = (struct mlx5dv_dc_init_attr){ .dc_type = MLX5DV_DCTYPE_DCI };
	end->qp = MUST(mlx5dv_create_qp(context, &init, &dv));
	start_dci(end);
}

void post_dc(struct end *end, const struct ibv_send_wr *wr)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(end->qp);
	struct ibv_data_buf pieces[MAX_SGE];

	ibv_wr_start(qp);
	qp->wr_id = wr->wr_id;
	qp->wr_flags = wr->send_flags & ~IBV_SEND_INLINE;
	switch (wr->opcode) {
	case IBV_WR_SEND:
		ibv_wr_send(qp);
		break;
	case IBV_WR_SEND_WITH_IMM:
		ibv_wr_send_imm(qp, wr->imm_data);
		break;
	case IBV_WR_RDMA_WRITE:
		ibv_wr_rdma_write(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
		break;
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		ibv_wr_rdma_write_imm(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr, wr->imm_data);
		break;
	default:
		EQUAL(wr->opcode, IBV_WR_RDMA_READ);
		ibv_wr_rdma_read(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
	}
	mlx5dv_wr_set_dc_addr(mlx5dv_qp_ex_from_ibv_qp_ex(qp), end->dc_ah, end->remote.qpn,
			      end->dc_key);
	for (int index = 0; index < wr->num_sge; index++)
		pieces[index] = (struct ibv_data_buf){ (void *)wr->sg_list[index].addr,
						       wr->sg_list[index].length };
	if (wr->send_flags & IBV_SEND_INLINE)
		ibv_wr_set_inline_data_list(qp, wr->num_sge, pieces);
	else
		ibv_wr_set_sge_list(qp, wr->num_sge, wr->sg_list);
	OK(ibv_wr_complete(qp));
}

TRAFFIC(dc_data, .type = IBV_QPT_DRIVER)
TRAFFIC(dc_global_data, .type = IBV_QPT_DRIVER, .global = true, .mtu = IBV_MTU_1024)

/* One DCI writes a page at a time to each of three DCTs in turn, without waiting. */
CASE(dc_many_targets)
{
	struct end *ends[3], *end;

	for (size_t index = 0; index < ARRAY_SIZE(ends); index++)
		ends[index] = connected(.type = IBV_QPT_DRIVER);
	end = ends[0];
	for (size_t page = 0; initiator && page < 4; page++) {
		for (size_t index = 0; index < ARRAY_SIZE(ends); index++) {
			struct end towards = *end;
			struct ibv_sge sge = sge_at(end, page * PAGE, PAGE);

			towards.remote = ends[index]->remote;
			towards.remote.memory += page * PAGE;
			post(&towards, send_wr(&towards, IBV_WR_RDMA_WRITE, &sge));
		}
	}
	for (size_t count = 0; initiator && count < 4 * ARRAY_SIZE(ends); count++)
		SUCCEEDS(end);
	meet();
	for (size_t index = 0; !initiator && index < ARRAY_SIZE(ends); index++)
		SAME_BYTES(ends[index]->memory, filled(4 * PAGE, peer_seed()), 4 * PAGE);
}

/* As UCX does, the initiator resets its DCI after each error and uses it again. */
static void write_fails(struct end *end, enum ibv_wc_status status)
{
	struct ibv_sge sge = sge_at(end, 0, PAGE);

	post(end, send_wr(end, IBV_WR_RDMA_WRITE, &sge));
	COMPLETES(end, status);
	move_to(end, IBV_QPS_RESET);
	start_dci(end);
}

CASE(dc_errors)
{
	struct end *end = connected(.type = IBV_QPT_DRIVER);

	if (initiator) {
		end->dc_key ^= 1;
		write_fails(end, IBV_WC_REM_ACCESS_ERR);
		end->dc_key ^= 1;
		end->remote.rkey ^= 1;
		write_fails(end, IBV_WC_REM_ACCESS_ERR);
		end->remote.rkey ^= 1;
	}
	meet();
	UNTOUCHED(end);
	deliver(end, 1, 0);
	if (!initiator) {
		EQUAL(SUCCEEDS(end).byte_len, 100);
		OK(ibv_destroy_qp(end->dct));
	}
	meet();
	if (initiator)
		write_fails(end, IBV_WC_RETRY_EXC_ERR);
}

CASE(dc_query)
{
	struct end *end = connected(.type = IBV_QPT_DRIVER, .mtu = IBV_MTU_2048);
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	OK(ibv_query_qp(end->dct, &attr,
			IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PORT | IBV_QP_MIN_RNR_TIMER |
				IBV_QP_PATH_MTU, &init));
	EQUAL(attr.qp_state, IBV_QPS_RTR);
	EQUAL(attr.qp_access_flags, REMOTE_ACCESS);
	EQUAL(attr.port_num, PORT);
	EQUAL(attr.min_rnr_timer, 12);
	EQUAL(attr.path_mtu, end->options.mtu);
	EQUAL(query(end).qp_state, IBV_QPS_RTS);
}
