// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* The kinds of object and the transitions that traffic does not need. */

#include <fcntl.h>

#include "check.h"

#define OTHER_QKEY 0x55667788

/* Changes the access flags of a connected QP, or the Q_Key of a UD QP, in the state that it has. */
static void change_in_place(struct end *end, int more)
{
	bool is_ud = end->options.type == IBV_QPT_UD;
	struct ibv_qp_attr attr = { .port_num = PORT, .qkey = OTHER_QKEY, .min_rnr_timer = 5 };

	OK(ibv_modify_qp(end->qp, &attr, more | (is_ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS)));
	if (is_ud)
		EQUAL(query(end).qkey, OTHER_QKEY);
	else
		EQUAL(query(end).qp_access_flags & IBV_ACCESS_REMOTE_WRITE, 0);
}

CASE(every_transition)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD };

	for (size_t index = 0; index < ARRAY_SIZE(types); index++) {
		struct end *end = create_end((struct options){ .type = types[index] });

		change_in_place(end, IBV_QP_PKEY_INDEX | IBV_QP_PORT);
		connect_end(end);
		change_in_place(end, types[index] == IBV_QPT_RC ? IBV_QP_MIN_RNR_TIMER : 0);
		move_to(end, IBV_QPS_ERR);
		EQUAL(query(end).qp_state, IBV_QPS_ERR);
		move_to(end, IBV_QPS_RESET);
		EQUAL(query(end).qp_state, IBV_QPS_RESET);
	}
}

CASE(send_queue_recovers)
{
	struct end *end = connected(.type = IBV_QPT_UD);
	struct ibv_sge sge = sge_at(end, 0, 100);

	sge.lkey ^= 1;
	post(end, send_wr(end, IBV_WR_SEND, &sge));
	COMPLETES(end, IBV_WC_LOC_PROT_ERR);
	EQUAL(query(end).qp_state, IBV_QPS_SQE);
	move_to(end, IBV_QPS_RTS);
	deliver(end, 1, 0);
}

CASE(xrc_objects)
{
	struct end *end = create_end((struct options){});
	struct ibv_xrcd_init_attr xrcd_init = {
		.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
		.fd = -1,
		.oflags = O_CREAT,
	};
	struct ibv_srq_init_attr_ex srq_init = {
		.attr = { .max_wr = QUEUE_DEPTH, .max_sge = 1 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD |
			     IBV_SRQ_INIT_ATTR_CQ,
		.srq_type = IBV_SRQT_XRC,
		.pd = end->pd,
		.xrcd = MUST(ibv_open_xrcd(context, &xrcd_init)),
		.cq = end->cq,
	};
	struct ibv_qp_init_attr_ex qps[] = {
		{ .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD,
		  .xrcd = srq_init.xrcd },
		{ .qp_type = IBV_QPT_XRC_SEND, .comp_mask = IBV_QP_INIT_ATTR_PD, .pd = end->pd,
		  .send_cq = end->cq, .cap = { .max_send_wr = QUEUE_DEPTH, .max_send_sge = 1 } },
	};
	struct ibv_srq *srq = MUST(ibv_create_srq_ex(context, &srq_init));
	struct ibv_srq_attr limit = { .srq_limit = 8 };

	OK(ibv_modify_srq(srq, &limit, IBV_SRQ_LIMIT));
	OK(ibv_query_srq(srq, &srq_init.attr));
	EQUAL(srq_init.attr.srq_limit, 8);

	end->remote = end->local;
	for (size_t index = 0; index < ARRAY_SIZE(qps); index++) {
		bool sends = qps[index].qp_type == IBV_QPT_XRC_SEND;
		struct ibv_qp_attr attr = {
			.qp_state = IBV_QPS_INIT,
			.port_num = PORT,
			.qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
			.ah_attr = peer_ah_attr(end),
			.path_mtu = IBV_MTU_1024,
			.dest_qp_num = end->remote.qpn,
			.max_dest_rd_atomic = RD_ATOMIC,
			.max_rd_atomic = RD_ATOMIC,
			.min_rnr_timer = 12,
			.timeout = ACK_TIMEOUT,
			.retry_cnt = 7,
			.rnr_retry = 7,
		};
		int responder = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
		int requester = IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;

		end->qp = MUST(ibv_create_qp_ex(context, &qps[index]));
		OK(ibv_modify_qp(end->qp, &attr,
				 IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
		attr.qp_state = IBV_QPS_RTR;
		OK(ibv_modify_qp(end->qp, &attr,
				 IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
					 IBV_QP_RQ_PSN | (sends ? 0 : responder)));
		attr.qp_state = IBV_QPS_RTS;
		OK(ibv_modify_qp(end->qp, &attr,
				 IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_SQ_PSN | (sends ? requester : 0)));
	}
}

/* Needs two free huge pages. */
CASE(every_region)
{
	static const struct options kinds[] = {
		{ .extra_access = IBV_ACCESS_RELAXED_ORDERING },
		{ .size = 2 << 20, .huge_pages = true },
		{ .iova = 3 * PAGE },
	};

	for (size_t index = 0; index < ARRAY_SIZE(kinds); index++) {
		struct end *end = create_end(kinds[index]);

		connect_end(end);
		deliver(end, 1, 0);
		if (!initiator)
			EQUAL(SUCCEEDS(end).byte_len, 100);
	}
}
