// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Prints what a verbs object costs, in time or in kernel memory. */

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <linux/dma-heap.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

#define LENGTH(array) (sizeof(array) / sizeof(*(array)))
#define HUGE_PAGE (2 << 20)

static const char usage[] =
	"usage: verbs-cost [MODE] COUNT device|cq|new-qp|qp\n"
	"       verbs-cost [MODE] COUNT mr|huge-mr|kept-mr|relaxed-mr|odp-mr BYTES\n"
	"       verbs-cost [MODE] COUNT aliased-mr|dmabuf-mr|page-fault BYTES\n"
	"       verbs-cost kernel-memory\n"
	"  time     median microseconds to make and destroy one (the default)\n"
	"  at-once  microseconds for each, if all are made and then all destroyed\n"
	"  threads  the rate of two threads over the rate of one\n"
	"  growth   the time for one among COUNT over that among a tenth, or at most 1000\n"
	"  memory   bytes of kernel memory for each\n"
	"  hold     make them, say so, and wait to be killed";

struct kind {
	const char *name;
	void *(*create)(void);
	int (*destroy)(void *object);
	int extra_access;
	/* Makes the buffer, if it takes one. */
	void (*prepare)(void);
};

static const struct kind *kind;
static int count;
static struct ibv_device *device;
static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct ibv_port_attr port;
static void *buffer;
static size_t size;
static int dmabuf;
static struct ibv_qp *loopback;
static struct ibv_mr *paged, *pinned;

static void *must(void *result, const char *what)
{
	if (!result)
		err(1, "%s", what);
	return result;
}

static void check(int error, const char *what)
{
	if (error)
		errx(1, "%s: %s", what, strerror(error < 0 ? errno : error));
}

static void *open_device(void)
{
	return must(ibv_open_device(device), "open device");
}

static void *create_cq(void)
{
	return must(ibv_create_cq(context, 256, NULL, NULL, 0), "create CQ");
}

static void *register_buffer(void)
{
	int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | kind->extra_access;

	return must(ibv_reg_mr(pd, buffer, size, access), "register");
}

static void *register_dmabuf(void)
{
	int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;

	return must(ibv_reg_dmabuf_mr(pd, 0, size, 0, dmabuf, access), "register");
}

static struct ibv_qp *create_qp(int depth)
{
	struct ibv_qp_init_attr init = {
		.qp_type = IBV_QPT_RC,
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { .max_send_wr = depth, .max_recv_wr = depth, .max_send_sge = 1, .max_recv_sge = 1 },
	};

	return must(ibv_create_qp(pd, &init), "create QP");
}

static void *create_small_qp(void)
{
	return create_qp(1);
}

static void *create_ready_qp(void)
{
	struct ibv_qp *qp = create_qp(128);
	struct ibv_qp_attr attr = {
		.port_num = 1,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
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
	return qp;
}

/* Has the card read a page that the process has, and the card has not yet been given. */
static void *fault_page(void)
{
	static size_t offset;
	struct ibv_sge sge = { (uintptr_t)buffer + offset, 8, paged->lkey };
	struct ibv_send_wr *bad, wr = {
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = IBV_WR_RDMA_WRITE,
		.send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = { (uintptr_t)pinned->addr, pinned->rkey },
	};
	struct ibv_wc wc;

	offset += getpagesize();
	check(ibv_post_send(loopback, &wr, &bad), "post");
	while (!ibv_poll_cq(cq, 1, &wc))
		;
	if (wc.status)
		errx(1, "write: %s", ibv_wc_status_str(wc.status));
	return NULL;
}

static int close_device(void *object) { return ibv_close_device(object); }
static int destroy_cq(void *object) { return ibv_destroy_cq(object); }
static int destroy_qp(void *object) { return ibv_destroy_qp(object); }
static int deregister(void *object) { return ibv_dereg_mr(object); }
/* So that no MKey is free to be used again. */
static int keep(void *object) { (void)object; return 0; }

static void allocate_pages(int advice)
{
	check(posix_memalign(&buffer, HUGE_PAGE, size), "allocate");
	check(madvise(buffer, size, advice), "madvise");
}

/*
 * Page faults stay out of the measurement. Neighbours come in different passes, so they are never
 * contiguous, where otherwise that would depend on what the node has done before.
 */
static void map_small(void)
{
	allocate_pages(MADV_NOHUGEPAGE);
	for (size_t pass = 0, page = getpagesize(); pass < 2; pass++)
		for (size_t offset = pass * page; offset < size; offset += 2 * page)
			((volatile char *)buffer)[offset] = 1;
}

static void map_huge(void)
{
	allocate_pages(MADV_HUGEPAGE);
	check(madvise(buffer, size, MADV_POPULATE_WRITE), "populate");
	check(madvise(buffer, size, MADV_COLLAPSE), "get huge pages");
}

static void map_nothing(void)
{
	buffer = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
		      -1, 0);
	check(-(buffer == MAP_FAILED), "map");
}

/* The same small pages again and again, for a buffer that is larger than memory. */
static void map_aliases(void)
{
	const size_t period = 32 << 20;
	int file = memfd_create("pages", 0);

	check(ftruncate(file, period), "allocate");
	map_nothing();
	for (char *at = buffer; at + period <= (char *)buffer + size; at += period)
		check(-(mmap(at, period, PROT_READ | PROT_WRITE,
			     MAP_SHARED | MAP_FIXED | MAP_POPULATE, file, 0) == MAP_FAILED), "map");
}

static void allocate_dmabuf(void)
{
	struct dma_heap_allocation_data request = { .len = size, .fd_flags = O_RDWR };

	check(ioctl(open("/dev/dma_heap/system", O_RDONLY), DMA_HEAP_IOCTL_ALLOC, &request),
	      "allocate a dma-buf");
	dmabuf = request.fd;
}

static void prepare_faults(void)
{
	static char target[8];

	/* A driver maps the pages that are there when it registers them. */
	map_nothing();
	paged = register_buffer();
	check(madvise(buffer, size, MADV_NOHUGEPAGE), "madvise");
	check(madvise(buffer, size, MADV_POPULATE_WRITE), "populate");
	pinned = must(ibv_reg_mr(pd, target, sizeof(target),
				 IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE), "register");
	loopback = create_ready_qp();
}

static const struct kind kinds[] = {
	{ "device", open_device, close_device, 0, NULL },
	{ "cq", create_cq, destroy_cq, 0, NULL },
	{ "new-qp", create_small_qp, destroy_qp, 0, NULL },
	{ "qp", create_ready_qp, destroy_qp, 0, NULL },
	{ "mr", register_buffer, deregister, 0, map_small },
	{ "huge-mr", register_buffer, deregister, 0, map_huge },
	{ "kept-mr", register_buffer, keep, 0, map_small },
	{ "relaxed-mr", register_buffer, deregister, IBV_ACCESS_RELAXED_ORDERING, map_small },
	{ "odp-mr", register_buffer, deregister, IBV_ACCESS_ON_DEMAND, map_nothing },
	{ "aliased-mr", register_buffer, deregister, 0, map_aliases },
	{ "dmabuf-mr", register_dmabuf, deregister, 0, allocate_dmabuf },
	{ "page-fault", fault_page, keep, IBV_ACCESS_ON_DEMAND, prepare_faults },
};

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

static double median(double *values, int length)
{
	qsort(values, length, sizeof(*values), compare);
	return values[length / 2];
}

/* Adds up the numbers that follow `label` at the starts of lines. */
static long total(const char *path, const char *label)
{
	FILE *file = must(fopen(path, "r"), path);
	char word[64], line[256];
	long sum = 0, value;

	while (fgets(line, sizeof(line), file))
		if (sscanf(line, "%63s %ld", word, &value) == 2 && !strcmp(word, label))
			sum += value;
	fclose(file);
	return sum;
}

/* The KiB that are not free, not a process's, and not a cache that the kernel would give up. */
static long kernel_memory(void)
{
	static const char *const others[] = {
		"MemFree:", "AnonPages:", "Cached:", "Buffers:", "SReclaimable:", "PageTables:",
	};
	FILE *refresh = must(fopen("/proc/sys/vm/stat_refresh", "w"), "fold the CPUs' counts");
	long kibibytes;

	fputs("1", refresh);
	fclose(refresh);
	kibibytes = total("/proc/meminfo", "MemTotal:");
	for (size_t i = 0; i < LENGTH(others); i++)
		kibibytes -= total("/proc/meminfo", others[i]);
	/* MemFree leaves out the pages on the CPUs' own free lists. */
	return kibibytes - total("/proc/zoneinfo", "count:") * (getpagesize() / 1024);
}

static void *cycle(void *times)
{
	for (int i = 0; i < count; i++) {
		double start = now();

		check(kind->destroy(kind->create()), "destroy");
		if (times)
			((double *)times)[i] = now() - start;
	}
	return NULL;
}

static double measure_time(void)
{
	double *times = must(calloc(count, sizeof(*times)), "allocate");

	cycle(times);
	return median(times, count);
}

static double measure_at_once(void)
{
	void **objects = must(calloc(count, sizeof(*objects)), "allocate");
	double start = now();

	for (int i = 0; i < count; i++)
		objects[i] = kind->create();
	for (int i = 0; i < count; i++)
		check(kind->destroy(objects[i]), "destroy");
	return (now() - start) / count;
}

static double time_threads(int number)
{
	pthread_t threads[number];
	double start = now();

	for (int i = 0; i < number; i++)
		check(pthread_create(&threads[i], NULL, cycle, NULL), "start a thread");
	for (int i = 0; i < number; i++)
		check(pthread_join(threads[i], NULL), "join a thread");
	return now() - start;
}

static double measure_threads(void)
{
	double alone, together;

	check(kind->destroy(kind->create()), "destroy");
	/* One thread goes before and after, so that a drift in speed cancels. */
	alone = time_threads(1);
	together = time_threads(2);
	return (alone + time_threads(1)) / together;
}

static double measure_growth(void)
{
	void **objects = must(calloc(count, sizeof(*objects)), "allocate");
	/* By how many others there are meanwhile. */
	double *made = must(calloc(count, sizeof(*made)), "allocate");
	double *destroyed = must(calloc(count, sizeof(*destroyed)), "allocate");
	int sample = MIN(count / 20, 500), few = sample, many = count - sample;

	if (!sample)
		errx(2, "growth takes at least 20 objects");
	for (int i = 0; i < count; i++) {
		double start = now();

		objects[i] = kind->create();
		made[i] = now() - start;
	}
	for (int i = 0; i < count; i++) {
		double start = now();

		check(kind->destroy(objects[i]), "destroy");
		destroyed[count - 1 - i] = now() - start;
	}
	return (median(made + many, sample) + median(destroyed + many, sample)) /
	       (median(made + few, sample) + median(destroyed + few, sample));
}

static void create_many(int number)
{
	while (number--)
		kind->create();
}

static double measure_memory(void)
{
	long before;

	/* These use up what the kernel's allocators and the driver's pools had to spare. */
	create_many(count / 2);
	before = kernel_memory();
	create_many(count);
	return (kernel_memory() - before) * 1024.0 / count;
}

static double hold(void)
{
	create_many(count);
	puts("holding");
	fflush(stdout);
	return pause();
}

static const struct {
	const char *name;
	double (*measure)(void);
} modes[] = {
	{ "time", measure_time },
	{ "at-once", measure_at_once },
	{ "threads", measure_threads },
	{ "growth", measure_growth },
	{ "memory", measure_memory },
	{ "hold", hold },
};

int main(int argc, char **argv)
{
	double (*measure)(void) = measure_time;

	if (argc == 2 && !strcmp(argv[1], "kernel-memory")) {
		printf("%ld\n", kernel_memory());
		return 0;
	}
	for (size_t i = 0; argc > 1 && i < LENGTH(modes); i++)
		if (!strcmp(argv[1], modes[i].name)) {
			measure = modes[i].measure;
			argc--, argv++;
			break;
		}
	for (size_t i = 0; argc > 2 && i < LENGTH(kinds); i++)
		if (!strcmp(argv[2], kinds[i].name))
			kind = &kinds[i];
	if (!kind || argc != (kind->prepare ? 4 : 3) || (count = atoi(argv[1])) < 1)
		errx(2, "%s", usage);

	device = *(struct ibv_device **)must(ibv_get_device_list(NULL), "list devices");
	if (!device)
		errx(1, "there is no device");
	if (kind->create != open_device) {
		context = open_device();
		check(ibv_query_port(context, 1, &port), "query port");
		pd = must(ibv_alloc_pd(context), "allocate PD");
		cq = create_cq();
	}
	if (kind->prepare) {
		size = strtoul(argv[3], NULL, 0);
		kind->prepare();
	}
	printf("%.3f\n", measure());
	return 0;
}
