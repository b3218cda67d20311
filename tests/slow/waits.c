// Many short sleeps, and one long wait for a lock. It prints how long each kind took.
#define _GNU_SOURCE
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static sem_t ready;

static double now_s(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_RAW, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static void *help(void *unused) {
    pthread_setname_np(pthread_self(), "helper");
    usleep(400000);
    sem_post(&ready);
    return unused;
}

void wait_for_helper(void) {
    pthread_t helper;
    sem_init(&ready, 0, 0);
    pthread_create(&helper, 0, help, 0);
    sem_wait(&ready);
}

void nap(void) { usleep(300); }

int main(int argc, char **argv) {
    double began_s = now_s();
    for (int naps = 0; naps < 200; naps++) nap();
    double slept_s = now_s();
    wait_for_helper();
    fprintf(fopen(argv[1], "w"), "{\"sleep\": %.9f, \"lock\": %.9f}", slept_s - began_s, now_s() - slept_s);
}
