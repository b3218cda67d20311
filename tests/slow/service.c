// A service with one slow call in 500, for each of six causes. It prints what it knows of each slow call.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define SLOW_S 0.15
#define USUAL_S 0.0001
#define EVERY 500

static int schedstat, to_rival[2], to_helper[2], from_helper[2];
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static char byte;

static double cpu_s(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static double waited_for_a_cpu_s(void) {
    char text[100] = "";
    unsigned long long ns = 0;
    pread(schedstat, text, sizeof text - 1, 0);
    sscanf(text, "%*u %llu", &ns);
    return ns / 1e9;
}

void usual(void) {
    for (double until = cpu_s() + USUAL_S; cpu_s() < until;)
        for (volatile int i = 0; i < 5000; i++) {}
}

void compute(void) {
    for (double until = cpu_s() + SLOW_S; cpu_s() < until;)
        for (volatile int i = 0; i < 50000; i++) {}
}

void touch_pages(void) {
    size_t size = 1 << 30, at = 0;
    char *memory = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, size, MADV_NOHUGEPAGE);
    for (double until = cpu_s() + SLOW_S; at < size && cpu_s() < until;)
        for (int page = 0; page < 256; page++, at += 4096) memory[at] = 1;
}

void take_lock(void) {
    write(to_helper[1], "l", 1);
    pthread_mutex_lock(&mutex);
}

void read_pipe(void) {
    write(to_helper[1], "p", 1);
    read(from_helper[0], &byte, 1);
}

void take_a_nap(void) { usleep(SLOW_S * 1e6); }

void give_way(void) {
    write(to_rival[1], "x", 1);
    for (double until = waited_for_a_cpu_s() + SLOW_S; waited_for_a_cpu_s() < until;) sched_yield();
}

static void *help(void *unused) {
    pthread_mutex_lock(&mutex);
    write(from_helper[1], "r", 1);
    for (char wanted; read(to_helper[0], &wanted, 1);) {
        usleep(SLOW_S * 1e6);
        wanted == 'l' ? pthread_mutex_unlock(&mutex) : write(from_helper[1], "x", 1);
    }
    return unused;
}

void request(void (*work)(void)) { work(); }

int main(int argc, char **argv) {
    void (*works[])(void) = {compute, touch_pages, take_lock, read_pipe, take_a_nap, give_way};
    const char *causes[] = {"running", "page_faults", "lock", "io", "sleep", "preempted"};
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(sched_getcpu(), &cpus);
    sched_setaffinity(0, sizeof cpus, &cpus);
    pipe(to_rival), pipe(to_helper), pipe(from_helper);
    pid_t rival = fork();
    if (!rival) {
        prctl(PR_SET_NAME, "rival");
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        read(to_rival[0], &byte, 1);
        for (;;) {}
    }
    pthread_t helper;
    pthread_create(&helper, 0, help, 0);
    read(from_helper[0], &byte, 1);
    schedstat = open("/proc/thread-self/schedstat", O_RDONLY);
    FILE *truth = fopen(argv[1], "w");
    for (int slow = 0; slow < 6; slow++) {
        for (int call = 1; call < EVERY; call++) request(usual);
        double cpu_before_s = cpu_s(), queued_before_s = waited_for_a_cpu_s();
        request(works[slow]);
        fprintf(truth, "%c{\"cause\": \"%s\", \"cpu_s\": %f, \"queued_s\": %f}", slow ? ',' : '[',
                causes[slow], cpu_s() - cpu_before_s,
                waited_for_a_cpu_s() - queued_before_s);
    }
    fputs("]", truth);
    kill(rival, SIGKILL);
    wait(0);
}
