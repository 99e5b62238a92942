// SPDX-License-Identifier: GPL-2.0-only OR MIT

/* Traffic and events on queues that the process has described itself. */

#include <fcntl.h>
#include <sys/eventfd.h>

#include "devx.h"

#define MESSAGE 3000
/* Where the peer sees the MR through a KSM. Like UCX's, it is no multiple of the KSM's size. */
#define ALIAS 0x7e5700000108

enum { COMPLETION = 0x00, LAST_WQE = 0x13, SRQ_LIMIT = 0x14 };

static struct address connect_queues(struct queues *queues)
{
	struct address local = { .memory = ALIAS }, remote;
	struct ibv_port_attr port;

	create_queues(queues);
	OK(ibv_query_port(context, PORT, &port));
	local.lid = port.lid;
	local.qpn = queues->qp.number;
	local.rkey = create(mkey_command(&queues->own, queues->mr, ALIAS)).number << 8;
	exchange(&local, &remote, sizeof(local));
	for (int opcode = RST2INIT_QP; opcode <= RTR2RTS_QP; opcode++)
		OK(modify(queues->qp, transition(opcode, local.qpn, &remote)));
	meet();
	return remote;
}

static void record(struct queues *queues, size_t at, uint32_t count)
{
	__atomic_store_n((uint32_t *)(queues->rings + at), htobe32(count), __ATOMIC_SEQ_CST);
}

static void receive(struct queues *queues, size_t offset)
{
	void *wqe = queues->rings + AT_RMP + queues->received % (1 << LOG_ENTRIES) * 32;

	mlx5dv_set_data_seg(wqe + 16, MESSAGE, queues->mr->lkey,
			    (uintptr_t)queues->mr->addr + offset);
	record(queues, AT_RMP_DBR, ++queues->received);
}

/* Sends the start of the MR, or writes it a page into that of `remote`. */
static void send_first_bytes(struct queues *queues, const struct address *remote)
{
	void *wqe = queues->rings + AT_SQ + queues->sent % (1 << LOG_ENTRIES) * 64, *next = wqe + 16;

	mlx5dv_set_ctrl_seg(wqe, queues->sent, remote ? MLX5_OPCODE_RDMA_WRITE : MLX5_OPCODE_SEND, 0,
			    queues->qp.number, MLX5_WQE_CTRL_CQ_UPDATE, remote ? 3 : 2, 0, 0);
	if (remote) {
		*(struct mlx5_wqe_raddr_seg *)next = (struct mlx5_wqe_raddr_seg){
			.raddr = htobe64(remote->memory + PAGE),
			.rkey = htobe32(remote->rkey),
		};
		next += 16;
	}
	mlx5dv_set_data_seg(next, MESSAGE, queues->mr->lkey, (uintptr_t)queues->mr->addr);
	record(queues, AT_QP_DBR + 4, ++queues->sent);
	*(volatile uint64_t *)queues->uar->reg_addr = *(uint64_t *)wqe;
}

static uint8_t op_own(const struct queues *queues, unsigned int slot)
{
	return __atomic_load_n(queues->rings + AT_CQ + slot * 64 + 63, __ATOMIC_ACQUIRE);
}

static void completes(struct queues *queues, int opcode)
{
	unsigned int slot = queues->polled % (1 << LOG_ENTRIES);

	while ((op_own(queues, slot) & 1) != (queues->polled >> LOG_ENTRIES & 1))
		usleep(100);
	EQUAL(op_own(queues, slot) >> 4, opcode);
	record(queues, AT_CQ_DBR, ++queues->polled);
}

static void deliver_one(struct queues *queues)
{
	if (initiator)
		send_first_bytes(queues, NULL);
	completes(queues, initiator ? MLX5_CQE_REQ : MLX5_CQE_RESP_SEND);
}

/* Each ring wraps. The data is right after every send, and after a write through the KSM. */
static void traffic(struct queues *queues)
{
	struct address remote = connect_queues(queues);
	uint8_t *memory = queues->mr->addr, *expected = filled(4 * PAGE, own_seed());
	const uint8_t *message = filled(4 * PAGE, peer_seed());

	for (int round = 0; round < 80; round++) {
		size_t offset = 2 * PAGE + 17 * round;

		if (!initiator) {
			receive(queues, offset);
			memcpy(expected + offset, message, MESSAGE);
		}
		deliver_one(queues);
		SAME_BYTES(memory, expected, 4 * PAGE);
	}
	meet();
	send_first_bytes(queues, &remote);
	completes(queues, MLX5_CQE_REQ);
	meet();
	memcpy(expected + PAGE, message, MESSAGE);
	SAME_BYTES(memory, expected, 4 * PAGE);
}

CASE(devx_data)
{
	traffic(prepare_queues(-1, 0));
}

/* NCCL and NVSHMEM keep their queues in a GPU's memory. */
CASE(devx_data_in_dma_buf)
{
	traffic(prepare_queues(heap_buffer(), 0));
}

/* The stock driver does not serve a page fault in the WQE of such a queue. */
CASE(devx_paged_data)
{
	traffic(prepare_queues(-1, IBV_ACCESS_ON_DEMAND));
}

/* NVSHMEM reads only the counter in the first CQE. */
CASE(devx_collapsed_cq)
{
	struct queues *queues = prepare_queues(-1, 0);
	const volatile struct mlx5_cqe64 *cqe = (void *)queues->rings + AT_CQ;
	struct address remote;

	queues->cq = create(with(cq_command(&queues->own), CQ_COLLAPSED, 1));
	remote = connect_queues(queues);
	for (int count = 0; count < 5; count++)
		send_first_bytes(queues, &remote);
	while (be16toh(cqe->wqe_counter) != 4)
		usleep(100);
	EQUAL(op_own(queues, 1), 0xff);
}

static struct mlx5dv_devx_event_channel *channel(int flags)
{
	struct mlx5dv_devx_event_channel *channel =
		MUST(mlx5dv_devx_create_event_channel(context, flags));

	OK(fcntl(channel->fd, F_SETFL, O_NONBLOCK));
	return channel;
}

static void subscribe(struct mlx5dv_devx_event_channel *channel, struct object object,
		      uint16_t type, uint64_t cookie)
{
	OK(mlx5dv_devx_subscribe_devx_event(channel, object.handle, sizeof(type), &type, cookie));
}

struct event {
	uint64_t cookie;
	uint8_t eqe[64];
};

/* Waits for an event of `size` bytes, which must be the only one. */
static struct event only_event(struct mlx5dv_devx_event_channel *channel, ssize_t size)
{
	struct event event, none;

	MUST(readable(channel->fd, 60000));
	REFUSED(read(channel->fd, &event, size - 1) > 0, EINVAL);
	EQUAL(read(channel->fd, &event, sizeof(event)), size);
	REFUSED(read(channel->fd, &none, sizeof(none)) > 0, EAGAIN);
	return event;
}

static void arm(struct queues *queues, uint32_t sequence)
{
	uint64_t command = sequence << 28 | queues->polled;

	*(volatile uint64_t *)(queues->uar->base_addr + MLX5_CQ_DOORBELL) =
		htobe64(command << 32 | queues->cq.number);
}

CASE(devx_events)
{
	struct mlx5dv_devx_event_channel *full = channel(0), *signals = channel(0),
		*brief = channel(MLX5DV_DEVX_CREATE_EVENT_CHANNEL_FLAGS_OMIT_EV_DATA);
	struct queues *queues = prepare_queues(-1, 0);
	int counter = eventfd(0, 0);
	struct event event;
	uint64_t count;

	connect_queues(queues);
	subscribe(brief, queues->cq, COMPLETION, 11);
	OK(mlx5dv_devx_subscribe_devx_event_fd(signals, counter, queues->cq.handle, COMPLETION));
	subscribe(full, queues->rmp, SRQ_LIMIT, 22);
	subscribe(full, queues->qp, LAST_WQE, 33);
	for (int posted = 0; posted < 3; posted++)
		receive(queues, PAGE);
	OK(modify(queues->rmp, arming(queues->rmp.number, 2)));

	/* Without data, an event that is unread stands for the later ones too. */
	for (int sequence = 0; sequence < 2; sequence++) {
		arm(queues, sequence);
		meet();
		deliver_one(queues);
		EQUAL(read(counter, &count, sizeof(count)), sizeof(count));
		EQUAL(count, 1);
	}
	EQUAL(only_event(brief, sizeof(uint64_t)).cookie, 11);
	if (!initiator) {
		event = only_event(full, sizeof(event));
		EQUAL(event.cookie, 22);
		EQUAL(event.eqe[1], SRQ_LIMIT);
	}

	meet();
	OK(modify(queues->qp, naming(TO_ERR_QP, queues->qp.number)));
	OK(fcntl(full->fd, F_SETFL, 0));
	EQUAL(read(full->fd, &event, sizeof(event)), sizeof(event));
	EQUAL(event.cookie, 33);
	EQUAL(event.eqe[1], LAST_WQE);
	EQUAL(field(event.eqe, 0x1c8, 24), queues->qp.number);

	/* A channel may go before its objects, or after them. */
	mlx5dv_devx_destroy_event_channel(brief);
	OK(mlx5dv_devx_obj_destroy(queues->qp.handle));
	mlx5dv_devx_destroy_event_channel(full);
}

/* The test pulls the cable once it has seen the file. */
CASE(devx_port_events)
{
	struct mlx5dv_devx_event_channel *full = channel(0);
	struct event event;

	subscribe(full, (struct object){}, 0x09, 44);
	meet();
	OK(close(creat("/tmp/subscribed", 0600)));
	MUST(readable(full->fd, 120000));
	EQUAL(read(full->fd, &event, sizeof(event)), sizeof(event));
	EQUAL(event.cookie, 44);
	/* Port 1 is down. */
	EQUAL(event.eqe[3], 1);
	EQUAL(event.eqe[40] >> 4, PORT);
}

/* The test resets the card once it has seen the file. */
CASE(devx_outlives_the_device)
{
	struct mlx5dv_devx_event_channel *full = MUST(mlx5dv_devx_create_event_channel(context, 0));
	struct queues *queues = prepare_queues(-1, 0);
	struct event event;

	connect_queues(queues);
	create(dct_command(&queues->own));
	subscribe(full, queues->qp, LAST_WQE, 1);
	meet();
	OK(close(creat("/tmp/subscribed", 0600)));
	REFUSED(read(full->fd, &event, sizeof(event)) > 0, EIO);
	MUST(readable(full->fd, 0));
	MUST(!try_create(cq_command(&queues->own)).handle);
	mlx5dv_devx_destroy_event_channel(full);
}

/* UCX does this to the QPs that it makes with the verbs. */
CASE(devx_on_a_verbs_qp)
{
	struct end *end = connected();
	struct command command = naming(QUERY_QP, end->qp->qp_num);
	uint8_t reply[272];

	OK(mlx5dv_devx_qp_query(end->qp, command.bytes, command.length, reply, sizeof(reply)));
	EQUAL(field(reply, QP_STATE), 3);
	command = naming(TO_ERR_QP, end->qp->qp_num);
	OK(mlx5dv_devx_qp_modify(end->qp, command.bytes, command.length, reply, 16));
	EQUAL(query(end).qp_state, IBV_QPS_ERR);
}

/* Each umem and object counts, so this ends at the limit of the caller's cgroup. */
CASE(devx_meets_the_cgroup)
{
	struct queues *queues = prepare_queues(-1, 0);
	int count = 0;

	meet();
	while (try_create(cq_command(&queues->own)).handle)
		MUST(++count < 100);
	EQUAL(errno, EAGAIN);
	meet();
	REFUSED(mlx5dv_devx_umem_reg(context, queues->rings, PAGE, 0), EAGAIN);
}
