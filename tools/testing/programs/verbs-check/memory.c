// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Long MRs, re-registration and MWs. */

#include <sys/mman.h>

#include "check.h"

#define LENGTH 1000

/* Has the initiator write to the address and rkey that the target names. */
static void write_to(struct end *end, const void *address, uint32_t rkey, enum ibv_wc_status status)
{
	struct address mine = { .memory = (uintptr_t)address, .rkey = rkey }, theirs;
	struct ibv_sge sge = sge_at(end, 0, LENGTH);
	struct ibv_send_wr wr = send_wr(end, IBV_WR_RDMA_WRITE, &sge);

	exchange(&mine, &theirs, sizeof(mine));
	wr.wr.rdma.remote_addr = theirs.memory;
	wr.wr.rdma.rkey = theirs.rkey;
	if (initiator) {
		post(end, wr);
		COMPLETES(end, status);
	}
	meet();
	if (!initiator)
		EQUAL(!memcmp(address, filled(PAGE, peer_seed()), LENGTH), status == IBV_WC_SUCCESS);
}

/* At the lengths where a driver changes the way in which it loads the MKey's MTTs. */
CASE(long_mrs)
{
	static const size_t pages[] = { 512, 513, 1 << 16, (1 << 16) + 1 };
	size_t size = pages[ARRAY_SIZE(pages) - 1] * PAGE;
	uint8_t *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	OK(madvise(memory, size, MADV_NOHUGEPAGE));
	for (size_t index = 0; index < ARRAY_SIZE(pages); index++) {
		struct end *end = connected();
		size_t length = (initiator ? 1 : pages[index]) * PAGE;
		struct ibv_mr *mr = MUST(ibv_reg_mr(end->pd, memory, length, FULL_ACCESS));
		uint32_t rkey = mr->rkey;

		write_to(end, memory + length - LENGTH, rkey, IBV_WC_SUCCESS);
		OK(ibv_dereg_mr(mr));
		write_to(end, memory, rkey, IBV_WC_REM_ACCESS_ERR);
	}
}

CASE(reregister_translation)
{
	struct end *end = connected();
	uint8_t *old = filled(PAGE, 0), *new = filled(64 * PAGE, 0);
	struct ibv_mr *mr = MUST(ibv_reg_mr(end->pd, old, PAGE, FULL_ACCESS));

	OK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, new + 5, 64 * PAGE - 5, 0));
	write_to(end, new + 63 * PAGE - 9, mr->rkey, IBV_WC_SUCCESS);
	write_to(end, old, mr->rkey, IBV_WC_REM_ACCESS_ERR);
}

CASE(reregister_access)
{
	struct end *end = connected();
	struct ibv_mr *mr = MUST(ibv_reg_mr(end->pd, end->memory, 2 * PAGE, IBV_ACCESS_LOCAL_WRITE));

	OK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, FULL_ACCESS));
	write_to(end, end->memory, mr->rkey, IBV_WC_SUCCESS);
	OK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, IBV_ACCESS_LOCAL_WRITE));
	write_to(end, end->memory + PAGE, mr->rkey, IBV_WC_REM_ACCESS_ERR);
}

/* Pages that were pinned for reading may be shared with others, so they stay read-only. */
CASE(reregister_read_only)
{
	uint8_t *memory = filled(PAGE, 0);

	OK(mprotect(memory, PAGE, PROT_READ));
	EQUAL(ibv_rereg_mr(MUST(ibv_reg_mr(MUST(ibv_alloc_pd(context)), memory, PAGE, 0)),
			   IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, FULL_ACCESS),
	      IBV_REREG_MR_ERR_CMD);
	/* A driver may refuse at once, or try to pin the pages anew. */
	MUST(errno == EACCES || errno == EFAULT);
}

CASE(reregister_pd)
{
	struct end *end = connected();
	struct ibv_pd *other = MUST(ibv_alloc_pd(context));
	struct ibv_mr *mr = MUST(ibv_reg_mr(other, end->memory, 2 * PAGE, FULL_ACCESS));

	OK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, end->pd, NULL, 0, 0));
	write_to(end, end->memory, mr->rkey, IBV_WC_SUCCESS);
	OK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, other, NULL, 0, 0));
	write_to(end, end->memory + PAGE, mr->rkey, IBV_WC_REM_ACCESS_ERR);
}

/* Binds an MW over the second page and a little more, and returns its rkey. */
static uint32_t bind_mw(struct end *end, enum ibv_mw_type type)
{
	struct ibv_mw *mw = MUST(ibv_alloc_mw(end->pd, type));
	struct ibv_mw_bind bind = {
		.send_flags = IBV_SEND_SIGNALED,
		.bind_info = { end->mr, end->local.memory + PAGE - 3, PAGE + 6, IBV_ACCESS_REMOTE_WRITE },
	};
	struct ibv_send_wr wr = send_wr(end, IBV_WR_BIND_MW, NULL);

	if (type == IBV_MW_TYPE_1) {
		OK(ibv_bind_mw(end->qp, mw, &bind));
	} else {
		wr.bind_mw.mw = mw;
		wr.bind_mw.rkey = mw->rkey = ibv_inc_rkey(mw->rkey);
		wr.bind_mw.bind_info = bind.bind_info;
		post(end, wr);
	}
	EQUAL(SUCCEEDS(end).opcode, IBV_WC_BIND_MW);
	write_to(end, end->memory + PAGE - 3, mw->rkey, IBV_WC_SUCCESS);
	return mw->rkey;
}

CASE(window_bounds)
{
	for (enum ibv_mw_type type = IBV_MW_TYPE_1; type <= IBV_MW_TYPE_2; type++) {
		struct end *end = connected(.extra_access = IBV_ACCESS_MW_BIND);

		write_to(end, end->memory + 2 * PAGE + 4 - LENGTH, bind_mw(end, type),
			 IBV_WC_REM_ACCESS_ERR);
	}
}

CASE(local_invalidate)
{
	struct end *end = connected(.extra_access = IBV_ACCESS_MW_BIND);
	struct ibv_send_wr wr = send_wr(end, IBV_WR_LOCAL_INV, NULL);

	wr.invalidate_rkey = bind_mw(end, IBV_MW_TYPE_2);
	post(end, wr);
	EQUAL(SUCCEEDS(end).opcode, IBV_WC_LOCAL_INV);
	write_to(end, end->memory + PAGE + LENGTH, wr.invalidate_rkey, IBV_WC_REM_ACCESS_ERR);
}

CASE(send_with_invalidate)
{
	struct end *end = connected(.extra_access = IBV_ACCESS_MW_BIND);
	struct ibv_send_wr wr = send_wr(end, IBV_WR_SEND_WITH_INV, NULL);
	uint32_t rkey = bind_mw(end, IBV_MW_TYPE_2);

	exchange(&rkey, &wr.invalidate_rkey, sizeof(rkey));
	if (initiator)
		post(end, wr);
	else
		post_receive(end, 0, sge_at(end, 0, PAGE));
	struct ibv_wc wc = SUCCEEDS(end);

	if (!initiator) {
		EQUAL(wc.wc_flags, IBV_WC_WITH_INV);
		EQUAL(wc.invalidated_rkey, rkey);
	}
	write_to(end, end->memory + PAGE + LENGTH, rkey, IBV_WC_REM_ACCESS_ERR);
}
