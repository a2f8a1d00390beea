/* Four ranks exchange known messages in every way that MPI has. A message's tag names its scene. */
#include <mpi.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { RANKS = 4, MANY = 100 };
static int rank, next, previous, out[MANY], in[MANY * MANY];
#define WORLD MPI_COMM_WORLD

/* Each sends `tag` ints to the next rank of this communicator. */
static void pass_on(MPI_Comm comm, int tag)
{
    int own, size, got[MANY];
    MPI_Comm_rank(comm, &own), MPI_Comm_size(comm, &size);
    MPI_Sendrecv(out, tag, MPI_INT, (own + 1) % size, tag, got, MANY, MPI_INT, MPI_ANY_SOURCE, tag, comm,
                 MPI_STATUS_IGNORE);
}

static void blocking(void)
{
    static char room[4096];
    MPI_Status status;
    MPI_Message message;
    MPI_Buffer_attach(room, sizeof room);
    for (int turn = 0; turn < 2; turn++)
        if (rank % 2 == turn) {
            MPI_Send(out, 1, MPI_INT, next, 1, WORLD);
            MPI_Ssend(out, 2, MPI_INT, next, 2, WORLD);
            MPI_Bsend(out, 3, MPI_INT, next, 3, WORLD);
        } else {
            MPI_Recv(in, MANY, MPI_INT, previous, 1, WORLD, MPI_STATUS_IGNORE);
            MPI_Probe(previous, 2, WORLD, &status);
            MPI_Recv(in, MANY, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
            if (status.MPI_SOURCE != previous || status.MPI_TAG != 2)
                abort();
            MPI_Mprobe(previous, 3, WORLD, &message, MPI_STATUS_IGNORE);
            MPI_Mrecv(in, MANY, MPI_INT, &message, MPI_STATUS_IGNORE);
        }
    MPI_Sendrecv_replace(in, 4, MPI_INT, next, 4, previous, 4, WORLD, MPI_STATUS_IGNORE);
    MPI_Send(out, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD);
    MPI_Recv(in, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, MPI_STATUS_IGNORE);
}

/* Tags 10 to 17: messages of different sizes on one channel, completed by each call in turn. */
static void completing(int tag)
{
    MPI_Request receives[MANY], sends[MANY];
    int done, flag, index, indices[MANY];
    for (int i = 0; i < MANY; i++)
        MPI_Irecv(in + i * MANY, MANY, MPI_INT, i % 2 ? previous : MPI_ANY_SOURCE, tag, WORLD, &receives[i]);
    for (int i = 0; i < MANY; i++)
        MPI_Isend(out, i, MPI_INT, next, tag, WORLD, &sends[i]);
    for (int left = MANY; left; left -= done) {
        done = 1;
        switch (tag) {
        case 10: MPI_Wait(&receives[left - 1], MPI_STATUS_IGNORE); break;
        case 11: MPI_Test(&receives[left - 1], &done, MPI_STATUS_IGNORE); break;
        case 12: MPI_Waitany(MANY, receives, &index, MPI_STATUS_IGNORE); break;
        case 13: MPI_Testany(MANY, receives, &index, &done, MPI_STATUS_IGNORE); break;
        case 14: MPI_Waitall(done = MANY, receives, MPI_STATUSES_IGNORE); break;
        case 15: MPI_Testall(MANY, receives, &flag, MPI_STATUSES_IGNORE), done = flag * MANY; break;
        case 16: MPI_Waitsome(MANY, receives, &done, indices, MPI_STATUSES_IGNORE); break;
        case 17: MPI_Testsome(MANY, receives, &done, indices, MPI_STATUSES_IGNORE); break;
        }
        if (!done)
            usleep(100);
    }
    MPI_Waitall(MANY, sends, MPI_STATUSES_IGNORE);
}

static void persistent_and_cancelled(void)
{
    MPI_Request pair[2];
    MPI_Recv_init(in, MANY, MPI_INT, previous, 20, WORLD, &pair[0]);
    MPI_Send_init(out, 20, MPI_INT, next, 20, WORLD, &pair[1]);
    for (int i = 0; i < 3; i++) {
        MPI_Startall(2, pair);
        MPI_Waitall(2, pair, MPI_STATUSES_IGNORE);
        MPI_Wait(&pair[0], MPI_STATUS_IGNORE); /* Inactive by now. */
    }
    MPI_Request_free(&pair[0]), MPI_Request_free(&pair[1]);
    MPI_Irecv(in, 1, MPI_INT, previous, 21, WORLD, &pair[0]);
    MPI_Cancel(&pair[0]);
    MPI_Wait(&pair[0], MPI_STATUS_IGNORE);
}

static void communicators(void)
{
    MPI_Comm half, copy, late, backward, inter, merged, grouped;
    MPI_Request request;
    MPI_Group everyone;
    MPI_Comm_split(WORLD, rank % 2, 0, &half), pass_on(half, 30);
    MPI_Comm_split(WORLD, rank ? 0 : MPI_UNDEFINED, -rank, &backward);
    if (rank)
        pass_on(backward, 31);
    MPI_Comm_dup(WORLD, &copy), pass_on(copy, 32);
    MPI_Comm_idup(WORLD, &late, &request), MPI_Wait(&request, MPI_STATUS_IGNORE), pass_on(late, 33);
    MPI_Intercomm_create(half, 0, WORLD, 1 - rank % 2, 99, &inter), pass_on(inter, 34);
    MPI_Intercomm_merge(inter, rank % 2, &merged), pass_on(merged, 35);
    MPI_Comm_group(WORLD, &everyone);
    MPI_Comm_create_group(WORLD, everyone, 0, &grouped), pass_on(grouped, 36);
    pass_on(MPI_COMM_SELF, 37);
    MPI_Irecv(in, MANY, MPI_INT, MPI_ANY_SOURCE, 38, half, &request);
    MPI_Send(out, 38, MPI_INT, 1 - rank / 2, 38, half);
    MPI_Comm_free(&half);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void collectives(void)
{
    int counts[RANKS] = {1, 2, 3, 4}, places[RANKS] = {0, 1, 3, 6};
    MPI_Request request;
    MPI_Bcast(in, 5, MPI_INT, 2, WORLD);
    MPI_Allreduce(MPI_IN_PLACE, in, 3, MPI_INT, MPI_MAX, WORLD);
    MPI_Gather(rank == 1 ? MPI_IN_PLACE : out, 2, rank == 1 ? MPI_DATATYPE_NULL : MPI_INT,
               in, 2, MPI_INT, 1, WORLD);
    MPI_Scatterv(out, rank ? NULL : counts, places, MPI_INT, in, rank + 1, MPI_INT, 0, WORLD);
    MPI_Alltoall(out, 2, MPI_INT, in, 2, MPI_INT, WORLD);
    MPI_Iallgatherv(out, rank + 1, MPI_INT, in, counts, places, MPI_INT, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* MPI writes files by sending messages of its own. */
static void file(const char *path)
{
    MPI_File written;
    MPI_File_open(WORLD, path, MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &written);
    MPI_File_write_at_all(written, rank * 4, out, 1, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_close(&written);
}

static void *thread(void *tag)
{
    for (int i = 0; i < 20; i++) {
        MPI_Request request;
        int got[MANY];
        MPI_Irecv(got, MANY, MPI_INT, previous, *(int *)tag, WORLD, &request);
        MPI_Send(out, *(int *)tag, MPI_INT, next, *(int *)tag, WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    return NULL;
}

int main(int count, char **arguments)
{
    int size, level, is_threaded = !strcmp(arguments[1], "threads");
    MPI_Init_thread(&count, &arguments, is_threaded ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &level);
    MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &size);
    next = (rank + 1) % size, previous = (rank + size - 1) % size;
    if (is_threaded) {
        pthread_t other;
        pthread_create(&other, NULL, thread, &(int){1});
        thread(&(int){2});
        pthread_join(other, NULL);
    } else if (!strcmp(arguments[1], "deadlock")) {
        MPI_Recv(in, 1, MPI_INT, previous, 7, WORLD, MPI_STATUS_IGNORE);
    } else if (!strcmp(arguments[1], "late")) {
        for (int tag = 1; tag <= 3; tag++) {
            if (rank == 1 && tag == 2)
                usleep(1000000);
            pass_on(WORLD, tag);
        }
    } else {
        blocking();
        MPI_Barrier(WORLD);
        for (int tag = 10; tag < 18; tag++)
            completing(tag);
        persistent_and_cancelled(), communicators(), collectives(), file(arguments[1]);
    }
    return MPI_Finalize();
}
