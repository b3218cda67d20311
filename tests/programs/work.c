/* Known work for the tests. Each argument pair is a step:
 *   burn MS        CPU time in burn(), called from outer()
 *   thread MS      the same in a new thread "worker", via in_thread()
 *   fork MS        the same in a child process "child", via in_child()
 *   sleep MS, faults PAGES, getppid CALLS, pingpong ROUNDS, name TEXT, touch FILE, await FILE, exit STATUS
 *   library PATH   load PATH, call its entry() for 150 ms, unload it
 *   jit MS         run generated code that /tmp/perf-PID.map names
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "pingpong.h"

#ifndef BURN
#define BURN burn
#endif

static long cpu_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

void BURN(long ms) {
    for (long end = cpu_ms() + ms; cpu_ms() < end;)
        for (volatile int i = 0; i < 100000; i++) {}
}

void entry(long ms) { BURN(ms); }
void outer(long ms) { BURN(ms); }
void in_child(long ms) { BURN(ms); }

void *in_thread(void *ms) {
    prctl(PR_SET_NAME, "worker");
    BURN((long)ms);
    return NULL;
}

void nap(long ms) { usleep(ms * 1000); }

/* Copied elsewhere and run there, so it may refer to nothing. */
void template(void) {
    for (volatile int i = 0; i < 100000; i++) {}
}

static void jit(long ms) {
    char path[64];
    void *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, template, 256);
    __builtin___clear_cache(code, (char *)code + 256);
    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    fprintf(map, "%lx 100 replaced\n%lx 100 generated code\n", (unsigned long)code, (unsigned long)code);
    fclose(map);
    for (long end = cpu_ms() + ms; cpu_ms() < end;)
        ((void (*)(void))code)();
}

int main(int argc, char **argv) {
    for (int i = 1; i + 1 < argc; i += 2) {
        const char *step = argv[i], *text = argv[i + 1];
        long amount = atol(text);
        if (!strcmp(step, "burn")) outer(amount);
        if (!strcmp(step, "sleep")) nap(amount);
        if (!strcmp(step, "jit")) jit(amount);
        if (!strcmp(step, "pingpong")) pingpong(amount);
        if (!strcmp(step, "name")) prctl(PR_SET_NAME, text);
        if (!strcmp(step, "touch")) close(creat(text, 0644));
        if (!strcmp(step, "exit")) return amount;
        while (!strcmp(step, "await") && access(text, F_OK)) nap(5);
        while (!strcmp(step, "getppid") && amount--) getppid();
        if (!strcmp(step, "thread")) {
            pthread_t thread;
            pthread_create(&thread, NULL, in_thread, (void *)amount);
            pthread_join(thread, NULL);
        }
        if (!strcmp(step, "fork")) {
            if (fork() == 0) {
                prctl(PR_SET_NAME, "child");
                in_child(amount);
                _exit(0);
            }
            wait(NULL);
        }
        if (!strcmp(step, "faults")) {
            long page = getpagesize();
            char *memory = mmap(NULL, amount * page, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            madvise(memory, amount * page, MADV_NOHUGEPAGE);
            while (amount--) memory[amount * page] = 1;
        }
        if (!strcmp(step, "library")) {
            void *library = dlopen(text, RTLD_NOW);
            ((void (*)(long))dlsym(library, "entry"))(150);
            dlclose(library);
        }
    }
    return 0;
}
