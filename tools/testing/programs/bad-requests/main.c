// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Runs sessions of random verbs, and prints how many of each were accepted and refused. */

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "requests.h"

#define SESSION_REQUESTS 500
#define MAX_THREADS 16

static struct verb {
	const char *name;
	unsigned int weight;
	bool is_extension;
	bool (*run)(void);
	_Atomic unsigned long accepted, refused;
} verbs[64];
static size_t verb_count;
static unsigned int total_weight;

static _Atomic long requests_left;
static unsigned long sessions;

void add_verb(const char *name, unsigned int weight, bool is_extension, bool (*run)(void))
{
	if (verb_count == ARRAY_SIZE(verbs))
		fail("too many verbs");
	verbs[verb_count++] = (struct verb){ .name = name, .weight = weight,
					      .is_extension = is_extension, .run = run };
}

static void choose_verbs(bool has_extensions)
{
	size_t all = verb_count;

	verb_count = 0;
	for (struct verb *verb = verbs; verb < verbs + all; verb++)
		if (has_extensions || !verb->is_extension) {
			total_weight += verb->weight;
			verbs[verb_count++] = *verb;
		}
}

void fail(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	fputs("bad-requests: ", stderr);
	vfprintf(stderr, format, arguments);
	fputs("\n", stderr);
	va_end(arguments);
	_exit(1);
}

/*
 * Linux 7.3's ib_uverbs_open_qp() leaves the QP's multicast lock uninitialised. So a session either
 * opens QPs or uses multicast.
 */
static bool sits_out(const struct verb *verb)
{
	return strstr(verb->name, sessions % 2 ? "open_qp" : "_mcast");
}

static struct verb *some_verb(void)
{
	struct verb *verb;

	do {
		verb = verbs;
		for (unsigned int place = below(total_weight); place >= verb->weight; verb++)
			place -= verb->weight;
	} while (sits_out(verb));
	return verb;
}

static void *send_requests(void *seed)
{
	seed_thread((uintptr_t)seed);
	spoiling = true;
	while (requests_left-- > 0) {
		struct verb *verb = some_verb();

		if (verb->run())
			verb->accepted++;
		else
			verb->refused++;
	}
	return NULL;
}

static void run_session(long requests, long thread_count)
{
	pthread_t threads[MAX_THREADS];

	begin_session();
	requests_left = requests;
	for (long index = 0; index < thread_count; index++)
		if (pthread_create(&threads[index], NULL, send_requests, (void *)random_word()))
			fail("cannot start a thread");
	for (long index = 0; index < thread_count; index++)
		pthread_join(threads[index], NULL);
	end_session();
	sessions++;
}

static long pinned_kib(void)
{
	FILE *status = fopen("/proc/self/status", "r");
	char line[256];
	long pinned = -1;

	while (status && fgets(line, sizeof(line), status))
		sscanf(line, "VmPin: %ld", &pinned);
	return pinned;
}

static void report(void)
{
	printf("{\"pinned_kib\": %ld, \"verbs\": {", pinned_kib());
	for (size_t index = 0; index < verb_count; index++)
		printf("%s\n\"%s\": {\"accepted\": %lu, \"refused\": %lu}", index ? "," : "",
		       verbs[index].name, verbs[index].accepted, verbs[index].refused);
	puts("}}");
}

int main(int argc, char **argv)
{
	long requests = argc >= 4 ? atol(argv[2]) : 0, threads = argc >= 4 ? atol(argv[3]) : 0;

	if (requests < 1 || threads < 1 || threads > MAX_THREADS) {
		fprintf(stderr,
			"Usage: bad-requests SEED REQUESTS THREADS [cx6]\nAt most %d threads.\n",
			MAX_THREADS);
		return 2;
	}
	/* Root may pin all memory, and has verbs that change the node. */
	if (!geteuid())
		fail("run this as an ordinary user");

	choose_verbs(argc > 4 && !strcmp(argv[4], "cx6"));
	seed_thread(strtoull(argv[1], NULL, 0));
	map_memory();
	for (; requests > 0; requests -= SESSION_REQUESTS)
		run_session(requests < SESSION_REQUESTS ? requests : SESSION_REQUESTS, threads);
	report();
	return 0;
}
