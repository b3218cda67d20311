// One loop, scalar and vectorised, and ones of known numbers of instructions and of page faults. Built with -O3.
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { LENGTH = 1024 };
static float xs[LENGTH], ys[LENGTH];

#define LOOP for (long round = 0; round < rounds; round++) for (int i = 0; i < LENGTH; i++) \
    y[i] = ((x[i] * 0.3f + 0.5f) * x[i] + 0.7f) * x[i] + y[i] * 0.5f

__attribute__((noipa, optimize("no-tree-vectorize"))) void scalar(float *restrict y, float *restrict x, long rounds) {
    LOOP;
}

__attribute__((noipa)) void vectorised(float *restrict y, float *restrict x, long rounds) { LOOP; }

// Two instructions in each round.
__attribute__((noipa)) void known(long rounds) {
#ifdef __aarch64__
    __asm__ volatile("nop; 1: subs %0, %0, 1; b.ne 1b" : "+r"(rounds)::"cc");
#elif defined __x86_64__
    __asm__ volatile("nop; 1: dec %0; jnz 1b" : "+r"(rounds)::"cc");
#endif
}

__attribute__((noipa)) void faults(long rounds) {
    volatile char *page = mmap(0, 1, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (long round = 0; round < rounds; round++) {
        *page = 1;
        madvise((void *)page, 1, MADV_DONTNEED);
    }
}

int main(int count, char **words) {
    for (int at = 1; at + 1 < count; at += 2) {
        long rounds = atol(words[at + 1]);
        if (!strcmp(words[at], "known")) known(rounds);
        else if (!strcmp(words[at], "faults")) faults(rounds);
        else (strcmp(words[at], "scalar") ? vectorised : scalar)(ys, xs, rounds);
    }
}
