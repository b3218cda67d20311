// Preloaded, it makes a disk claim endless room, as under a quota. With FAIL_AT, writes to a capture's data also
// fail with EIO from that offset on.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

int statvfs64(const char *path, struct statvfs64 *result) {
    *result = (struct statvfs64){.f_frsize = 4096, .f_blocks = 1 << 30, .f_bfree = 1 << 30, .f_bavail = 1 << 30};
    return 0;
}

ssize_t write(int descriptor, const void *data, size_t size) {
    char link[64], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    if (getenv("FAIL_AT") && readlink(link, path, sizeof path - 1) > 0 && strstr(path, "/0000000000")) {
        long room = atol(getenv("FAIL_AT")) - lseek(descriptor, 0, SEEK_END);
        if (room <= 0) return errno = EIO, -1;
        if (room < size) size = room;
    }
    return ((ssize_t (*)(int, const void *, size_t))dlsym(RTLD_NEXT, "write"))(descriptor, data, size);
}
