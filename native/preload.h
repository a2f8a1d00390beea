/* librgma_preload stands in front of MPI and PVM. It links to neither, so any program can load it. */
#ifndef RGMA_PRELOAD_H
#define RGMA_PRELOAD_H

#include <stdbool.h>

#include "binding.h"

#define EXPORTED __attribute__((visibility("default")))
#define CALLER __builtin_return_address(0)

/* The addresses of one loaded library. */
struct span {
    uintptr_t start, size;
};

static inline bool is_within(struct span span, const void *address)
{
    return (uintptr_t)address - span.start < span.size;
}

struct span library_around(const void *address);

/* The definition that `caller` would have reached without us, or NULL. */
void *find_real(const char *symbol, const void *caller);

_Noreturn void die_without(const char *symbol);

#endif
