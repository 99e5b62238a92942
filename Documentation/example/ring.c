// SPDX-License-Identifier: GPL-2.0-only OR MIT
// Each rank sends a megabyte to the next, and checks the one that it gets from the last.

#include <mpi.h>
#include <stdio.h>

#define WORDS (1 << 18)

static int out[WORDS], in[WORDS];

static int word(int rank, int index)
{
	return rank * WORDS + index;
}

int main(int argc, char **argv)
{
	char host[MPI_MAX_PROCESSOR_NAME];
	int rank, size, length, wrong = 0;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	MPI_Get_processor_name(host, &length);

	int next = (rank + 1) % size, last = (rank + size - 1) % size;

	for (int i = 0; i < WORDS; i++)
		out[i] = word(rank, i);
	MPI_Sendrecv(out, WORDS, MPI_INT, next, 0, in, WORDS, MPI_INT, last, 0, MPI_COMM_WORLD,
		     MPI_STATUS_IGNORE);
	for (int i = 0; i < WORDS; i++)
		wrong += in[i] != word(last, i);
	printf("rank %d on %s heard from rank %d\n", rank, host, last);

	MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	if (rank == 0)
		printf("%d ranks, %d wrong words\n", size, wrong);
	MPI_Finalize();
	return wrong != 0;
}
