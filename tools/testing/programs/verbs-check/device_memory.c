// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Memory on the card. */

#include "check.h"

#define SIZE 3000

static struct ibv_dm *alloc_dm(size_t length)
{
	return ibv_alloc_dm(context, &(struct ibv_alloc_dm_attr){ .length = length });
}

static uint8_t *contents(struct ibv_dm *dm, size_t length)
{
	uint8_t *copy = MUST(malloc(length));

	OK(ibv_memcpy_from_dm(copy, dm, 0, length));
	return copy;
}

static size_t max_dm_size(void)
{
	struct ibv_device_attr_ex device;

	OK(ibv_query_device_ex(context, NULL, &device));
	return MUST(device.max_dm_size);
}

/* The initiator writes from its device memory to the target's. Each MR starts inside the memory. */
CASE(device_memory_data)
{
	const size_t skip = 72, length = 1001, from = 3, to = 515;
	struct end *end = create_end((struct options){});
	struct ibv_dm *dm = MUST(alloc_dm(SIZE));
	uint8_t *expected = filled(SIZE, own_seed());

	OK(ibv_memcpy_to_dm(dm, 0, expected, SIZE));
	end->mr = MUST(ibv_reg_dm_mr(end->pd, dm, skip, to + length,
				     FULL_ACCESS | IBV_ACCESS_ZERO_BASED));
	end->local.memory = 0;
	end->local.rkey = end->mr->rkey;
	connect_end(end);
	EQUAL(ibv_free_dm(dm), EBUSY);
	if (initiator) {
		struct ibv_sge sge = sge_at(end, from, length);
		struct ibv_send_wr wr = send_wr(end, IBV_WR_RDMA_WRITE, &sge);

		wr.wr.rdma.remote_addr = to;
		post(end, wr);
		SUCCEEDS(end);
		wr.wr.rdma.remote_addr++;
		post(end, wr);
		COMPLETES(end, IBV_WC_REM_ACCESS_ERR);
	} else {
		memcpy(expected + skip + to, filled(SIZE, peer_seed()) + skip + from, length);
	}
	meet();
	SAME_BYTES(contents(dm, SIZE), expected, SIZE);
}

CASE(device_memory_runs_out)
{
	struct ibv_dm *halves[2];

	for (int round = 0; initiator && round < 2; round++) {
		for (int index = 0; index < 2; index++)
			halves[index] = MUST(alloc_dm(max_dm_size() / 2));
		REFUSED(alloc_dm(64), ENOMEM);
		for (int index = 0; index < 2; index++)
			OK(ibv_free_dm(halves[index]));
	}
}

/* The initiator fills and frees device memory. Returns what the target then gets in its place. */
static const uint8_t *handed_over(void)
{
	if (initiator) {
		struct ibv_dm *dm = MUST(alloc_dm(SIZE));

		OK(ibv_memcpy_to_dm(dm, 0, filled(SIZE, own_seed()), SIZE));
		OK(ibv_free_dm(dm));
	}
	meet();
	return initiator ? NULL : contents(MUST(alloc_dm(SIZE)), SIZE);
}

CASE(device_memory_is_cleared)
{
	const uint8_t *found = handed_over();

	if (found)
		SAME_BYTES(found, MUST(calloc(1, SIZE)), SIZE);
}

CASE(device_memory_is_not_cleared)
{
	const uint8_t *found = handed_over();

	if (found)
		SAME_BYTES(found, filled(SIZE, peer_seed()), SIZE);
}
