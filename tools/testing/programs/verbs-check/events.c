// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Asynchronous events, and path migration. */

#include "check.h"

CASE(communication_established)
{
	struct end *end = connected(.stay_in_rtr = !initiator);

	deliver(end, 1, 0);
	if (!initiator)
		MUST(await_event(IBV_EVENT_COMM_EST).element.qp == end->qp);
}

CASE(misaligned_atomic)
{
	struct end *end = connected();
	struct ibv_sge sge = sge_at(end, 0, sizeof(uint64_t));

	end->remote.memory += 4;
	if (initiator) {
		post(end, send_wr(end, IBV_WR_ATOMIC_FETCH_AND_ADD, &sge));
		COMPLETES(end, IBV_WC_REM_INV_REQ_ERR);
	} else {
		MUST(await_event(IBV_EVENT_QP_REQ_ERR).element.qp == end->qp);
	}
}

static uint32_t srq_limit_of(struct end *end)
{
	struct ibv_srq_attr attr;

	OK(ibv_query_srq(end->srq, &attr));
	MUST(attr.max_wr >= QUEUE_DEPTH && attr.max_sge >= MAX_SGE);
	return attr.srq_limit;
}

CASE(srq_limit)
{
	struct end *end = connected(.use_srq = true);
	struct ibv_srq_attr attr = { .srq_limit = 16 };

	for (int id = 0; id < 20; id++)
		post_receive(end, id, sge_at(end, 0, PAGE));
	OK(ibv_modify_srq(end->srq, &attr, IBV_SRQ_LIMIT));
	meet();
	for (int sent = 1; sent <= 5; sent++) {
		if (initiator)
			post(end, send_wr(end, IBV_WR_SEND, NULL));
		SUCCEEDS(end);
		if (!initiator && sent == 3)
			EQUAL(srq_limit_of(end), attr.srq_limit);
		meet();
	}
	if (!initiator) {
		MUST(await_event(IBV_EVENT_SRQ_LIMIT_REACHED).element.srq == end->srq);
		EQUAL(srq_limit_of(end), 0);
	}
}

CASE(last_wqe)
{
	struct end *end = connected(.use_srq = true);

	move_to(end, IBV_QPS_ERR);
	MUST(await_event(IBV_EVENT_QP_LAST_WQE_REACHED).element.qp == end->qp);
}

/* The alternate path differs in its SL. */
static void arm_alternate_path(struct end *end)
{
	struct ibv_qp_attr attr = {
		.path_mig_state = IBV_MIG_REARM,
		.alt_ah_attr = peer_ah_attr(end),
		.alt_port_num = PORT,
		.alt_timeout = ACK_TIMEOUT,
	};

	attr.alt_ah_attr.sl = 3;
	OK(ibv_modify_qp(end->qp, &attr, IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE));
	EQUAL(query(end).alt_ah_attr.sl, 3);
	meet();
	/* Each side arms when it hears from the other. */
	deliver(end, 2, 0);
	EQUAL(query(end).path_mig_state, IBV_MIG_ARMED);
	meet();
}

CASE(path_migration)
{
	struct end *end = connected();
	struct ibv_qp_attr attr = { .path_mig_state = IBV_MIG_MIGRATED };

	arm_alternate_path(end);
	if (initiator)
		OK(ibv_modify_qp(end->qp, &attr, IBV_QP_PATH_MIG_STATE));
	deliver(end, 1, 0);
	if (!initiator)
		MUST(await_event(IBV_EVENT_PATH_MIG).element.qp == end->qp);
	EQUAL(query(end).path_mig_state, IBV_MIG_MIGRATED);
	EQUAL(query(end).ah_attr.sl, 3);
}

CASE(query_qp)
{
	struct end *end = connected(.global = true, .mtu = IBV_MTU_512);
	struct ibv_qp_attr attr = query(end);

	EQUAL(attr.qp_state, IBV_QPS_RTS);
	EQUAL(attr.path_mtu, IBV_MTU_512);
	EQUAL(attr.dest_qp_num, end->remote.qpn);
	EQUAL(attr.sq_psn, end->local.psn);
	EQUAL(attr.rq_psn, end->remote.psn);
	EQUAL(attr.qp_access_flags & REMOTE_ACCESS, REMOTE_ACCESS);
	EQUAL(attr.port_num, PORT);
	EQUAL(attr.ah_attr.dlid, end->remote.lid);
	EQUAL(attr.ah_attr.is_global, true);
	SAME_BYTES(attr.ah_attr.grh.dgid.raw, end->remote.gid.raw, sizeof(union ibv_gid));
	EQUAL(attr.max_rd_atomic, RD_ATOMIC);
	EQUAL(attr.max_dest_rd_atomic, RD_ATOMIC);
	EQUAL(attr.timeout, ACK_TIMEOUT);
	EQUAL(attr.retry_cnt, 7);
	EQUAL(attr.rnr_retry, 7);
}
