// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* QPs. */

#include "requests.h"

struct mlx5_ib_create_qp some_wqs(bool receives)
{
	return (struct mlx5_ib_create_qp){
		.buf_addr = some_page() + ONE_OF(0, 0, below(64) * 64),
		.db_addr = some_db_record(),
		.sq_wqe_count = one_in(8) ? 0 : 1 << below(8),
		.rq_wqe_count = receives && !one_in(8) ? 1 << below(7) : 0,
		.rq_wqe_shift = 4 + below(6),
		.flags = MLX5_QP_FLAG_UAR_PAGE_INDEX |
			 (random_word() & (MLX5_QP_FLAG_SCATTER_CQE | MLX5_QP_FLAG_ALLOW_SCATTER_CQE)),
		.uidx = below(1000),
		.bfreg_index = pick(UAR).number,
	};
}

/* The method can leave out objects, and has flags. */
static bool create_by_method(struct ib_uverbs_create_qp *request, struct mlx5_ib_create_qp *data,
			     struct ib_uverbs_create_qp_resp *reply)
{
	bool is_target = request->qp_type == IBV_QPT_XRC_RECV;
	bool receives = !is_target && request->qp_type != IBV_QPT_XRC_SEND;
	struct ib_uverbs_qp_cap caps = { request->max_send_wr, request->max_recv_wr,
					 request->max_send_sge, request->max_recv_sge, 0 };
	uint32_t flags = ONE_OF(0, 0, IB_UVERBS_QP_CREATE_SQ_SIG_ALL, 1 << below(13));
	struct mlx5_ib_create_qp_resp driver_reply;

	return CALL(UVERBS_OBJECT_QP, UVERBS_METHOD_QP_CREATE,
		    MAKES(UVERBS_ATTR_CREATE_QP_HANDLE, reply->qp_handle),
		    USES(is_target ? UVERBS_ATTR_CREATE_QP_XRCD_HANDLE :
				     UVERBS_ATTR_CREATE_QP_PD_HANDLE,
			 request->pd_handle),
		    ONLY_IF(request->is_srq,
			    USES(UVERBS_ATTR_CREATE_QP_SRQ_HANDLE, request->srq_handle)),
		    ONLY_IF(!is_target,
			    USES(UVERBS_ATTR_CREATE_QP_SEND_CQ_HANDLE, request->send_cq_handle)),
		    ONLY_IF(receives,
			    USES(UVERBS_ATTR_CREATE_QP_RECV_CQ_HANDLE, request->recv_cq_handle)),
		    IN(UVERBS_ATTR_CREATE_QP_USER_HANDLE, request->user_handle),
		    IN(UVERBS_ATTR_CREATE_QP_CAP, caps),
		    CONSTANT(UVERBS_ATTR_CREATE_QP_TYPE, request->qp_type),
		    IN(UVERBS_ATTR_CREATE_QP_FLAGS, flags),
		    OUT(UVERBS_ATTR_CREATE_QP_RESP_CAP, caps),
		    OUT(UVERBS_ATTR_CREATE_QP_RESP_QP_NUM, reply->qpn), DRIVER_REQUEST(*data),
		    DRIVER_REPLY(driver_reply));
}

static bool create_of_type(uint8_t type)
{
	bool is_xrc = type == IBV_QPT_XRC_SEND || type == IBV_QPT_XRC_RECV;
	bool has_srq = one_in(is_xrc ? 16 : 4);
	struct mlx5_ib_create_qp data = some_wqs(!has_srq && !is_xrc);
	struct ib_uverbs_create_qp request = {
		.pd_handle = pick(type == IBV_QPT_XRC_RECV ? XRCD : PD).handle,
		.send_cq_handle = pick(CQ).handle,
		.recv_cq_handle = pick(CQ).handle,
		.srq_handle = pick_typed(SRQ, is_xrc ? IBV_SRQT_XRC : IBV_SRQT_BASIC).handle,
		.max_send_wr = data.sq_wqe_count,
		.max_recv_wr = data.rq_wqe_count,
		.max_send_sge = 1,
		.max_recv_sge = 1,
		.qp_type = type,
		.is_srq = has_srq,
	};
	struct ib_uverbs_create_qp_resp reply;
	struct mlx5_ib_create_qp_resp driver_reply;

	if (one_in(2) ? !create_by_method(&request, &data, &reply) :
			!COMMAND(IB_USER_VERBS_CMD_CREATE_QP, REQUEST(request), DRIVER_REQUEST(data),
				 REPLY(reply), DRIVER_REPLY(driver_reply)))
		return false;
	remember(QP, (struct object){ .handle = reply.qp_handle,
				      .number = reply.qpn,
				      .type = request.qp_type });
	return true;
}

VERB(create_qp, 10)
{
	return create_of_type(ONE_OF(IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_UD,
				     IBV_QPT_XRC_SEND, IBV_QPT_XRC_RECV));
}

VERB(open_qp, 6)
{
	/* A short run would seldom have a QP to open. */
	if (pick_typed(QP, IBV_QPT_XRC_RECV).type != IBV_QPT_XRC_RECV)
		create_of_type(IBV_QPT_XRC_RECV);

	struct object target = pick_typed(QP, IBV_QPT_XRC_RECV);
	struct ib_uverbs_open_qp request = {
		.pd_handle = pick(XRCD).handle,
		.qpn = target.number,
		.qp_type = IBV_QPT_XRC_RECV,
	};
	struct ib_uverbs_create_qp_resp reply;

	if (!COMMAND(IB_USER_VERBS_CMD_OPEN_QP, REQUEST(request), REPLY(reply)))
		return false;
	target.handle = reply.qp_handle;
	remember(QP, target);
	return true;
}

/* The attributes that a QP needs on its way up into `state`. */
static uint32_t required(uint32_t type, uint32_t state)
{
	const uint32_t path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	bool responds = type == IBV_QPT_RC || type == IBV_QPT_XRC_RECV;
	bool retries = type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND;

	switch (state) {
	case IBV_QPS_INIT:
		return IBV_QP_PKEY_INDEX | IBV_QP_PORT |
		       (type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
	case IBV_QPS_RTR:
		return (type == IBV_QPT_UD ? 0 : path) |
		       (responds ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0);
	default:
		return IBV_QP_SQ_PSN | (responds || retries ? IBV_QP_TIMEOUT : 0) |
		       (retries ? IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC : 0);
	}
}

struct ib_uverbs_qp_dest some_av(void)
{
	return (struct ib_uverbs_qp_dest){
		.dgid = { 0xfe, 0x80 },
		.dlid = below(4),
		.sl = below(16),
		.static_rate = ONE_OF(0, below(26)),
		.is_global = one_in(3),
		.port_num = PORT,
	};
}

VERB(modify_qp, 24)
{
	struct object qp = pick(QP);
	struct ib_uverbs_modify_qp request = {
		.dest = some_av(),
		.alt_dest = some_av(),
		.qp_handle = qp.handle,
		.attr_mask = IBV_QP_STATE,
		.qkey = below(1000),
		.dest_qp_num = below(1 << 24),
		.qp_access_flags = below(16),
		.qp_state = qp.state == IBV_QPS_RTS ? IBV_QPS_RTS : IBV_QPS_RESET,
		.cur_qp_state = ONE_OF(qp.state, below(IBV_QPS_ERR + 1)),
		.path_mtu = IBV_MTU_256 + below(5),
		.path_mig_state = below(3),
		.max_rd_atomic = below(18),
		.max_dest_rd_atomic = below(18),
		.port_num = PORT,
		.alt_port_num = PORT,
	};

	if (one_in(8)) {
		request.qp_state = below(IBV_QPS_ERR + 1);
	} else if (qp.state < IBV_QPS_RTS) {
		request.qp_state = qp.state + 1;
		request.attr_mask |= required(qp.type, request.qp_state);
	}
	/* Each is optional in some transitions. */
	while (one_in(qp.state < IBV_QPS_RTR ? 8 : 2))
		request.attr_mask |= ONE_OF(IBV_QP_CUR_STATE, IBV_QP_CUR_STATE, IBV_QP_ACCESS_FLAGS,
					    IBV_QP_ALT_PATH, IBV_QP_PATH_MIG_STATE, IBV_QP_QKEY,
					    IBV_QP_MIN_RNR_TIMER, IBV_QP_PKEY_INDEX);
	if (!COMMAND(IB_USER_VERBS_CMD_MODIFY_QP, REQUEST(request)))
		return false;
	if (request.qp_handle == qp.handle && request.attr_mask & IBV_QP_STATE) {
		qp.state = request.qp_state;
		remember(QP, qp);
	}
	return true;
}

VERB(query_qp, 2)
{
	struct ib_uverbs_query_qp request = { .qp_handle = pick(QP).handle, .attr_mask = -1 };
	struct ib_uverbs_query_qp_resp reply;

	return COMMAND(IB_USER_VERBS_CMD_QUERY_QP, REQUEST(request), REPLY(reply));
}

/* Two MGIDs that nothing sends to, each under two MLIDs. Detaching has the same request. */
static bool change_membership(uint32_t command)
{
	struct ib_uverbs_attach_mcast request = {
		.gid = { 0xff, 0x12, 0xba, 0xd0, [15] = one_in(4) },
		.qp_handle = pick_typed(QP, IBV_QPT_UD).handle,
		.mlid = 0xc100 + below(2),
	};

	return COMMAND(command, REQUEST(request));
}

VERB(attach_mcast, 8)
{
	return change_membership(IB_USER_VERBS_CMD_ATTACH_MCAST);
}

VERB(detach_mcast, 8)
{
	return change_membership(IB_USER_VERBS_CMD_DETACH_MCAST);
}

VERB(destroy_qp, 3)
{
	struct ib_uverbs_destroy_qp request = { .qp_handle = pick(QP).handle };
	struct ib_uverbs_destroy_qp_resp reply;

	if (!COMMAND(IB_USER_VERBS_CMD_DESTROY_QP, REQUEST(request), REPLY(reply)))
		return false;
	forget(QP, request.qp_handle);
	return true;
}
