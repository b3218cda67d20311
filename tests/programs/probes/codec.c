// A library, and with -DPROGRAM a program that takes its orders from standard input, one to a line:
//   load PATH   opens the library       call N    calls decode N times       child N   both of these in a new process
//   relay N     calls relay N times     pid       only answers
// Each is answered with the id of the process that did it.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#ifndef PROGRAM
int decode(int n) { return n + 1; }
int (*volatile next)(int) = decode;
int relay(int n) { return next(n); }
#else
static void* library;

static void call(const char* name, long count) {
  int (*function)(int) = dlsym(library, name);
  while (count--) function(count);
}

int main(void) {
  char line[4096], order[16], value[4096];
  setvbuf(stdin, 0, _IONBF, 0);
  while (fgets(line, sizeof line, stdin) && sscanf(line, "%15s %4095[^\n]", order, value) > 0) {
    int pid = getpid();
    if (!strcmp(order, "load") && !(library = dlopen(value, RTLD_NOW))) return 1;
    if (!strcmp(order, "call")) call("decode", atol(value));
    if (!strcmp(order, "relay")) call("relay", atol(value));
    if (!strcmp(order, "child") && !(pid = fork())) call("decode", atol(value)), call("relay", atol(value)), _exit(0);
    wait(0);
    printf("%d\n", pid);
    fflush(stdout);
  }
}
#endif
