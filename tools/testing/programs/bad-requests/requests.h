/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Sends mlx5_rs verbs requests that are valid, or spoiled in a few places.
 *
 * A verb builds a valid request from the objects of the session, so that most
 * get past the core and into the driver. Sending it may spoil it first.
 * Nothing here rings a doorbell, so the kernel causes all that the card sees.
 */
#ifndef REQUESTS_H
#define REQUESTS_H

#include <infiniband/verbs.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/mlx5-abi.h>
#include <rdma/mlx5_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define PAGE 4096
#define PORT 1

/* main.c */

void add_verb(const char *name, unsigned int weight, bool is_extension, bool (*run)(void));
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Defines a function that sends one request, and tells whether it was accepted. */
#define VERB(name, weight) ANY_VERB(name, weight, false)
/* Such a verb takes part only if the command line asks for the features of a ConnectX-6. */
#define EXTENSION(name, weight) ANY_VERB(name, weight, true)
#define ANY_VERB(name, weight, is_extension)                      \
	bool name(void);                                          \
	__attribute__((constructor)) static void add_##name(void) \
	{                                                         \
		add_verb(#name, weight, is_extension, name);      \
	}                                                         \
	bool name(void)

/* random.c: each thread has its own sequence. */

void seed_thread(uint64_t seed);
uint64_t random_word(void);
#define below(limit) ((uint32_t)(random_word() % (limit)))
#define one_in(count) (below(count) == 0)
#define ONE_OF(...)                                  \
	({                                           \
		uint64_t values_[] = { __VA_ARGS__ }; \
		values_[below(ARRAY_SIZE(values_))]; \
	})
/* Gives one aligned field of these bytes a value that is likely to be wrong. */
void spoil_field(void *bytes, size_t size);

/* session.c */

enum kind { UAR, PD, XRCD, MR, MW, CQ, SRQ, QP, DC, DM, PAGED_MR, KINDS };

/* What is believed of an object. A race or a spoiled request can make it untrue. */
struct object {
	uint32_t handle;
	/* A UAR's index, a QPN or an L_Key. */
	uint32_t number;
	/* A QP's or an SRQ's type, or a CQ's CQE size. */
	uint32_t type;
	uint32_t state;
	uint64_t map_offset;
};

extern int device;

void map_memory(void);
int open_device(void);
void begin_session(void);
/* Closes the device with its objects alive, before or after its mappings go. */
void end_session(void);

/* Adds or updates an object. It may push another out, which then lives until the session ends. */
void remember(enum kind kind, struct object object);
void forget(enum kind kind, uint32_t handle);
/* Returns a random object, of `type` if there is one and that is not ANY_TYPE. */
struct object pick_typed(enum kind kind, uint32_t type);
#define ANY_TYPE UINT32_MAX
#define pick(kind) pick_typed(kind, ANY_TYPE)
/* Unmaps it at some later time. */
void keep_mapping(void *address, size_t length);

/* The start of a page of writable memory, which ends in a hole after at most 1 MiB. */
uint64_t some_page(void);
/* A doorbell record. It always reads zero, so the card never finds a WQE to run. */
uint64_t some_db_record(void);

/* send.c */

struct attribute {
	uint16_t id;
	enum { ABSENT, INPUT, OUTPUT, HANDLE, NEW_HANDLE } role;
	void *data;
	size_t size;
};

#define IN(id, value) ((struct attribute){ id, INPUT, &(value), sizeof(value) })
#define OUT(id, value) ((struct attribute){ id, OUTPUT, &(value), sizeof(value) })
#define CONSTANT(id, value) IN(id, (uint64_t){ value })
#define USES(id, handle) ((struct attribute){ id, HANDLE, &(handle), sizeof(uint32_t) })
#define MAKES(id, handle) ((struct attribute){ id, NEW_HANDLE, &(handle), sizeof(uint32_t) })
#define ONLY_IF(condition, present) ((condition) ? (present) : (struct attribute){})

#define REQUEST(value) IN(UVERBS_ATTR_CORE_IN, value)
#define REPLY(value) OUT(UVERBS_ATTR_CORE_OUT, value)
#define DRIVER_REQUEST(value) IN(UVERBS_ATTR_UHW_IN, value)
#define DRIVER_REPLY(value) OUT(UVERBS_ATTR_UHW_OUT, value)

#define LIST(...) \
	(struct attribute[]){ __VA_ARGS__ }, ARRAY_SIZE(((struct attribute[]){ __VA_ARGS__ }))
#define EXTENDED(command) (IB_USER_VERBS_CMD_FLAG_EXTENDED | (command))

/* Whether this thread's requests may be spoiled. */
extern _Thread_local bool spoiling;

/* These spoil inputs in place, so the caller sees what was accepted. */
bool call_method(int fd, uint16_t object, uint16_t method, struct attribute *list, size_t count);
bool send_command(int fd, uint32_t command, struct attribute *list, size_t count);
#define CALL(object, method, ...) call_method(device, object, method, LIST(__VA_ARGS__))
#define COMMAND(command, ...) send_command(device, command, LIST(__VA_ARGS__))

/* qp.c, queues.c */

struct mlx5_ib_create_qp some_wqs(bool receives);
struct ib_uverbs_qp_dest some_av(void);
bool create_srq_of(uint32_t type);

/* The verbs with which a session starts. */

bool get_context(int fd);
bool alloc_uar(void);
bool alloc_pd(void);
bool open_xrcd(void);
bool create_cq(void);

#endif
