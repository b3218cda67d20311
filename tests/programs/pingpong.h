/* Two processes on one core pass a byte through pipes: two switches a round. Needs _GNU_SOURCE. */
#include <sched.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static void pingpong(long rounds) {
    cpu_set_t one;
    int there[2], back[2];
    char byte = 0;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    if (sched_setaffinity(0, sizeof one, &one) || pipe(there) || pipe(back))
        exit(99);
    if (fork() == 0) {
        while (rounds--)
            if (read(there[0], &byte, 1) != 1 || write(back[1], &byte, 1) != 1)
                _exit(99);
        _exit(0);
    }
    while (rounds--)
        if (write(there[1], &byte, 1) != 1 || read(back[0], &byte, 1) != 1)
            exit(99);
    wait(NULL);
}
