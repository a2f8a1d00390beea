/* Tracing for C and C++. `rgma trace flags` prints what the compiler needs.
 *
 * Tracing starts at the first event, if RGMA_TRACE_SOCKET names a reader, and is off otherwise.
 * Any thread may make any call. None fails, changes errno, or starts a thread or process.
 */
#ifndef RGMA_TRACE_H
#define RGMA_TRACE_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef uint16_t rgma_trace_id;

/* Declarations. The same text gives the same id, which stays valid after a fork. */
rgma_trace_id rgma_trace_region(const char *name);
rgma_trace_id rgma_trace_counter(const char *name);
rgma_trace_id rgma_trace_event(const char *name, const char *format);

/* Optional: a process's start and end are recorded anyway. These add its rank and its status. */
void rgma_trace_process_start(int rank);
void rgma_trace_process_exit(int status);

/* Messages belong to the innermost open region. A negative peer, tag or root means none. */
void rgma_trace_send(int peer, int tag, int64_t bytes);
void rgma_trace_receive(int peer, int tag, int64_t bytes);
void rgma_trace_multicast(const int *peers, int count, int tag, int64_t bytes);
void rgma_trace_collective(int root, int64_t bytes);

/* Records the arguments of a declared event, which must fit its format as they would for printf. */
void rgma_trace_emit(int event, ...);

/* What the inline functions below are made of. */
extern const uint64_t *rgma_trace_switch;
void rgma_trace_write_enter(rgma_trace_id region);
void rgma_trace_write_exit(rgma_trace_id region);
void rgma_trace_write_count(rgma_trace_id counter, double value);

static inline int rgma_trace_is_on(void)
{
    return __atomic_load_n(__atomic_load_n(&rgma_trace_switch, __ATOMIC_ACQUIRE), __ATOMIC_RELAXED) != 0;
}

static inline void rgma_trace_enter(rgma_trace_id region)
{
    if (rgma_trace_is_on())
        rgma_trace_write_enter(region);
}

static inline void rgma_trace_exit(rgma_trace_id region)
{
    if (rgma_trace_is_on())
        rgma_trace_write_exit(region);
}

static inline void rgma_trace_count(rgma_trace_id counter, double value)
{
    if (rgma_trace_is_on())
        rgma_trace_write_count(counter, value);
}

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
