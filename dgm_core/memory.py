"""Sparing large tensors their page faults."""

import ctypes
import platform
import sys

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. Otherwise each big tensor pays again for its page faults.

    It holds for the whole process, so it is for command lines. Library code never calls it.
    """
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)  # never


def expect_large_blocks() -> None:
    """Free one untouched block, as any work on a tensor of 31 MB would. It changes no setting.

    glibc learns from the largest block freed so far, up to 32 MB, which sizes to keep for reuse.
    """
    bytes(31 * 2**20)
