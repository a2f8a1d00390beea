/* The MPI calls that are traced, each with its number of arguments. */
#ifndef RGMA_MPI_CALLS_H
#define RGMA_MPI_CALLS_H

#include "binding.h"

/* These have a wrapper in mpi_wrappers.c. */
#define WRAPPED_CALLS(X)                                                                                   \
    X(Init, 2) X(Init_thread, 4)                                                                           \
    X(Send, 6) X(Bsend, 6) X(Rsend, 6) X(Ssend, 6) X(Isend, 7) X(Ibsend, 7) X(Irsend, 7) X(Issend, 7)      \
    X(Recv, 7) X(Irecv, 7) X(Sendrecv, 12) X(Sendrecv_replace, 9) X(Probe, 4) X(Mprobe, 5) X(Improbe, 6)   \
    X(Send_init, 7) X(Bsend_init, 7) X(Rsend_init, 7) X(Ssend_init, 7) X(Recv_init, 7)                     \
    X(Start, 1) X(Startall, 2) X(Request_free, 1)                                                          \
    X(Wait, 2) X(Waitall, 3) X(Waitany, 4) X(Waitsome, 5)                                                  \
    X(Test, 3) X(Testall, 4) X(Testany, 5) X(Testsome, 5)                                                  \
    X(Barrier, 1) X(Ibarrier, 2) X(Bcast, 5) X(Ibcast, 6) X(Reduce, 7) X(Ireduce, 8)                       \
    X(Allreduce, 6) X(Iallreduce, 7) X(Scan, 6) X(Iscan, 7) X(Exscan, 6) X(Iexscan, 7)                     \
    X(Reduce_scatter, 6) X(Ireduce_scatter, 7) X(Reduce_scatter_block, 6) X(Ireduce_scatter_block, 7)      \
    X(Gather, 8) X(Igather, 9) X(Gatherv, 9) X(Igatherv, 10)                                               \
    X(Scatter, 8) X(Iscatter, 9) X(Scatterv, 9) X(Iscatterv, 10)                                           \
    X(Allgather, 7) X(Iallgather, 8) X(Allgatherv, 8) X(Iallgatherv, 9)                                    \
    X(Alltoall, 7) X(Ialltoall, 8) X(Alltoallv, 9) X(Ialltoallv, 10) X(Alltoallw, 9) X(Ialltoallw, 10)     \
    X(Comm_dup, 2) X(Comm_idup, 3) X(Comm_dup_with_info, 3) X(Comm_split, 4) X(Comm_split_type, 5)         \
    X(Comm_create, 3) X(Comm_create_group, 4) X(Intercomm_create, 6) X(Intercomm_merge, 3)                 \
    X(Cart_create, 6) X(Cart_sub, 3) X(Graph_create, 6)                                                    \
    X(Dist_graph_create, 9) X(Dist_graph_create_adjacent, 10) X(Comm_free, 1) X(Comm_disconnect, 1)

/* These are regions and no more. */
#define TIMED_CALLS(X)                                                                                     \
    X(Finalize, 0) X(Abort, 2) X(Iprobe, 5) X(Mrecv, 5) X(Imrecv, 5) X(Cancel, 1)                          \
    X(Neighbor_allgather, 7) X(Neighbor_allgatherv, 8) X(Neighbor_alltoall, 7) X(Neighbor_alltoallv, 9)    \
    X(Neighbor_alltoallw, 9) X(Comm_spawn, 8) X(Comm_accept, 5) X(Comm_connect, 5)                         \
    X(Win_create, 6) X(Win_allocate, 6) X(Win_free, 1) X(Win_fence, 2) X(Win_lock, 4) X(Win_unlock, 2)     \
    X(Win_start, 3) X(Win_complete, 1) X(Win_wait, 1) X(Win_flush, 2) X(Put, 8) X(Get, 8) X(Accumulate, 9) \
    X(File_open, 5) X(File_close, 1) X(File_sync, 1) X(File_read, 5) X(File_write, 5)                      \
    X(File_read_all, 5) X(File_write_all, 5) X(File_read_at, 6) X(File_write_at, 6)                        \
    X(File_read_at_all, 6) X(File_write_at_all, 6)

#define X(name, arity) CALL_##name,
enum call { WRAPPED_CALLS(X) TIMED_CALLS(X) CALL_COUNT };
#undef X

typedef void (*function)(void);

struct mpi_call {
    function real;    /* The library's PMPI function. */
    function wrapper; /* NULL if it is only timed. */
    rgma_trace_id region;
};

/* The one symbol of the compiled wrappers. It fills in `wrapper`, and keeps the table. */
__attribute__((visibility("default"))) void rgma_trace_wrap_mpi(struct mpi_call calls[CALL_COUNT]);

#endif
