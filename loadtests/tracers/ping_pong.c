/* Prints the seconds that tracing adds to a round trip, which is four calls.
 *
 * Short runs of traced calls alternate with runs of the library's own, and the median difference counts,
 * so a rank that loses its core to the reader spoils only one run. The argument is the number of pairs.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { TRIPS = 100 };
static int rank;

static double round_trip(__typeof__(MPI_Send) *send, __typeof__(MPI_Recv) *receive)
{
    double ball = 0, start = MPI_Wtime();
    for (int turn = 0; turn < 2 * TRIPS; turn++)
        if (turn % 2 == rank)
            send(&ball, 1, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD);
        else
            receive(&ball, 1, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return (MPI_Wtime() - start) / TRIPS;
}

static int ascending(const void *a, const void *b)
{
    return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b);
}

int main(int count, char **arguments)
{
    int pairs = atoi(arguments[1]);
    double *added = calloc(pairs, sizeof *added);
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    Dl_info place;
    dladdr(dlsym(RTLD_DEFAULT, "PMPI_Get_version"), &place);
    void *mpi = dlopen(place.dli_fname, RTLD_LAZY);
    void *send = dlsym(mpi, "MPI_Send"), *receive = dlsym(mpi, "MPI_Recv");
    for (int i = 0; i < pairs; i++)
        added[i] = round_trip(MPI_Send, MPI_Recv) - round_trip(send, receive);
    qsort(added, pairs, sizeof *added, ascending);
    if (!rank)
        printf("%g\n", added[pairs / 2]);
    return MPI_Finalize();
}
