// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* On-demand paging: what the card reaches as a process's mappings change. */

#include <infiniband/mlx5dv.h>
#include <stdio.h>
#include <sys/mman.h>

#include "check.h"

#define READ_WRITE (PROT_READ | PROT_WRITE)
#define PAGED .extra_access = IBV_ACCESS_ON_DEMAND
#define GIB (1ul << 30)

static uint8_t *mapped(void *at, size_t size, int flags, int fd)
{
	uint8_t *memory = mmap(at, size, READ_WRITE, flags, fd, 0);

	MUST(memory != MAP_FAILED);
	return memory;
}

static uint8_t *sparse(size_t size)
{
	return mapped(NULL, size, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
}

/* The memory straddles a GiB, where a driver's implicit MR passes from one child to the next. */
void make_implicit_mr(struct end *end)
{
	uintptr_t boundary = ((uintptr_t)sparse(3 * GIB) / GIB + 2) * GIB;

	end->memory = (uint8_t *)boundary - end->options.size / 4 * 3;
	end->mr = MUST(ibv_reg_mr(end->pd, NULL, SIZE_MAX, FULL_ACCESS | IBV_ACCESS_ON_DEMAND));
}

TRAFFIC(paged_data, PAGED)
TRAFFIC(paged_srq_data, PAGED, .use_srq = true)
TRAFFIC(paged_dc_data, PAGED, .type = IBV_QPT_DRIVER)
TRAFFIC(paged_huge_page_data, .extra_access = IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB,
	.huge_pages = true)
TRAFFIC(implicit_data, .make_mr = make_implicit_mr)

/* Has the initiator carry out one request on the first page of each MR, between two meetings. */
static void request(struct end *end, enum ibv_wr_opcode opcode, enum ibv_wc_status status)
{
	struct ibv_sge sge = sge_at(end, 0, PAGE);

	meet();
	if (initiator) {
		post(end, send_wr(end, opcode, &sge));
		COMPLETES(end, status);
	}
	meet();
}

static void follows_the_mapping(struct end *end)
{
	const uint8_t *sent = filled(PAGE, 1);
	int fd = memfd_create("old", 0);
	uint8_t *old;

	/* The card gets to know a page that the target can also see at `old`. */
	OK(ftruncate(fd, PAGE));
	old = mapped(NULL, PAGE, MAP_SHARED, fd);
	if (!initiator)
		mapped(end->memory, PAGE, MAP_SHARED | MAP_FIXED, fd);
	request(end, IBV_WR_RDMA_WRITE, IBV_WC_SUCCESS);
	if (!initiator) {
		SAME_BYTES(old, sent, PAGE);
		fill(old, PAGE, 5);
		mapped(end->memory, PAGE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1);
	}
	request(end, IBV_WR_RDMA_WRITE, IBV_WC_SUCCESS);
	if (!initiator) {
		SAME_BYTES(end->memory, sent, PAGE);
		SAME_BYTES(old, filled(PAGE, 5), PAGE);
		OK(madvise(end->memory, PAGE, MADV_DONTNEED));
	}
	request(end, IBV_WR_RDMA_READ, IBV_WC_SUCCESS);
	SAME_BYTES(end->memory, sparse(PAGE), PAGE);
	if (!initiator)
		OK(munmap(end->memory, PAGE));
	request(end, IBV_WR_RDMA_WRITE, IBV_WC_REM_ACCESS_ERR);
}

CASE(paged_mr_follows_the_mapping)
{
	follows_the_mapping(connected(PAGED));
}

CASE(implicit_mr_follows_the_mapping)
{
	follows_the_mapping(connected(.make_mr = make_implicit_mr));
}

CASE(paged_memory_made_read_only)
{
	struct end *end = connected(PAGED);

	request(end, IBV_WR_RDMA_READ, IBV_WC_SUCCESS);
	if (initiator)
		fill(end->memory, PAGE, own_seed());
	else
		OK(mprotect(end->memory, PAGE, PROT_READ));
	request(end, IBV_WR_RDMA_WRITE, IBV_WC_REM_ACCESS_ERR);
	UNTOUCHED(end);
}

CASE(paged_wqes_without_memory)
{
	struct end *gather = connected(PAGED), *scatter = connected(PAGED);
	struct end *receivers[] = { connected(PAGED), connected(PAGED, .use_srq = true) };

	if (initiator) {
		OK(munmap(gather->memory, PAGE));
		OK(munmap(scatter->memory, PAGE));
	}
	request(gather, IBV_WR_RDMA_WRITE, IBV_WC_LOC_PROT_ERR);
	request(scatter, IBV_WR_RDMA_READ, IBV_WC_LOC_PROT_ERR);
	for (size_t index = 0; index < ARRAY_SIZE(receivers); index++) {
		struct end *end = receivers[index];

		if (!initiator) {
			OK(munmap(end->memory, PAGE));
			post_receive(end, 0, sge_at(end, 0, PAGE));
		}
		request(end, IBV_WR_SEND, IBV_WC_REM_OP_ERR);
		if (!initiator)
			COMPLETES(end, IBV_WC_LOC_PROT_ERR);
	}
}

/* An end whose pages only the card can bring in. */
static struct end *without_pages(void)
{
	struct end *end = connected(PAGED);

	OK(madvise(end->memory, end->options.size, MADV_NOHUGEPAGE));
	OK(madvise(end->memory, end->options.size, MADV_DONTNEED));
	return end;
}

static bool is_resident(void *page)
{
	unsigned char state;

	OK(mincore(page, PAGE, &state));
	return state & 1;
}

CASE(paged_key_of_another_pd)
{
	struct end *end = connected(PAGED), *other = connected(PAGED);

	end->remote = other->remote;
	request(end, IBV_WR_RDMA_WRITE, IBV_WC_REM_ACCESS_ERR);
	UNTOUCHED(other);
}

CASE(paged_local_key_of_another_pd)
{
	struct end *end = connected(PAGED), *other = without_pages();
	struct ibv_sge sge = sge_at(other, 0, PAGE);

	meet();
	if (initiator) {
		post(end, send_wr(end, IBV_WR_RDMA_READ, &sge));
		COMPLETES(end, IBV_WC_LOC_PROT_ERR);
	}
	meet();
	EQUAL(is_resident(other->memory), false);
}

/*
 * The driver reads the WQE after the card has, so a process can show each a different one. Here
 * the change comes ever later, and the card may also have finished by then.
 */
CASE(paged_wqe_rewritten)
{
	struct end *other = without_pages();

	for (int round = 0; round < 24; round++) {
		struct end *end = without_pages();
		struct ibv_sge sge = sge_at(end, 0, PAGE);
		struct mlx5dv_qp qp = {};
		struct {
			struct mlx5_wqe_ctrl_seg ctrl;
			struct mlx5_wqe_raddr_seg remote;
			struct mlx5_wqe_data_seg data;
		} *wqe;

		OK(mlx5dv_init_obj(&(struct mlx5dv_obj){ .qp = { end->qp, &qp } }, MLX5DV_OBJ_QP));
		wqe = qp.sq.buf;
		if (initiator) {
			post(end, send_wr(end, IBV_WR_RDMA_WRITE, &sge));
			for (volatile int spin = 0; spin < 500 << round / 3; spin++)
				;
			if (round % 3 == 0)
				wqe->ctrl.qpn_ds |= htobe32(0x3f);
			else if (round % 3 == 1)
				wqe->data.byte_count = htobe32(INT32_MAX);
			else
				mlx5dv_set_data_seg(&wqe->data, PAGE, other->mr->lkey,
						    other->local.memory);
			next_completion(end->cq);
		}
		meet();
	}
	EQUAL(is_resident(other->memory), false);
}

CASE(paged_window)
{
	const size_t skip = PAGE + 5;
	struct end *end = connected(PAGED | IBV_ACCESS_MW_BIND);
	struct ibv_mw *mw = MUST(ibv_alloc_mw(end->pd, IBV_MW_TYPE_1));
	struct ibv_mw_bind bind = {
		.send_flags = IBV_SEND_SIGNALED,
		.bind_info = { end->mr, end->local.memory + skip, 2 * PAGE, REMOTE_ACCESS },
	};

	OK(ibv_bind_mw(end->qp, mw, &bind));
	SUCCEEDS(end);
	exchange(&mw->rkey, &end->remote.rkey, sizeof(mw->rkey));
	end->remote.memory += skip + 100;
	request(end, IBV_WR_RDMA_WRITE, IBV_WC_SUCCESS);
	if (!initiator)
		SAME_BYTES(end->memory + skip + 100, filled(PAGE, peer_seed()), PAGE);
}

/* What `rdma statistic` says of this process's only MR. */
static long statistic(const struct end *end, const char *name)
{
	char *command;
	long value = -1;
	FILE *output;

	MUST(asprintf(&command,
		      "rdma statistic show mr mrn $(rdma resource show mr pid %d | "
		      "sed -n 's/.* mrn \\([0-9]*\\) .*lkey %#x .*/\\1/p') | "
		      "sed -n 's/.* %s \\([0-9]*\\).*/\\1/p'", getpid(), end->mr->lkey, name) > 0);
	output = MUST(popen(command, "r"));
	EQUAL(fscanf(output, "%ld", &value), 1);
	OK(pclose(output));
	return value;
}

CASE(paging_statistics)
{
	struct end *end = connected(PAGED);
	struct ibv_sge sge = sge_at(end, 0, 2 * PAGE);

	OK(ibv_advise_mr(end->pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, IBV_ADVISE_MR_FLAG_FLUSH,
			 &sge, 1));
	request(end, IBV_WR_RDMA_WRITE, IBV_WC_SUCCESS);
	EQUAL(statistic(end, "page_prefetch"), 2);
	EQUAL(statistic(end, "page_faults"), 0);
	OK(madvise(end->memory, PAGE, MADV_DONTNEED));
	MUST(statistic(end, "page_invalidations") >= 1);
	request(end, IBV_WR_RDMA_WRITE, IBV_WC_SUCCESS);
	EQUAL(statistic(end, "page_faults"), 1);
}

/* The MR is far larger than the guest. */
CASE(paged_mr_of_64_gib)
{
	const size_t size = 64 * GIB, last = size - PAGE;
	struct end *end = create_end((struct options){});
	uint8_t *memory = sparse(size);

	if (!initiator) {
		end->mr = MUST(ibv_reg_mr(end->pd, memory, size, FULL_ACCESS | IBV_ACCESS_ON_DEMAND));
		end->local.memory = (uintptr_t)memory + last;
		end->local.rkey = end->mr->rkey;
	}
	connect_end(end);
	request(end, IBV_WR_RDMA_WRITE, IBV_WC_SUCCESS);
	if (!initiator)
		SAME_BYTES(memory + last, filled(PAGE, peer_seed()), PAGE);
}
