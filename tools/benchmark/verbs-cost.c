// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Prints the median time, in microseconds, of a verbs object's whole life. */

#include <err.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct ibv_port_attr port;
static void *buffer;
static size_t size;

static void *must(void *result, const char *what)
{
	if (!result)
		err(1, "%s", what);
	return result;
}

static void check(int error, const char *what)
{
	if (error)
		errx(1, "%s: %s", what, strerror(error));
}

static void cycle_mr(void)
{
	int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;

	check(ibv_dereg_mr(must(ibv_reg_mr(pd, buffer, size, access), "register")), "deregister");
}

static void cycle_qp(void)
{
	struct ibv_qp_init_attr init = {
		.qp_type = IBV_QPT_RC,
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { .max_send_wr = 128, .max_recv_wr = 128, .max_send_sge = 1, .max_recv_sge = 1 },
	};
	struct ibv_qp *qp = must(ibv_create_qp(pd, &init), "create QP");
	struct ibv_qp_attr attr = {
		.port_num = 1,
		.path_mtu = port.active_mtu,
		.dest_qp_num = qp->qp_num,
		.ah_attr = { .dlid = port.lid, .port_num = 1 },
		.timeout = 14,
	};

	attr.qp_state = IBV_QPS_INIT;
	check(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
			    IBV_QP_ACCESS_FLAGS), "to INIT");
	attr.qp_state = IBV_QPS_RTR;
	check(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU |
			    IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
			    IBV_QP_MIN_RNR_TIMER), "to RTR");
	attr.qp_state = IBV_QPS_RTS;
	check(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT |
			    IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC), "to RTS");
	check(ibv_destroy_qp(qp), "destroy QP");
}

/* `pages` is MADV_HUGEPAGE or MADV_NOHUGEPAGE. Page faults stay out of the measurement. */
static void map_buffer(const char *bytes, int pages)
{
	size = strtoul(bytes, NULL, 0);
	check(posix_memalign(&buffer, 2 << 20, size), "allocate");
	check(madvise(buffer, size, pages) ? errno : 0, "madvise");
	memset(buffer, 1, size);
}

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

static int compare(const void *a, const void *b)
{
	const double *x = a, *y = b;

	return (*x > *y) - (*x < *y);
}

int main(int argc, char **argv)
{
	int count = argc > 1 ? atoi(argv[1]) : 0;
	void (*cycle)(void) = cycle_mr;
	struct ibv_context *context;
	struct ibv_device **devices;
	double *times;

	if (count > 0 && argc == 3 && !strcmp(argv[2], "qp"))
		cycle = cycle_qp;
	else if (count > 0 && argc == 4 && !strcmp(argv[2], "mr"))
		map_buffer(argv[3], MADV_NOHUGEPAGE);
	else if (count > 0 && argc == 4 && !strcmp(argv[2], "huge-mr"))
		map_buffer(argv[3], MADV_HUGEPAGE);
	else
		errx(2, "usage: verbs-cost COUNT qp | COUNT mr|huge-mr BYTES");

	devices = must(ibv_get_device_list(NULL), "list devices");
	if (!devices[0])
		errx(1, "there is no device");
	context = must(ibv_open_device(devices[0]), "open device");
	check(ibv_query_port(context, 1, &port), "query port");
	pd = must(ibv_alloc_pd(context), "allocate PD");
	cq = must(ibv_create_cq(context, 256, NULL, NULL, 0), "create CQ");

	times = must(calloc(count, sizeof(*times)), "allocate");
	for (int i = 0; i < count; i++) {
		double start = now();

		cycle();
		times[i] = now() - start;
	}
	qsort(times, count, sizeof(*times), compare);
	printf("%.1f\n", times[count / 2]);
	return 0;
}
