/* Records what MPI calls do. Compiled at each site, by its own mpicc, for MPI 3 or later.
 *
 * Every call is a region, whose enter event says whom it waits for. A send is recorded when it is
 * posted. A receive is recorded within the call that completes it, but has the sequence number of its
 * posting, since that is the order in which MPI matches.
 */
#include <stdlib.h>

#include "mpi_calls.h"
#include "mpi_handles.h"

static struct mpi_call *calls;

#define REAL(name) ((__typeof__(PMPI_##name) *)calls[CALL_##name].real)
#define ENTER_CALL(name, envelope) rgma_trace_enter_call(calls[CALL_##name].region, envelope)
#define LEAVE_CALL(name, result) leave(CALL_##name, result)
#define UNPACK(...) __VA_ARGS__

static int leave(enum call call, int result)
{
    rgma_trace_exit(calls[call].region);
    return result;
}

static int64_t size_of(int64_t count, MPI_Datatype type)
{
    MPI_Count size;
    if (!count)
        return 0;
    return !type || type == MPI_DATATYPE_NULL || PMPI_Type_size_x(type, &size) ? -1 : count * size;
}

static struct envelope addressed(const struct communicator *communicator, int peer, int tag)
{
    return (struct envelope){world_rank(communicator, peer), tag, communicator->id, -1, -1};
}

static struct envelope posted(const struct communicator *communicator, int peer, int tag)
{
    struct envelope envelope = addressed(communicator, peer, tag);
    if (peer != MPI_PROC_NULL)
        envelope.sequence = rgma_trace_next_sequence();
    return envelope;
}

static void record_send(struct envelope envelope, int count, MPI_Datatype type)
{
    if (envelope.sequence >= 0 && rgma_trace_is_on()) {
        envelope.bytes = size_of(count, type);
        rgma_trace_message(SEND, &envelope);
    }
}

static void record_receive(const struct communicator *communicator, int64_t sequence,
                           const MPI_Status *status)
{
    if (status->MPI_SOURCE < 0 || !rgma_trace_is_on())
        return;
    MPI_Count bytes = -1;
    PMPI_Get_elements_x(status, MPI_BYTE, &bytes);
    struct envelope envelope = addressed(communicator, status->MPI_SOURCE, status->MPI_TAG);
    envelope.bytes = bytes, envelope.sequence = sequence;
    rgma_trace_message(RECEIVE, &envelope);
}

#define OR_OWN(status) ((status) == MPI_STATUS_IGNORE ? &(MPI_Status){0} : (status))

/* Starting */

static int started(int result)
{
    if (!result)
        start_handles();
    return result;
}

static int wrap_Init(int *argc, char ***argv)
{
    ENTER_CALL(Init, NULL);
    return LEAVE_CALL(Init, started(REAL(Init)(argc, argv)));
}

static int wrap_Init_thread(int *argc, char ***argv, int required, int *provided)
{
    ENTER_CALL(Init_thread, NULL);
    return LEAVE_CALL(Init_thread, started(REAL(Init_thread)(argc, argv, required, provided)));
}

/* Point to point */

#define SENDING const void *buffer, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm
#define RECEIVING void *buffer, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm
#define MESSAGE buffer, count, type, peer, tag, comm

#define SEND_CALL(name, parameters, arguments)                               \
    static int wrap_##name parameters                                        \
    {                                                                        \
        struct envelope envelope = posted(communicator_of(comm), peer, tag); \
        ENTER_CALL(name, &envelope);                                         \
        record_send(envelope, count, type);                                  \
        return LEAVE_CALL(name, REAL(name) arguments);                       \
    }

#define PERSISTENT_CALL(name, parameters, sends)                                          \
    static int wrap_##name(parameters, MPI_Request *request)                              \
    {                                                                                     \
        ENTER_CALL(name, NULL);                                                           \
        int result = REAL(name)(MESSAGE, request);                                        \
        if (!result && peer != MPI_PROC_NULL) {                                           \
            struct request kept = {.communicator = communicator_of(comm), .is_send = sends, \
                                   .is_persistent = true};                                \
            kept.envelope = addressed(kept.communicator, peer, tag);                      \
            kept.envelope.bytes = sends ? size_of(count, type) : -1;                      \
            add_request(*request, kept);                                                  \
        }                                                                                 \
        return LEAVE_CALL(name, result);                                                  \
    }

#define SEND_CALLS(blocking, immediate)                                       \
    SEND_CALL(blocking, (SENDING), (MESSAGE))                                 \
    SEND_CALL(immediate, (SENDING, MPI_Request *request), (MESSAGE, request)) \
    PERSISTENT_CALL(blocking##_init, SENDING, true)

SEND_CALLS(Send, Isend)
SEND_CALLS(Bsend, Ibsend)
SEND_CALLS(Rsend, Irsend)
SEND_CALLS(Ssend, Issend)
PERSISTENT_CALL(Recv_init, RECEIVING, false)

/* A blocking call that takes a message if `is_taken`, and does `first` once it is entered. */
#define RECEIVE_CALL(name, parameters, arguments, first, is_taken)    \
    static int wrap_##name(UNPACK parameters, MPI_Status *status)     \
    {                                                                 \
        struct communicator *communicator = communicator_of(comm);    \
        struct envelope envelope = posted(communicator, peer, tag);   \
        status = OR_OWN(status);                                      \
        ENTER_CALL(name, &envelope);                                  \
        first;                                                        \
        int result = REAL(name)(UNPACK arguments, status);            \
        if (!result && (is_taken))                                    \
            record_receive(communicator, envelope.sequence, status);  \
        return LEAVE_CALL(name, result);                              \
    }

RECEIVE_CALL(Recv, (RECEIVING), (MESSAGE), , true)
RECEIVE_CALL(Probe, (int peer, int tag, MPI_Comm comm), (peer, tag, comm), , false)
RECEIVE_CALL(Mprobe, (int peer, int tag, MPI_Comm comm, MPI_Message *message),
             (peer, tag, comm, message), , true)
RECEIVE_CALL(Improbe, (int peer, int tag, MPI_Comm comm, int *flag, MPI_Message *message),
             (peer, tag, comm, flag, message), , *flag)
RECEIVE_CALL(Sendrecv,
             (const void *sent, int sent_count, MPI_Datatype sent_type, int to, int sent_tag, RECEIVING),
             (sent, sent_count, sent_type, to, sent_tag, MESSAGE),
             record_send(posted(communicator, to, sent_tag), sent_count, sent_type), true)
RECEIVE_CALL(Sendrecv_replace,
             (void *buffer, int count, MPI_Datatype type, int to, int sent_tag, int peer, int tag,
              MPI_Comm comm),
             (buffer, count, type, to, sent_tag, peer, tag, comm),
             record_send(posted(communicator, to, sent_tag), count, type), true)

static int wrap_Irecv(RECEIVING, MPI_Request *request)
{
    struct request kept = {.communicator = communicator_of(comm), .is_active = true};
    kept.envelope = posted(kept.communicator, peer, tag);
    ENTER_CALL(Irecv, &kept.envelope);
    int result = REAL(Irecv)(MESSAGE, request);
    if (!result && peer != MPI_PROC_NULL)
        add_request(*request, kept);
    return LEAVE_CALL(Irecv, result);
}

static void start(int count, const MPI_Request *handles)
{
    for (int i = 0; handles && i < count; i++) {
        struct request *request = request_of(handles[i]);
        if (!request)
            continue;
        request->envelope.sequence = rgma_trace_next_sequence();
        request->is_active = true;
        if (request->is_send)
            rgma_trace_message(SEND, &request->envelope);
    }
}

static int wrap_Start(MPI_Request *handle)
{
    ENTER_CALL(Start, NULL);
    start(1, handle);
    return LEAVE_CALL(Start, REAL(Start)(handle));
}

static int wrap_Startall(int count, MPI_Request *handles)
{
    ENTER_CALL(Startall, NULL);
    start(count, handles);
    return LEAVE_CALL(Startall, REAL(Startall)(count, handles));
}

static int wrap_Request_free(MPI_Request *handle)
{
    ENTER_CALL(Request_free, NULL);
    struct request *request = handle ? request_of(*handle) : NULL;
    if (request)
        forget_request(request);
    return LEAVE_CALL(Request_free, REAL(Request_free)(handle));
}

/* Completing requests. Each is looked up beforehand, as MPI clears the handles of those that it ends. */

enum { FEW = 16 };

struct completion {
    enum call call;
    int count;
    const MPI_Request *handles;
    MPI_Status *statuses;
    struct request **requests, *few_requests[FEW];
    MPI_Status *many_statuses, few_statuses[FEW];
};

/* `statuses` is NULL if the caller ignores them. The call is said to wait for its first receive. */
static void begin(struct completion *c, enum call call, int count, MPI_Request *handles, MPI_Status *statuses)
{
    const struct envelope *awaited = NULL;
    c->call = call, c->count = handles ? count : 0, c->handles = handles;
    c->requests = count > FEW ? allocated((size_t)count * sizeof(void *)) : c->few_requests;
    c->many_statuses = count > FEW && !statuses ? allocated((size_t)count * sizeof(MPI_Status)) : NULL;
    c->statuses = statuses ? statuses : c->many_statuses ? c->many_statuses : c->few_statuses;
    for (int i = 0; i < c->count; i++) {
        struct request *request = c->requests[i] = request_of(handles[i]);
        if (!awaited && request && request->is_active && !request->is_send)
            awaited = &request->envelope;
    }
    rgma_trace_enter_call(calls[call].region, awaited);
}

/* Requests `indices`, or else the first `done`, have completed, with the first `done` statuses. */
static int end(struct completion *c, int result, int done, const int *indices)
{
    for (int i = 0; i < done; i++) {
        int index = indices ? indices[i] : i, is_cancelled;
        struct request *request = index >= 0 && index < c->count ? c->requests[index] : NULL;
        if (!request || !request->is_active || (result && c->statuses[i].MPI_ERROR))
            continue;
        request->is_active = false;
        if (!request->is_send && !PMPI_Test_cancelled(&c->statuses[i], &is_cancelled) && !is_cancelled)
            record_receive(request->communicator, request->envelope.sequence, &c->statuses[i]);
    }
    for (int i = 0; i < c->count; i++)
        if (c->requests[i] && c->handles[i] == MPI_REQUEST_NULL)
            forget_request(c->requests[i]);
    if (c->requests != c->few_requests)
        free(c->requests);
    free(c->many_statuses);
    return leave(c->call, result);
}

#define COMPLETING_CALL(name, parameters, arguments, count, ignored, done, indices)                    \
    static int wrap_##name(UNPACK parameters, MPI_Status *statuses)                                    \
    {                                                                                                  \
        struct completion completion;                                                                  \
        begin(&completion, CALL_##name, count, handles, statuses == ignored ? NULL : statuses);        \
        int result = REAL(name)(UNPACK arguments, completion.statuses);                                \
        return end(&completion, result, !result || result == MPI_ERR_IN_STATUS ? (done) : 0, indices); \
    }

#define HANDLES int count, MPI_Request *handles
COMPLETING_CALL(Wait, (MPI_Request *handles), (handles), 1, MPI_STATUS_IGNORE, 1, NULL)
COMPLETING_CALL(Test, (MPI_Request *handles, int *flag), (handles, flag), 1, MPI_STATUS_IGNORE, !!*flag, NULL)
COMPLETING_CALL(Waitany, (HANDLES, int *index), (count, handles, index), count, MPI_STATUS_IGNORE, 1, index)
COMPLETING_CALL(Testany, (HANDLES, int *index, int *flag), (count, handles, index, flag), count,
                MPI_STATUS_IGNORE, !!*flag, index)
COMPLETING_CALL(Waitall, (HANDLES), (count, handles), count, MPI_STATUSES_IGNORE, count, NULL)
COMPLETING_CALL(Testall, (HANDLES, int *flag), (count, handles, flag), count, MPI_STATUSES_IGNORE,
                *flag ? count : 0, NULL)
COMPLETING_CALL(Waitsome, (HANDLES, int *done, int *indices), (count, handles, done, indices), count,
                MPI_STATUSES_IGNORE, *done, indices)
COMPLETING_CALL(Testsome, (HANDLES, int *done, int *indices), (count, handles, done, indices), count,
                MPI_STATUSES_IGNORE, *done, indices)

/* Collectives. Their bytes are what this rank puts in, worked out once MPI has accepted the arguments. */

#define COLLECTIVE_CALL(name, parameters, arguments, root, share)            \
    static int wrap_##name parameters                                        \
    {                                                                        \
        const struct communicator *group = communicator_of(comm);            \
        struct envelope envelope = addressed(group, root, -1);               \
        envelope.sequence = rgma_trace_next_sequence();                      \
        ENTER_CALL(name, &envelope);                                         \
        int result = REAL(name) arguments;                                   \
        if (!result && rgma_trace_is_on()) {                                 \
            envelope.bytes = group->is_inter || !group->size ? -1 : (share); \
            rgma_trace_message(COLLECTIVE, &envelope);                       \
        }                                                                    \
        return LEAVE_CALL(name, result);                                     \
    }

#define COLLECTIVE_CALLS(blocking, immediate, parameters, arguments, root, share)                            \
    COLLECTIVE_CALL(blocking, (UNPACK parameters, MPI_Comm comm), (UNPACK arguments, comm), root, share)     \
    COLLECTIVE_CALL(immediate, (UNPACK parameters, MPI_Comm comm, MPI_Request *request),                     \
                    (UNPACK arguments, comm, request), root, share)

static int64_t total(const struct communicator *group, const int *counts, MPI_Datatype type)
{
    int64_t count = 0;
    for (int rank = 0; rank < group->size; rank++)
        count += counts[rank];
    return size_of(count, type);
}

static int64_t mixed_total(const struct communicator *group, const int *counts, const MPI_Datatype *types)
{
    int64_t bytes = 0;
    for (int rank = 0; rank < group->size; rank++)
        bytes += size_of(counts[rank], types[rank]);
    return bytes;
}

#define NO_ROOT -1
#define AT_ROOT(share) (group->rank == root ? (share) : 0)
#define IN_PLACE (in == MPI_IN_PLACE)

#define REDUCED const void *in, void *out, int count, MPI_Datatype type, MPI_Op op
#define REDUCTION in, out, count, type, op
#define EVEN_IN const void *in, int in_count, MPI_Datatype in_type
#define EVEN_OUT void *out, int out_count, MPI_Datatype out_type
#define VARIED_IN const void *in, const int *in_counts, const int *in_places
#define VARIED_OUT void *out, const int *out_counts, const int *out_places
#define EVEN(side) side, side##_count, side##_type
#define VARIED(side) side, side##_counts, side##_places, side##_type
#define EVEN_SHARE (IN_PLACE ? size_of(out_count, out_type) : size_of(in_count, in_type))
#define VARIED_SHARE (IN_PLACE ? size_of(out_counts[group->rank], out_type) : size_of(in_count, in_type))

COLLECTIVE_CALL(Barrier, (MPI_Comm comm), (comm), NO_ROOT, 0)
COLLECTIVE_CALL(Ibarrier, (MPI_Comm comm, MPI_Request *request), (comm, request), NO_ROOT, 0)
COLLECTIVE_CALLS(Bcast, Ibcast, (EVEN_OUT, int root), (EVEN(out), root), root,
                 AT_ROOT(size_of(out_count, out_type)))
COLLECTIVE_CALLS(Reduce, Ireduce, (REDUCED, int root), (REDUCTION, root), root, size_of(count, type))
COLLECTIVE_CALLS(Allreduce, Iallreduce, (REDUCED), (REDUCTION), NO_ROOT, size_of(count, type))
COLLECTIVE_CALLS(Scan, Iscan, (REDUCED), (REDUCTION), NO_ROOT, size_of(count, type))
COLLECTIVE_CALLS(Exscan, Iexscan, (REDUCED), (REDUCTION), NO_ROOT, size_of(count, type))
COLLECTIVE_CALLS(Reduce_scatter_block, Ireduce_scatter_block, (REDUCED), (REDUCTION), NO_ROOT,
                 size_of(count, type) * group->size)
COLLECTIVE_CALLS(Reduce_scatter, Ireduce_scatter,
                 (const void *in, void *out, const int *counts, MPI_Datatype type, MPI_Op op),
                 (in, out, counts, type, op), NO_ROOT, total(group, counts, type))
COLLECTIVE_CALLS(Gather, Igather, (EVEN_IN, EVEN_OUT, int root), (EVEN(in), EVEN(out), root), root,
                 EVEN_SHARE)
COLLECTIVE_CALLS(Gatherv, Igatherv, (EVEN_IN, VARIED_OUT, MPI_Datatype out_type, int root),
                 (EVEN(in), VARIED(out), root), root, VARIED_SHARE)
COLLECTIVE_CALLS(Scatter, Iscatter, (EVEN_IN, EVEN_OUT, int root), (EVEN(in), EVEN(out), root), root,
                 AT_ROOT(size_of(in_count, in_type) * group->size))
COLLECTIVE_CALLS(Scatterv, Iscatterv, (VARIED_IN, MPI_Datatype in_type, EVEN_OUT, int root),
                 (VARIED(in), EVEN(out), root), root, AT_ROOT(total(group, in_counts, in_type)))
COLLECTIVE_CALLS(Allgather, Iallgather, (EVEN_IN, EVEN_OUT), (EVEN(in), EVEN(out)), NO_ROOT, EVEN_SHARE)
COLLECTIVE_CALLS(Allgatherv, Iallgatherv, (EVEN_IN, VARIED_OUT, MPI_Datatype out_type),
                 (EVEN(in), VARIED(out)), NO_ROOT, VARIED_SHARE)
COLLECTIVE_CALLS(Alltoall, Ialltoall, (EVEN_IN, EVEN_OUT), (EVEN(in), EVEN(out)), NO_ROOT,
                 EVEN_SHARE * group->size)
COLLECTIVE_CALLS(Alltoallv, Ialltoallv, (VARIED_IN, MPI_Datatype in_type, VARIED_OUT, MPI_Datatype out_type),
                 (VARIED(in), VARIED(out)), NO_ROOT,
                 IN_PLACE ? total(group, out_counts, out_type) : total(group, in_counts, in_type))
COLLECTIVE_CALLS(Alltoallw, Ialltoallw,
                 (VARIED_IN, const MPI_Datatype *in_type, VARIED_OUT, const MPI_Datatype *out_type),
                 (VARIED(in), VARIED(out)), NO_ROOT,
                 IN_PLACE ? mixed_total(group, out_counts, out_type) : mixed_total(group, in_counts, in_type))

/* Communicators */

#define MAKING_CALL(name, parameters, arguments, remember)     \
    static int wrap_##name(MPI_Comm comm, UNPACK parameters)   \
    {                                                          \
        struct communicator *parent = communicator_of(comm);   \
        struct envelope envelope = addressed(parent, -1, -1);  \
        ENTER_CALL(name, &envelope);                           \
        int result = REAL(name)(comm, UNPACK arguments);       \
        if (!result)                                           \
            remember;                                          \
        return LEAVE_CALL(name, result);                       \
    }

#define CHILD_CALL(name, parameters, arguments) \
    MAKING_CALL(name, (UNPACK parameters, MPI_Comm *made), (UNPACK arguments, made), add_child(parent, *made))

MAKING_CALL(Comm_dup, (MPI_Comm *made), (made), add_duplicate(parent, *made))
MAKING_CALL(Comm_idup, (MPI_Comm *made, MPI_Request *request), (made, request), add_duplicate(parent, *made))
MAKING_CALL(Comm_dup_with_info, (MPI_Info info, MPI_Comm *made), (info, made), add_duplicate(parent, *made))
MAKING_CALL(Comm_create_group, (MPI_Group group, int tag, MPI_Comm *made), (group, tag, made),
            add_unparented(*made, tag))
MAKING_CALL(Intercomm_create, (int leader, MPI_Comm bridge, int other, int tag, MPI_Comm *made),
            (leader, bridge, other, tag, made), add_unparented(*made, 0))
CHILD_CALL(Comm_split, (int colour, int key), (colour, key))
CHILD_CALL(Comm_split_type, (int type, int key, MPI_Info info), (type, key, info))
CHILD_CALL(Comm_create, (MPI_Group group), (group))
CHILD_CALL(Intercomm_merge, (int high), (high))
CHILD_CALL(Cart_create, (int count, const int *sizes, const int *periods, int reorder),
           (count, sizes, periods, reorder))
CHILD_CALL(Cart_sub, (const int *kept), (kept))
CHILD_CALL(Graph_create, (int count, const int *index, const int *edges, int reorder),
           (count, index, edges, reorder))
CHILD_CALL(Dist_graph_create,
           (int count, const int *from, const int *degrees, const int *to, const int *weights, MPI_Info info,
            int reorder),
           (count, from, degrees, to, weights, info, reorder))
CHILD_CALL(Dist_graph_create_adjacent,
           (int ins, const int *from, const int *in_weights, int outs, const int *to, const int *out_weights,
            MPI_Info info, int reorder),
           (ins, from, in_weights, outs, to, out_weights, info, reorder))

#define FREEING_CALL(name)                         \
    static int wrap_##name(MPI_Comm *comm)         \
    {                                              \
        ENTER_CALL(name, NULL);                    \
        if (comm)                                  \
            forget_communicator(*comm);            \
        return LEAVE_CALL(name, REAL(name)(comm)); \
    }

FREEING_CALL(Comm_free)
FREEING_CALL(Comm_disconnect)

void rgma_trace_wrap_mpi(struct mpi_call table[CALL_COUNT])
{
    calls = table;
#define X(name, arity) calls[CALL_##name].wrapper = (function)wrap_##name;
    WRAPPED_CALLS(X)
#undef X
}
