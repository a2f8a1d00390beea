/* Sends each MPI call to the wrappers that were compiled for the MPI that the program really uses.
 *
 * MPI libraries differ in their types, so wrappers of the wrong one would crash the program. But every
 * argument is an integer or a pointer, which this file passes on as a word without knowing which.
 *
 * Fortran's bindings end in the C functions: some in MPI_Send, some in PMPI_Send. So both are caught,
 * and the second is traced only when those bindings are its caller, not when MPI calls itself. Each
 * call is then traced once, from mpif.h, `use mpi` and `use mpi_f08` alike.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "mpi_calls.h"
#include "preload.h"

#define X(name, arity) "PMPI_" #name,
static const char *const symbols[] = {WRAPPED_CALLS(X) TIMED_CALLS(X)};
#undef X

static struct mpi_call calls[CALL_COUNT];
static function untraced[CALL_COUNT]; /* The MPI function that ours hides. */
static struct span fortran;
static bool is_traced;
static atomic_bool is_prepared;

static bool load_wrappers(const char *path)
{
    static const char prefix[] = "/for-";
    const char *file = strrchr(path, '/');
    if (!file || strncmp(file, prefix, strlen(prefix)))
        return false;
    void *library = dlopen(file + strlen(prefix), RTLD_LAZY | RTLD_NOLOAD);
    if (!library || (function)dlsym(library, "PMPI_Init") != calls[CALL_Init].real)
        return false;
    void *wrappers = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    __typeof__(rgma_trace_wrap_mpi) *wrap = wrappers ? dlsym(wrappers, "rgma_trace_wrap_mpi") : NULL;
    if (wrap)
        wrap(calls);
    return wrap;
}

/* RGMA_TRACE_MPI is paths with colons between them. Each file is named for-SONAME, after its MPI. */
static bool choose_wrappers(void)
{
    const char *setting = secure_getenv("RGMA_TRACE_MPI");
    char *choices = strdup(setting ? setting : ""), *rest = choices;
    bool is_loaded = false;
    while (rest && !is_loaded)
        is_loaded = load_wrappers(strsep(&rest, ":"));
    free(choices);
    Dl_info library;
    if (!is_loaded && dladdr((void *)calls[CALL_Init].real, &library))
        rgma_trace_warn("MPI calls are not traced, as this host has no wrappers for %s. Set MPICC to that "
                        "MPI's mpicc, and share ~/.cache between hosts.", library.dli_fname);
    return is_loaded;
}

static void prepare(const void *caller)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&mutex);
    if (!is_prepared) {
        for (int call = 0; call < CALL_COUNT; call++) {
            const char *name = symbols[call] + 1;
            calls[call].real = (function)find_real(symbols[call], caller);
            calls[call].region = rgma_trace_region(name);
            untraced[call] = (function)find_real(name, caller);
        }
        fortran = library_around(find_real("pmpi_init_", caller));
        is_traced = choose_wrappers();
        is_prepared = true;
    }
    pthread_mutex_unlock(&mutex);
}

/* Returns the function to go on to, or NULL if the call is only to be timed. */
static inline function route(enum call call, bool is_profiled_name, const void *caller)
{
    if (!is_prepared)
        prepare(caller);
    if (is_traced && calls[call].real && (!is_profiled_name || is_within(fortran, caller)))
        return calls[call].wrapper;
    function next = is_profiled_name ? calls[call].real : untraced[call];
    if (!next)
        die_without(symbols[call] + !is_profiled_name);
    return next;
}

#define LIST_0(T)
#define LIST_1(T) T a
#define LIST_2(T) LIST_1(T), T b
#define LIST_3(T) LIST_2(T), T c
#define LIST_4(T) LIST_3(T), T d
#define LIST_5(T) LIST_4(T), T e
#define LIST_6(T) LIST_5(T), T f
#define LIST_7(T) LIST_6(T), T g
#define LIST_8(T) LIST_7(T), T h
#define LIST_9(T) LIST_8(T), T i
#define LIST_10(T) LIST_9(T), T j
#define LIST_12(T) LIST_10(T), T k, T l

#define DEFINE(symbol, call, arity, is_profiled_name)                       \
    EXPORTED int symbol(LIST_##arity(uintptr_t))                            \
    {                                                                       \
        function next = route(call, is_profiled_name, CALLER);              \
        if (next)                                                           \
            return ((__typeof__(symbol) *)next)(LIST_##arity());            \
        rgma_trace_enter(calls[call].region);                               \
        int result = ((__typeof__(symbol) *)calls[call].real)(LIST_##arity()); \
        rgma_trace_exit(calls[call].region);                                \
        return result;                                                      \
    }

#define X(name, arity)                            \
    DEFINE(MPI_##name, CALL_##name, arity, false) \
    DEFINE(PMPI_##name, CALL_##name, arity, true)
WRAPPED_CALLS(X)
TIMED_CALLS(X)
