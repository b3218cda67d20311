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

unsigned int elf_version(unsigned int version);
void *elf_begin(int fd, int command, void *archive);
void *elf_getscn(void *elf, size_t index);
uint32_t *elf32_getshdr(void *section);
uint32_t *elf64_getshdr(void *section);
void *dwarf_begin_elf(void *elf, int command, void *group);
int dwarf_end(void *dwarf);
void dwarf_setalt(void *dwarf, void *shared);
int dwarf_get_units(void *dwarf, void *unit, void **next, void *version, void *type, void *die, void *split_die);
void *dwarf_offdie(void *dwarf, uint64_t offset, void *die);
uint64_t dwarf_dieoffset(void *die);
void *dwarf_diecu(void *die, void *unit_die, void *address_size, void *offset_size);
int dwarf_child(void *die, void *child);
int dwarf_siblingof(void *die, void *sibling);
int dwarf_tag(void *die);
int dwarf_srclang(void *unit_die);
int dwarf_decl_line(void *die, int *line);
ptrdiff_t dwarf_ranges(void *die, ptrdiff_t place, uint64_t *base, uint64_t *start, uint64_t *end);
ptrdiff_t dwarf_getfuncs(void *unit_die, int (*visit)(void **die, void *argument), void *argument, ptrdiff_t place);
void *dwarf_attr(void *die, unsigned int name, void *attribute);
void *dwarf_attr_integrate(void *die, unsigned int name, void *attribute);
const char *dwarf_formstring(void *attribute);
void *dwarf_formref_die(void *attribute, void *die);
int dwarf_getsrclines(void *unit_die, void **lines, size_t *count);
void *dwarf_getsrc_die(void *unit_die, uint64_t address);
int dwarf_lineno(void *line, int *number);
const char *dwarf_linesrc(void *line, void *time, void *length);
"""


def generate(path: Path) -> None:
    builder = cffi.FFI()
    builder.cdef(DECLARATIONS)
    builder.set_source("pyagent.linux._ffi", None)
    builder.emit_python_code(str(path))


if __name__ == "__main__":
    generate(Path(__file__).with_name("_ffi.py"))
