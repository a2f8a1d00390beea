#define LTTNG_UST_TRACEPOINT_CREATE_PROBES
#define LTTNG_UST_TRACEPOINT_DEFINE
#include "lttng_events.h"

static void begin(void) {}
static void enter(void) { lttng_ust_tracepoint(bench, enter, 1); }
static void leave(void) { lttng_ust_tracepoint(bench, leave, 1); }
static void end(void) {}

#include "loop.h"
