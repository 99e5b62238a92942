// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Processes that register memory side by side, and must not hurt each other. */

#include <infiniband/mlx5dv.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "check.h"

static void register_once(struct end *end)
{
	OK(ibv_dereg_mr(MUST(ibv_reg_mr(end->pd, end->memory, PAGE, IBV_ACCESS_LOCAL_WRITE))));
}

CASE(registration_alone)
{
	struct end end = { .pd = MUST(ibv_alloc_pd(context)), .memory = filled(PAGE, 0) };

	for (int count = 0; count < 5; count++)
		register_once(&end);
}

/* NCCL asks for this by default, and so does UCX on some CPUs. */
CASE(relaxed_registrations)
{
	const size_t size = 64 << 10;
	struct ibv_pd *pd = MUST(ibv_alloc_pd(context));
	uint8_t *memory = filled(size, 0);

	for (int count = 0; initiator && count < 200; count++)
		OK(ibv_dereg_mr(
			MUST(ibv_reg_mr(pd, memory, size, FULL_ACCESS | IBV_ACCESS_RELAXED_ORDERING))));
}

/* One file is mapped again and again, so that a small guest holds it. */
CASE(eight_gib_of_small_pages)
{
	/* With a prime number of pages, entries at a wrong offset would name other pages. */
	const size_t size = 8UL << 30, period = 4099 * PAGE, step = 128 << 20;
	uint8_t *memory = mmap(NULL, size + period, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int fd = memfd_create("period", 0);

	if (!initiator)
		return;
	struct end *end = connected_in_process();
	struct ibv_sge sge = sge_at(end, 0, 1000);
	struct ibv_send_wr wr = send_wr(end, IBV_WR_RDMA_READ, &sge);

	OK(ftruncate(fd, period));
	for (uint8_t *at = memory; at < memory + size; at += period)
		MUST(mmap(at, period, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) == at);
	fill(memory, period, 3);
	wr.wr.rdma.rkey = MUST(ibv_reg_mr(end->pd, memory, size, IBV_ACCESS_REMOTE_READ))->rkey;
	/* Each read lies across a border where a driver may begin a new UMR. */
	for (size_t border = step; border < size; border += step) {
		wr.wr.rdma.remote_addr = (uintptr_t)memory + border - 500;
		post(end, wr);
		SUCCEEDS(end);
		SAME_BYTES(end->memory, memory + border - 500, 1000);
	}
}

/* libmlx5 invalidates only windows, so this writes the WQE itself. Each QP can do it once. */
static void invalidate(struct end *end, uint32_t key)
{
	struct mlx5dv_qp qp = {};
	struct {
		struct mlx5_wqe_ctrl_seg control;
		struct mlx5_wqe_umr_ctrl_seg umr;
		struct mlx5_wqe_mkey_context_seg context;
	} wqe = {
		.umr = { .flags = MLX5_WQE_UMR_CTRL_FLAG_INLINE,
			 .mkey_mask = htobe64(MLX5_WQE_UMR_CTRL_MKEY_MASK_FREE) },
		.context = { .free = MLX5_WQE_MKEY_CONTEXT_FREE },
	};

	OK(mlx5dv_init_obj(&(struct mlx5dv_obj){ .qp = { end->qp, &qp } }, MLX5DV_OBJ_QP));
	mlx5dv_set_ctrl_seg(&wqe.control, 0, MLX5_OPCODE_UMR, 0, end->qp->qp_num,
			    MLX5_WQE_CTRL_CQ_UPDATE, sizeof(wqe) / 16, 0, htobe32(key));
	memcpy(qp.sq.buf, &wqe, sizeof(wqe));
	qp.dbrec[MLX5_SND_DBR] = htobe32(sizeof(wqe) / MLX5_SEND_WQE_BB);
	__sync_synchronize();
	*(volatile uint64_t *)qp.bf.reg = *(uint64_t *)qp.sq.buf;
	__sync_synchronize();
	SUCCEEDS(end);
}

static void *register_for_ever(void *end)
{
	for (;;)
		register_once(end);
	return NULL;
}

/* The card refuses to change the rights of a key that is invalid, and flushes what follows. */
CASE(failed_umr)
{
	struct end *bystander = create_end((struct options){});
	pthread_t thread;

	for (int count = 0; !initiator && count < 4; count++)
		OK(pthread_create(&thread, NULL, register_for_ever, bystander));
	meet();
	for (int round = 0; initiator && round < 20; round++) {
		struct end *end = connected_in_process();
		struct ibv_sge sge;

		invalidate(end, end->mr->lkey);
		OK(ibv_rereg_mr(end->mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0,
				IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));
		end->twin->remote.rkey = end->mr->rkey;
		sge = sge_at(end->twin, 0, 100);
		post(end->twin, send_wr(end->twin, IBV_WR_RDMA_WRITE, &sge));
		SUCCEEDS(end);
	}
}

/* Too long for the mailboxes that the driver keeps. */
CASE(long_region)
{
	const size_t size = 32 << 20;
	void *memory = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_pd *pd = MUST(ibv_alloc_pd(context));

	OK(madvise(memory, size, MADV_NOHUGEPAGE));
	meet();
	/* An IOMMU makes it contiguous, and only this IOVA then rules out large pages. */
	MUST(ibv_reg_mr_iova2(pd, memory, size, PAGE, 0));
}

#define HOGS 300
#define TRIES 25
#define STARVED_SECONDS 8

static volatile struct {
	long starved, bystander;
	bool hogs_are_ready;
} *counts;

static pid_t fork_onto(int cpu)
{
	pid_t child = fork();
	cpu_set_t set;

	MUST(child >= 0);
	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	if (!child)
		OK(sched_setaffinity(0, sizeof(set), &set));
	return child;
}

static _Noreturn void count_registrations(bool is_starved)
{
	context = MUST(ibv_open_device(context->device));
	struct end *end = create_end((struct options){});

	if (is_starved)
		OK(sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){}));
	for (;; is_starved ? counts->starved++ : counts->bystander++) {
		register_once(end);
		if (!is_starved)
			usleep(20000);
	}
}

static _Noreturn void *hog(void *barrier)
{
	pthread_barrier_wait(barrier);
	for (counts->hogs_are_ready = true;;)
		;
}

static _Noreturn void hog_the_cpu(void)
{
	pthread_barrier_t barrier;
	pthread_t thread;

	OK(pthread_barrier_init(&barrier, NULL, HOGS + 1));
	for (int count = 0; count < HOGS; count++)
		OK(pthread_create(&thread, NULL, hog, &barrier));
	hog(&barrier);
}

static void await_registrations(volatile long *count)
{
	for (long goal = *count + 10; *count < goal; usleep(10000))
		EQUAL(waitpid(-1, NULL, WNOHANG), 0);
}

/*
 * A process loses its CPU in the middle of a registration. If that can stall another, one of the
 * tries finds the moment.
 */
CASE(starved_caller)
{
	pid_t starved, bystander, hogs;

	if (!initiator)
		return;
	counts = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (!(starved = fork_onto(1)))
		count_registrations(true);
	if (!(bystander = fork_onto(0)))
		count_registrations(false);
	await_registrations(&counts->starved);
	await_registrations(&counts->bystander);
	if (!(hogs = fork_onto(1)))
		hog_the_cpu();
	while (!counts->hogs_are_ready)
		usleep(10000);
	for (int try = 0; try < TRIES; try++) {
		OK(kill(hogs, SIGSTOP));
		await_registrations(&counts->starved);
		OK(kill(hogs, SIGCONT));
		usleep(200000);
		long before = counts->bystander;

		usleep(300000);
		if (counts->bystander == before)
			break;
	}
	sleep(STARVED_SECONDS);
	OK(kill(hogs, SIGSTOP));
	await_registrations(&counts->starved);
	await_registrations(&counts->bystander);
	OK(kill(hogs, SIGKILL) | kill(starved, SIGKILL) | kill(bystander, SIGKILL));
	while (wait(NULL) > 0)
		;
}
