// A stand-in for an NPU's delegate. It takes every NEG, copies nothing, and stays in each call for 3 ms.
// The structures are the leading members of those in LiteRT's tflite/core/c/common.h.
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

enum { NEG = 59, CALL_NS = 3000000 };

typedef struct { int size, data[]; } IntArray;
typedef struct {
  void *init, *free, *prepare;
  int (*invoke)(void *, void *);
  void *profiling_string;
  int32_t builtin_code;
  const char *custom_name;
  void *later[16];
} Registration;
typedef struct Context {
  size_t tensors_size;
  int (*GetExecutionPlan)(struct Context *, IntArray **);
  void *others[5];
  int (*GetNodeAndRegistration)(struct Context *, int, void **, Registration **);
  int (*ReplaceNodeSubsetsWithDelegateKernels)(struct Context *, Registration, const IntArray *, void *);
  int recommended_num_threads;
  void *external_contexts[2];
  _Bool allow_fp32_relax_to_fp16;
  void *profiler;
} Context;
typedef struct {
  void *data;
  int (*Prepare)(Context *, void *);
  void *later[16];
} Delegate;

static int64_t now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC_RAW, &now);
  return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static int invoke(void *context, void *node) {
  if (((Context *)context)->profiler) return 1;  // a real one might then do far more work
  for (int64_t until = now_ns() + CALL_NS; now_ns() < until;) continue;
  return 0;
}

static int prepare(Context *context, void *delegate) {
  IntArray *plan;
  if (context->GetExecutionPlan(context, &plan)) return 1;
  IntArray *taken = calloc(plan->size + 1, sizeof(int));
  for (int place = 0; place < plan->size; place++) {
    void *node;
    Registration *registration;
    context->GetNodeAndRegistration(context, plan->data[place], &node, &registration);
    if (registration->builtin_code == NEG) taken->data[taken->size++] = plan->data[place];
  }
  Registration kernel = {.invoke = invoke, .custom_name = "StandInNpu"};
  int status = context->ReplaceNodeSubsetsWithDelegateKernels(context, kernel, taken, delegate);
  free(taken);
  return status;
}

void *tflite_plugin_create_delegate(char **keys, char **values, size_t count, void *report_error) {
  Delegate *delegate = calloc(1, sizeof(Delegate));
  delegate->Prepare = prepare;
  return delegate;
}

void tflite_plugin_destroy_delegate(void *delegate) { free(delegate); }
