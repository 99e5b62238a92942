// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* WRs that must fail, with the completions that the stock driver gives. */

#include "check.h"

/* The WR fails, the one behind it is flushed, and neither memory changes. */
static void expect_failure(struct end *end, struct ibv_send_wr wr, enum ibv_wc_status status)
{
	struct ibv_sge sge = sge_at(end, 0, 8);
	struct ibv_send_wr behind = send_wr(end, IBV_WR_RDMA_WRITE, &sge);

	wr.wr_id = 1;
	wr.next = &behind;
	behind.wr_id = 2;
	behind.send_flags = 0;
	if (initiator) {
		post(end, wr);
		EQUAL(COMPLETES(end, status).wr_id, 1);
		EQUAL(COMPLETES(end, IBV_WC_WR_FLUSH_ERR).wr_id, 2);
		EQUAL(query(end).qp_state, IBV_QPS_ERR);
	}
	meet();
	UNTOUCHED(end);
}

static void expect_access_error(struct end *end, enum ibv_wr_opcode opcode)
{
	struct ibv_sge sge = sge_at(end, 0, opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? 8 : 300);

	expect_failure(end, send_wr(end, opcode, &sge), IBV_WC_REM_ACCESS_ERR);
	if (!initiator) {
		MUST(await_event(IBV_EVENT_QP_ACCESS_ERR).element.qp == end->qp);
		EQUAL(query(end).qp_state, IBV_QPS_ERR);
	}
}

static const enum ibv_wr_opcode rdma_opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ };

CASE(wrong_rkey)
{
	/* The right MKey index with another variant byte, and an index that does not exist. */
	static const uint32_t changes[] = { 0x01, 0x55550000 };

	for (size_t index = 0; index < 4; index++) {
		struct end *end = connected();

		end->remote.rkey ^= changes[index / 2];
		expect_access_error(end, rdma_opcodes[index % 2]);
	}
}

CASE(out_of_range)
{
	for (size_t index = 0; index < 4; index++) {
		struct end *end = connected();

		/* One byte before the start, or one byte past the end. */
		end->remote.memory += index / 2 ? (size_t)-1 : end->options.size - 299;
		expect_access_error(end, rdma_opcodes[index % 2]);
	}
}

static struct end *connected_with_access(int access)
{
	struct end *end = create_end((struct options){});

	end->local.rkey = MUST(ibv_reg_mr(end->pd, end->memory, PAGE, access))->rkey;
	connect_end(end);
	return end;
}

CASE(missing_access)
{
	expect_access_error(connected_with_access(FULL_ACCESS & ~IBV_ACCESS_REMOTE_WRITE),
			    IBV_WR_RDMA_WRITE);
	expect_access_error(connected_with_access(FULL_ACCESS & ~IBV_ACCESS_REMOTE_READ),
			    IBV_WR_RDMA_READ);
}

CASE(missing_atomic_access)
{
	expect_access_error(connected_with_access(FULL_ACCESS & ~IBV_ACCESS_REMOTE_ATOMIC),
			    IBV_WR_ATOMIC_FETCH_AND_ADD);
}

CASE(deregistered_rkey)
{
	struct end *end = connected();

	if (!initiator) {
		OK(ibv_dereg_mr(end->mr));
		end->mr = &(struct ibv_mr){};
	}
	meet();
	expect_access_error(end, IBV_WR_RDMA_WRITE);
}

CASE(wrong_lkey)
{
	struct end *end = connected();
	struct ibv_sge sge = sge_at(end, 0, 300);

	sge.lkey ^= 1;
	expect_failure(end, send_wr(end, IBV_WR_RDMA_WRITE, &sge), IBV_WC_LOC_PROT_ERR);
}

CASE(missing_receive)
{
	struct end *end = connected(.no_rnr_retries = true);
	struct ibv_sge sge = sge_at(end, 0, 300);

	expect_failure(end, send_wr(end, IBV_WR_SEND, &sge), IBV_WC_RNR_RETRY_EXC_ERR);
	if (!initiator)
		EQUAL(query(end).qp_state, IBV_QPS_RTS);
}

CASE(late_receive)
{
	struct end *end = connected();
	struct ibv_sge sge = sge_at(end, 0, 2 * PAGE + 1);

	if (initiator)
		post(end, send_wr(end, IBV_WR_SEND, &sge));
	meet();
	if (!initiator)
		post_receive(end, 0, sge);
	SUCCEEDS(end);
	if (!initiator)
		SAME_BYTES(end->memory, filled(3 * PAGE, peer_seed()), sge.length);
}

CASE(short_receive)
{
	struct end *end = connected();
	struct ibv_sge sge = sge_at(end, 0, 300);

	if (initiator)
		post(end, send_wr(end, IBV_WR_SEND, &sge));
	else
		post_receive(end, 0, sge_at(end, 0, 299));
	COMPLETES(end, initiator ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_LOC_LEN_ERR);
	EQUAL(end->memory[299], filled(PAGE, own_seed())[299]);
}

CASE(silent_peer)
{
	struct end *end = connected();
	struct ibv_sge sge = sge_at(end, 0, 300);

	if (!initiator)
		move_to(end, IBV_QPS_RESET);
	meet();
	expect_failure(end, send_wr(end, IBV_WR_RDMA_WRITE, &sge), IBV_WC_RETRY_EXC_ERR);
}

CASE(flush)
{
	struct end *end = connected();

	for (int id = 0; id < 3; id++)
		post_receive(end, id, sge_at(end, 0, PAGE));
	move_to(end, IBV_QPS_ERR);
	for (int id = 0; id < 3; id++)
		EQUAL(COMPLETES(end, IBV_WC_WR_FLUSH_ERR).wr_id, id);
	post(end, send_wr(end, IBV_WR_SEND, NULL));
	COMPLETES(end, IBV_WC_WR_FLUSH_ERR);
}

/* A datagram with the wrong Q_Key is dropped, and consumes no receive WR. */
CASE(wrong_qkey)
{
	struct end *end = connected(.type = IBV_QPT_UD);
	struct ibv_sge sge = sge_at(end, 0, 7);
	struct ibv_send_wr wr = send_wr(end, IBV_WR_SEND, &sge);

	if (!initiator)
		post_receive(end, 9, sge_at(end, 0, PAGE));
	meet();
	if (initiator) {
		wr.wr.ud.remote_qkey++;
		post(end, wr);
		SUCCEEDS(end);
	}
	deliver(end, 1, 0);
	if (!initiator) {
		struct ibv_wc wc = SUCCEEDS(end);

		EQUAL(wc.wr_id, 9);
		MUST(wc.byte_len != GRH_SIZE + sge.length);
	}
}
