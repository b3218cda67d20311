/* Stacks whose truth is known. usage: callers MODE SECONDS. It prints the share of its CPU time that was under `often`.
 * It is valid C and C++. Every function does something after its last call, so that none is a tail call. */
#include <alloca.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define APART __attribute__((noinline, noclone, noipa))
#ifdef __cplusplus
extern "C" {
#endif

volatile unsigned sink;
double seconds, often_s, seldom_s;

static double cpu_s(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

APART void leaf(int rounds) {
    for (int i = 0; i < rounds; i++) sink = sink * 3 + 1;
}

/* As in the kernels of ML runtimes: no unwind table, and the frame pointer's register holds data. */
void assembly(int rounds);
#if defined __x86_64__
__asm__(".text; .globl assembly; .type assembly, @function; assembly: push %rbp; push %rbx; mov %edi, %ebp;"
        "1: dec %ebp; jnz 1b; pop %rbx; pop %rbp; ret; .size assembly, . - assembly");
#elif defined __aarch64__
__asm__(".text; .globl assembly; .type assembly, %function; assembly: stp d8, d9, [sp, -32]!;"
        "1: subs w0, w0, 1; bne 1b; ldp d8, d9, [sp], 32; ret; .size assembly, . - assembly");
#else
__asm__(".text; .align 2; .arm; .globl assembly; .type assembly, %function; assembly: push {r4, r7, lr}; sub sp, sp, #12;"
        "1: subs r0, r0, #1; bne 1b; add sp, sp, #12; pop {r4, r7, pc}; .size assembly, . - assembly; .thumb");
#endif

APART void often(void) { leaf(900000); sink++; }
APART void seldom(void) { leaf(100000); sink++; }
APART void tiny(void) { volatile int local = 1; leaf(local); sink++; }
APART void prologues(void) { for (int i = 0; i < 100000; i++) tiny(); sink++; }
APART void grown(int bytes) { volatile char *room = (char *)alloca(bytes); *room = 0; assembly(1000000); sink += *room; }
APART void aligned(int bytes) { volatile char fixed[64] __attribute__((aligned(64))), varying[bytes]; *fixed = *varying = 0; leaf(1000000); sink += *fixed; }
APART void nested(int depth) { if (depth) nested(depth - 1); else often(); sink++; }
APART void large(void) { volatile char room[70000]; *room = 0; often(); sink += *room; }
APART int compare(const void *a, const void *b) { leaf(100000); sink++; return a < b; }
APART void sorting(void) { int items[8] = {0}; qsort(items, 8, sizeof *items, compare); sink++; }
APART void clocks(void) { struct timespec now; for (int i = 0; i < 20000; i++) clock_gettime(CLOCK_MONOTONIC, &now); sink++; }
APART void handler(int number) { often(); sink++; }
APART void signalled(void) { signal(SIGUSR1, handler); raise(SIGUSR1); sink++; }
APART void secretive(void) {
    volatile unsigned long secret[64];
    for (int i = 0; i < 64; i++) secret[i] = (unsigned long)0x5ec2e75ec2e75ec2;
    often();
    sink += secret[0];
}

APART void split(void) {
    double start = cpu_s();
    often();
    double middle = cpu_s();
    seldom();
    often_s += middle - start, seldom_s += cpu_s() - middle;
}

APART void *run(void *mode) {
    for (double end = cpu_s() + seconds; cpu_s() < end;) switch (*(char *)mode) {
        case 'a': aligned(100); break;
        case 'c': clocks(); break;
        case 'g': grown(100); break;
        case 'i': signalled(); break;
        case 'k': secretive(); break;
        case 'l': large(); break;
        case 'n': nested(200); break;
        case 'p': prologues(); break;
        case 'q': sorting(); break;
        default: split();
    }
    return 0;
}

#ifdef __cplusplus
}
#endif

/* MODE is a letter for each stretch of SECONDS: those of `run`, t for a thread, or f for a forked child. */
int main(int count, char **arguments) {
    seconds = atof(arguments[2]);
    for (char *mode = arguments[1]; *mode; mode++) {
        pthread_t thread;
        if (*mode == 't') pthread_create(&thread, 0, run, mode), pthread_join(thread, 0);
        else if (*mode != 'f') run(mode);
        else if (fork()) wait(0);
        else run(mode), _exit(0);
    }
    printf("%f\n", often_s / (often_s + seldom_s));
}
