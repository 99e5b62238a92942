// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* MRs in dma-bufs. */

#include <fcntl.h>
#include <linux/dma-heap.h>
#include <linux/udmabuf.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "../moving-exporter/moving_exporter.h"
#include "devx.h"

/* An MR starts here in its dma-buf. Its IOVA must lie at the same place in a page. */
#define OFFSET (3 * PAGE + 1237)
#define IOVA (0x7e5700000000 + OFFSET % PAGE)
#define BUFFER_SIZE (TRAFFIC_SIZE + 8 * PAGE)

static int checked(int fd)
{
	MUST(fd >= 0);
	return fd;
}

static int udmabuf(void)
{
	struct udmabuf_create create = {
		.memfd = checked(memfd_create("udmabuf", MFD_ALLOW_SEALING)),
		.size = BUFFER_SIZE,
	};

	OK(ftruncate(create.memfd, create.size));
	OK(fcntl(create.memfd, F_ADD_SEALS, F_SEAL_SHRINK));
	return checked(ioctl(checked(open("/dev/udmabuf", O_RDWR)), UDMABUF_CREATE, &create));
}

int heap_buffer(void)
{
	struct dma_heap_allocation_data request = { .len = BUFFER_SIZE, .fd_flags = O_RDWR };

	OK(ioctl(checked(open("/dev/dma_heap/system", O_RDONLY)), DMA_HEAP_IOCTL_ALLOC, &request));
	return request.fd;
}

static void register_dma_buf(struct end *end, int fd)
{
	uint8_t *memory = mmap(NULL, BUFFER_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	MUST(memory != MAP_FAILED);
	end->memory = memory + OFFSET;
	end->mr = MUST(ibv_reg_dmabuf_mr(end->pd, OFFSET, end->options.size, IOVA, fd,
					 FULL_ACCESS | end->options.extra_access));
	OK(close(fd));
}

static void in_udmabuf(struct end *end)
{
	register_dma_buf(end, udmabuf());
}

static void in_heap(struct end *end)
{
	register_dma_buf(end, heap_buffer());
}

TRAFFIC(udmabuf_data, .make_mr = in_udmabuf, .iova = IOVA)
TRAFFIC(dma_heap_data, .make_mr = in_heap, .iova = IOVA)
/* NCCL asks for relaxed ordering. */
TRAFFIC(dma_heap_relaxed_data, .make_mr = in_heap, .iova = IOVA,
	.extra_access = IBV_ACCESS_RELAXED_ORDERING)

CASE(dma_buf_deregistered)
{
	struct end *end = connected(.make_mr = in_udmabuf, .iova = IOVA);
	struct ibv_sge sge = sge_at(end, 0, PAGE);

	if (!initiator)
		OK(ibv_dereg_mr(end->mr));
	meet();
	if (initiator) {
		post(end, send_wr(end, IBV_WR_RDMA_WRITE, &sge));
		COMPLETES(end, IBV_WC_REM_ACCESS_ERR);
	}
	meet();
	UNTOUCHED(end);
}

static int exporter;

static void in_exporter(struct end *end)
{
	uint8_t *places;

	exporter = checked(open("/dev/moving-exporter", O_RDWR));
	places = mmap(NULL, 2 * EXPORTER_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, exporter, 0);
	MUST(places != MAP_FAILED);
	end->memory = places + OFFSET;
	end->mr = MUST(ibv_reg_dmabuf_mr(end->pd, OFFSET, end->options.size, IOVA,
					 checked(ioctl(exporter, EXPORTER_EXPORT)), FULL_ACCESS));
}

/* The initiator writes all of its MR to the target's, between two meetings. */
static void write_all(struct end *end, enum ibv_wc_status status)
{
	struct ibv_sge sge = sge_at(end, 0, end->options.size);

	meet();
	if (initiator) {
		post(end, send_wr(end, IBV_WR_RDMA_WRITE, &sge));
		COMPLETES(end, status);
	}
	meet();
}

CASE(dma_buf_revoked)
{
	struct end *end = connected(.make_mr = in_exporter, .iova = IOVA);

	write_all(end, IBV_WC_SUCCESS);
	SAME_BYTES(end->memory, filled(end->options.size, 1), end->options.size);
	fill(end->memory, end->options.size, own_seed());
	if (!initiator)
		OK(ioctl(exporter, EXPORTER_REVOKE));
	write_all(end, IBV_WC_REM_ACCESS_ERR);
	UNTOUCHED(end);
	OK(ibv_dereg_mr(end->mr));
}

/* Both buffers move before each write, and their old places are then scribbled on. */
CASE(dma_buf_moved)
{
	struct end *end = connected(.make_mr = in_exporter, .iova = IOVA);
	uint8_t *places[] = { end->memory, end->memory + EXPORTER_SIZE };
	const size_t size = end->options.size;

	for (int round = 0; round < 3; round++) {
		uint8_t *old = places[round % 2], *new = places[(round + 1) % 2];

		fill(old, size, 10 * own_seed() + round);
		OK(ioctl(exporter, EXPORTER_MOVE));
		fill(old, size, 5);
		write_all(end, IBV_WC_SUCCESS);
		SAME_BYTES(new, filled(size, 10 + round), size);
		SAME_BYTES(old, filled(size, 5), size);
	}
}

CASE(dma_buf_arguments)
{
	struct ibv_pd *pd = MUST(ibv_alloc_pd(context));
	int fd = udmabuf();

	/* UCX's probe, and NCCL's. */
	REFUSED(ibv_reg_dmabuf_mr(pd, 0, PAGE, 0, -1, FULL_ACCESS), EBADF);
	REFUSED(ibv_reg_dmabuf_mr(pd, 0, 0, 0, -1, 0), EBADF);
	REFUSED(ibv_reg_dmabuf_mr(pd, 0, PAGE, 0, context->cmd_fd, FULL_ACCESS), EINVAL);
	REFUSED(ibv_reg_dmabuf_mr(pd, 0, 0, 0, fd, FULL_ACCESS), EINVAL);
	REFUSED(ibv_reg_dmabuf_mr(pd, PAGE, BUFFER_SIZE, 0, fd, FULL_ACCESS), EINVAL);
	REFUSED(ibv_reg_dmabuf_mr(pd, 1, PAGE, 2, fd, FULL_ACCESS), EINVAL);
	OK(ibv_dereg_mr(MUST(ibv_reg_dmabuf_mr(pd, BUFFER_SIZE - 1, 1, PAGE - 1, fd, FULL_ACCESS))));
	OK(ibv_dealloc_pd(pd));
}
