/* Communicators and requests, by handle.
 *
 * The members of a communicator agree on its id without a message, which could hang a job whose ranks
 * are not all traced. Each hashes what all of them know: the parent's id, how many children it has had,
 * and who the members are.
 */
#include "mpi_handles.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

struct table {
    struct entry **buckets;
    size_t size, count;
};

/* How many communicators with no parent have had these members and this tag. */
struct tally {
    struct entry entry;
    uint64_t count;
};

static struct table communicators, requests, tallies;
static struct communicator *world, invalid = {.holders = 1, .id = -1};
static bool has_threads = true;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void lock(void)
{
    if (has_threads)
        pthread_mutex_lock(&mutex);
}

static void unlock(void)
{
    if (has_threads)
        pthread_mutex_unlock(&mutex);
}

void *allocated(size_t size)
{
    void *memory = malloc(size);
    if (!memory) {
        rgma_trace_warn("There is no memory left for tracing MPI calls.");
        abort();
    }
    return memory;
}

static uint64_t mixed(uint64_t hash, uint64_t value)
{
    hash = (hash + value + 1) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 32;
}

/* The link that leads to this handle's entry, or else the end of its chain. */
static struct entry **link_to(const struct table *table, uintptr_t handle)
{
    struct entry **link = &table->buckets[mixed(0, handle) & (table->size - 1)];
    while (*link && (*link)->handle != handle)
        link = &(*link)->next;
    return link;
}

static void *find(const struct table *table, uintptr_t handle)
{
    return table->count ? *link_to(table, handle) : NULL;
}

/* Replaces any entry of the same handle: MPI may reuse one before its last user has forgotten it. */
static void put(struct table *table, struct entry *entry)
{
    if (table->count == table->size) {
        struct table larger = {.size = table->size ? 2 * table->size : 64};
        larger.buckets = memset(allocated(larger.size * sizeof(void *)), 0, larger.size * sizeof(void *));
        for (size_t i = 0; i < table->size; i++)
            for (struct entry *moved = table->buckets[i], *next; moved; moved = next)
                next = moved->next, put(&larger, moved);
        free(table->buckets);
        *table = larger;
    }
    struct entry **link = link_to(table, entry->handle);
    table->count += !*link;
    entry->next = *link ? (*link)->next : NULL;
    *link = entry;
}

static void drop(struct table *table, struct entry *entry)
{
    struct entry **link = link_to(table, entry->handle);
    if (*link == entry)
        *link = entry->next, table->count--;
}

/* Communicators */

static struct communicator *with_members(MPI_Comm handle, __typeof__(PMPI_Comm_group) *get_group)
{
    MPI_Group group, everyone;
    int size;
    get_group(handle, &group);
    PMPI_Comm_group(MPI_COMM_WORLD, &everyone);
    PMPI_Group_size(group, &size);
    struct communicator *made = allocated(sizeof *made + (size_t)size * sizeof(int));
    *made = (struct communicator){.size = size};
    int *ranks = allocated((size_t)size * sizeof(int));
    for (int rank = 0; rank < size; rank++)
        ranks[rank] = made->world_ranks[rank] = rank;
    if (handle != MPI_COMM_WORLD)
        PMPI_Group_translate_ranks(group, size, ranks, everyone, made->world_ranks);
    for (int rank = 0; rank < size; rank++)
        made->members = mixed(made->members, (uint64_t)made->world_ranks[rank]);
    free(ranks);
    PMPI_Group_free(&group);
    PMPI_Group_free(&everyone);
    return made;
}

static struct communicator *described(MPI_Comm handle)
{
    struct communicator *made = with_members(handle, PMPI_Comm_group);
    int is_inter;
    PMPI_Comm_test_inter(handle, &is_inter);
    if (is_inter) {
        struct communicator *local = made;
        made = with_members(handle, PMPI_Comm_remote_group);
        made->members += local->members; /* A sum is the same from either side. */
        made->is_inter = true;
        free(local);
    }
    PMPI_Comm_rank(handle, &made->rank);
    return made;
}

static struct communicator *added(struct communicator *made, MPI_Comm handle, uint64_t origin)
{
    made->entry.handle = (uintptr_t)handle;
    made->holders = 1;
    made->children = 0;
    made->id = handle == MPI_COMM_WORLD ? 0 : (int32_t)(1 + mixed(origin, made->members) % INT32_MAX);
    lock();
    put(&communicators, &made->entry);
    unlock();
    return made;
}

void start_handles(void)
{
    int level;
    PMPI_Query_thread(&level);
    has_threads = level == MPI_THREAD_MULTIPLE;
    world = added(described(MPI_COMM_WORLD), MPI_COMM_WORLD, 0);
    rgma_trace_process_start(world->rank);
}

struct communicator *communicator_of(MPI_Comm handle)
{
    if (!world || !handle || handle == MPI_COMM_NULL)
        return &invalid;
    if (handle == MPI_COMM_WORLD)
        return world;
    lock();
    struct communicator *found = find(&communicators, (uintptr_t)handle);
    unlock();
    return found ? found : added(described(handle), handle, 0);
}

static uint64_t next_child(struct communicator *parent)
{
    return mixed(mixed(1, (uint64_t)parent->id), parent->children++);
}

void add_child(struct communicator *parent, MPI_Comm child)
{
    if (parent == &invalid)
        return;
    uint64_t origin = next_child(parent);
    if (child != MPI_COMM_NULL)
        added(described(child), child, origin);
}

/* Asks MPI nothing of the child, which MPI_Comm_idup has yet to finish. */
void add_duplicate(struct communicator *parent, MPI_Comm child)
{
    if (parent == &invalid)
        return;
    size_t ranks = (size_t)parent->size * sizeof(int);
    struct communicator *made = allocated(sizeof *made + ranks);
    *made = (struct communicator){
        .members = parent->members, .is_inter = parent->is_inter, .rank = parent->rank, .size = parent->size};
    memcpy(made->world_ranks, parent->world_ranks, ranks);
    added(made, child, next_child(parent));
}

void add_unparented(MPI_Comm handle, int tag)
{
    if (!world || handle == MPI_COMM_NULL)
        return;
    struct communicator *made = described(handle);
    uintptr_t key = mixed(made->members, (uint64_t)tag);
    lock();
    struct tally *tally = find(&tallies, key);
    if (!tally) {
        tally = allocated(sizeof *tally);
        *tally = (struct tally){.entry.handle = key};
        put(&tallies, &tally->entry);
    }
    uint64_t origin = mixed(key, tally->count++);
    unlock();
    added(made, handle, origin);
}

static void let_go(struct communicator *communicator)
{
    if (communicator->id > 0 && !--communicator->holders)
        free(communicator);
}

void forget_communicator(MPI_Comm handle)
{
    lock();
    struct communicator *found = find(&communicators, (uintptr_t)handle);
    if (found) {
        drop(&communicators, &found->entry);
        let_go(found);
    }
    unlock();
}

/* Requests */

void add_request(MPI_Request handle, struct request request)
{
    struct request *kept = allocated(sizeof *kept);
    *kept = request;
    kept->entry.handle = (uintptr_t)handle;
    if (kept->communicator->id > 0)
        kept->communicator->holders++;
    lock();
    put(&requests, &kept->entry);
    unlock();
}

struct request *request_of(MPI_Request handle)
{
    lock();
    struct request *found = find(&requests, (uintptr_t)handle);
    unlock();
    return found;
}

void forget_request(struct request *request)
{
    lock();
    drop(&requests, &request->entry);
    unlock();
    let_go(request->communicator);
    free(request);
}
