// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* The smaller things that a ConnectX-6 adds: null MRs, masked atomics, clock and port queries. */

#include <infiniband/mlx5dv.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/ioctl.h>
#include <time.h>

#include "check.h"

#define SECOND 1000000000ll

CASE(null_mr)
{
	static const uint8_t zeros[2 * PAGE];
	struct end *end = connected();
	struct ibv_mr *null = MUST(ibv_alloc_null_mr(end->pd));
	/* The address is that of real memory, which must play no part. */
	struct ibv_sge nowhere = { end->local.memory, sizeof(zeros), null->lkey };

	if (!initiator)
		post_receive(end, 0, nowhere);
	meet();
	if (initiator) {
		struct ibv_sge sge = sge_at(end, 0, sizeof(zeros));

		post(end, send_wr(end, IBV_WR_RDMA_READ, &nowhere));
		SUCCEEDS(end);
		post(end, send_wr(end, IBV_WR_SEND, &sge));
	}
	SUCCEEDS(end);
	UNTOUCHED(end);
	meet();
	if (initiator) {
		post(end, send_wr(end, IBV_WR_RDMA_WRITE, &nowhere));
		SUCCEEDS(end);
	}
	meet();
	if (!initiator)
		SAME_BYTES(end->memory, zeros, sizeof(zeros));
	OK(ibv_dereg_mr(null));
}

/* Acts on the 4 bytes at the start of the peer's MR, and returns what they held. */
static uint32_t masked_atomic(struct end *end, uint8_t opcode, const uint32_t operands[4])
{
	const uint8_t four_bytes = 8;
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(end->qp);
	struct {
		struct mlx5_wqe_ctrl_seg ctrl;
		struct mlx5_wqe_raddr_seg remote;
		__be32 operands[4];
		struct mlx5_wqe_data_seg data;
	} wqe = { .remote = { htobe64(end->remote.memory), htobe32(end->remote.rkey) } };

	mlx5dv_set_ctrl_seg(&wqe.ctrl, 0, opcode, four_bytes, end->qp->qp_num,
			    MLX5_WQE_CTRL_CQ_UPDATE, sizeof(wqe) / 16, 0, 0);
	for (int index = 0; index < 4; index++)
		wqe.operands[index] = htobe32(operands[index]);
	mlx5dv_set_data_seg(&wqe.data, 4, end->mr->lkey, end->local.memory);
	ibv_wr_start(qp);
	mlx5dv_wr_raw_wqe(mlx5dv_qp_ex_from_ibv_qp_ex(qp), &wqe);
	OK(ibv_wr_complete(qp));
	SUCCEEDS(end);
	return be32toh(*(__be32 *)end->memory);
}

CASE(masked_atomics)
{
	struct end *end = connected(.raw_wqes = true);
	uint32_t *words = (uint32_t *)end->memory, neighbour = words[1];
	/* Two fields of 16 bits, the lower of which overflows. */
	const uint32_t add[4] = { 0x00010002, 0x80008000 };
	/* Each replaces the top byte if the low byte is as given. */
	const uint32_t miss[4] = { 0xaa000000, 0x02, 0xff000000, 0xff };
	const uint32_t hit[4] = { 0xbb000000, 0x01, 0xff000000, 0xff };

	words[0] = 0x1234ffff;
	meet();
	if (initiator) {
		EQUAL(masked_atomic(end, MLX5_OPCODE_ATOMIC_MASKED_FA, add), 0x1234ffff);
		EQUAL(masked_atomic(end, MLX5_OPCODE_ATOMIC_MASKED_CS, miss), 0x12350001);
		EQUAL(masked_atomic(end, MLX5_OPCODE_ATOMIC_MASKED_CS, hit), 0x12350001);
	}
	meet();
	if (!initiator)
		EQUAL(words[0], 0xbb350001);
	EQUAL(words[1], neighbour);
}

static long long system_time(void)
{
	struct timespec now;

	OK(clock_gettime(CLOCK_REALTIME, &now));
	return now.tv_sec * SECOND + now.tv_nsec;
}

/* Nothing steers the card's clock, so it may be a little off the system's. */
CASE(wall_clock)
{
	struct ibv_cq_init_attr_ex init = {
		.cqe = 8, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK };
	struct ibv_cq_ex *cq = MUST(ibv_create_cq_ex(context, &init));
	struct end *end = connected(.cq = ibv_cq_ex_to_cq(cq));
	long long last = 0;

	for (int round = 0; round < 3; round++) {
		long long before = system_time(), stamp;

		post(end, send_wr(end, IBV_WR_RDMA_WRITE, NULL));
		while (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){}) == ENOENT)
			usleep(200);
		OK(cq->status);
		stamp = ibv_wc_read_completion_wallclock_ns(cq);
		ibv_end_poll(cq);
		if (stamp < before - SECOND || stamp > system_time() + SECOND)
			FAIL("the time stamp is %lld at %lld", stamp, before);
		MUST(last < stamp);
		last = stamp;
	}
}

/* Does what ibv_query_port_speed() does, which is newer than Debian's library and headers. */
static int query_port_speed(uint32_t port, uint64_t *speed)
{
	enum { METHOD = UVERBS_METHOD_QUERY_GID_ENTRY + 1, PORT_NUM = 0, RESP };
	struct {
		struct ib_uverbs_ioctl_hdr header;
		struct ib_uverbs_attr attrs[2];
	} request = {
		{ .length = sizeof(request), .object_id = UVERBS_OBJECT_DEVICE, .method_id = METHOD,
		  .num_attrs = 2, .driver_id = RDMA_DRIVER_MLX5 },
		{ { .attr_id = PORT_NUM, .len = 8, .data = port },
		  { .attr_id = RESP, .len = sizeof(*speed), .data = (uintptr_t)speed } },
	};

	return ioctl(context->cmd_fd, RDMA_VERBS_IOCTL, &request) ? errno : 0;
}

/* The link is 4X HDR, and the unit is 100 Mb/s. */
CASE(port_speed)
{
	uint64_t speed = 0;

	OK(query_port_speed(PORT, &speed));
	EQUAL(speed, 2000);
	EQUAL(query_port_speed(PORT + 1, &speed), EINVAL);
}
