/* Writes an archive in the current folder, and prints how many events it took. */
#include <inttypes.h>
#include <otf2/otf2.h>
#include <stdio.h>
#include <time.h>

static OTF2_Archive *archive;
static OTF2_EvtWriter *writer;

static OTF2_TimeStamp now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * UINT64_C(1000000000) + time.tv_nsec;
}

static OTF2_FlushType always(void *data, OTF2_FileType type, OTF2_LocationRef place, void *caller, bool last)
{
    return OTF2_FLUSH;
}

static void begin(void)
{
    static OTF2_FlushCallbacks flushing = {.otf2_pre_flush = always};
    archive = OTF2_Archive_Open("archive", "bench", OTF2_FILEMODE_WRITE, OTF2_CHUNK_SIZE_EVENTS_DEFAULT,
                                OTF2_CHUNK_SIZE_DEFINITIONS_DEFAULT, OTF2_SUBSTRATE_POSIX,
                                 OTF2_COMPRESSION_NONE);
    OTF2_Archive_SetFlushCallbacks(archive, &flushing, NULL);
    OTF2_Archive_SetSerialCollectiveCallbacks(archive);
    OTF2_Archive_OpenEvtFiles(archive);
    writer = OTF2_Archive_GetEvtWriter(archive, 0);
}

static void enter(void) { OTF2_EvtWriter_Enter(writer, NULL, now(), 1); }
static void leave(void) { OTF2_EvtWriter_Leave(writer, NULL, now(), 1); }

static void end(void)
{
    uint64_t events;
    OTF2_EvtWriter_GetNumberOfEvents(writer, &events);
    printf("%" PRIu64 "\n", events);
    OTF2_Archive_Close(archive);
}

#include "loop.h"
