/* Plays the scene that its first argument names. The second is a number for that scene. */
#define _GNU_SOURCE
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <rgma_trace.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static long number;
static rgma_trace_id work;

static long long now(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static void calls(long count)
{
    for (long i = 0; i < count; i++) {
        errno = EDOM;
        rgma_trace_enter(work);
        rgma_trace_exit(work);
        if (errno != EDOM)
            abort();
    }
}

static void every_call(void)
{
    rgma_trace_process_start(7);
    rgma_trace_enter(rgma_trace_region("outer"));
    calls(1);
    rgma_trace_send(1, 2, 5000000000);
    rgma_trace_receive(3, 4, 50);
    rgma_trace_multicast((int[]){5, 6}, 2, 9, 60);
    rgma_trace_collective(-1, 70);
    rgma_trace_count(rgma_trace_counter("residual"), 0.25);
    rgma_trace_emit(rgma_trace_event("step", "%s %d"), "step", 12);
    rgma_trace_exit(rgma_trace_region("outer"));
    rgma_trace_process_exit(3);
}

#define BOTH(format, ...) \
    (rgma_trace_emit(rgma_trace_event("said", format), __VA_ARGS__), printf(format "\n", __VA_ARGS__))

static void formats(void)
{
    BOTH("%d %i %u %+05d %-4d| %x %#X %o", -1, INT_MIN, UINT_MAX, 42, 7, 255u, 255u, 8u);
    BOTH("%hhd %hu %ld %llu %zu %jd %c 100%%",
         200, 70000, LONG_MIN, ULLONG_MAX, (size_t)3, (intmax_t)-4, 'x');
    BOTH("%f %.2e %10.3g %Lf %G", 1.5, 12345.678, 0.000012345, 2.25L, 1e100);
    BOTH("%s|%8s|%.2s|%.*s|%*d|%p",
         "größe", "b", "cut", 3, ((char[]){'a', 'b', 'c'}), -5, 1, (void *)0xbeef);
    BOTH("%s", "%s %n '); DROP TABLE t; --");
    rgma_trace_emit(rgma_trace_event("bad", "%n"), NULL);
}

static void texts(void)
{
    char text[2000] = "";
    rgma_trace_id event = rgma_trace_event("text", "%ld %s");
    for (long i = 0; i < number; i++) {
        memset(text, 'a' + i % 26, sizeof text);
        text[i % 1500] = 0;
        rgma_trace_emit(event, i, text);
    }
}

static void counting(void)
{
    for (long i = 0; i < number; i++)
        rgma_trace_count(work, (double)i);
}

/* Prints the longest that one call took, in milliseconds. */
static void timed(void)
{
    long long longest = 0;
    for (long i = 0; i < number; i++) {
        long long start = now(CLOCK_MONOTONIC);
        calls(1);
        long long took = (now(CLOCK_MONOTONIC) - start) / 1000000;
        longest = took > longest ? took : longest;
    }
    printf("%lld\n", longest);
}

/* For each line of input, a number, plays `timed`. */
static void obedient(void)
{
    rgma_trace_enter(rgma_trace_region("main"));
    while (scanf("%ld", &number) == 1)
        timed(), fflush(stdout);
    rgma_trace_exit(rgma_trace_region("main"));
}

static void killed(void)
{
    calls(number);
    rgma_trace_enter(rgma_trace_region("doomed"));
    raise(SIGKILL);
}

static void *thread(void *unused)
{
    rgma_trace_enter(rgma_trace_region("left open"));
    calls(number);
    rgma_trace_emit(rgma_trace_event("done", "%ld"), number);
    return unused;
}

static void threads(void)
{
    for (int wave = 0; wave < 5; wave++) {
        pthread_t started[4];
        for (int i = 0; i < 4; i++)
            pthread_create(&started[i], NULL, thread, NULL);
        for (int i = 0; i < 4; i++)
            pthread_join(started[i], NULL);
    }
}

static void forks(void)
{
    calls(3);
    pid_t child = fork();
    work = child ? work : rgma_trace_region("child's");
    calls(number);
    if (child)
        waitpid(child, NULL, 0), rgma_trace_count(rgma_trace_counter("child"), child);
    else
        rgma_trace_count(rgma_trace_region("work"), 0);
}

static void execs(void)
{
    calls(2);
    execl("/proc/self/exe", "scenes", "counting", "1", (char *)NULL);
}

static void no_memory(void)
{
    setrlimit(number ? RLIMIT_FSIZE : RLIMIT_NOFILE, &(struct rlimit){3, 3});
    calls(10);
    number = 10;
    threads();
    puts("done");
}

/* As a daemon does. Its own sockets then have our descriptors' numbers, and must get nothing. */
static void closes(void)
{
    int pairs[4][2];
    calls(1);
    for (int descriptor = 3; descriptor < 64; descriptor++)
        close(descriptor);
    for (int i = 0; i < 4; i++)
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, pairs[i]);
    calls(number);
    for (int i = 0; i < 8; i++)
        if (read(pairs[i / 2][i % 2], &(char){0}, 1) >= 0)
            abort();
}

static volatile sig_atomic_t alarms;

static void on_alarm(int signal)
{
    rgma_trace_count(work, signal);
    alarms++;
}

static void signals(void)
{
    long made = 1;
    calls(1);
    signal(SIGALRM, on_alarm);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 100}, {0, 100}}, NULL);
    for (; alarms < number; made++)
        calls(1);
    signal(SIGALRM, SIG_IGN);
    printf("%ld %d\n", made, alarms);
}

static void unbalanced(void)
{
    rgma_trace_enter(rgma_trace_region("a"));
    rgma_trace_enter(rgma_trace_region("skipped"));
    rgma_trace_exit(rgma_trace_region("never entered"));
    rgma_trace_exit(rgma_trace_region("a"));
    for (long i = 0; i < 2 * number; i++)
        i < number ? rgma_trace_enter(work) : rgma_trace_exit(work);
    rgma_trace_count(rgma_trace_counter("after"), 0);
}

static void names(void)
{
    char name[32];
    for (long i = 0; i < number; i++) {
        snprintf(name, sizeof name, "n%ld", i);
        rgma_trace_count(rgma_trace_counter(name), (double)i);
    }
}

static void clocks(void)
{
    calls(1);
    for (int i = 0; i < 5; i++) {
        printf("%lld ", now(CLOCK_REALTIME));
        rgma_trace_enter(rgma_trace_region("nap"));
        usleep(10000);
        rgma_trace_exit(rgma_trace_region("nap"));
        printf("%lld\n", now(CLOCK_REALTIME));
    }
}

int main(int count, char **arguments)
{
    number = count > 2 ? atol(arguments[2]) : 0;
    work = rgma_trace_region("work");
#define SCENE(name) if (!strcmp(arguments[1], #name)) return name(), 0;
    SCENE(every_call) SCENE(formats) SCENE(texts) SCENE(counting) SCENE(obedient) SCENE(killed)
    SCENE(threads) SCENE(forks) SCENE(execs) SCENE(no_memory) SCENE(closes) SCENE(signals) SCENE(unbalanced)
    SCENE(names) SCENE(clocks)
    return 2;
}
