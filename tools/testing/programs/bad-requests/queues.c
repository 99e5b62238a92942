// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* CQs and SRQs. */

#include "requests.h"

VERB(create_cq, 6)
{
	struct ib_uverbs_create_cq request = { .cqe = 1 + below(200), .comp_channel = -1 };
	struct mlx5_ib_create_cq data = {
		.buf_addr = some_page(),
		.db_addr = some_db_record(),
		.cqe_size = ONE_OF(64, 128),
		.flags = MLX5_IB_CREATE_CQ_FLAGS_UAR_PAGE_INDEX,
		.uar_page_index = pick(UAR).number,
	};
	struct ib_uverbs_create_cq_resp reply;
	struct mlx5_ib_create_cq_resp driver_reply;
	uint32_t flags = below(4);

	if (one_in(2) ? !COMMAND(IB_USER_VERBS_CMD_CREATE_CQ, REQUEST(request),
				 DRIVER_REQUEST(data), REPLY(reply), DRIVER_REPLY(driver_reply)) :
			!CALL(UVERBS_OBJECT_CQ, UVERBS_METHOD_CQ_CREATE,
			      MAKES(UVERBS_ATTR_CREATE_CQ_HANDLE, reply.cq_handle),
			      IN(UVERBS_ATTR_CREATE_CQ_CQE, request.cqe),
			      IN(UVERBS_ATTR_CREATE_CQ_USER_HANDLE, request.user_handle),
			      IN(UVERBS_ATTR_CREATE_CQ_COMP_VECTOR, request.comp_vector),
			      IN(UVERBS_ATTR_CREATE_CQ_FLAGS, flags),
			      OUT(UVERBS_ATTR_CREATE_CQ_RESP_CQE, reply.cqe), DRIVER_REQUEST(data),
			      DRIVER_REPLY(driver_reply)))
		return false;
	remember(CQ, (struct object){ .handle = reply.cq_handle, .type = data.cqe_size });
	return true;
}

VERB(resize_cq, 4)
{
	struct object cq = pick(CQ);
	struct ib_uverbs_resize_cq request = { .cq_handle = cq.handle, .cqe = 1 + below(500) };
	struct mlx5_ib_resize_cq data = { .buf_addr = some_page(), .cqe_size = cq.type };
	struct ib_uverbs_resize_cq_resp reply;

	return COMMAND(IB_USER_VERBS_CMD_RESIZE_CQ, REQUEST(request), DRIVER_REQUEST(data),
		       REPLY(reply));
}

VERB(modify_cq, 1)
{
	struct ib_uverbs_ex_modify_cq request = {
		.cq_handle = pick(CQ).handle,
		.attr_mask = IBV_CQ_ATTR_MODERATE,
		.attr = { .cq_count = random_word(), .cq_period = below(5000) },
	};

	return COMMAND(EXTENDED(IB_USER_VERBS_EX_CMD_MODIFY_CQ), REQUEST(request));
}

VERB(destroy_cq, 3)
{
	struct ib_uverbs_destroy_cq request = { .cq_handle = pick(CQ).handle };
	struct ib_uverbs_destroy_cq_resp reply;

	if (!COMMAND(IB_USER_VERBS_CMD_DESTROY_CQ, REQUEST(request), REPLY(reply)))
		return false;
	forget(CQ, request.cq_handle);
	return true;
}

bool create_srq_of(uint32_t type)
{
	struct ib_uverbs_create_xsrq request = {
		.srq_type = type,
		.max_num_tags = below(140),
		.pd_handle = pick(PD).handle,
		.max_wr = below(100),
		.max_sge = ONE_OF(1, below(34)),
		.srq_limit = below(4),
		.xrcd_handle = pick(XRCD).handle,
		.cq_handle = pick(CQ).handle,
	};
	struct mlx5_ib_create_srq data = {
		.buf_addr = some_page() + ONE_OF(0, below(64) * 64),
		.db_addr = some_db_record(),
		.flags = one_in(8) ? MLX5_SRQ_FLAG_SIGNATURE : 0,
		.uidx = below(1000),
	};
	struct ib_uverbs_create_srq_resp reply;
	struct mlx5_ib_create_srq_resp driver_reply;

	if (!COMMAND(IB_USER_VERBS_CMD_CREATE_XSRQ, REQUEST(request), DRIVER_REQUEST(data),
		     REPLY(reply), DRIVER_REPLY(driver_reply)))
		return false;
	remember(SRQ, (struct object){ .handle = reply.srq_handle, .type = request.srq_type });
	return true;
}

VERB(create_srq, 5)
{
	return create_srq_of(ONE_OF(IBV_SRQT_BASIC, IBV_SRQT_XRC));
}

VERB(modify_srq, 2)
{
	struct ib_uverbs_modify_srq request = {
		.srq_handle = pick(SRQ).handle,
		.attr_mask = IBV_SRQ_LIMIT,
		.srq_limit = below(40),
	};

	return COMMAND(IB_USER_VERBS_CMD_MODIFY_SRQ, REQUEST(request));
}

VERB(query_srq, 1)
{
	struct ib_uverbs_query_srq request = { .srq_handle = pick(SRQ).handle };
	struct ib_uverbs_query_srq_resp reply;

	return COMMAND(IB_USER_VERBS_CMD_QUERY_SRQ, REQUEST(request), REPLY(reply));
}

VERB(destroy_srq, 2)
{
	struct ib_uverbs_destroy_srq request = { .srq_handle = pick(SRQ).handle };
	struct ib_uverbs_destroy_srq_resp reply;

	if (!COMMAND(IB_USER_VERBS_CMD_DESTROY_SRQ, REQUEST(request), REPLY(reply)))
		return false;
	forget(SRQ, request.srq_handle);
	return true;
}
