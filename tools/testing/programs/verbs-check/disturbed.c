// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * Traffic in paged memory, while a thread keeps taking the pages from the card.
 * No disturbance changes what the memory holds, so every byte must be as in
 * undisturbed traffic.
 */

#include <linux/mman.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "check.h"

#define PAGES (TRAFFIC_SIZE / PAGE)
#define PAUSE_MICROSECONDS 20000
/* Without a limit, a slow guest could lose its pages faster than it gets them. */
#define DISTURBANCES_PER_BATCH 3

/* Returns whether it had its effect, on that range at least. */
typedef bool disturbance(uint8_t *start, size_t size);

static uint8_t *memory;
static int memfd;
static sem_t allowance;
static atomic_bool is_over;
static int disturbances;

static bool drop(uint8_t *start, size_t size)
{
	OK(madvise(start, size, MADV_DONTNEED));
	return true;
}

static bool remap(uint8_t *start, size_t size)
{
	return MUST(mmap(start, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, memfd,
			 start - memory) == start);
}

/* What the card writes after the fork must not reach the child. */
static bool fork_child(uint8_t *start, size_t size)
{
	static uint8_t snapshot[TRAFFIC_SIZE];
	pid_t child = fork();
	int status;

	if (!child) {
		memcpy(snapshot, start, size);
		usleep(PAUSE_MICROSECONDS);
		SAME_BYTES(start, snapshot, size);
		_exit(0);
	}
	EQUAL(waitpid(child, &status, 0), child);
	OK(status);
	return true;
}

/* Advice for a part of a huge page splits it, and a collapse copies all to a new one. */
static bool migrate(uint8_t *start, size_t size)
{
	(void)size;
	OK(madvise(start, PAGE, MADV_COLD));
	return !madvise(memory, TRAFFIC_SIZE, MADV_COLLAPSE);
}

static bool swap_out(uint8_t *start, size_t size)
{
	static uint8_t resident[PAGES];

	OK(madvise(start, size, MADV_PAGEOUT));
	OK(mincore(start, size, resident));
	return memchr(resident, 0, size / PAGE);
}

static void *keep_disturbing(void *how)
{
	uint64_t random = own_seed();

	while (!sem_wait(&allowance) && !is_over) {
		size_t count = PAGES / 4 + next_random(&random) % (PAGES / 2);
		size_t first = next_random(&random) % (PAGES - count + 1);

		disturbances += ((disturbance *)how)(memory + first * PAGE, count * PAGE);
		usleep(next_random(&random) % PAUSE_MICROSECONDS);
	}
	return NULL;
}

/* What is unused does not add up, or the disturbances would outlast a stalled batch. */
static void allow_more(void)
{
	int count;

	OK(sem_getvalue(&allowance, &count));
	while (count++ < DISTURBANCES_PER_BATCH)
		OK(sem_post(&allowance));
}

static void disturbed_traffic(struct end *end, disturbance *how)
{
	pthread_t thread;

	memory = end->memory;
	end->options.on_batch = allow_more;
	OK(sem_init(&allowance, 0, 0));
	OK(pthread_create(&thread, NULL, keep_disturbing, how));
	random_traffic(end);
	is_over = true;
	allow_more();
	OK(pthread_join(thread, NULL));
	MUST(disturbances > 0);
}

static void register_paged(struct end *end)
{
	end->mr = MUST(ibv_reg_mr(end->pd, end->memory, TRAFFIC_SIZE,
				  FULL_ACCESS | IBV_ACCESS_ON_DEMAND));
}

/* Anonymous memory where a huge page fits. */
static void private(struct end *end)
{
	end->memory = MUST(aligned_alloc(TRAFFIC_SIZE, TRAFFIC_SIZE));
	register_paged(end);
}

static void map_memfd(struct end *end, int flags)
{
	memfd = memfd_create("paged", 0);
	OK(ftruncate(memfd, TRAFFIC_SIZE));
	end->memory = mmap(end->memory, TRAFFIC_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | flags,
			   memfd, 0);
	MUST(end->memory != MAP_FAILED);
}

/* Its contents outlive its mapping. */
static void shared(struct end *end)
{
	map_memfd(end, 0);
	register_paged(end);
}

static void shared_implicit(struct end *end)
{
	make_implicit_mr(end);
	map_memfd(end, MAP_FIXED);
}

#define DISTURBED(name, how, ...)                                                      \
	CASE(name)                                                                     \
	{                                                                              \
		disturbed_traffic(connected(.size = TRAFFIC_SIZE, __VA_ARGS__), how); \
	}

DISTURBED(dropped_data, drop, .make_mr = shared)
DISTURBED(dropped_dc_data, drop, .make_mr = shared, .type = IBV_QPT_DRIVER)
DISTURBED(remapped_data, remap, .make_mr = shared)
DISTURBED(remapped_implicit_data, remap, .make_mr = shared_implicit)
DISTURBED(forked_data, fork_child, .make_mr = private)
DISTURBED(forked_implicit_data, fork_child, .make_mr = make_implicit_mr, .use_srq = true)
DISTURBED(migrated_data, migrate, .make_mr = private)
DISTURBED(swapped_data, swap_out, .make_mr = private)
