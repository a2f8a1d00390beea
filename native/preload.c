/* Finding the functions that the preloaded ones hide. */
#define _GNU_SOURCE
#include "preload.h"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

static int widen_to_library(struct dl_phdr_info *library, size_t size, void *sought)
{
    (void)size;
    struct span *span = sought;
    for (int i = 0; i < library->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &library->dlpi_phdr[i];
        struct span loaded = {library->dlpi_addr + segment->p_vaddr, segment->p_memsz};
        if (segment->p_type == PT_LOAD && is_within(loaded, (void *)span->start)) {
            *span = loaded;
            return 1;
        }
    }
    return 0;
}

struct span library_around(const void *address)
{
    struct span span = {(uintptr_t)address, 0};
    dl_iterate_phdr(widen_to_library, &span);
    return span;
}

void *find_real(const char *symbol, const void *caller)
{
    void *found = dlsym(RTLD_NEXT, symbol);
    Dl_info place;
    if (found || !dladdr(caller, &place))
        return found;
    /* A plug-in, such as a Python extension, keeps its libraries out of the global scope. */
    void *plug_in = dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    found = plug_in ? dlsym(plug_in, symbol) : NULL;
    return is_within(library_around((void *)find_real), found) ? NULL : found;
}

/* AddressSanitizer would refuse to run a program that has a library preloaded before its own. */
EXPORTED const char *__asan_default_options(void)
{
    return "verify_asan_link_order=0";
}

_Noreturn void die_without(const char *symbol)
{
    rgma_trace_warn("The program calls %s, but none of its libraries defines it.", symbol);
    _exit(127);
}
