/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Checks of the verbs, through unmodified libibverbs.
 *
 * A case is one function that two processes run at once, an initiator and a
 * target. Each run has a process of its own, and leaves it to the kernel to
 * free what the case made.
 */
#ifndef CHECK_H
#define CHECK_H

#include <errno.h>
#include <infiniband/verbs.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define PAGE 4096
#define PORT 1
#define QUEUE_DEPTH 64
#define MAX_SGE 4
#define MAX_INLINE 200
#define QKEY 0x11223344
#define GRH_SIZE 40
#define RD_ATOMIC 4
/* 4.096 us times two to this power: 67 ms. */
#define ACK_TIMEOUT 14
#define REMOTE_ACCESS \
	(IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)
#define FULL_ACCESS (IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS)

/* main.c */

extern bool initiator;
extern struct ibv_context *context;
extern bool is_roce;
extern int gid_index;

void add_case(const char *name, void (*run)(void));
_Noreturn void fail(const char *file, int line, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
/* Gives the other process `mine`, and waits for what it gives in turn. */
void exchange(const void *mine, void *theirs, size_t size);
void meet(void);

#define CASE(name)                                                 \
	static void name(void);                                    \
	__attribute__((constructor)) static void add_##name(void) \
	{                                                          \
		add_case(#name, name);                             \
	}                                                          \
	static void name(void)

#define FAIL(...) fail(__FILE__, __LINE__, __VA_ARGS__)

/* Has the value of its argument, which must not be zero or NULL. */
#define MUST(expression)                                      \
	({                                                    \
		__auto_type value_ = (expression);            \
		if (!value_)                                  \
			FAIL("%s (errno: %m)", #expression); \
		value_;                                       \
	})

#define EQUAL(actual, expected)                                                        \
	do {                                                                           \
		long long actual_ = (actual), expected_ = (expected);                  \
		if (actual_ != expected_)                                              \
			FAIL("%s is %lld, not %lld", #actual, actual_, expected_); \
	} while (0)

#define OK(call) EQUAL(call, 0)

/* For a verb that returns an object. */
#define REFUSED(call, error) EQUAL((call) ? 0 : errno, error)

/* end.c */

struct end;

/* How to make one end of a connection: a QP with its PD, CQ and MR. Zero asks for the default. */
struct options {
	/* IBV_QPT_DRIVER stands for a DCI and a DCT. */
	enum ibv_qp_type type;
	enum ibv_mtu mtu;
	size_t size;
	uint64_t iova;
	int extra_access;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	/* Sets `memory` and `mr`, for memory that is not ordinary. */
	void (*make_mr)(struct end *end);
	/* random_traffic() calls it as each batch starts. */
	void (*on_batch)(void);
	bool huge_pages;
	bool raw_wqes;
	bool global;
	bool use_srq;
	bool no_rnr_retries;
	bool stay_in_rtr;
};

struct address {
	union ibv_gid gid;
	uint64_t memory;
	uint32_t rkey;
	uint32_t qpn;
	uint32_t psn;
	uint16_t lid;
	bool needs_grh;
};

struct end {
	struct options options;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_srq *srq;
	struct ibv_qp *qp;
	struct ibv_ah *ah;
	/* With DC, `qp` is the DCI and `local` names the DCT. */
	struct ibv_qp *dct;
	struct ibv_ah *dc_ah;
	uint64_t dc_key;
	struct ibv_mr *mr;
	/* Starts out as fill() leaves it with own_seed(). */
	uint8_t *memory;
	struct address local, remote;
	struct end *twin;
};

uint64_t next_random(uint64_t *state);
void fill(uint8_t *memory, size_t size, uint64_t seed);
uint8_t *filled(size_t size, uint64_t seed);
#define own_seed() (initiator ? 1 : 2)
#define peer_seed() (initiator ? 2 : 1)

struct end *create_end(struct options options);
/* An end whose peer is its twin, with the same PD and CQ. */
struct end *connected_in_process(void);
/* Connects to the end that the other process connects at the same time. */
void connect_end(struct end *end);
#define connected(...)                                                            \
	({                                                                        \
		struct end *end_ = create_end((struct options){ __VA_ARGS__ }); \
		connect_end(end_);                                                \
		end_;                                                             \
	})
struct ibv_ah_attr peer_ah_attr(const struct end *end);
struct ibv_qp_attr query(const struct end *end);
void move_to(struct end *end, enum ibv_qp_state state);

struct ibv_sge sge_at(const struct end *end, size_t offset, uint32_t length);
/* A signalled WR for the start of the peer's MR. */
struct ibv_send_wr send_wr(const struct end *end, enum ibv_wr_opcode opcode, struct ibv_sge *sge);
void post(struct end *end, struct ibv_send_wr wr);
void post_receive_list(struct end *end, uint64_t id, struct ibv_sge *list, int count);
void post_receive(struct end *end, uint64_t id, struct ibv_sge sge);
/* Has the initiator send `count` messages, and waits for their send completions alone. */
void deliver(struct end *end, int count, unsigned int flags);

struct ibv_wc next_completion(struct ibv_cq *cq);
#define COMPLETES(end, expected)                                                 \
	({                                                                       \
		struct ibv_wc wc_ = next_completion((end)->cq);                  \
		if (wc_.status != (expected))                                    \
			FAIL("completion: %s, not %s", ibv_wc_status_str(wc_.status), \
			     ibv_wc_status_str(expected));                       \
		wc_;                                                             \
	})
#define SUCCEEDS(end) COMPLETES(end, IBV_WC_SUCCESS)

bool readable(int fd, int milliseconds);
struct ibv_async_event await_event(enum ibv_event_type type);

#define SAME_BYTES(actual, expected, size) same_bytes(__FILE__, __LINE__, actual, expected, size)
void same_bytes(const char *file, int line, const uint8_t *actual, const uint8_t *expected,
		size_t size);
#define UNTOUCHED(end) \
	SAME_BYTES((end)->memory, filled((end)->options.size, own_seed()), (end)->options.size)

/* data.c */

#define TRAFFIC_SIZE (2 << 20)
/* Takes an end of TRAFFIC_SIZE bytes, and checks every one of them. */
void random_traffic(struct end *end);
#define TRAFFIC(name, ...)                                                     \
	CASE(name)                                                             \
	{                                                                      \
		random_traffic(connected(.size = TRAFFIC_SIZE, __VA_ARGS__)); \
	}

/* dc.c */

void create_dc(struct end *end);
void post_dc(struct end *end, const struct ibv_send_wr *wr);

/* paging.c */

void make_implicit_mr(struct end *end);

#endif
