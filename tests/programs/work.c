/* Known work for the tests. Each argument pair is a step:
 *   burn MS        CPU time in burn(), called from outer()
 *   thread MS      the same in a new thread "worker", via in_thread()
 *   fork MS        the same in a child process "child", via in_child()
 *   sleep MS, faults PAGES, getppid CALLS, pingpong ROUNDS, name TEXT, touch FILE, await FILE, exit STATUS
 *   library PATH   load PATH, call its entry() for 150 ms, unload it
 *   jit MS         run generated code that /tmp/perf-PID.map names
 *   hold MIB       make that much memory resident, until the step free 0
 *   children N     N children in turn, each of which burns 2 ms
 *   child STEPS    run the next STEPS steps in a child, and wait for it. With vfork, the child execs to run them
 *   daemon 0       the program exits, and a grandchild in a session of its own takes the remaining steps
 *   exec 0         take the remaining steps in a new image
 *   handover 0     the first thread ends, and another takes the remaining steps
 *   unwaited 0     ignore SIGCHLD, so that the kernel keeps no account of children
 *   account FILE   append what getrusage says of it and its children: CPU seconds, switches, peak bytes
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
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

static double seconds(struct timeval time) { return time.tv_sec + time.tv_usec / 1e6; }

static void account(const char *path) {
    struct rusage own, children;
    FILE *file = fopen(path, "a");
    getrusage(RUSAGE_SELF, &own);
    getrusage(RUSAGE_CHILDREN, &children);
    fprintf(file, "%f %ld %ld\n",
            seconds(own.ru_utime) + seconds(own.ru_stime) + seconds(children.ru_utime) + seconds(children.ru_stime),
            own.ru_nvcsw + own.ru_nivcsw + children.ru_nvcsw + children.ru_nivcsw,
            1024 * (own.ru_maxrss > children.ru_maxrss ? own.ru_maxrss : children.ru_maxrss));
    fclose(file);
}

int main(int argc, char **argv);

/* `argv` starts one before the first step. */
void *remaining_steps(void *argv) {
    int count = 0;
    while (((char **)argv)[count]) count++;
    exit(main(count, argv));
}

int main(int argc, char **argv) {
    char *held = NULL;
    long held_bytes = 0;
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
        if (!strcmp(step, "account")) account(text);
        if (!strcmp(step, "unwaited")) signal(SIGCHLD, SIG_IGN);
        if (!strcmp(step, "free")) munmap(held, held_bytes);
        if (!strcmp(step, "hold"))
            held = mmap(NULL, held_bytes = amount << 20, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
        if (!strcmp(step, "daemon") && (fork() || setsid() < 0 || fork())) _exit(0);
        if (!strcmp(step, "exec")) execv("/proc/self/exe", argv + i + 1);
        if (!strcmp(step, "handover")) {
            pthread_t thread;
            pthread_create(&thread, NULL, remaining_steps, argv + i + 1);
            pthread_exit(NULL);
        }
        while (!strcmp(step, "children") && amount--) {
            if (fork() == 0) {
                in_child(2);
                _exit(0);
            }
            wait(NULL);
        }
        if (!strcmp(step, "child") || !strcmp(step, "vfork")) {
            char *steps[64] = {argv[0]};
            memcpy(steps + 1, argv + i + 2, 2 * amount * sizeof *steps);
            if (!strcmp(step, "child") && fork() == 0) remaining_steps(steps);
            if (!strcmp(step, "vfork") && vfork() == 0) _exit(execv("/proc/self/exe", steps));
            wait(NULL);
            i += 2 * amount;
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
