// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * Uses the verbs as Lustre's LNet does, where that differs from the ULPs in the tree. Loading it logs
 * the results.
 *
 * - A QP is as deep as the device allows. Its CQ has a bare handler, and a WR's id is no pointer.
 * - An MR is invalidated only just before it is registered, even the first time, and on any QP.
 * - Both ends of a write are such MRs, of up to 1 MiB in 257 fragments.
 * - Only the send that ends a chain is signalled.
 * - A connection ends by flushing its receive WRs, without ib_drain_qp(). Its MRs are still valid.
 */

#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/module.h>
#include <linux/sizes.h>

#include "connect.h"

#define FRAGMENTS (SZ_1M / PAGE_SIZE + 1)
#define CREDITS 128
#define WRS_PER_CREDIT 260
#define RECEIVES (2 * CREDITS + 2)
#define UNTOUCHED 0xee

enum { ID_INVALIDATE = 1, ID_REGISTER, ID_WRITE, ID_SEND, ID_RECEIVE };

#define TRY(call)							\
	do {								\
		int error_ = (call);					\
		if (error_) {						\
			pr_info("line %d: %d\n", __LINE__, error_);	\
			return error_;					\
		}							\
	} while (0)
#define EXPECT(condition) TRY((condition) ? 0 : -EIO)

struct end {
	struct ib_cq *cq;
	struct ib_qp *qp;
	struct completion event;
	int receives;
};

struct region {
	struct ib_mr *mr;
	struct page *pages[FRAGMENTS];
	struct scatterlist list[FRAGMENTS];
	int mapped;
	struct ib_send_wr invalidate;
	struct ib_reg_wr reg;
};

struct trial {
	struct ib_device *device;
	struct ib_pd *pd;
	struct end ends[2];
	struct region source, sink;
};

/* `length` bytes from `offset` of the first page. With a gap, every page has that offset. */
struct shape {
	u32 offset, length;
	bool gaps;
};

static void on_completion(struct ib_cq *cq, void *context)
{
	complete(context);
}

/* Sleeps only on the handler, so a lost event shows as a time-out. */
static int expect_wc(struct end *end, u64 id, enum ib_wc_status status)
{
	struct ib_wc wc;

	while (ib_poll_cq(end->cq, 1, &wc) != 1) {
		TRY(ib_req_notify_cq(end->cq, IB_CQ_NEXT_COMP));
		if (ib_poll_cq(end->cq, 1, &wc) == 1)
			break;
		EXPECT(wait_for_completion_timeout(&end->event, 60 * HZ));
	}
	end->receives -= wc.wr_id == ID_RECEIVE;
	if (wc.wr_id == id && wc.status == status)
		return 0;
	pr_info("WR %llu ended with %s\n", wc.wr_id, ib_wc_status_msg(wc.status));
	return -EIO;
}

static int open_end(struct trial *trial, struct end *end)
{
	int most = trial->device->attrs.max_qp_wr, credits = min(CREDITS, most / WRS_PER_CREDIT);
	int sends = min(CREDITS * WRS_PER_CREDIT, most);
	struct ib_cq_init_attr size = { .cqe = sends + RECEIVES };
	struct ib_cq *cq;
	struct ib_qp *qp;

	init_completion(&end->event);
	cq = ib_create_cq(trial->device, on_completion, NULL, &end->event, &size);
	TRY(PTR_ERR_OR_ZERO(cq));
	end->cq = cq;
	/* ENOMEM alone makes LNet try again with fewer. */
	do {
		struct ib_qp_init_attr init = {
			.qp_type = IB_QPT_RC, .sq_sig_type = IB_SIGNAL_REQ_WR,
			.send_cq = cq, .recv_cq = cq, .cap = { sends, RECEIVES, 2, 1 },
		};

		qp = ib_create_qp(trial->pd, &init);
	} while (qp == ERR_PTR(-ENOMEM) && (sends = --credits * WRS_PER_CREDIT) > 0);
	TRY(PTR_ERR_OR_ZERO(qp));
	end->qp = qp;
	pr_info("a QP has room for %d credits\n", credits);

	TRY(prepare_qp(qp));
	for (; end->receives < RECEIVES; end->receives++)
		TRY(ib_post_recv(qp, &(struct ib_recv_wr){ .wr_id = ID_RECEIVE }, NULL));
	return 0;
}

static int open_region(struct trial *trial, struct region *region, enum ib_mr_type type)
{
	struct ib_mr *mr = ib_alloc_mr(trial->pd, type, FRAGMENTS);

	TRY(PTR_ERR_OR_ZERO(mr));
	region->mr = mr;
	/* Backwards, so that few of them are adjacent. */
	for (int page = FRAGMENTS; page--;) {
		region->pages[page] = alloc_page(GFP_KERNEL);
		EXPECT(region->pages[page]);
	}
	return 0;
}

static u8 pattern(u32 position, struct shape shape)
{
	return (position + shape.length) % 233;
}

/* Writes or compares every byte of the pages: the pattern within the shape, and UNTOUCHED around it. */
static bool walk(struct region *region, struct shape shape, bool write)
{
	u32 position = 0;

	for (int page = 0; page < FRAGMENTS; page++) {
		u32 start = page == 0 || shape.gaps ? shape.offset : 0;
		u8 *bytes = page_address(region->pages[page]);

		for (u32 at = 0; at < PAGE_SIZE; at++) {
			bool is_inside = at >= start && position < shape.length;
			u8 wanted = is_inside ? pattern(position++, shape) : UNTOUCHED;

			if (write)
				bytes[at] = wanted;
			else if (bytes[at] != wanted)
				return false;
		}
		cond_resched();
	}
	return true;
}

static void unmap(struct trial *trial, struct region *region)
{
	if (region->mapped)
		ib_dma_unmap_sg(trial->device, region->list, region->mapped, DMA_BIDIRECTIONAL);
	region->mapped = 0;
}

/* Makes the two WRs that give the MR this shape under a new key, and puts them before `next`. */
static int map(struct trial *trial, struct region *region, struct shape shape, struct ib_send_wr *next)
{
	struct ib_mr *mr = region->mr;
	int count = 0, entries;

	sg_init_table(region->list, FRAGMENTS);
	for (u32 left = shape.length; left; count++) {
		u32 start = count == 0 || shape.gaps ? shape.offset : 0;
		u32 length = min_t(u32, left, PAGE_SIZE - start);

		sg_set_page(&region->list[count], region->pages[count], length, start);
		left -= length;
	}
	entries = ib_dma_map_sg(trial->device, region->list, count, DMA_BIDIRECTIONAL);
	EXPECT(entries > 0);
	region->mapped = count;

	region->invalidate = (struct ib_send_wr){
		.next = &region->reg.wr, .wr_id = ID_INVALIDATE, .opcode = IB_WR_LOCAL_INV,
		.ex.invalidate_rkey = mr->rkey,
	};
	ib_update_fast_reg_key(mr, ib_inc_rkey(mr->rkey));
	EXPECT(ib_map_mr_sg(mr, region->list, entries, NULL, PAGE_SIZE) == entries);
	region->reg = (struct ib_reg_wr){
		.wr = { .next = next, .wr_id = ID_REGISTER, .opcode = IB_WR_REG_MR },
		.mr = mr, .key = mr->rkey, .access = IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_WRITE,
	};
	return 0;
}

/* With `is_stale` the write names the key that the sink had before, and must change nothing. */
static int put(struct trial *trial, struct end *from, struct end *to, struct shape shape, bool is_stale)
{
	struct ib_send_wr send = { .wr_id = ID_SEND, .opcode = IB_WR_SEND, .send_flags = IB_SEND_SIGNALED };
	struct region *source = &trial->source, *sink = &trial->sink;
	struct shape nothing = {};
	struct ib_sge sge;
	struct ib_rdma_wr write = {
		.wr = { .next = &send, .wr_id = ID_WRITE, .opcode = IB_WR_RDMA_WRITE, .sg_list = &sge, .num_sge = 1 },
		.rkey = sink->mr->rkey,
	};

	walk(source, shape, true);
	walk(sink, nothing, true);
	TRY(map(trial, sink, shape, &send));
	TRY(ib_post_send(to->qp, &sink->invalidate, NULL));
	TRY(expect_wc(to, ID_SEND, IB_WC_SUCCESS));
	TRY(expect_wc(from, ID_RECEIVE, IB_WC_SUCCESS));

	/* LNet takes an MR's address from its first fragment. */
	TRY(map(trial, source, shape, &write.wr));
	sge = (struct ib_sge){ sg_dma_address(source->list), shape.length, source->mr->lkey };
	write.remote_addr = sg_dma_address(sink->list);
	if (!is_stale)
		write.rkey = sink->mr->rkey;
	TRY(ib_post_send(from->qp, &source->invalidate, NULL));
	if (is_stale) {
		TRY(expect_wc(from, ID_WRITE, IB_WC_REM_ACCESS_ERR));
	} else {
		TRY(expect_wc(from, ID_SEND, IB_WC_SUCCESS));
		TRY(expect_wc(to, ID_RECEIVE, IB_WC_SUCCESS));
	}
	unmap(trial, source);
	unmap(trial, sink);
	EXPECT(walk(sink, is_stale ? nothing : shape, false));
	return 0;
}

static int exercise(struct trial *trial, enum ib_mr_type type)
{
	bool gaps = type == IB_MR_TYPE_SG_GAPS;
	const struct shape shapes[] = {
		{ 0, SZ_1M }, { 1001, SZ_1M }, { PAGE_SIZE - 1, 2 }, { 8, gaps ? SZ_1M : SZ_64K, gaps },
	};
	struct end *ends = trial->ends;
	struct ib_pd *pd = ib_alloc_pd(trial->device, 0);

	TRY(PTR_ERR_OR_ZERO(pd));
	trial->pd = pd;
	TRY(open_region(trial, &trial->source, type));
	TRY(open_region(trial, &trial->sink, type));
	TRY(open_end(trial, &ends[0]));
	TRY(open_end(trial, &ends[1]));
	TRY(connect_qp(ends[0].qp, ends[1].qp));
	TRY(connect_qp(ends[1].qp, ends[0].qp));

	for (int round = 0; round < ARRAY_SIZE(shapes); round++)
		TRY(put(trial, &ends[round % 2], &ends[1 - round % 2], shapes[round], false));
	/* One trial ends as a connection that is closed, and the other as one that fails. */
	if (gaps) {
		for (struct end *end = ends; end < ends + 2; end++) {
			TRY(ib_modify_qp(end->qp, &(struct ib_qp_attr){ .qp_state = IB_QPS_ERR }, IB_QP_STATE));
			while (end->receives)
				TRY(expect_wc(end, ID_RECEIVE, IB_WC_WR_FLUSH_ERR));
		}
		return 0;
	}
	return put(trial, &ends[0], &ends[1], shapes[1], true);
}

static void close_region(struct trial *trial, struct region *region)
{
	if (region->mr)
		ib_dereg_mr(region->mr);
	unmap(trial, region);
	for (int page = 0; page < FRAGMENTS; page++)
		if (region->pages[page])
			__free_page(region->pages[page]);
}

static void run(struct ib_device *device, enum ib_mr_type type, const char *name)
{
	struct trial *trial = kvzalloc(sizeof(*trial), GFP_KERNEL);
	int error = -ENOMEM;

	if (trial) {
		trial->device = device;
		error = exercise(trial, type);
		for (struct end *end = trial->ends; end < trial->ends + 2; end++) {
			if (end->qp)
				ib_destroy_qp(end->qp);
			if (end->cq)
				ib_destroy_cq(end->cq);
		}
		close_region(trial, &trial->source);
		close_region(trial, &trial->sink);
		if (trial->pd)
			ib_dealloc_pd(trial->pd);
		kvfree(trial);
	}
	pr_info("%s: %s\n", name, error ? "failed" : "ok");
}

static int check(struct ib_device *device)
{
	if (device->attrs.device_cap_flags & IB_DEVICE_MEM_MGT_EXTENSIONS)
		run(device, IB_MR_TYPE_MEM_REG, "pages");
	if (device->attrs.kernel_cap_flags & IBK_SG_GAPS_REG)
		run(device, IB_MR_TYPE_SG_GAPS, "gaps");
	return 0;
}

static struct ib_client client = { .name = KBUILD_MODNAME, .add = check };

static int __init lnet_verbs_init(void)
{
	return ib_register_client(&client);
}

static void __exit lnet_verbs_exit(void)
{
	ib_unregister_client(&client);
}

module_init(lnet_verbs_init);
module_exit(lnet_verbs_exit);
MODULE_DESCRIPTION("The verbs as Lustre's LNet uses them");
MODULE_LICENSE("Dual MIT/GPL");
