/* Enters and leaves a region, for as many events as the argument says, and prints this thread's CPU
 * seconds for each. The file that includes this defines begin, enter, leave and end. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double cpu_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

int main(int count, char **arguments)
{
    long events = atol(arguments[count - 1]);
    begin();
    double start = cpu_seconds();
    for (long i = 0; i < events; i += 2) {
        enter();
        leave();
    }
    printf("%g\n", (cpu_seconds() - start) / events);
    end();
}
