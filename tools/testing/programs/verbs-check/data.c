// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * Random bytes at odd sizes and offsets. Both processes draw the same plan, so
 * each knows what every byte of its memory must be, between the messages too.
 *
 * The first half of each memory is only read, and the second half is written.
 */

#include <sys/mman.h>

#include "check.h"

#define HALF (TRAFFIC_SIZE / 2)
#define ROUNDS 8
#define BATCH 24
#define LARGEST (160 << 10)

/* An SGE, by its offset in the MR. */
struct segment {
	size_t offset;
	uint32_t length;
};

struct message {
	enum ibv_wr_opcode opcode;
	bool is_inline;
	uint32_t length, immediate;
	int source_count, sink_count;
	struct segment source[MAX_SGE], sink[MAX_SGE];
};

static uint64_t plan = 7;

static uint32_t below(uint32_t limit)
{
	return next_random(&plan) % limit;
}

static bool has_immediate(const struct message *message)
{
	return message->opcode == IBV_WR_SEND_WITH_IMM ||
	       message->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

static bool is_send(const struct message *message)
{
	return message->opcode == IBV_WR_SEND || message->opcode == IBV_WR_SEND_WITH_IMM;
}

static bool is_read(const struct message *message)
{
	return message->opcode == IBV_WR_RDMA_READ;
}

static uint32_t draw_length(const struct end *end)
{
	uint32_t mtu = 128 << end->options.mtu;
	uint32_t edges[] = { 1, 32, 64, mtu, 2 * mtu, PAGE, 65536 };
	uint32_t length = edges[below(ARRAY_SIZE(edges))] + below(3) - 1;

	if (below(3))
		length = below(LARGEST >> below(16));
	return end->ah ? length % (mtu + 1) : length;
}

/* Cuts `length` into at most `most` segments, none of them empty. */
static int cut(struct segment *segments, uint32_t length, int most)
{
	int count = 0;

	for (int left = 1 + below(most); length; left--) {
		segments[count].length = left == 1 ? length : 1 + below(length);
		length -= segments[count++].length;
	}
	return count;
}

static struct message draw(const struct end *end, bool last, size_t *sink)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_SEND,	   IBV_WR_SEND_WITH_IMM,       /* RC, UC and UD */
		IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM, /* RC and UC */
		IBV_WR_RDMA_READ,  IBV_WR_RDMA_READ,	       /* RC */
	};
	int choices = last || end->ah ? 2 : end->options.type == IBV_QPT_UC ? 4 : 6;
	struct message message = { .opcode = opcodes[below(choices)] };
	uint32_t header = end->ah ? GRH_SIZE : 0;

	message.length = draw_length(end);
	message.immediate = next_random(&plan);
	/* Inline data is named by its virtual address. */
	message.is_inline = below(2) && message.length <= MAX_INLINE && !is_read(&message) &&
			    !end->options.iova;
	message.source_count = cut(message.source, message.length, is_read(&message) ? 1 : MAX_SGE);
	for (int index = 0; index < message.source_count; index++)
		message.source[index].offset = below(HALF - LARGEST);
	message.sink_count = cut(message.sink, header + message.length,
				 is_send(&message) || is_read(&message) ? MAX_SGE : 1);
	for (int index = 0; index < message.sink_count; index++) {
		message.sink[index].offset = *sink + below(100);
		*sink = message.sink[index].offset + message.sink[index].length;
	}
	return message;
}

static void to_sges(const struct end *end, const struct segment *segments, int count,
		    struct ibv_sge *sges)
{
	for (int index = 0; index < count; index++)
		sges[index] = sge_at(end, segments[index].offset, segments[index].length);
}

static void start(struct end *end, const struct message *message, uint64_t id, bool signalled)
{
	const struct segment *local = is_read(message) ? message->sink : message->source;
	const struct segment *remote = is_read(message) ? message->source : message->sink;
	struct ibv_sge sges[MAX_SGE];
	struct ibv_send_wr wr = send_wr(end, message->opcode, sges);

	wr.wr_id = id;
	wr.num_sge = is_read(message) ? message->sink_count : message->source_count;
	wr.imm_data = message->immediate;
	wr.send_flags = (signalled ? IBV_SEND_SIGNALED : 0) | (message->is_inline ? IBV_SEND_INLINE : 0);
	if (!is_send(message))
		wr.wr.rdma.remote_addr += remote->offset;
	to_sges(end, local, wr.num_sge, sges);
	post(end, wr);
}

static void check_arrival(struct end *end, const struct message *message, uint64_t id)
{
	struct ibv_wc wc = SUCCEEDS(end);

	EQUAL(wc.wr_id, id);
	EQUAL(wc.qp_num, end->local.qpn);
	EQUAL(wc.opcode, is_send(message) ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM);
	EQUAL(wc.byte_len, message->length + (end->ah ? GRH_SIZE : 0));
	EQUAL(!!(wc.wc_flags & IBV_WC_WITH_IMM), has_immediate(message));
	if (has_immediate(message))
		EQUAL(wc.imm_data, message->immediate);
	if (end->ah) {
		EQUAL(wc.src_qp, end->remote.qpn);
		if (!is_roce)
			EQUAL(wc.slid, end->remote.lid);
		EQUAL(!!(wc.wc_flags & IBV_WC_GRH), end->options.global);
	}
}

/* Does to `expected` what the message must have done to this process's memory. */
static void predict(const struct end *end, const struct message *message, const uint8_t *peer_memory,
		    uint8_t *expected)
{
	static uint8_t stream[GRH_SIZE + LARGEST];
	uint8_t *at = stream;

	if (end->ah) {
		/* The space for a GRH is undefined, but for the two addresses of one that came. */
		for (const struct segment *segment = message->sink; at < stream + GRH_SIZE;
		     segment++)
			at = mempcpy(at, end->memory + segment->offset, segment->length);
		at = stream + GRH_SIZE;
		if (IN6_IS_ADDR_V4MAPPED(&end->local.gid))
			memcpy(mempcpy(at - 8, end->remote.gid.raw + 12, 4), end->local.gid.raw + 12, 4);
		else if (end->options.global)
			memcpy(mempcpy(stream + 8, &end->remote.gid, 16), &end->local.gid, 16);
	}
	for (int index = 0; index < message->source_count; index++)
		at = mempcpy(at, peer_memory + message->source[index].offset,
			     message->source[index].length);
	at = stream;
	for (int index = 0; index < message->sink_count; index++) {
		memcpy(expected + message->sink[index].offset, at, message->sink[index].length);
		at += message->sink[index].length;
	}
}

static void run_batch(struct end *end, const uint8_t *peer_memory, uint8_t *expected)
{
	struct message batch[BATCH];
	struct ibv_sge sges[MAX_SGE];
	size_t sink = HALF;
	int count = 0;

	/* A send comes last, since its arrival tells the target that all has arrived. */
	for (bool last = false; !last; count++) {
		last = count == BATCH - 1 || sink > 2 * HALF - 3 * LARGEST;
		batch[count] = draw(end, last, &sink);
	}
	for (int id = 0; !initiator && id < count; id++) {
		to_sges(end, batch[id].sink, batch[id].sink_count, sges);
		if (is_send(&batch[id]) || has_immediate(&batch[id]))
			post_receive_list(end, id, sges, is_send(&batch[id]) ? batch[id].sink_count : 0);
	}
	meet();

	if (end->options.on_batch)
		end->options.on_batch();
	for (int id = 0; initiator && id < count; id++)
		start(end, &batch[id], id, id % 3 || id == count - 1);
	for (int id = 0; id < count; id++) {
		if (initiator && (id % 3 || id == count - 1))
			EQUAL(SUCCEEDS(end).wr_id, id);
		if (!initiator && (is_send(&batch[id]) || has_immediate(&batch[id])))
			check_arrival(end, &batch[id], id);
	}
	for (int id = 0; id < count; id++)
		if (initiator == is_read(&batch[id]))
			predict(end, &batch[id], peer_memory, expected);
	SAME_BYTES(end->memory, expected, 2 * HALF);
}

void random_traffic(struct end *end)
{
	uint8_t *peer_memory = filled(HALF, peer_seed());
	uint8_t *expected = filled(2 * HALF, own_seed());

	for (int round = 0; round < ROUNDS; round++)
		run_batch(end, peer_memory, expected);
}

TRAFFIC(rc_data)
TRAFFIC(rc_global_data, .global = true, .mtu = IBV_MTU_1024)
TRAFFIC(ud_data, .type = IBV_QPT_UD)
TRAFFIC(ud_global_data, .type = IBV_QPT_UD, .global = true)
TRAFFIC(uc_data, .type = IBV_QPT_UC, .mtu = IBV_MTU_2048)
TRAFFIC(srq_data, .use_srq = true)
TRAFFIC(iova_data, .iova = 0x123400000000 + 7 * PAGE)
TRAFFIC(huge_page_data, .huge_pages = true)
/* The IOVA's alignment rules out the page size that the memory would allow. */
TRAFFIC(huge_page_iova_data, .huge_pages = true, .iova = 3 * PAGE)
TRAFFIC(relaxed_ordering_data, .extra_access = IBV_ACCESS_RELAXED_ORDERING)

/* A thread domain gives its QPs a BlueFlame register of their own. */
CASE(thread_domain_data)
{
	struct ibv_parent_domain_init_attr parent = {
		.pd = MUST(ibv_alloc_pd(context)),
		.td = MUST(ibv_alloc_td(context, &(struct ibv_td_init_attr){})),
	};

	random_traffic(connected(.size = 2 * HALF,
				 .pd = MUST(ibv_alloc_parent_domain(context, &parent))));
}

CASE(atomics)
{
	struct end *end = connected();
	struct ibv_sge sge = sge_at(end, 0, sizeof(uint64_t));
	struct ibv_send_wr add = send_wr(end, IBV_WR_ATOMIC_FETCH_AND_ADD, &sge);
	struct ibv_send_wr swap = send_wr(end, IBV_WR_ATOMIC_CMP_AND_SWP, &sge);
	uint64_t *word = (uint64_t *)end->memory, first;

	exchange(word, &first, sizeof(first));
	add.wr.atomic.compare_add = 0x01020304fffefdfc;
	swap.wr.atomic.swap = 0x1122334455667788;
	if (initiator) {
		post(end, add);
		EQUAL(SUCCEEDS(end).opcode, IBV_WC_FETCH_ADD);
		EQUAL(*word, first);
		/* The first comparison fails, and the second holds. */
		for (int attempt = 0; attempt < 2; attempt++) {
			swap.wr.atomic.compare_add = *word;
			post(end, swap);
			EQUAL(SUCCEEDS(end).opcode, IBV_WC_COMP_SWAP);
			EQUAL(*word, first + add.wr.atomic.compare_add);
		}
	}
	meet();
	if (!initiator)
		EQUAL(*word, swap.wr.atomic.swap);
}

/* A fenced write sends back what the read before it fetched. */
CASE(fence)
{
	struct end *end = connected();
	struct ibv_sge sge = sge_at(end, 0, 2 * PAGE);
	struct ibv_send_wr fetch = send_wr(end, IBV_WR_RDMA_READ, &sge);
	struct ibv_send_wr store = send_wr(end, IBV_WR_RDMA_WRITE, &sge);

	fetch.next = &store;
	store.send_flags |= IBV_SEND_FENCE;
	store.wr.rdma.remote_addr += sge.length;
	if (initiator) {
		post(end, fetch);
		SUCCEEDS(end);
		SUCCEEDS(end);
	}
	meet();
	if (!initiator)
		SAME_BYTES(end->memory + sge.length, end->memory, sge.length);
}

/* Guests are small, so one chunk of memory is mapped over and over. */
CASE(largest_message)
{
	const size_t chunk = 4 << 20;
	struct end *end = create_end((struct options){});
	int fd = memfd_create("chunk", 0);
	struct ibv_port_attr port;

	OK(ibv_query_port(context, PORT, &port));
	OK(ftruncate(fd, 2 * chunk));
	uint8_t *memory = mmap(NULL, port.max_msg_sz, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	uint8_t *tail = memory + port.max_msg_sz - chunk;

	for (uint8_t *at = memory; at <= tail; at += chunk)
		MUST(mmap(at, chunk, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd,
			  at == tail ? chunk : 0) == at);
	fill(memory, chunk, own_seed());
	fill(tail, chunk, 10 + own_seed());
	end->mr = MUST(ibv_reg_mr(end->pd, memory, port.max_msg_sz, FULL_ACCESS));
	end->local.memory = (uintptr_t)memory;
	connect_end(end);

	struct ibv_sge sge = sge_at(end, 0, port.max_msg_sz);

	if (initiator) {
		post(end, send_wr(end, IBV_WR_SEND, &sge));
		SUCCEEDS(end);
		return;
	}
	post_receive(end, 0, sge);
	EQUAL(SUCCEEDS(end).byte_len, port.max_msg_sz);
	SAME_BYTES(memory, filled(chunk, peer_seed()), chunk);
	SAME_BYTES(tail, filled(chunk, 10 + peer_seed()), chunk);
}
