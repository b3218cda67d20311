// Preloaded, it gives the PMU of type 77 a cycle counter and six slots. Each page fault is a known number of each event.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

enum { TYPE = 77, COUNTERS = 7, MOST_DESCRIPTORS = 4096, LONGEST_ATTR = 256 };
static struct { long members, in_a_fault, id; } events[MOST_DESCRIPTORS];

static long in_a_fault(long code) {
    switch (code) {
    case 0x11: case 0xff: return 100000;             // cycles
    case 0x08: case 0x68: case 0x1b: return 200000;  // instructions, completed and speculated
    case 0x23: return 10000;                         // stalls of the front end
    case 0x17: return 2000;                          // L2 refills
    case 0x16: return 8000;                          // L2 accesses
    default: return 50000;
    }
}

long syscall(long number, long first, long tid, long cpu, long group, long flags, long last) {
    long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall");
    struct perf_event_attr *asked = (void *)first;
    if (number != SYS_perf_event_open || asked->type != TYPE) return real(number, first, tid, cpu, group, flags, last);
    const char *lacks = getenv("PMU_LACKS") ?: "";
    if ((!strcmp(lacks, "exclusions") && asked->exclude_kernel) || (!strcmp(lacks, "interrupt") && asked->sample_period))
        return errno = EOPNOTSUPP, -1;
    if ((int)group >= 0 && ++events[(int)group].members > COUNTERS) return errno = EINVAL, -1;
    union { struct perf_event_attr attr; char whole[LONGEST_ATTR]; } faults;
    memcpy(&faults, asked, asked->size);
    faults.attr.type = PERF_TYPE_SOFTWARE;
    faults.attr.config = PERF_COUNT_SW_PAGE_FAULTS;
    faults.attr.sample_period /= in_a_fault(asked->config);
    long fd = real(number, &faults, tid, cpu, group, flags);
    if (fd < 0) return fd;
    events[fd].members = 1;
    events[fd].in_a_fault = in_a_fault(asked->config);
    ioctl(fd, PERF_EVENT_IOC_ID, &events[fd].id);
    return fd;
}

// An event reads as its count, two times and its id.
long read(int fd, long *words, unsigned long size) {
    static long (*real)(int, void *, unsigned long);
    long length = (real = real ?: dlsym(RTLD_NEXT, "read"))(fd, words, size);
    if (length == 32 && fd < MOST_DESCRIPTORS && events[fd].id && words[3] == events[fd].id)
        words[0] *= events[fd].in_a_fault;
    return length;
}
