// SPDX-License-Identifier: GPL-2.0-only OR MIT

/* What DEVX must not let a process do, and commands with random mistakes. */

#include <stdio.h>
#include <sys/mman.h>

#include "devx.h"

/* mlx5_rs refuses with EINVAL. The stock driver leaves most of it to the firmware. */
static bool is_refusal(int error)
{
	return error == EINVAL || (error == EREMOTEIO && getenv("FIRMWARE_MAY_REFUSE"));
}

#define NOT_CREATED(command) MUST(!try_create(command).handle && is_refusal(errno))

static struct queues *all_queues(void)
{
	struct queues *queues = prepare_queues(-1, 0);

	create_queues(queues);
	return queues;
}

static int query_object(struct object object, struct command command, uint8_t reply[static 528])
{
	return mlx5dv_devx_obj_query(object.handle, command.bytes, command.length, reply, 528);
}

CASE(devx_cannot_name_what_is_another_s)
{
	struct queues *queues = all_queues();
	struct numbers *own = &queues->own, other;
	struct command cq = cq_command(own), rmp = rmp_command(own), xrq = xrq_command(own),
		qp = qp_command(own), dct = dct_command(own), mkey = mkey_command(own, queues->mr, 0);
	struct address nowhere = {};
	uint8_t reply[528];

	exchange(own, &other, sizeof(other));
	/* As they stand, all are accepted. */
	create(cq), create(rmp), create(xrq), create(qp), create(dct), create(mkey);

	NOT_CREATED(with(cq, CQ_UAR, other.uar));
	NOT_CREATED(with(cq, CQ_UMEM, other.umem));
	NOT_CREATED(with(cq, CQ_DBR_UMEM, other.umem));
	NOT_CREATED(with(rmp, WQ_PD(RMP_WQ), other.pd));
	NOT_CREATED(with(rmp, WQ_UMEM(RMP_WQ), other.umem));
	NOT_CREATED(with(rmp, WQ_DBR_UMEM(RMP_WQ), other.umem));
	NOT_CREATED(with(xrq, XRQ_CQ, other.cq));
	NOT_CREATED(with(xrq, WQ_PD(XRQ_WQ), other.pd));
	NOT_CREATED(with(qp, QP_PD, other.pd));
	NOT_CREATED(with(qp, QP_UAR, other.uar));
	NOT_CREATED(with(qp, QP_SEND_CQ, other.cq));
	NOT_CREATED(with(qp, QP_RECV_CQ, other.cq));
	NOT_CREATED(with(qp, QP_SRQ, other.srq));
	NOT_CREATED(with(qp, QP_UMEM, other.umem));
	NOT_CREATED(with(qp, QP_DBR_UMEM, other.umem));
	NOT_CREATED(with(dct, DCT_PD, other.pd));
	NOT_CREATED(with(dct, DCT_CQ, other.cq));
	NOT_CREATED(with(dct, DCT_SRQ, other.srq));
	NOT_CREATED(with(mkey, MKEY_PD, other.pd));
	/* The kernel's first EQ. */
	MUST(!try_create(with(cq, CQ_EQN, 0x10)).handle && (is_refusal(errno) || errno == ENOENT));

	EQUAL(modify(queues->qp, naming(TO_ERR_QP, other.qp)), EINVAL);
	EQUAL(modify(queues->qp, transition(RST2INIT_QP, other.qp, &nowhere)), EINVAL);
	EQUAL(modify(queues->rmp, arming(other.srq, 1)), EINVAL);
	EQUAL(query_object(queues->qp, naming(QUERY_QP, other.qp), reply), EINVAL);
	EQUAL(query_object(queues->cq, naming(QUERY_CQ, other.cq), reply), EINVAL);
	/* The right number, of another type. */
	EQUAL(query_object(queues->cq, naming(QUERY_QP, own->cq), reply), EINVAL);
	meet();
	OK(query_object(queues->qp, naming(QUERY_QP, own->qp), reply));
	EQUAL(field(reply, QP_STATE), 0);
}

CASE(devx_cannot_reach_unregistered_memory)
{
	struct queues *queues = all_queues();
	struct numbers *own = &queues->own;
	struct command cq = cq_command(own), rmp = rmp_command(own), qp = qp_command(own),
		mkey = mkey_command(own, queues->mr, 0);
	void *constant = mmap(NULL, RINGS_SIZE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct mlx5dv_devx_umem *readable = MUST(mlx5dv_devx_umem_reg(context, constant, PAGE, 0));

	/* None of the commands has a `umem_valid` bit, which would make this a DMA address. */
	NOT_CREATED(with(cq, CQ_DBR, 0x100000));
	NOT_CREATED(with(cq, CQ_DBR, RINGS_SIZE));
	NOT_CREATED(with(cq, CQ_LOG_SIZE, LOG_ENTRIES + 3));
	NOT_CREATED(with(cq, CQ_OFFSET, RINGS_SIZE));
	NOT_CREATED(with(cq, CQ_OFFSET, -PAGE));
	NOT_CREATED(with(cq, CQ_UMEM, readable->umem_id));
	NOT_CREATED(with(rmp, WQ_DBR(RMP_WQ), -8));
	NOT_CREATED(with(rmp, WQ_LOG_SIZE(RMP_WQ), LOG_ENTRIES + 3));
	NOT_CREATED(with(qp, QP_DBR, RINGS_SIZE - 4));
	NOT_CREATED(with(qp, QP_LOG_SQ_SIZE, LOG_ENTRIES + 2));
	/* Such a QP could register DMA addresses, or use them. */
	NOT_CREATED(with(qp, QP_FRE, 1));
	NOT_CREATED(with(qp, QP_RLKY, 1));
	/* The access modes for DMA addresses, and for a list of them. */
	NOT_CREATED(with(mkey, MKEY_MODE, 0));
	NOT_CREATED(with(mkey, MKEY_MODE, 1));
	REFUSED(mlx5dv_devx_umem_reg(context, constant, PAGE, IBV_ACCESS_LOCAL_WRITE), EFAULT);
	REFUSED(mlx5dv_devx_umem_reg(context, NULL, PAGE, 0), EFAULT);
}

CASE(devx_allows_only_some_opcodes)
{
	/* TEARDOWN_HCA, MANAGE_PAGES, CREATE_EQ, DESTROY_QP, ACCESS_REG, CREATE_UCTX, CREATE_UMEM */
	static const int opcodes[] = { 0x103, 0x108, 0x301, 0x501, 0x805, 0xa04, 0xa08 };
	struct queues *queues = all_queues();
	uint8_t reply[528];

	for (size_t index = 0; index < ARRAY_SIZE(opcodes); index++) {
		struct command command = naming(opcodes[index], queues->own.qp);

		REFUSED(try_create(command).handle, EINVAL);
		EQUAL(modify(queues->qp, command), EINVAL);
		EQUAL(query_object(queues->qp, command, reply), EINVAL);
		EQUAL(mlx5dv_devx_general_cmd(context, command.bytes, 16, reply, 16), EINVAL);
	}
}

/* What the stock driver leaves to the card, or shows. */
CASE(devx_is_stricter_than_stock)
{
	struct queues *queues = all_queues();
	struct numbers *own = &queues->own, other;
	struct command mkey = mkey_command(own, queues->mr, 0);
	uint8_t reply[528];

	exchange(own, &other, sizeof(other));
	NOT_CREATED(with(mkey, MKEY_FIRST_KEY, other.lkey));
	NOT_CREATED(with(mkey, MKEY_LENGTH, 3ul << 30));
	NOT_CREATED(with(qp_command(own), QP_SERVICE, 7));
	OK(query_object(queues->qp, naming(QUERY_QP, own->qp), reply));
	EQUAL(field(reply, QP_SEND_CQ), own->cq);
	EQUAL(field(reply, QP_DBR), 0);

	EQUAL(mlx5dv_devx_umem_dereg(queues->umem), EBUSY);
	EQUAL(mlx5dv_devx_obj_destroy(queues->cq.handle), EBUSY);
	OK(mlx5dv_devx_obj_destroy(queues->qp.handle));
	OK(mlx5dv_devx_obj_destroy(queues->cq.handle));
	OK(mlx5dv_devx_obj_destroy(queues->rmp.handle));
	OK(mlx5dv_devx_umem_dereg(queues->umem));
	NOT_CREATED(cq_command(own));
	meet();
}

static uint64_t seed;

static uint64_t below(uint64_t limit)
{
	return (next_random(&seed) >> 16) % limit;
}

/* Makes one to three mistakes, most of them in a word that is in use. */
static struct command spoil(struct command command, const struct numbers *other)
{
	for (int mistakes = 1 + below(3); mistakes > 0; mistakes--) {
		unsigned int word = below(command.length / 4);

		for (int tries = below(40); tries > 0 && !field(command.bytes, word * 32, 32); tries--)
			word = 1 + below(command.length / 4 - 1);
		switch (below(8)) {
		case 0:
			command = with(command, word * 32, 32, next_random(&seed));
			break;
		case 1:
			command = with(command, word * 32 + 8, 24,
				       ((uint32_t *)other)[below(sizeof(*other) / 4)]);
			break;
		case 2:
			command.length = 16 + below(sizeof(command.bytes) - 16);
			break;
		default:
			command.bytes[word * 4 + below(4)] ^= 1 << below(8);
		}
	}
	return command;
}

static struct command any_creation(const struct queues *queues)
{
	static struct command (*const makers[])(const struct numbers *) = {
		cq_command, cq_command, rmp_command, xrq_command, qp_command, qp_command,
	};
	/* Few, since each takes time to drain. */
	if (!below(30))
		return dct_command(&queues->own);
	if (!below(6))
		return mkey_command(&queues->own, queues->mr, 0);
	return makers[below(ARRAY_SIZE(makers))](&queues->own);
}

/* A command that is right for the object that `opcode` made, or for another. */
static struct command any_use(int opcode, uint32_t number, bool *is_query)
{
	static const int queries[] = { QUERY_CQ, QUERY_QP, QUERY_RMP, QUERY_XRQ, QUERY_DCT, QUERY_MKEY };
	struct command command = naming(MODIFY_CQ, number);
	struct address peer = { .lid = 0x1234, .qpn = 0x5678 };

	*is_query = !below(4);
	if (*is_query)
		return naming(queries[below(ARRAY_SIZE(queries))], number);
	if (opcode == CREATE_QP && !below(8))
		return naming(below(2) ? TO_ERR_QP : TO_RST_QP, number);
	if (opcode == CREATE_QP)
		return transition(RST2INIT_QP + below(4), number, &peer);
	command.length = 272;
	return opcode == CREATE_CQ ? with(command, 0x60, 32, 3) : arming(number, 1);
}

/* Each process sends REQUESTS spoilt commands, among sound ones that keep its objects changing. */
CASE(devx_malformed_requests)
{
	static const int generals[] = { QUERY_HCA_CAP, QUERY_HCA_VPORT_CONTEXT, QUERY_LAG };
	struct queues *queues = all_queues();
	struct { struct object object; int opcode; } held[16] = {};
	long left = atol(MUST(getenv("REQUESTS"))), outcomes[4][2] = {};
	struct mlx5dv_devx_event_channel *channel = NULL;
	struct numbers other;

	alarm(240 + left / 10);
	seed = own_seed();
	exchange(&queues->own, &other, sizeof(other));
	while (left > 0) {
		__auto_type slot = &held[below(ARRAY_SIZE(held))];
		bool is_spoilt = below(5), is_query = false, is_refused;
		int kind = !slot->object.handle ? 0 : below(10) ? 1 : 3;
		struct command command = kind == 0 ? any_creation(queues) :
			kind == 1 ? any_use(slot->opcode, slot->object.number, &is_query) :
			naming(generals[below(ARRAY_SIZE(generals))], 0);
		uint8_t reply[528];
		uint16_t type = below(0x18);

		if (is_spoilt)
			command = spoil(command, &other);
		/* The stock driver takes a command to be as long as its opcode needs. */
		if (getenv("FIRMWARE_MAY_REFUSE"))
			command.length = sizeof(command.bytes);
		if (kind == 0) {
			slot->opcode = field(command.bytes, OPCODE);
			slot->object = try_create(command);
			is_refused = !slot->object.handle;
		} else if (kind == 3) {
			is_refused = mlx5dv_devx_general_cmd(context, command.bytes, command.length,
							     reply, 16 + below(sizeof(reply) - 16));
		} else {
			is_refused = is_query ? query_object(slot->object, command, reply) :
						modify(slot->object, command);
		}
		/* Anything but EINVAL would mean that it had reached the firmware. */
		if (is_refused && !getenv("FIRMWARE_MAY_REFUSE"))
			EQUAL(errno, EINVAL);
		outcomes[kind + is_query][is_refused] += is_spoilt;
		left -= is_spoilt;

		if (!channel)
			channel = MUST(mlx5dv_devx_create_event_channel(context, below(2)));
		if (!below(4))
			mlx5dv_devx_subscribe_devx_event(channel, slot->object.handle, 2, &type, 1);
		if (!below(500)) {
			mlx5dv_devx_destroy_event_channel(channel);
			channel = NULL;
		}
		if (slot->object.handle && !below(12)) {
			int error = mlx5dv_devx_obj_destroy(slot->object.handle);

			/* A mistake may have made another object name it. */
			MUST(!error || error == EBUSY);
			if (!error)
				slot->object.handle = NULL;
		}
	}
	for (int kind = 0; kind < 4; kind++) {
		fprintf(stderr, "method %d: %ld accepted, %ld refused\n", kind, outcomes[kind][0],
			outcomes[kind][1]);
		MUST(outcomes[kind][0] && outcomes[kind][1]);
	}
}
