// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Contexts, queries, UARs and mappings. */

#include <sys/mman.h>
#include <unistd.h>

#include "requests.h"

#define CLOCK_OFFSET ((off_t)MLX5_IB_MMAP_CORE_CLOCK << 8 << 12)

bool get_context(int fd)
{
	struct mlx5_ib_alloc_ucontext_req_v2 data = {
		.total_num_bfregs = 16,
		.num_low_latency_bfregs = 4,
		.max_cqe_version = below(2),
		.lib_caps = MLX5_LIB_CAP_4K_UAR | MLX5_LIB_CAP_DYN_UAR,
	};
	struct mlx5_ib_alloc_ucontext_resp reply;

	return call_method(fd, UVERBS_OBJECT_DEVICE, UVERBS_METHOD_GET_CONTEXT,
			   LIST(DRIVER_REQUEST(data), DRIVER_REPLY(reply)));
}

VERB(open_context, 2)
{
	int fd = open_device();
	bool accepted = get_context(fd);

	close(fd);
	return accepted;
}

VERB(query_context, 1)
{
	struct mlx5_ib_alloc_ucontext_resp reply;

	return CALL(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_CONTEXT,
		    OUT(MLX5_IB_ATTR_QUERY_CONTEXT_RESP_UCTX, reply));
}

VERB(query_device, 1)
{
	struct ib_uverbs_ex_query_device request = {};
	struct ib_uverbs_ex_query_device_resp reply;
	struct mlx5_ib_query_device_resp driver_reply;

	return COMMAND(EXTENDED(IB_USER_VERBS_EX_CMD_QUERY_DEVICE), REQUEST(request), REPLY(reply),
		       DRIVER_REPLY(driver_reply));
}

VERB(query_port, 1)
{
	struct ib_uverbs_query_port request = { .port_num = PORT };
	struct ib_uverbs_query_port_resp reply;

	return COMMAND(IB_USER_VERBS_CMD_QUERY_PORT, REQUEST(request), REPLY(reply));
}

VERB(alloc_uar, 3)
{
	struct object uar = {};
	uint32_t length;

	if (!CALL(MLX5_IB_OBJECT_UAR, MLX5_IB_METHOD_UAR_OBJ_ALLOC,
		  MAKES(MLX5_IB_ATTR_UAR_OBJ_ALLOC_HANDLE, uar.handle),
		  CONSTANT(MLX5_IB_ATTR_UAR_OBJ_ALLOC_TYPE, below(2)),
		  OUT(MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_OFFSET, uar.map_offset),
		  OUT(MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_LENGTH, length),
		  OUT(MLX5_IB_ATTR_UAR_OBJ_ALLOC_PAGE_ID, uar.number)))
		return false;
	remember(UAR, uar);
	return true;
}

VERB(free_uar, 1)
{
	uint32_t handle = pick(UAR).handle;

	if (!CALL(MLX5_IB_OBJECT_UAR, MLX5_IB_METHOD_UAR_OBJ_DESTROY,
		  USES(MLX5_IB_ATTR_UAR_OBJ_DESTROY_HANDLE, handle)))
		return false;
	forget(UAR, handle);
	return true;
}

VERB(map, 4)
{
	bool clock = one_in(3);
	uint64_t page = (clock ? CLOCK_OFFSET : (off_t)pick(UAR).map_offset) / PAGE;
	size_t length = ONE_OF(PAGE, PAGE, PAGE, PAGE, 1, 2 * PAGE, 1 << 30);
	int protection = clock != one_in(8) ? PROT_READ : PROT_READ | PROT_WRITE;
	void *address;

	if (one_in(3))
		spoil_field(&page, sizeof(page));
	address = mmap(NULL, length, protection, one_in(8) ? MAP_PRIVATE : MAP_SHARED, device,
		       page * PAGE);
	if (address == MAP_FAILED)
		return false;
	/* Only device memory has entries of several pages. */
	if (length > PAGE && (page >> 8 & 0xff) != MLX5_IB_MMAP_DEVICE_MEM)
		fail("%zu bytes were mapped at page %#lx", length, page);
	/* The card's own registers are next to its clock. */
	if ((off_t)(page * PAGE) == CLOCK_OFFSET && !mprotect(address, PAGE, PROT_WRITE))
		fail("the clock's page can be written");
	keep_mapping(address, length);
	return true;
}

/* The provider relies on the core never to pass it a process's WR. */
VERB(not_offered, 1)
{
	uint32_t command = ONE_OF(IB_USER_VERBS_CMD_POST_SEND, IB_USER_VERBS_CMD_POST_RECV,
				  IB_USER_VERBS_CMD_POST_SRQ_RECV, IB_USER_VERBS_CMD_POLL_CQ,
				  IB_USER_VERBS_CMD_REQ_NOTIFY_CQ, IB_USER_VERBS_CMD_CREATE_AH,
				  EXTENDED(IB_USER_VERBS_EX_CMD_CREATE_FLOW),
				  EXTENDED(IB_USER_VERBS_EX_CMD_CREATE_WQ));
	uint32_t handle = pick(ONE_OF(QP, SRQ, CQ, PD)).handle;
	uint32_t request[16] = { handle, 0, handle, 0, handle }, reply[16];

	return COMMAND(command, REQUEST(request), REPLY(reply));
}
