// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* A two-rank MPI job that checks every word it receives, and prints how many bytes it sent. */

#include <fcntl.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define MAX_WORDS (1 << 21)

static uint32_t out[MAX_WORDS], in[MAX_WORDS];
static int rank, peer;
static long sent;

static uint32_t word(int sender, int count, int index)
{
	return (index * 2654435761u) ^ (count * 40503u) ^ (sender ? ~0u : 0x5a5a5a5a);
}

static void fill(int count)
{
	for (int i = 0; i < count; i++)
		out[i] = word(rank, count, i);
	sent += count * sizeof(*out);
}

/* With `sum`, each word must be the sum of both ranks' words; otherwise the peer's. */
static void check(const char *operation, int count, int sum)
{
	for (int i = 0; i < count; i++) {
		if (in[i] != word(peer, count, i) + (sum ? out[i] : 0)) {
			fprintf(stderr, "%s of %d words: word %d is wrong\n", operation, count, i);
			MPI_Abort(MPI_COMM_WORLD, 1);
		}
		in[i] = 0;
	}
}

/* Keeps the job busy until the file `stop` exists. STOP.running says that it has started. */
static void run_until(const char *stop)
{
	char running[256];
	int done = 0;

	snprintf(running, sizeof(running), "%s.running", stop);
	while (!done) {
		fill(1000);
		MPI_Allreduce(out, in, 1000, MPI_UINT32_T, MPI_SUM, MPI_COMM_WORLD);
		check("Allreduce", 1000, 1);
		close(creat(running, 0644));
		usleep(100000);
		done = !access(stop, F_OK);
		MPI_Bcast(&done, 1, MPI_INT, 0, MPI_COMM_WORLD);
	}
}

/* Each rank adds one to a counter of rank 0, which prints the total. */
static int one_sided(void)
{
	long total = 0, one = 1, before;
	MPI_Win window;

	MPI_Win_create(&total, sizeof(total), sizeof(total), MPI_INFO_NULL, MPI_COMM_WORLD, &window);
	MPI_Win_fence(0, window);
	MPI_Fetch_and_op(&one, &before, MPI_LONG, 0, 0, MPI_SUM, window);
	MPI_Win_fence(0, window);
	if (rank == 0)
		printf("%ld\n", total);
	MPI_Win_free(&window);
	return MPI_Finalize();
}

int main(int argc, char **argv)
{
	MPI_Win window;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	peer = !rank;
	if (argc > 1 && !strcmp(argv[1], "one-sided"))
		return one_sided();
	if (argc > 1)
		run_until(argv[1]);

	/* From inline data, through eager copies, to rendezvous by RDMA. */
	for (int count = 1; count <= MAX_WORDS; count = 3 * count + 1) {
		fill(count);
		MPI_Sendrecv(out, count, MPI_UINT32_T, peer, 0, in, count, MPI_UINT32_T, peer, 0,
			     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		check("Sendrecv", count, 0);
	}

	fill(100003);
	MPI_Allreduce(out, in, 100003, MPI_UINT32_T, MPI_SUM, MPI_COMM_WORLD);
	check("Allreduce", 100003, 1);

	MPI_Win_create(in, sizeof(in), sizeof(*in), MPI_INFO_NULL, MPI_COMM_WORLD, &window);
	fill(MAX_WORDS);
	MPI_Win_fence(0, window);
	MPI_Put(out, MAX_WORDS, MPI_UINT32_T, peer, 0, MAX_WORDS, MPI_UINT32_T, window);
	MPI_Win_fence(0, window);
	check("Put", MAX_WORDS, 0);
	MPI_Win_free(&window);

	printf("rank %d sent %ld bytes\n", rank, sent);
	MPI_Finalize();
	return 0;
}
