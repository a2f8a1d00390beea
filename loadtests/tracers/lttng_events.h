#undef LTTNG_UST_TRACEPOINT_PROVIDER
#define LTTNG_UST_TRACEPOINT_PROVIDER bench
#undef LTTNG_UST_TRACEPOINT_INCLUDE
#define LTTNG_UST_TRACEPOINT_INCLUDE "lttng_events.h"

#if !defined(LTTNG_EVENTS_H) || defined(LTTNG_UST_TRACEPOINT_HEADER_MULTI_READ)
#define LTTNG_EVENTS_H
#include <lttng/tracepoint.h>

#define REGION_EVENT(name)                                             \
    LTTNG_UST_TRACEPOINT_EVENT(bench, name, LTTNG_UST_TP_ARGS(int, id), \
                               LTTNG_UST_TP_FIELDS(lttng_ust_field_integer(int, region, id)))
REGION_EVENT(enter)
REGION_EVENT(leave)
#endif

#include <lttng/tracepoint-event.h>
