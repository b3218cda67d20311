"""The few kernel functions that tell what a thread was doing there. A capture can hold them without all of kallsyms."""

import enum
import re
from collections.abc import Iterator

from pyagent.wire.notes import Function

_LONGEST_FUNCTION_BYTES = 1 << 17


class Doing(enum.Enum):
    """Each has the functions that show it. Of several on one stack, the first here counts."""

    FAULT = (
        "handle_mm_fault __handle_mm_fault do_user_addr_fault do_page_fault __do_page_fault exc_page_fault"
        " asm_exc_page_fault do_mem_abort el0_da do_DataAbort do_anonymous_page do_fault filemap_map_pages clear_page"
        " clear_page_erms clear_page_rep clear_page_orig clear_huge_page clear_subpage folio_zero_user do_pte_missing"
        " post_alloc_hook prep_new_page kernel_init_pages"
    )
    STOPPED = "do_signal_stop ptrace_stop __refrigerator do_freezer_trap"
    SLEEP = "do_nanosleep hrtimer_nanosleep hrtimer_nanosleep_restart"
    SIGNAL = "sigsuspend do_sigtimedwait sys_rt_sigtimedwait sys_pause"
    CHILD = "do_wait kernel_wait4 kernel_waitid sys_vfork kernel_clone _do_fork"
    LOCK = "do_futex futex_wait futex_wait_restart futex_lock_pi sys_futex sys_futex_waitv do_semtimedop"
    FILE_LOCK = "locks_lock_inode_wait do_lock_file_wait fcntl_setlk fcntl_setlk64 sys_flock"
    SYNC = "do_fsync vfs_fsync_range ksys_sync sys_fsync sys_fdatasync sys_sync sys_syncfs sys_msync"
    DISK = "io_schedule io_schedule_timeout balance_dirty_pages jbd2_log_wait_commit"
    DEVICE = "sys_ioctl vfs_ioctl do_vfs_ioctl dma_fence_default_wait"
    SELECT = "core_sys_select compat_core_sys_select do_select"
    POLL = "do_sys_poll do_epoll_wait ep_poll sys_epoll_wait io_cqring_wait do_io_getevents"
    SOCKET = (
        "sock_recvmsg sock_sendmsg sock_read_iter sock_write_iter __sys_recvfrom __sys_recvmsg __sys_sendto"
        " __sys_sendmsg __sys_accept4 __sys_connect"
    )
    READ = "vfs_read vfs_readv do_mq_timedreceive do_msgrcv"
    WRITE = "vfs_write vfs_writev do_sendfile do_splice"
    OPEN = "do_filp_open path_openat"
    KERNEL_LOCK = "__mutex_lock __mutex_lock_slowpath rwsem_down_read_slowpath rwsem_down_write_slowpath"


DOING_BY_FUNCTION = {name: doing for doing in Doing for name in doing.value.split()}


def landmarks_in(kallsyms: bytes) -> Iterator[Function]:
    """A system call is named without its architecture's prefix, and a compiler's variant without its suffix."""
    names = "|".join(DOING_BY_FUNCTION).encode()
    wanted = re.compile(rb" [tTwW] (?:__(?:x64|ia32|arm64|se|do)_(?:compat_)?(?=sys_))?(%b)(?:\.\S*)?\n" % names)
    addresses = re.compile(rb"^([0-9a-f]{8,16}) ", re.MULTILINE)
    for found in wanted.finditer(kallsyms):
        own = addresses.match(kallsyms, kallsyms.rfind(b"\n", 0, found.start()) + 1)
        if own and (start := int(own[1], 16)):  # 0 is what a reader without the right to addresses gets
            following = (int(each[1], 16) for each in addresses.finditer(kallsyms, found.end(), found.end() + 4096))
            if start < (end := next((each for each in following if each != start), 0)):
                yield start, min(end, start + _LONGEST_FUNCTION_BYTES), found[1].decode()
