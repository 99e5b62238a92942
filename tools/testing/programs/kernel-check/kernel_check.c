// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Checks of the kernel's verbs that no user in the tree makes. Loading it logs the results. */

#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/delay.h>
#include <linux/module.h>
#include <rdma/ib_verbs.h>

#include "connect.h"

#define LENGTH 1000

/* Copies the first part of `memory` to the second, and consumes a receive WR that has no SGE. */
static int write_with_immediate(struct ib_qp *qp, struct ib_mr *mr, struct scatterlist *memory)
{
	struct ib_sge from = { sg_dma_address(memory), LENGTH, qp->pd->local_dma_lkey };
	struct ib_rdma_wr write = {
		.wr = { .opcode = IB_WR_RDMA_WRITE_WITH_IMM, .sg_list = &from, .num_sge = 1 },
		.remote_addr = from.addr + LENGTH,
		.rkey = mr->rkey,
	};
	struct ib_reg_wr first = {
		.wr = { .next = &write.wr, .opcode = IB_WR_REG_MR },
		.mr = mr,
		.key = mr->rkey,
		.access = IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_WRITE,
	};
	struct ib_wc wc;

	if (ib_map_mr_sg(mr, memory, 1, NULL, PAGE_SIZE) != 1 || prepare_qp(qp) ||
	    connect_qp(qp, qp) ||
	    ib_post_recv(qp, &(struct ib_recv_wr){}, NULL) || ib_post_send(qp, &first.wr, NULL))
		return -EIO;
	for (int tries = 0; ib_poll_cq(qp->recv_cq, 1, &wc) != 1; msleep(10))
		if (++tries == 3000)
			return -ETIMEDOUT;
	pr_info("write with immediate: %s, %u bytes\n", ib_wc_status_msg(wc.status), wc.byte_len);
	return 0;
}

static int check(struct ib_device *device)
{
	struct ib_qp_init_attr init = {
		.qp_type = IB_QPT_RC, .sq_sig_type = IB_SIGNAL_REQ_WR, .cap = { 4, 4, 1, 1 }
	};
	struct page *page = alloc_page(GFP_KERNEL | __GFP_ZERO);
	struct scatterlist memory;
	struct ib_pd *pd;
	struct ib_mr *mr;
	struct ib_qp *qp;
	int error = -ENOMEM;

	if (!page)
		goto report;
	sg_init_one(&memory, page_address(page), PAGE_SIZE);
	if (!ib_dma_map_sg(device, &memory, 1, DMA_BIDIRECTIONAL))
		goto free_page;
	pd = ib_alloc_pd(device, 0);
	if (IS_ERR(pd))
		goto unmap;
	mr = ib_alloc_mr(pd, IB_MR_TYPE_MEM_REG, 1);
	if (IS_ERR(mr))
		goto free_pd;
	init.send_cq = init.recv_cq = ib_alloc_cq(device, NULL, 8, 0, IB_POLL_DIRECT);
	if (IS_ERR(init.send_cq))
		goto free_mr;
	qp = ib_create_qp(pd, &init);
	if (IS_ERR(qp))
		goto free_cq;

	error = write_with_immediate(qp, mr, &memory);

	ib_destroy_qp(qp);
free_cq:
	ib_free_cq(init.send_cq);
free_mr:
	ib_dereg_mr(mr);
free_pd:
	ib_dealloc_pd(pd);
unmap:
	ib_dma_unmap_sg(device, &memory, 1, DMA_BIDIRECTIONAL);
free_page:
	__free_page(page);
report:
	if (error)
		pr_info("failed: %d\n", error);
	return error;
}

static struct ib_client client = { .name = KBUILD_MODNAME, .add = check };

static int __init kernel_check_init(void)
{
	return ib_register_client(&client);
}

static void __exit kernel_check_exit(void)
{
	ib_unregister_client(&client);
}

module_init(kernel_check_init);
module_exit(kernel_check_exit);
MODULE_DESCRIPTION("Checks of the kernel's verbs");
MODULE_LICENSE("Dual MIT/GPL");
