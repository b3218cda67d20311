// Functions that are hard to time. `awkward ROUNDS` calls each, and prints how often and for how long by its own clock.
#include <pthread.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include <stdexcept>

#define APART extern "C" __attribute__((noipa))

static long now() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC_RAW, &time);
  return time.tv_sec * 1000000000 + time.tv_nsec;
}

static thread_local long spent;  // inside the function that is being called
APART int burn(int result) {
  long start = now(), end;
  while ((end = now()) < start + 100000) {}
  spent += end - start;
  return result;
}

APART int plain(int n) { return burn(n) + 1; }
APART void empty(int) {}
APART int throws(int n) {
  if (burn(n) % 2) throw std::runtime_error("odd");
  return n;
}
APART int passes_on(int n) { return throws(n) + 1; }
APART int catches(int n) {
  try {
    if (n % 2) throw 1;
  } catch (int) {
  }
  return burn(n) + 1;
}
static jmp_buf landing;
APART int jumps(int n) {
  if (burn(n) % 2) longjmp(landing, 1);
  return n;
}
volatile int sink;
APART void recurses(int depth) {
  if (depth) recurses(depth - 1);
  sink = depth;
}
APART int tail_calls(int n) { return burn(n); }
APART int tail_calls_a_library(int n) {
  burn(n);
  return getpid();
}
int (*volatile pointer)(int) = burn;
APART int tail_calls_a_pointer(int n) { return pointer(n); }
APART int pong(int n);
APART int ping(int n) { return n ? pong(n - 1) : 0; }
APART int pong(int n) { return ping(n); }
APART void loops(volatile int* n) {
  do {
  } while (--*n > 0);
}
APART int switches(int n) {
  switch (n % 7) {
    case 0: return burn(1) + 3;
    case 1: return burn(5) * 7;
    case 2: return burn(n);
    case 3: return burn(9) - n;
    case 4: return burn(2) ^ n;
    case 5: return burn(4) << 2;
    default: return burn(6) / 3;
  }
}
APART void locks(int* n) { __atomic_fetch_add(n, 1, __ATOMIC_SEQ_CST); }
APART int in_threads(int n) { return burn(n) + 2; }
APART int in_children(int n) { return burn(n) + 3; }
APART void exits(int status) { exit(status); }

namespace shapes {
struct Circle {
  __attribute__((noipa)) int area(int n) const { return n + 1; }
  __attribute__((noipa)) int area(double n) const { return n + 2; }
};
template <typename T>
__attribute__((noipa)) T twice(T n) { return n + n; }
}  // namespace shapes

static int rounds;

// The function's time is at least what it burnt, and at most what passed around its calls.
#define TIMED(name, calls, statement)                                \
  {                                                                  \
    long around = spent = 0;                                         \
    for (volatile int n = 0; n < rounds; n = n + 1) {                \
      volatile long start = now();                                   \
      statement;                                                     \
      around += now() - start;                                       \
      usleep(200);                                                   \
    }                                                                \
    printf("%s %d %ld %ld\n", name, rounds * calls, spent, around);  \
  }

static void* work(void*) {
  for (int n = 0; n < rounds; n++) in_threads(n);
  return 0;
}

APART void try_jumping(int n) {
  if (!setjmp(landing)) jumps(n);
}

int main(int, char** arguments) {
  rounds = atoi(arguments[1]);
  int count;
  TIMED("plain", 1, plain(n));
  TIMED("empty", 1, empty(n));
  TIMED("passes_on", 1, try { passes_on(n); } catch (std::exception&) {});
  TIMED("catches", 1, catches(n));
  TIMED("jumps", 1, try_jumping(n));
  TIMED("tail_calls", 1, tail_calls(n));
  TIMED("tail_calls_a_library", 1, tail_calls_a_library(n));
  TIMED("tail_calls_a_pointer", 1, tail_calls_a_pointer(n));
  TIMED("loops", 1, (count = 3, loops(&count)));
  TIMED("switches", 1, switches(n));
  TIMED("locks", 1, locks(&count));
  TIMED("shapes::Circle::area", 2, (shapes::Circle().area(n), shapes::Circle().area(1.0)));
  TIMED("shapes::twice", 2, (shapes::twice<int>(n), shapes::twice<long>(n)));
  for (int n = 0; n < rounds; n++) recurses(4), ping(2);

  pthread_t threads[8];
  for (auto& thread : threads) pthread_create(&thread, 0, work, 0);
  for (auto& thread : threads) pthread_join(thread, 0);
  fflush(stdout);
  for (int child = 0; child < 3; child++) {
    int status = 1;
    if (fork() == 0) {
      for (int n = 0; n < rounds; n++) in_children(n);
      _exit(0);
    }
    if (wait(&status) < 0 || status) return 1;
  }
  exits(0);
}
