// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* PDs, XRCDs, MRs and MWs. */

#include <fcntl.h>
#include <sys/mman.h>

#include "requests.h"

/* For the commands whose whole request is a handle. */
static bool destroy_handle(enum kind kind, uint32_t command, uint32_t handle)
{
	if (!COMMAND(command, REQUEST(handle)))
		return false;
	forget(kind, handle);
	return true;
}

static bool destroy(enum kind kind, uint32_t command)
{
	return destroy_handle(kind, command, pick(kind).handle);
}

static __thread uint32_t newest_pd;

VERB(alloc_pd, 3)
{
	struct ib_uverbs_alloc_pd request = {};
	struct ib_uverbs_alloc_pd_resp reply;
	struct mlx5_ib_alloc_pd_resp driver_reply;

	if (!COMMAND(IB_USER_VERBS_CMD_ALLOC_PD, REQUEST(request), REPLY(reply),
		     DRIVER_REPLY(driver_reply)))
		return false;
	remember(PD, (struct object){ .handle = reply.pd_handle });
	newest_pd = reply.pd_handle;
	return true;
}

VERB(query_pd, 1)
{
	uint32_t handle = pick(PD).handle, number;

	return CALL(UVERBS_OBJECT_PD, MLX5_IB_METHOD_PD_QUERY,
		    USES(MLX5_IB_ATTR_QUERY_PD_HANDLE, handle),
		    OUT(MLX5_IB_ATTR_QUERY_PD_RESP_PDN, number));
}

VERB(dealloc_pd, 2)
{
	/* A PD is seldom unused for long. */
	if (one_in(2) && alloc_pd())
		return destroy_handle(PD, IB_USER_VERBS_CMD_DEALLOC_PD, newest_pd);
	return destroy(PD, IB_USER_VERBS_CMD_DEALLOC_PD);
}

/* The file that names a shared XRCD. */
static int xrcd_file;

__attribute__((constructor)) static void make_xrcd_file(void)
{
	xrcd_file = memfd_create("xrcd", 0);
}

VERB(open_xrcd, 3)
{
	struct ib_uverbs_open_xrcd request = { .fd = ONE_OF(-1, xrcd_file), .oflags = O_CREAT };
	struct ib_uverbs_open_xrcd_resp reply;

	if (!COMMAND(IB_USER_VERBS_CMD_OPEN_XRCD, REQUEST(request), REPLY(reply)))
		return false;
	remember(XRCD, (struct object){ .handle = reply.xrcd_handle });
	return true;
}

VERB(close_xrcd, 2)
{
	return destroy(XRCD, IB_USER_VERBS_CMD_CLOSE_XRCD);
}

struct range {
	uint64_t start, length, iova;
};

static struct range some_range(void)
{
	uint64_t offset = ONE_OF(0, below(PAGE));
	/* A doorbell record's page is read-only. */
	uint64_t page = one_in(8) ? some_db_record() & -PAGE : some_page();

	return (struct range){
		.start = page + offset,
		.length = ONE_OF(0, 1, PAGE, 1 + below(4 * PAGE), 1 + below(80 * PAGE)),
		.iova = ONE_OF(page, page, 0, random_word() & -PAGE, -PAGE, INT64_MIN - UINT64_C(4096)) +
			offset,
	};
}

static uint32_t some_access(void)
{
	const uint32_t optional = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
				IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND |
				IBV_ACCESS_RELAXED_ORDERING;

	return one_in(4) ? IBV_ACCESS_REMOTE_READ :
			   IBV_ACCESS_LOCAL_WRITE | (random_word() & optional);
}

VERB(reg_mr, 6)
{
	struct range range = some_range();
	struct ib_uverbs_reg_mr request = {
		.start = range.start,
		.length = range.length,
		.hca_va = range.iova,
		.pd_handle = pick(PD).handle,
		.access_flags = some_access(),
	};
	struct ib_uverbs_reg_mr_resp reply;

	if (!COMMAND(IB_USER_VERBS_CMD_REG_MR, REQUEST(request), REPLY(reply)))
		return false;
	remember(MR, (struct object){ .handle = reply.mr_handle });
	return true;
}

VERB(rereg_mr, 4)
{
	struct range range = some_range();
	struct ib_uverbs_rereg_mr request = {
		.mr_handle = pick(MR).handle,
		.flags = ONE_OF(IBV_REREG_MR_CHANGE_ACCESS, 1 + below(7)),
		.start = range.start,
		.length = range.length,
		.hca_va = range.iova,
		.pd_handle = pick(PD).handle,
		.access_flags = some_access(),
	};
	struct ib_uverbs_rereg_mr_resp reply;

	return COMMAND(IB_USER_VERBS_CMD_REREG_MR, REQUEST(request), REPLY(reply));
}

VERB(dereg_mr, 2)
{
	return destroy(MR, IB_USER_VERBS_CMD_DEREG_MR);
}

VERB(alloc_mw, 2)
{
	struct ib_uverbs_alloc_mw request = {
		.pd_handle = pick(PD).handle,
		.mw_type = ONE_OF(IBV_MW_TYPE_1, IBV_MW_TYPE_2),
	};
	struct mlx5_ib_alloc_mw data = { .num_klms = ONE_OF(0, 1, below(256)) };
	struct ib_uverbs_alloc_mw_resp reply;
	uint32_t driver_reply[2];

	if (!COMMAND(IB_USER_VERBS_CMD_ALLOC_MW, REQUEST(request), DRIVER_REQUEST(data),
		     REPLY(reply), DRIVER_REPLY(driver_reply)))
		return false;
	remember(MW, (struct object){ .handle = reply.mw_handle });
	return true;
}

VERB(dealloc_mw, 1)
{
	struct ib_uverbs_dealloc_mw request = { .mw_handle = pick(MW).handle };

	if (!COMMAND(IB_USER_VERBS_CMD_DEALLOC_MW, REQUEST(request)))
		return false;
	forget(MW, request.mw_handle);
	return true;
}
