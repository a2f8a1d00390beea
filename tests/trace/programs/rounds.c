/* For each number that it reads, enters and leaves a region so many times. Then it prints the longest that one
 * of those took, in seconds. */
#include <rgma_trace.h>
#include <stdio.h>
#include <time.h>

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(void)
{
    rgma_trace_id work = rgma_trace_region("work");
    for (long rounds; scanf("%ld", &rounds) == 1; fflush(stdout)) {
        double longest = 0;
        for (double before = now(), after; rounds--; before = after) {
            rgma_trace_enter(work);
            rgma_trace_exit(work);
            after = now();
            longest = after - before > longest ? after - before : longest;
        }
        printf("%f\n", longest);
    }
}
