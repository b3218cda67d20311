/* Fixed work for the benchmarks. Prints "RESULT <wall seconds> <CPU seconds>".
 *   workload spin MILLIONS     arithmetic, three calls deep
 *   workload pingpong ROUNDS   two processes on one core pass a byte through pipes: two switches a round
 *   workload maze MILLIONS     arithmetic at the end of ever different call stacks, 24 deep
 *   workload faults THOUSANDS  page faults at the end of 4,096 different call stacks, 12 deep
 *   workload threads COUNT     that many threads, which each do a little ten times a second, for 5 s
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "../tests/programs/pingpong.h"

#define APART __attribute__((noinline))
static volatile unsigned long sink;

APART static void churn(long steps) {
    unsigned long x = sink;
    while (steps--)
        x = (x * 6364136223846793005UL + 1) ^ (x >> 29);
    sink = x;
}

APART static void spin(long millions) {
    while (millions--)
        churn(1000000);
}

APART static void compute(void) { churn(10000); }

APART static void fault(void) {
    enum { PAGE = 4096, PAGES = 256 };
    static char *pages;
    static long next;
    if (!pages)
        pages = mmap(NULL, PAGE * PAGES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (next % PAGES == 0)
        madvise(pages, PAGE * PAGES, MADV_DONTNEED);
    churn(2000);
    pages[next++ % PAGES * PAGE] = 1;
}

static void (*at_the_end)(void) = compute;
static void right(int depth, unsigned long turns);
APART static void left(int depth, unsigned long turns) {
    depth ? (turns & 1 ? left : right)(depth - 1, turns >> 1) : at_the_end();
    sink += 1;
}
APART static void right(int depth, unsigned long turns) {
    depth ? (turns & 1 ? left : right)(depth - 1, turns >> 1) : at_the_end();
    sink += 2;
}

static void *tick(void *milliseconds) {
    for (long left = (long)milliseconds; left > 0; left -= 100)
        churn(20000), usleep(100000);
    return NULL;
}

static void threads(long count, long milliseconds) {
    pthread_t all[count];
    for (long i = 0; i < count; i++)
        if (pthread_create(&all[i], NULL, tick, (void *)milliseconds))
            exit(1);
    while (count--)
        pthread_join(all[count], NULL);
}

static double seconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    long amount = atol(argv[2]);
    double began = seconds(CLOCK_MONOTONIC), cpu_before = seconds(CLOCK_PROCESS_CPUTIME_ID);
    if (!strcmp(argv[1], "spin"))
        spin(amount);
    else if (!strcmp(argv[1], "pingpong"))
        pingpong(amount);
    else if (!strcmp(argv[1], "threads"))
        threads(amount, 5000);
    else if (!strcmp(argv[1], "faults"))
        for (at_the_end = fault, amount *= 1000; amount--;)
            left(12, sink >> 20);
    else
        for (long walk = 0; walk < amount * 100; walk++)
            left(24, sink >> 20);
    printf("RESULT %f %f\n", seconds(CLOCK_MONOTONIC) - began, seconds(CLOCK_PROCESS_CPUTIME_ID) - cpu_before);
    return 0;
}
