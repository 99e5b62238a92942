// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* What a ConnectX-6 adds: paged MRs, dma-bufs, device memory, DC and tag matching. */

#include <fcntl.h>
#include <linux/dma-heap.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "requests.h"

#define ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)

EXTENSION(reg_paged_mr, 6)
{
	bool is_implicit = one_in(16), accepted;
	uint64_t start = is_implicit ? 0 : some_page() + ONE_OF(0, below(PAGE));
	struct ib_uverbs_reg_mr request = {
		.start = start,
		.length = is_implicit ? UINT64_MAX : 1 + below(1200 * PAGE),
		.hca_va = start,
		.pd_handle = pick(PD).handle,
		.access_flags = IBV_ACCESS_ON_DEMAND | ONE_OF(ACCESS, ACCESS, 0, IBV_ACCESS_HUGETLB),
	};
	struct ib_uverbs_reg_mr_resp reply;

	if (one_in(3))
		spoil_field(&request, sizeof(request));
	/* Lengths up to 1 TiB are valid, and would only keep the model busy. */
	if (request.length >> 32 && !(request.length >> 41))
		request.length >>= 10;
	spoiling = false;
	accepted = COMMAND(IB_USER_VERBS_CMD_REG_MR, REQUEST(request), REPLY(reply));
	spoiling = true;
	if (accepted) {
		remember(MR, (struct object){ .handle = reply.mr_handle });
		remember(PAGED_MR, (struct object){ .handle = request.pd_handle,
						    .number = reply.lkey,
						    .map_offset = start ?: some_page() });
	}
	return accepted;
}

EXTENSION(advise_mr, 10)
{
	struct object mr = pick(PAGED_MR);
	struct ibv_sge list[] = { { mr.map_offset, 1 + below(4 * PAGE), mr.number },
				  { mr.map_offset + below(PAGE), below(PAGE), mr.number } };
	uint32_t flags = below(2);

	/* The pages keep going, too. */
	madvise((void *)some_page(), below(64) * PAGE, MADV_DONTNEED);
	return CALL(UVERBS_OBJECT_MR, UVERBS_METHOD_ADVISE_MR,
		    USES(UVERBS_ATTR_ADVISE_MR_PD_HANDLE, mr.handle),
		    CONSTANT(UVERBS_ATTR_ADVISE_MR_ADVICE, below(3)),
		    IN(UVERBS_ATTR_ADVISE_MR_FLAGS, flags), IN(UVERBS_ATTR_ADVISE_MR_SGE_LIST, list));
}

EXTENSION(reg_dmabuf_mr, 3)
{
	struct dma_heap_allocation_data buffer = { .len = 40 * PAGE, .fd_flags = O_RDWR };
	int heap = open("/dev/dma_heap/system", O_RDONLY);
	uint64_t offset = below(20 * PAGE), length = below(24 * PAGE);
	uint64_t iova = ONE_OF(0, random_word() & -PAGE, -PAGE) + offset % PAGE;
	uint32_t handle, pd = pick(PD).handle, access = ONE_OF(0, ACCESS), fd, lkey, rkey;
	bool accepted;

	if (heap < 0 || ioctl(heap, DMA_HEAP_IOCTL_ALLOC, &buffer) || close(heap))
		fail("cannot allocate a dma-buf: %m");
	fd = buffer.fd;
	accepted = CALL(UVERBS_OBJECT_MR, UVERBS_METHOD_REG_DMABUF_MR,
			MAKES(UVERBS_ATTR_REG_DMABUF_MR_HANDLE, handle),
			USES(UVERBS_ATTR_REG_DMABUF_MR_PD_HANDLE, pd),
			IN(UVERBS_ATTR_REG_DMABUF_MR_OFFSET, offset),
			IN(UVERBS_ATTR_REG_DMABUF_MR_LENGTH, length),
			IN(UVERBS_ATTR_REG_DMABUF_MR_IOVA, iova), IN(UVERBS_ATTR_REG_DMABUF_MR_FD, fd),
			IN(UVERBS_ATTR_REG_DMABUF_MR_ACCESS_FLAGS, access),
			OUT(UVERBS_ATTR_REG_DMABUF_MR_RESP_LKEY, lkey),
			OUT(UVERBS_ATTR_REG_DMABUF_MR_RESP_RKEY, rkey));
	close(buffer.fd);
	if (accepted)
		remember(MR, (struct object){ .handle = handle });
	return accepted;
}

EXTENSION(alloc_dm, 3)
{
	uint64_t length = ONE_OF(1 + below(200), 1 + below(5 * PAGE), below(300000)), offset;
	uint32_t handle, alignment = ONE_OF(0, below(14));
	uint16_t page;

	if (!CALL(UVERBS_OBJECT_DM, UVERBS_METHOD_DM_ALLOC, MAKES(UVERBS_ATTR_ALLOC_DM_HANDLE, handle),
		  IN(UVERBS_ATTR_ALLOC_DM_LENGTH, length), IN(UVERBS_ATTR_ALLOC_DM_ALIGNMENT, alignment),
		  OUT(MLX5_IB_ATTR_ALLOC_DM_RESP_START_OFFSET, offset),
		  OUT(MLX5_IB_ATTR_ALLOC_DM_RESP_PAGE_INDEX, page)))
		return false;
	remember(DM, (struct object){ .handle = handle, .number = page });
	return true;
}

/* The mapping may outlive the handle. */
EXTENSION(map_dm, 3)
{
	uint32_t handle = pick(DM).handle;
	uint64_t offset, length;
	uint16_t page;
	void *address;

	if (!CALL(UVERBS_OBJECT_DM, MLX5_IB_METHOD_DM_QUERY,
		  USES(MLX5_IB_ATTR_QUERY_DM_REQ_HANDLE, handle),
		  OUT(MLX5_IB_ATTR_QUERY_DM_RESP_START_OFFSET, offset),
		  OUT(MLX5_IB_ATTR_QUERY_DM_RESP_PAGE_INDEX, page),
		  OUT(MLX5_IB_ATTR_QUERY_DM_RESP_LENGTH, length)))
		return false;
	length = ONE_OF(length, length, PAGE, 1 << 20);
	address = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, device,
		       (MLX5_IB_MMAP_DEVICE_MEM << 8 | (page & 0xff) | page >> 8 << 16) * (off_t)PAGE);
	if (address == MAP_FAILED)
		return false;
	keep_mapping(address, length);
	return true;
}

EXTENSION(reg_dm_mr, 3)
{
	uint32_t handle, pd = pick(PD).handle, dm = pick(DM).handle, lkey, rkey;
	uint32_t access = IBV_ACCESS_ZERO_BASED | ONE_OF(0, ACCESS, IBV_ACCESS_MW_BIND);
	uint64_t offset = ONE_OF(0, below(200)), length = ONE_OF(1, below(PAGE));

	if (!CALL(UVERBS_OBJECT_MR, UVERBS_METHOD_DM_MR_REG, MAKES(UVERBS_ATTR_REG_DM_MR_HANDLE, handle),
		  IN(UVERBS_ATTR_REG_DM_MR_OFFSET, offset), IN(UVERBS_ATTR_REG_DM_MR_LENGTH, length),
		  USES(UVERBS_ATTR_REG_DM_MR_PD_HANDLE, pd), USES(UVERBS_ATTR_REG_DM_MR_DM_HANDLE, dm),
		  IN(UVERBS_ATTR_REG_DM_MR_ACCESS_FLAGS, access),
		  OUT(UVERBS_ATTR_REG_DM_MR_RESP_LKEY, lkey), OUT(UVERBS_ATTR_REG_DM_MR_RESP_RKEY, rkey)))
		return false;
	remember(MR, (struct object){ .handle = handle });
	return true;
}

EXTENSION(free_dm, 2)
{
	uint32_t handle = pick(DM).handle;

	if (!CALL(UVERBS_OBJECT_DM, UVERBS_METHOD_DM_FREE, USES(UVERBS_ATTR_FREE_DM_HANDLE, handle)))
		return false;
	forget(DM, handle);
	return true;
}

EXTENSION(create_xrq, 2)
{
	return create_srq_of(IBV_SRQT_TM);
}

EXTENSION(create_dc, 5)
{
	bool is_target = one_in(2);
	struct mlx5_ib_create_qp data = some_wqs(false);
	struct ib_uverbs_create_qp request = {
		.pd_handle = pick(PD).handle,
		.send_cq_handle = pick(CQ).handle,
		.recv_cq_handle = pick(CQ).handle,
		.srq_handle = pick_typed(SRQ, ONE_OF(IBV_SRQT_BASIC, IBV_SRQT_TM, ANY_TYPE)).handle,
		.max_send_wr = data.sq_wqe_count,
		.qp_type = IBV_QPT_DRIVER,
		.is_srq = is_target != one_in(16),
	};
	struct ib_uverbs_create_qp_resp reply;
	struct mlx5_ib_create_qp_resp driver_reply;

	data.flags = is_target ? MLX5_QP_FLAG_TYPE_DCT | (data.flags & MLX5_QP_FLAG_SCATTER_CQE) :
				 MLX5_QP_FLAG_TYPE_DCI | data.flags;
	if (!COMMAND(IB_USER_VERBS_CMD_CREATE_QP, REQUEST(request), DRIVER_REQUEST(data), REPLY(reply),
		     DRIVER_REPLY(driver_reply)))
		return false;
	remember(DC, (struct object){ .handle = reply.qp_handle, .type = is_target });
	/* The ordinary verbs get to query, modify and destroy it. */
	remember(QP, (struct object){ .handle = reply.qp_handle, .type = IBV_QPT_DRIVER });
	return true;
}

EXTENSION(modify_dc, 12)
{
	static const uint32_t masks[][IBV_QPS_RTS] = {
		{ IBV_QP_PKEY_INDEX | IBV_QP_PORT, IBV_QP_PATH_MTU | IBV_QP_AV,
		  IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC |
			  IBV_QP_SQ_PSN },
		{ IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		  IBV_QP_MIN_RNR_TIMER | IBV_QP_PATH_MTU | IBV_QP_AV },
	};
	struct object qp = pick(DC);
	bool goes_up = qp.state < IBV_QPS_RTS;
	struct ib_uverbs_ex_modify_qp request = { .base = {
		.dest = some_av(),
		.qp_handle = qp.handle,
		.attr_mask = IBV_QP_STATE | (goes_up ? masks[qp.type][qp.state] : 0),
		.qp_access_flags = below(16),
		.qp_state = goes_up ? qp.state + 1 : ONE_OF(IBV_QPS_RESET, IBV_QPS_ERR),
		.path_mtu = IBV_MTU_256 + below(5),
		.max_rd_atomic = below(18),
		.port_num = PORT,
	} };
	struct ib_uverbs_ex_modify_qp_resp reply;
	struct mlx5_ib_modify_qp_resp driver_reply;

	if (!COMMAND(EXTENDED(IB_USER_VERBS_EX_CMD_MODIFY_QP), REQUEST(request), REPLY(reply),
		     DRIVER_REPLY(driver_reply)))
		return false;
	qp.state = request.base.qp_state;
	remember(DC, qp);
	return true;
}
