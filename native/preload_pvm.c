/* Records what PVM 3 calls do. A task's rank is its task id, and a communicator is a message context.
 *
 * PVM has one implementation, whose arguments are plain ints and pointers, so this needs no header.
 * Its libraries and its group server send messages of their own, which are not recorded.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <string.h>
#include <sys/time.h>

#include "preload.h"

typedef void reduction(int *, void *, void *, int *, int *);

#pragma GCC visibility push(default)
int pvm_send(int tid, int tag);
int pvm_psend(int tid, int tag, void *data, int count, int type);
int pvm_mcast(int *tids, int count, int tag);
int pvm_recv(int tid, int tag);
int pvm_nrecv(int tid, int tag);
int pvm_trecv(int tid, int tag, struct timeval *timeout);
int pvm_precv(int tid, int tag, void *data, int count, int type, int *from, int *sent_tag, int *bytes);
int pvm_spawn(char *file, char **arguments, int flags, char *where, int count, int *tids);
int pvm_bcast(char *group, int tag);
int pvm_barrier(char *group, int count);
int pvm_reduce(reduction *reduce, void *data, int count, int type, int tag, char *group, int root);
int pvm_gather(void *result, void *data, int count, int type, int tag, char *group, int root);
int pvm_scatter(void *result, void *data, int count, int type, int tag, char *group, int root);
#pragma GCC visibility pop

int pvm_mytid(void);
int pvm_getcontext(void);
int pvm_getsbuf(void);
int pvm_bufinfo(int buffer, int *bytes, int *tag, int *tid);

/* PVM is not thread-safe, so a program makes one call at a time. */
static const void *caller;
static rgma_trace_id open_call;
static int broadcast_tag = -1; /* Within pvm_bcast. */

static void *required(void **found, const char *symbol)
{
    if (!*found && !(*found = find_real(symbol, caller)))
        die_without(symbol);
    return *found;
}

#define REAL(name) ({ static void *found; (__typeof__(name) *)required(&found, #name); })

static bool is_pvm_itself(void)
{
    static struct span core, groups;
    static bool is_group_server;
    if (!core.size) {
        is_group_server = !strcmp(program_invocation_short_name, "pvmgs");
        core = library_around(find_real("pvm_mytid", caller));
        groups = library_around(find_real("pvm_joingroup", caller));
    }
    return is_group_server || open_call || is_within(core, caller) || is_within(groups, caller);
}

static struct envelope posted(int tid, int tag)
{
    return (struct envelope){tid, tag, REAL(pvm_getcontext)(), -1, rgma_trace_next_sequence()};
}

static struct envelope enter(rgma_trace_id region, int tid, int tag)
{
    static int rank;
    open_call = region;
    int own_tid = REAL(pvm_mytid)();
    if (own_tid != rank)
        rgma_trace_process_start(rank = own_tid);
    struct envelope envelope = posted(tid, tag);
    rgma_trace_enter_call(region, &envelope);
    return envelope;
}

static int leave(int result)
{
    rgma_trace_exit(open_call);
    open_call = 0;
    return result;
}

/* Passes on one of PVM's own calls, or else enters the program's and declares its `envelope`. */
#define ENTER_CALL(name, tid, tag, ...)           \
    static rgma_trace_id region;                  \
    caller = CALLER;                              \
    __typeof__(name) *real = REAL(name);          \
    if (is_pvm_itself())                          \
        return real(__VA_ARGS__);                 \
    if (!region)                                  \
        region = rgma_trace_region(#name);        \
    struct envelope envelope = enter(region, tid, tag)

static int64_t size_of(int count, int type)
{
    /* PVM_STR, PVM_BYTE and so on, to PVM_ULONG. */
    static const int sizes[] = {-1, 1, 2, 4, 4, 8, 8, 16, sizeof(long), 2, 4, sizeof(long)};
    return type > 0 && type < (int)(sizeof sizes / sizeof *sizes) ? (int64_t)count * sizes[type] : -1;
}

static void record_send(enum kind kind, struct envelope envelope)
{
    int buffer = REAL(pvm_getsbuf)(), bytes, unused;
    if (buffer <= 0 || envelope.peer <= 0 || REAL(pvm_bufinfo)(buffer, &bytes, &unused, &unused))
        return;
    envelope.bytes = bytes;
    rgma_trace_message(kind, &envelope);
}

static int received(struct envelope envelope, int buffer)
{
    int bytes;
    if (buffer > 0 && !REAL(pvm_bufinfo)(buffer, &bytes, &envelope.tag, &envelope.peer)) {
        envelope.bytes = bytes;
        rgma_trace_message(RECEIVE, &envelope);
    }
    return leave(buffer);
}

static int collected(struct envelope envelope, int64_t bytes, int result)
{
    envelope.bytes = bytes;
    if (result >= 0)
        rgma_trace_message(COLLECTIVE, &envelope);
    return leave(result);
}

int pvm_send(int tid, int tag)
{
    ENTER_CALL(pvm_send, tid, tag, tid, tag);
    record_send(SEND, envelope);
    return leave(real(tid, tag));
}

int pvm_psend(int tid, int tag, void *data, int count, int type)
{
    ENTER_CALL(pvm_psend, tid, tag, tid, tag, data, count, type);
    envelope.bytes = size_of(count, type);
    rgma_trace_message(SEND, &envelope);
    return leave(real(tid, tag, data, count, type));
}

/* PVM sends one copy to each task however often it is listed, and none to the sender. */
static void record_multicast(const int *tids, int count, int tag)
{
    int own_tid = REAL(pvm_mytid)();
    for (int i = 0; i < count && rgma_trace_is_on(); i++) {
        int first = 0;
        while (tids[first] != tids[i])
            first++;
        if (first == i && tids[i] != own_tid)
            record_send(MULTICAST, posted(tids[i], tag));
    }
}

int pvm_mcast(int *tids, int count, int tag)
{
    if (broadcast_tag >= 0 && tag == broadcast_tag)
        record_multicast(tids, count, tag); /* Only here are the group's members known. */
    ENTER_CALL(pvm_mcast, -1, tag, tids, count, tag);
    record_multicast(tids, count, envelope.tag);
    return leave(real(tids, count, tag));
}

int pvm_bcast(char *group, int tag)
{
    ENTER_CALL(pvm_bcast, -1, tag, group, tag);
    broadcast_tag = envelope.tag;
    int result = real(group, tag);
    broadcast_tag = -1;
    return leave(result);
}

int pvm_recv(int tid, int tag)
{
    ENTER_CALL(pvm_recv, tid, tag, tid, tag);
    return received(envelope, real(tid, tag));
}

int pvm_nrecv(int tid, int tag)
{
    ENTER_CALL(pvm_nrecv, tid, tag, tid, tag);
    return received(envelope, real(tid, tag));
}

int pvm_trecv(int tid, int tag, struct timeval *timeout)
{
    ENTER_CALL(pvm_trecv, tid, tag, tid, tag, timeout);
    return received(envelope, real(tid, tag, timeout));
}

int pvm_precv(int tid, int tag, void *data, int count, int type, int *from, int *sent_tag, int *bytes)
{
    ENTER_CALL(pvm_precv, tid, tag, tid, tag, data, count, type, from, sent_tag, bytes);
    from = from ? from : &(int){0};
    sent_tag = sent_tag ? sent_tag : &(int){0};
    bytes = bytes ? bytes : &(int){0};
    int result = real(tid, tag, data, count, type, from, sent_tag, bytes);
    if (result >= 0) {
        envelope.peer = *from, envelope.tag = *sent_tag, envelope.bytes = *bytes;
        rgma_trace_message(RECEIVE, &envelope);
    }
    return leave(result);
}

int pvm_spawn(char *file, char **arguments, int flags, char *where, int count, int *tids)
{
    ENTER_CALL(pvm_spawn, -1, -1, file, arguments, flags, where, count, tids);
    (void)envelope;
    return leave(real(file, arguments, flags, where, count, tids));
}

int pvm_barrier(char *group, int count)
{
    ENTER_CALL(pvm_barrier, -1, -1, group, count);
    return collected(envelope, 0, real(group, count));
}

int pvm_reduce(reduction *reduce, void *data, int count, int type, int tag, char *group, int root)
{
    ENTER_CALL(pvm_reduce, -1, tag, reduce, data, count, type, tag, group, root);
    return collected(envelope, size_of(count, type), real(reduce, data, count, type, tag, group, root));
}

int pvm_gather(void *result, void *data, int count, int type, int tag, char *group, int root)
{
    ENTER_CALL(pvm_gather, -1, tag, result, data, count, type, tag, group, root);
    return collected(envelope, size_of(count, type), real(result, data, count, type, tag, group, root));
}

int pvm_scatter(void *result, void *data, int count, int type, int tag, char *group, int root)
{
    ENTER_CALL(pvm_scatter, -1, tag, result, data, count, type, tag, group, root);
    return collected(envelope, -1, real(result, data, count, type, tag, group, root));
}
