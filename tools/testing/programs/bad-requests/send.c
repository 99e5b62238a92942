// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Spoils a request, and sends it by ioctl() or by write(). */

#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "requests.h"

#define MAX_ATTRIBUTES 16
#define BUFFERS_SIZE (MAX_ATTRIBUTES * 2 * PAGE)

_Thread_local bool spoiling;

/* An attribute as the kernel gets it. Its bytes are in a page of its own, before a hole. */
struct wire {
	const struct attribute *attribute;
	void *bytes;
	size_t length;
};

static pthread_key_t buffers_key;

static void unmap_buffers(void *buffers)
{
	munmap(buffers, BUFFERS_SIZE);
}

__attribute__((constructor)) static void make_key(void)
{
	pthread_key_create(&buffers_key, unmap_buffers);
}

static void *buffer(size_t index)
{
	void *buffers = pthread_getspecific(buffers_key);

	if (!buffers) {
		buffers = mmap(NULL, BUFFERS_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		for (size_t at = 0; at < BUFFERS_SIZE; at += 2 * PAGE)
			if (mprotect(buffers + at, PAGE, PROT_READ | PROT_WRITE))
				fail("cannot map buffers: %m");
		pthread_setspecific(buffers_key, buffers);
	}
	return buffers + index * 2 * PAGE;
}

static bool is_drivers(const struct attribute *attribute)
{
	return attribute->id >= UVERBS_ID_DRIVER_NS;
}

static void spoil(struct wire *wire)
{
	const struct attribute *attribute = wire->attribute;
	bool is_buffer = attribute->role == INPUT || attribute->role == OUTPUT;

	if (attribute->role == HANDLE || (attribute->role == INPUT && !one_in(4))) {
		spoil_field(attribute->data, attribute->size);
	} else if (is_buffer && one_in(4)) {
		/* All or part of it is not mapped. */
		wire->bytes = (void *)ONE_OF(0, -PAGE, (uintptr_t)wire->bytes + PAGE - 2);
	} else if (is_buffer) {
		wire->length = ONE_OF(0, below(attribute->size), attribute->size + 1 + below(64),
				      PAGE, UINT16_MAX);
	}
}

/* Spoils every other request, and its driver's parts more often than the rest. */
static size_t prepare(struct wire *wires, const struct attribute *list, size_t listed)
{
	size_t count = 0;

	for (size_t index = 0; index < listed; index++) {
		if (list[index].role == ABSENT)
			continue;
		wires[count] = (struct wire){ &list[index], buffer(count), list[index].size };
		count++;
	}
	for (int left = spoiling ? ONE_OF(0, 0, 0, 0, 1, 1, 1, 3) : 0; left > 0; left--) {
		struct wire *wire = &wires[below(count)];

		spoil(is_drivers(wire->attribute) ? wire : &wires[below(count)]);
	}
	for (size_t index = 0; index < count; index++) {
		const struct attribute *attribute = wires[index].attribute;

		/* What a long request adds may be zero or not. */
		memset(buffer(index), spoiling && one_in(2) ? 0xa5 : 0, attribute->size + 64);
		if (attribute->role == INPUT)
			memcpy(buffer(index), attribute->data, attribute->size);
	}
	return count;
}

static bool by_ioctl(int fd, uint16_t object, uint16_t method, const struct wire *wires,
		     size_t count)
{
	union {
		struct ib_uverbs_ioctl_hdr header;
		char room[sizeof(struct ib_uverbs_ioctl_hdr) +
			  MAX_ATTRIBUTES * sizeof(struct ib_uverbs_attr)];
	} call = { .room = {} };
	struct ib_uverbs_attr *raw = call.header.attrs;

	call.header.length = sizeof(call.header) + count * sizeof(*raw);
	call.header.object_id = object;
	call.header.method_id = method;
	call.header.num_attrs = count;
	call.header.driver_id = RDMA_DRIVER_MLX5;
	for (size_t index = 0; index < count; index++) {
		const struct attribute *attribute = wires[index].attribute;
		size_t length = wires[index].length;

		raw[index].attr_id = attribute->id;
		if (attribute->role == HANDLE) {
			raw[index].data = *(uint32_t *)attribute->data;
		} else if (attribute->role == INPUT && length <= sizeof(raw->data)) {
			raw[index].len = length;
			memcpy(&raw[index].data, attribute->data,
			       length < attribute->size ? length : attribute->size);
		} else if (attribute->role != NEW_HANDLE) {
			raw[index].len = length;
			raw[index].data = (uintptr_t)wires[index].bytes;
		}
	}
	if (ioctl(fd, RDMA_VERBS_IOCTL, &call))
		return false;
	for (size_t index = 0; index < count; index++) {
		const struct attribute *attribute = wires[index].attribute;

		if (attribute->role == NEW_HANDLE)
			*(uint32_t *)attribute->data = raw[index].data;
		else if (attribute->role == OUTPUT)
			memcpy(attribute->data, buffer(index), attribute->size);
	}
	return true;
}

bool call_method(int fd, uint16_t object, uint16_t method, struct attribute *list, size_t count)
{
	struct wire wires[MAX_ATTRIBUTES];

	return by_ioctl(fd, object, method, wires, prepare(wires, list, count));
}

/* The driver's data follows the core's, each way, and lengths count in words of four bytes. */
static bool by_write(int fd, uint32_t command, const struct wire *wires, size_t count)
{
	struct ib_uverbs_cmd_hdr *header = buffer(MAX_ATTRIBUTES - 1);
	void *reply = buffer(MAX_ATTRIBUTES - 2);
	size_t in = sizeof(*header), out = 0;

	for (size_t index = 0; index < count; index++) {
		size_t length = wires[index].length < PAGE / 4 ? wires[index].length : PAGE / 4;

		if (wires[index].attribute->role == INPUT) {
			memcpy((void *)header + in, buffer(index), length);
			in += length;
		} else {
			out += wires[index].length;
		}
	}
	*header = (struct ib_uverbs_cmd_hdr){ command, in / 4, out / 4 };
	if (out)
		memcpy(header + 1, &reply, sizeof(reply));
	if (write(fd, header, in / 4 * 4) < 0)
		return false;
	for (size_t index = 0; index < count; index++) {
		const struct attribute *attribute = wires[index].attribute;

		if (attribute->role == OUTPUT) {
			memcpy(attribute->data, reply, attribute->size);
			reply += attribute->size;
		}
	}
	return true;
}

/* The list has the core's request before the driver's, and likewise the replies. */
bool send_command(int fd, uint32_t command, struct attribute *list, size_t listed)
{
	struct attribute name = CONSTANT(UVERBS_ATTR_WRITE_CMD, command);
	struct wire wires[MAX_ATTRIBUTES];
	size_t count = prepare(wires, list, listed);

	if (!(command & IB_USER_VERBS_CMD_FLAG_EXTENDED) && one_in(4))
		return by_write(fd, command, wires, count);
	wires[count++] = (struct wire){ .attribute = &name, .length = name.size };
	return by_ioctl(fd, UVERBS_OBJECT_DEVICE, UVERBS_METHOD_INVOKE_WRITE, wires, count);
}
