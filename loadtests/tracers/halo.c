/* A solver's pattern: work, swap edges with both neighbours, and now and then agree on a residual.
 * The argument is the number of steps. */
#include <mpi.h>
#include <stdlib.h>

enum { CELLS = 512, EDGE = 16 };
static double cells[CELLS], edges[2][EDGE];

int main(int count, char **arguments)
{
    int rank, size, steps = atoi(arguments[1]);
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank), MPI_Comm_size(MPI_COMM_WORLD, &size);
    int sides[] = {(rank + size - 1) % size, (rank + 1) % size};
    for (int step = 0; step < steps; step++) {
        MPI_Request requests[4];
        for (int side = 0; side < 2; side++) {
            MPI_Irecv(edges[side], EDGE, MPI_DOUBLE, sides[side], !side, MPI_COMM_WORLD, &requests[side]);
            MPI_Isend(&cells[side * (CELLS - EDGE)], EDGE, MPI_DOUBLE, sides[side], side, MPI_COMM_WORLD,
                      &requests[2 + side]);
        }
        MPI_Waitall(4, requests, (MPI_Status[4]){0});
        for (int i = 1; i < CELLS - 1; i++)
            cells[i] = (cells[i - 1] + cells[i + 1] + edges[i % 2][i % EDGE] + 1) / 3;
        if (step % 10 == 0)
            MPI_Allreduce(MPI_IN_PLACE, &cells[CELLS / 2], 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
