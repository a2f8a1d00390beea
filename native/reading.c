/* The three things that the reader cannot do in Python. */
#define _GNU_SOURCE
#include "internal.h"

/* Of a few tries, keeps the one that was least interrupted. */
void rgma_trace_read_clocks(struct clocks *clocks)
{
    uint64_t shortest = UINT64_MAX;
    for (int try = 0; try < 4; try++) {
        uint64_t before = cycles();
        uint64_t wall = nanoseconds(CLOCK_REALTIME), steady = nanoseconds(CLOCK_BOOTTIME);
        uint64_t span = cycles() - before;
        if (span <= shortest) {
            shortest = span;
            *clocks = (struct clocks){(int64_t)(before + span / 2), (int64_t)wall, (int64_t)steady};
        }
    }
}

int64_t rgma_trace_acquire(const _Atomic int64_t *word)
{
    return atomic_load_explicit(word, memory_order_acquire);
}

void rgma_trace_release(_Atomic int64_t *word, int64_t value)
{
    atomic_store_explicit(word, value, memory_order_release);
}
