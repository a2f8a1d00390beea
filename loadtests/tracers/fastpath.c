#include <rgma_trace.h>

static rgma_trace_id region;

static void begin(void) { region = rgma_trace_region("work"); }
static void enter(void) { rgma_trace_enter(region); }
static void leave(void) { rgma_trace_exit(region); }
static void end(void) {}

#include "loop.h"
