// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * Checks of a pvrdma device that no packaged tool makes. Both ends are in this process.
 *
 * Usage: pvrdma-check bytes|bounds|sizes|counts|attributes|access
 */
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define PAGE 4096
#define MIB (1 << 20)
#define SGES 4

#define check(condition)                                                                \
	do {                                                                            \
		if (!(condition)) {                                                     \
			fprintf(stderr, "line %d: %s (%m)\n", __LINE__, #condition);    \
			exit(1);                                                        \
		}                                                                       \
	} while (0)
#define refused(call, code) check((errno = 0, !(call)) && errno == (code))

static struct ibv_device *device;
static struct ibv_context *context;
static struct ibv_device_attr limits;
static struct ibv_pd *pd;
static struct ibv_cq *cq;

static unsigned char *map(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	check(memory != MAP_FAILED);
	return memory;
}

static struct ibv_mr *reg(void *start, size_t length)
{
	return ibv_reg_mr(pd, start, length, IBV_ACCESS_LOCAL_WRITE);
}

static struct ibv_qp *make_qp(enum ibv_qp_type type, struct ibv_qp_cap cap)
{
	struct ibv_qp_init_attr init = { .send_cq = cq, .recv_cq = cq, .cap = cap, .qp_type = type };

	return ibv_create_qp(pd, &init);
}

static struct ibv_qp *make_rc(int sends, int receives, int send_sges, int receive_sges)
{
	return make_qp(IBV_QPT_RC,
		       (struct ibv_qp_cap){ sends, receives, send_sges, receive_sges, 0 });
}

static struct ibv_srq *make_srq(int wrs, int sges)
{
	struct ibv_srq_init_attr init = { .attr = { wrs, sges, 0 } };

	return ibv_create_srq(pd, &init);
}

static void connect_to(struct ibv_qp *qp, struct ibv_qp *peer)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT, .port_num = 1, .path_mtu = IBV_MTU_1024,
		.dest_qp_num = peer->qp_num, .timeout = 14, .retry_cnt = 6, .rnr_retry = 7,
		.ah_attr = { .is_global = 1, .port_num = 1, .grh.hop_limit = 1 },
	};

	check(!ibv_query_gid(context, 1, 0, &attr.ah_attr.grh.dgid));
	check(!ibv_modify_qp(qp, &attr,
			     IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	check(!ibv_modify_qp(qp, &attr,
			     IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
			     IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	check(!ibv_modify_qp(qp, &attr,
			     IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
			     IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
}

/* Sends one message over a new connection, and returns the receiver's completion. */
static struct ibv_wc transfer(struct ibv_sge *from, struct ibv_sge *to, int sges)
{
	struct ibv_qp *sender = make_rc(1, 1, sges, sges), *receiver = make_rc(1, 1, sges, sges);
	struct ibv_recv_wr receive = { .wr_id = 1, .sg_list = to, .num_sge = sges }, *bad_receive;
	struct ibv_send_wr send = { .sg_list = from, .num_sge = sges, .opcode = IBV_WR_SEND,
				    .send_flags = IBV_SEND_SIGNALED }, *bad_send;
	struct ibv_wc done[2];

	check(sender && receiver);
	connect_to(sender, receiver);
	connect_to(receiver, sender);
	check(!ibv_post_recv(receiver, &receive, &bad_receive));
	check(!ibv_post_send(sender, &send, &bad_send));
	for (int count = 0, polled; count < 2; count += polled)
		check((polled = ibv_poll_cq(cq, 2 - count, done + count)) >= 0);
	check(done[0].wr_id + done[1].wr_id == 1 && !done[0].status == !done[1].status);
	check(!ibv_destroy_qp(sender) && !ibv_destroy_qp(receiver));
	return done[done[1].wr_id];
}

/* Four SGEs to four others, in MRs that take several page tables. */
static void bytes(void)
{
	static const unsigned int sent[SGES] = { 1, 3 * MIB, 4097, MIB - 4098 };
	static const unsigned int room[SGES] = { MIB + 7, 13, 2 * MIB, MIB };
	const size_t size = 5 * MIB, gap = 101;
	unsigned char *source = map(size), *target = map(size), *message = map(size);
	unsigned char *expected = map(size);
	struct ibv_mr *source_mr = reg(source, size), *target_mr = reg(target, size);
	struct ibv_sge from[SGES], to[SGES];
	size_t length = 0, placed = 0;

	check(source_mr && target_mr);
	for (size_t i = 0; i < size; i++)
		source[i] = (i * 2654435761u) >> 13;
	for (size_t i = 0, at = gap; i < SGES; at += sent[i] + gap, length += sent[i++]) {
		from[i] = (struct ibv_sge){ (uintptr_t)source + at, sent[i], source_mr->lkey };
		memcpy(message + length, source + at, sent[i]);
	}
	for (size_t i = 0, at = gap; i < SGES; at += room[i] + gap, placed += room[i++]) {
		to[i] = (struct ibv_sge){ (uintptr_t)target + at, room[i], target_mr->lkey };
		memcpy(expected + at, message + placed, room[i]);
	}
	struct ibv_wc done = transfer(from, to, SGES);

	check(done.status == IBV_WC_SUCCESS && done.byte_len == length);
	check(!memcmp(target, expected, size));
}

/* Registers [start, end) of a buffer, and receives two bytes at `offset`. */
static enum ibv_wc_status receive_at(size_t start, size_t end, size_t offset)
{
	unsigned char *source = map(PAGE), *target = map(2 * PAGE);
	struct ibv_mr *source_mr = reg(source, PAGE), *target_mr = reg(target + start, end - start);

	check(source_mr && target_mr);
	struct ibv_sge from = { (uintptr_t)memcpy(source, "ab", 2), 2, source_mr->lkey };
	struct ibv_sge to = { (uintptr_t)target + offset, 2, target_mr->lkey };
	enum ibv_wc_status status = transfer(&from, &to, 1).status;

	check(!memcmp(target + offset, status ? "\0\0" : "ab", 2));
	return status;
}

static void bounds(void)
{
	check(receive_at(100, 200, 100) == IBV_WC_SUCCESS);
	check(receive_at(100, 200, 99) == IBV_WC_LOC_PROT_ERR);
	check(receive_at(100, 200, 199) == IBV_WC_LOC_PROT_ERR);
	/* QEMU takes this MR only if it is extended back. Its end must stay exact. */
	check(receive_at(PAGE - 50, PAGE + 50, PAGE - 1) == IBV_WC_SUCCESS);
	check(receive_at(PAGE - 50, PAGE + 50, PAGE + 49) == IBV_WC_LOC_PROT_ERR);
}

static void sizes(void)
{
	int wrs = limits.max_qp_wr, sges = limits.max_sge;
	unsigned char *memory = map(limits.max_mr_size + 2 * PAGE);

	check(make_rc(wrs, wrs, sges, sges));
	refused(make_rc(wrs + 1, 1, 1, 1), EINVAL);
	refused(make_rc(1, wrs + 1, 1, 1), EINVAL);
	refused(make_rc(1, 1, sges + 1, 1), EINVAL);
	refused(make_rc(1, 1, 1, sges + 1), EINVAL);
	refused(make_qp(IBV_QPT_UC, (struct ibv_qp_cap){ 1, 1, 1, 1, 0 }), EOPNOTSUPP);

	check(ibv_create_cq(context, limits.max_cqe, NULL, NULL, 0));
	refused(ibv_create_cq(context, limits.max_cqe + 1, NULL, NULL, 0), EINVAL);

	check(make_srq(limits.max_srq_wr, limits.max_srq_sge));
	refused(make_srq(limits.max_srq_wr + 1, 1), EINVAL);
	refused(make_srq(1, limits.max_srq_sge + 1), EINVAL);

	check(reg(memory + 1, limits.max_mr_size));
	refused(reg(memory, limits.max_mr_size + 1), EINVAL);
}

/* `taken` are those of this program and of the kernel's GSI QP. */
#define exhaust(create, destroy, most, taken)                           \
	do {                                                            \
		void **made = calloc(most, sizeof(*made));              \
		for (int i = (taken); i < (most); i++)                  \
			check(made[i] = create);                        \
		refused(create, ENOMEM);                                \
		for (int i = (taken); i < (most); i++)                  \
			check(!destroy(made[i]));                       \
		check((made[0] = create) && !destroy(made[0]));         \
	} while (0)

static void counts(void)
{
	unsigned char *memory = map(PAGE);

	exhaust(ibv_alloc_pd(context), ibv_dealloc_pd, limits.max_pd, 2);
	exhaust(reg(memory, PAGE), ibv_dereg_mr, limits.max_mr, 1);
	exhaust(ibv_create_cq(context, 1, NULL, NULL, 0), ibv_destroy_cq, limits.max_cq, 2);
	exhaust(make_rc(1, 1, 1, 1), ibv_destroy_qp, limits.max_qp, 1);
	exhaust(make_srq(1, 1), ibv_destroy_srq, limits.max_srq, 0);
	exhaust(ibv_open_device(device), ibv_close_device, 511, 1);
}

static void attributes(void)
{
	struct ibv_qp *qp = make_rc(1, 1, 1, 1);
	struct ibv_srq *srq = make_srq(16, 2);
	struct ibv_srq_attr srq_attr = { .srq_limit = 5 };
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTS };
	struct ibv_qp_init_attr init;

	check(qp && srq);
	check(ibv_modify_qp(qp, &attr, IBV_QP_STATE) == EINVAL);
	connect_to(qp, qp);
	check(!ibv_query_qp(qp, &attr, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT, &init));
	check(attr.qp_state == IBV_QPS_RTS && attr.timeout == 14 && attr.retry_cnt == 6);
	check(attr.dest_qp_num == qp->qp_num && attr.ah_attr.is_global);

	check(!ibv_modify_srq(srq, &srq_attr, IBV_SRQ_LIMIT));
	memset(&srq_attr, 0, sizeof(srq_attr));
	check(!ibv_query_srq(srq, &srq_attr));
	check(srq_attr.max_wr == 16 && srq_attr.max_sge == 2 && srq_attr.srq_limit == 5);
}

static void remote_access(void)
{
	static const int remote[] = { IBV_ACCESS_REMOTE_WRITE, IBV_ACCESS_REMOTE_READ,
				      IBV_ACCESS_REMOTE_ATOMIC };
	unsigned char *memory = map(PAGE);

	for (size_t i = 0; i < sizeof(remote) / sizeof(*remote); i++)
		refused(ibv_reg_mr(pd, memory, PAGE, IBV_ACCESS_LOCAL_WRITE | remote[i]), EOPNOTSUPP);
	check(ibv_reg_mr(pd, memory, PAGE, 0));
	check(ibv_reg_mr(pd, memory, PAGE, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING));
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} checks[] = {
		{ "bytes", bytes },   { "bounds", bounds },         { "sizes", sizes },
		{ "counts", counts }, { "attributes", attributes }, { "access", remote_access },
	};
	struct ibv_device **devices = ibv_get_device_list(NULL);

	alarm(300);
	check(devices && (device = devices[0]) && (context = ibv_open_device(device)));
	check(!ibv_query_device(context, &limits));
	check((pd = ibv_alloc_pd(context)) && (cq = ibv_create_cq(context, 4, NULL, NULL, 0)));
	for (size_t i = 0; argc == 2 && i < sizeof(checks) / sizeof(*checks); i++) {
		if (!strcmp(argv[1], checks[i].name)) {
			checks[i].run();
			return 0;
		}
	}
	fprintf(stderr, "usage: pvrdma-check bytes|bounds|sizes|counts|attributes|access\n");
	return 2;
}
