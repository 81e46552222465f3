// SPDX-License-Identifier: MIT
/* Preloaded into the examples: rank 2 is slow, and MPI claims to be CUDA-aware. */
#include <unistd.h>

#include <mpi.h>

int MPIX_Query_cuda_support(void);

int MPIX_Query_cuda_support(void)
{
	return 1;
}

int MPI_Recv(void *buf, int count, MPI_Datatype type, int source, int tag, MPI_Comm comm,
	     MPI_Status *status)
{
	int rank;

	PMPI_Comm_rank(comm, &rank);
	if (rank == 2)
		usleep(15000);
	return PMPI_Recv(buf, count, type, source, tag, comm, status);
}
