/* What the wrappers know of MPI's communicators and requests. */
#ifndef RGMA_MPI_HANDLES_H
#define RGMA_MPI_HANDLES_H

#include <mpi.h>
#include <stdbool.h>

#include "binding.h"

/* The first member of whatever is kept by handle. */
struct entry {
    uintptr_t handle;
    struct entry *next;
};

struct communicator {
    struct entry entry;
    _Atomic int holders; /* A pending receive may outlive MPI_Comm_free. */
    int32_t id;          /* The same at every member. MPI_COMM_WORLD's is 0. */
    uint64_t children;   /* How many calls have made communicators from it. */
    uint64_t members;    /* A hash of them. */
    bool is_inter;
    int rank, size; /* The size is that of the group that its ranks address. */
    int world_ranks[];
};

/* A receive that has been posted, or a persistent send or receive. */
struct request {
    struct entry entry;
    struct communicator *communicator;
    struct envelope envelope;
    bool is_send, is_persistent, is_active;
};

void start_handles(void);

/* Never NULL: an invalid handle gives a communicator with no id and no members. */
struct communicator *communicator_of(MPI_Comm handle);
void add_child(struct communicator *parent, MPI_Comm child);
void add_duplicate(struct communicator *parent, MPI_Comm child);
void add_unparented(MPI_Comm handle, int tag);
void forget_communicator(MPI_Comm handle);

/* Negative for a wildcard, MPI_PROC_NULL, or a process of another world. */
static inline int world_rank(const struct communicator *communicator, int rank)
{
    return rank >= 0 && rank < communicator->size ? communicator->world_ranks[rank] : -1;
}

void add_request(MPI_Request handle, struct request request);
struct request *request_of(MPI_Request handle);
void forget_request(struct request *request);

void *allocated(size_t size);

#endif
