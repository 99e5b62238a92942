// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* What jobs meet in the field: limits, fork and a cable that is pulled. */

#include <stdio.h>
#include <sys/wait.h>

#include "check.h"

#define GO_ON "/tmp/verbs-check.go-on"
#define RACERS 16
#define WRITES 8

/* Says where the case stands, and waits until the test has had its turn. */
static void hold(const char *stage, int count)
{
	fprintf(stderr, "holding: %s %d\n", stage, count);
	while (unlink(GO_ON))
		usleep(20000);
}

static void write_page(struct end *end, int page)
{
	struct ibv_sge sge = sge_at(end, page * PAGE, PAGE);
	struct ibv_send_wr wr = send_wr(end, IBV_WR_RDMA_WRITE, &sge);

	wr.wr.rdma.remote_addr += page * PAGE;
	post(end, wr);
}

static void compare_at_target(struct end *end, int pages)
{
	meet();
	if (!initiator)
		SAME_BYTES(end->memory, filled(pages * PAGE, peer_seed()), pages * PAGE);
}

static void carry_data(struct end *end)
{
	if (initiator) {
		write_page(end, 0);
		SUCCEEDS(end);
	}
	compare_at_target(end, 1);
}

static struct ibv_mr *another_mr(struct end *end)
{
	return ibv_reg_mr(end->pd, end->memory, PAGE, IBV_ACCESS_LOCAL_WRITE);
}

CASE(mkeys_run_out)
{
	struct end *end = connected();
	struct ibv_mr *freed[100];
	int count = 0;

	if (initiator) {
		for (; count < (int)ARRAY_SIZE(freed); count++)
			freed[count] = MUST(another_mr(end));
		while (another_mr(end))
			count++;
		EQUAL(errno, ENOMEM);
		for (int again = 0; again < 100; again++)
			REFUSED(another_mr(end), ENOMEM);
		hold("mkeys", count);
	}
	carry_data(end);
	for (size_t index = 0; initiator && index < ARRAY_SIZE(freed); index++)
		OK(ibv_dereg_mr(freed[index]));
	for (size_t index = 0; initiator && index < ARRAY_SIZE(freed); index++)
		MUST(another_mr(end));
}

/* libmlx5 opens a context even without a UAR, but then cannot create a CQ or a QP. */
static struct ibv_context *open_usable(void)
{
	struct ibv_context *opened = ibv_open_device(context->device);
	struct ibv_cq *cq = opened ? ibv_create_cq(opened, 1, NULL, NULL, 0) : NULL;

	if (cq)
		OK(ibv_destroy_cq(cq));
	else if (opened)
		OK(ibv_close_device(opened));
	return cq ? opened : NULL;
}

CASE(uars_run_out)
{
	struct ibv_context *last = NULL, *next;
	int count = 0;

	meet();
	if (!initiator)
		return;
	for (; (next = open_usable()); count++)
		last = next;
	REFUSED(ibv_alloc_td(last, &(struct ibv_td_init_attr){}), ENOMEM);
	hold("contexts", count);
	OK(ibv_close_device(last));
	MUST(open_usable());
}

/* Makes QPs until refused, reports how many, and keeps them. */
static _Noreturn void race_for_qps(int report)
{
	struct ibv_qp_init_attr init = { .qp_type = IBV_QPT_RC, .cap = { 1, 1, 1, 1, 0 } };
	struct ibv_pd *pd;
	int count = 0;

	context = MUST(ibv_open_device(context->device));
	pd = MUST(ibv_alloc_pd(context));
	init.send_cq = init.recv_cq = MUST(ibv_create_cq(context, 4, NULL, NULL, 0));
	while (ibv_create_qp(pd, &init))
		count++;
	EQUAL(errno, ENOMEM);
	EQUAL(write(report, &count, sizeof(count)), sizeof(count));
	close(report);
	pause();
	_exit(1);
}

CASE(qps_run_out)
{
	pid_t racers[RACERS];
	int reports[2], count, total = 0;

	if (!initiator)
		return;
	OK(pipe(reports));
	for (int index = 0; index < RACERS; index++)
		if (!(racers[index] = fork()))
			race_for_qps(reports[1]);
	close(reports[1]);
	for (int index = 0; index < RACERS; index++, total += count)
		EQUAL(read(reports[0], &count, sizeof(count)), sizeof(count));
	hold("qps", total);
	for (int index = 0; index < RACERS; index++)
		OK(kill(racers[index], SIGKILL));
	while (wait(NULL) > 0)
		;
}

static union ibv_gid nth_group(int nth)
{
	return (union ibv_gid){ .raw = { 0xff, 0x12, [14] = nth >> 8, nth } };
}

static struct ibv_qp *create_ud_qp(struct end *end)
{
	struct ibv_qp_init_attr init = {
		.qp_type = IBV_QPT_UD, .send_cq = end->cq, .recv_cq = end->cq, .cap = { 1, 1, 1, 1, 0 }
	};

	return MUST(ibv_create_qp(end->pd, &init));
}

CASE(groups_run_out)
{
	struct end *end = create_end((struct options){ .type = IBV_QPT_UD });
	union ibv_gid group = nth_group(0), first = group;
	int count = 0, error;

	if (!initiator)
		return;
	while (!(error = ibv_attach_mcast(end->qp, &group, 0xc100)))
		group = nth_group(++count);
	EQUAL(error, ENOMEM);
	/* A group that exists takes no more of the MCG table. */
	struct ibv_qp *second = create_ud_qp(end);

	OK(ibv_attach_mcast(second, &first, 0xc100));
	hold("groups", count);
	for (int index = 0; index < count; index++) {
		union ibv_gid old = nth_group(index);

		OK(ibv_detach_mcast(end->qp, &old, 0xc100));
	}
	OK(ibv_attach_mcast(end->qp, &group, 0xc100));
}

/* Fills the multicast group through which the address 2001:db8::77 is resolved. */
CASE(members_run_out)
{
	struct end *end = create_end((struct options){ .type = IBV_QPT_UD });
	union ibv_gid group = { .raw = { 0xff, 0x12, 0x60, 0x1b, 0xff, 0xff, [11] = 1, 0xff, 0, 0, 0x77 } };
	int count = 0, error;

	if (!initiator)
		return;
	while (!(error = ibv_attach_mcast(create_ud_qp(end), &group, 0xc100)))
		count++;
	EQUAL(error, ENOMEM);
	hold("members", count);
}

CASE(locked_memory_runs_out)
{
	struct end *end = create_end((struct options){});

	REFUSED(ibv_reg_mr(end->pd, filled(4 << 20, 0), 4 << 20, 0), ENOMEM);
	MUST(another_mr(end));
}

CASE(fork_then_open)
{
	struct end *end = connected();
	pid_t child = initiator ? fork() : 0;
	int status;

	/* The target plays the child's peer too. */
	if (!child) {
		context = MUST(ibv_open_device(context->device));
		carry_data(connected());
		if (initiator)
			exit(0);
	} else {
		for (int page = 1; !waitpid(child, &status, WNOHANG); page = page % 3 + 1) {
			write_page(end, page);
			SUCCEEDS(end);
		}
		EQUAL(status, 0);
		for (int page = 0; page < 4; page++) {
			write_page(end, page);
			SUCCEEDS(end);
		}
	}
	compare_at_target(end, 4);
}

/* Posts writes once the test has pulled the cable. Each of their 8 tries lasts 4 us << `timeout`. */
static struct end *write_into_outage(int timeout)
{
	struct end *end = connected(.size = WRITES * PAGE, .stay_in_rtr = true);
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTS,
		.sq_psn = end->local.psn,
		.timeout = timeout,
		.retry_cnt = 7,
	};

	OK(ibv_modify_qp(end->qp, &attr,
			 IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				 IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));
	if (initiator)
		hold("connected", 0);
	for (int page = 0; initiator && page < WRITES; page++)
		write_page(end, page);
	return end;
}

CASE(short_outage)
{
	struct end *end = write_into_outage(21);

	if (initiator)
		hold("posted", WRITES);
	for (int page = 0; initiator && page < WRITES; page++)
		SUCCEEDS(end);
	compare_at_target(end, WRITES);
}

CASE(long_outage)
{
	struct end *end = write_into_outage(ACK_TIMEOUT);

	for (int page = 0; initiator && page < WRITES; page++)
		COMPLETES(end, page ? IBV_WC_WR_FLUSH_ERR : IBV_WC_RETRY_EXC_ERR);
	if (initiator)
		hold("posted", WRITES);
}

/* The test takes the device away. Doorbells that are rung after that must do no harm. */
CASE(device_goes)
{
	struct end *end = connected_in_process();
	struct ibv_sge sge = sge_at(end, 0, PAGE);

	meet();
	if (initiator)
		fputs("holding: device 0\n", stderr);
	await_event(IBV_EVENT_DEVICE_FATAL);
	if (initiator)
		hold("fatal", 0);
	meet();
	post(end, send_wr(end, IBV_WR_RDMA_WRITE, &sge));
	EQUAL(!ibv_alloc_pd(context), true);
}
