// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* One open device, the objects that its threads share, and the memory that requests name. */

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include "requests.h"

#define DEVICE "/dev/infiniband/uverbs0"

/* So few that threads often meet on one. */
#define OBJECTS_OF_A_KIND 4

/* No single spoiled field leads from one of these to the other, or to the program's own memory. */
#define MEMORY UINT64_C(0x111111100000)
#define RECORDS UINT64_C(0x2a2a2a2a0000)
#define MEMORY_PAGES 256
#define RECORD_PAGES 4

int device;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct pool {
	struct object objects[OBJECTS_OF_A_KIND];
	size_t count;
} pools[KINDS];
static struct mapping {
	void *address;
	size_t length;
} mappings[8];

static void map_at(uint64_t address, size_t pages, int protection)
{
	int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;

	if (mmap((void *)address, pages * PAGE, protection, flags, -1, 0) == MAP_FAILED)
		fail("cannot map memory: %m");
}

void map_memory(void)
{
	map_at(MEMORY, MEMORY_PAGES, PROT_READ | PROT_WRITE);
	map_at(RECORDS, RECORD_PAGES, PROT_READ);
}

uint64_t some_page(void)
{
	return MEMORY + below(MEMORY_PAGES) * PAGE;
}

uint64_t some_db_record(void)
{
	return RECORDS + below(RECORD_PAGES * PAGE / 8) * 8;
}

int open_device(void)
{
	int fd = open(DEVICE, O_RDWR);

	if (fd < 0)
		fail("the device is unusable: open: %m");
	return fd;
}

void begin_session(void)
{
	device = open_device();
	if (!get_context(device) || !alloc_uar() || !alloc_pd() || !open_xrcd())
		fail("the device is unusable: a valid request: %m");
	/* Its buffer may run into the hole. */
	create_cq();
}

static void swap_mapping(size_t index, struct mapping mapping)
{
	struct mapping old;

	pthread_mutex_lock(&lock);
	old = mappings[index];
	mappings[index] = mapping;
	pthread_mutex_unlock(&lock);
	if (old.length)
		munmap(old.address, old.length);
}

void keep_mapping(void *address, size_t length)
{
	swap_mapping(below(ARRAY_SIZE(mappings)), (struct mapping){ address, length });
}

void end_session(void)
{
	bool close_first = one_in(2);

	if (close_first)
		close(device);
	for (size_t index = 0; index < ARRAY_SIZE(mappings); index++)
		swap_mapping(index, (struct mapping){});
	if (!close_first)
		close(device);
	memset(pools, 0, sizeof(pools));
}

/* Returns the pool's count if the handle is not in it. */
static size_t find(const struct pool *pool, uint32_t handle)
{
	size_t index = 0;

	while (index < pool->count && pool->objects[index].handle != handle)
		index++;
	return index;
}

void remember(enum kind kind, struct object object)
{
	struct pool *pool = &pools[kind];
	size_t index;

	pthread_mutex_lock(&lock);
	index = find(pool, object.handle);
	if (index == OBJECTS_OF_A_KIND)
		index = below(OBJECTS_OF_A_KIND);
	else if (index == pool->count)
		pool->count++;
	pool->objects[index] = object;
	pthread_mutex_unlock(&lock);
}

void forget(enum kind kind, uint32_t handle)
{
	struct pool *pool = &pools[kind];
	size_t index;

	pthread_mutex_lock(&lock);
	index = find(pool, handle);
	if (index < pool->count)
		pool->objects[index] = pool->objects[--pool->count];
	pthread_mutex_unlock(&lock);
}

struct object pick_typed(enum kind kind, uint32_t type)
{
	struct pool *pool = &pools[kind];
	struct object object = { .handle = below(64) };
	size_t first = below(OBJECTS_OF_A_KIND);

	pthread_mutex_lock(&lock);
	for (size_t step = 0; step < pool->count; step++) {
		object = pool->objects[(first + step) % pool->count];
		if (type == ANY_TYPE || object.type == type)
			break;
	}
	pthread_mutex_unlock(&lock);
	return object;
}
