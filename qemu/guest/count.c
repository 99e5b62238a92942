// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * A plug-in for QEMU's TCG that counts how often each block of an x86-64 kernel runs.
 *
 * Its argument is socket=PATH. Whoever connects there gets a struct record for each block that has
 * run since the last connection. One address can have several, since QEMU may translate it again.
 */

#include <err.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

/* What this needs of version 7 of the interface, whose header Debian does not ship. */
struct tb;
struct insn;
struct counter {
	void *scoreboard;
	size_t offset;
};
enum { INLINE_ADD };

void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*)(struct tb *, void *), void *);
void qemu_plugin_register_vcpu_tb_exec_inline_per_vcpu(struct tb *, int op, struct counter, uint64_t);
uint64_t qemu_plugin_tb_vaddr(const struct tb *);
size_t qemu_plugin_tb_n_insns(const struct tb *);
struct insn *qemu_plugin_tb_get_insn(const struct tb *, size_t);
size_t qemu_plugin_insn_data(const struct insn *, void *, size_t);
void *qemu_plugin_scoreboard_new(size_t);
uint64_t qemu_plugin_u64_sum(struct counter);

int qemu_plugin_version = 7;

struct record {
	uint64_t address, runs;
	uint32_t instructions, atomics;
};

/* The list only grows, so a reader needs no lock. */
static struct block {
	struct record record;
	struct counter runs;
	uint64_t reported;
	struct block *next;
} *_Atomic blocks;

static int listener;

/* It has a LOCK prefix, or is an exchange with memory, which locks without one. */
static bool is_atomic(const struct insn *insn)
{
	static const uint8_t prefixes[] = { 0x26, 0x2e, 0x36, 0x3e, 0x64, 0x65, 0x66, 0x67, 0xf2, 0xf3 };
	uint8_t bytes[17] = { 0 }, *at = bytes;

	qemu_plugin_insn_data(insn, bytes, 15);
	while (memchr(prefixes, *at, sizeof(prefixes)) || *at >> 4 == 4)
		at++;
	return *at == 0xf0 || ((*at | 1) == 0x87 && at[1] >> 6 != 3);
}

static void translated(struct tb *tb, void *unused)
{
	struct block *block;

	if ((int64_t)qemu_plugin_tb_vaddr(tb) >= 0)
		return;
	block = calloc(1, sizeof(*block));
	if (!block)
		err(1, "cannot count a block");
	block->record.address = qemu_plugin_tb_vaddr(tb);
	block->record.instructions = qemu_plugin_tb_n_insns(tb);
	for (size_t index = 0; index < block->record.instructions; index++)
		block->record.atomics += is_atomic(qemu_plugin_tb_get_insn(tb, index));
	block->runs.scoreboard = qemu_plugin_scoreboard_new(sizeof(uint64_t));
	qemu_plugin_register_vcpu_tb_exec_inline_per_vcpu(tb, INLINE_ADD, block->runs, 1);
	block->next = blocks;
	while (!atomic_compare_exchange_weak(&blocks, &block->next, block))
		;
}

/* QEMU ignores SIGPIPE, so a client may leave early. */
static void *serve(void *unused)
{
	for (;;) {
		FILE *client = fdopen(accept4(listener, NULL, NULL, SOCK_CLOEXEC), "w");

		if (!client)
			err(1, "cannot accept a reader of the counts");
		for (struct block *block = blocks; block && !ferror(client); block = block->next) {
			struct record record = block->record;

			record.runs = qemu_plugin_u64_sum(block->runs) - block->reported;
			block->reported += record.runs;
			if (record.runs)
				fwrite(&record, sizeof(record), 1, client);
		}
		fclose(client);
	}
	return NULL;
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	sigset_t all, before;
	pthread_t thread;

	if (argc != 1 || sscanf(argv[0], "socket=%107s", address.sun_path) != 1)
		errx(1, "the plug-in takes socket=PATH");
	/* It is left from the node's last boot. */
	remove(address.sun_path);
	listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (bind(listener, (struct sockaddr *)&address, sizeof(address)) || listen(listener, 4))
		err(1, "cannot listen on %s", address.sun_path);

	/* The signals are for QEMU's own threads. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	if (pthread_create(&thread, NULL, serve, NULL))
		errx(1, "cannot start the plug-in's thread");
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	qemu_plugin_register_vcpu_tb_trans_cb(id, translated, NULL);
	return 0;
}
