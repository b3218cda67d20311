"""The C functions that pyagent calls. Running this module rewrites `_ffi.py`.

That file is cffi's out-of-line ABI form: plain Python, the same on every architecture, and it spares each start of the
agent the loading of a C parser.
"""

from pathlib import Path

import cffi

DECLARATIONS = """
long syscall(long number, ...);
int ioctl(int fd, unsigned long request, ...);
int timerfd_create(int clock, int flags);
int timerfd_settime(int fd, int flags, const long *setting, long *previous);
int setns(int fd, int type);
int mallopt(int parameter, int value);
void free(void *pointer);

uint64_t __atomic_load_8(void *place, int order);
void __atomic_store_8(void *place, uint64_t value, int order);

void *qcom_dsp_open(int domain);
void qcom_dsp_close(void *handle);
void *qcom_dsp_get_prof_data(void *handle, int *count);
float qcom_dsp_prof_get_q6_utilization(void *snapshot);
float qcom_dsp_prof_get_hvx_utilization(void *snapshot);
float qcom_dsp_prof_get_hmx_utilization(void *snapshot);
unsigned int qcom_dsp_prof_get_q6_clock(void *snapshot);

char *__cxa_demangle(const char *name, char *buffer, size_t *length, int *status);
"""


def generate(path: Path) -> None:
    builder = cffi.FFI()
    builder.cdef(DECLARATIONS)
    builder.set_source("pyagent.linux._ffi", None)
    builder.emit_python_code(str(path))


if __name__ == "__main__":
    generate(Path(__file__).with_name("_ffi.py"))
