"""Giving freed memory back to the system.

glibc keeps the blocks of freed tensors, and often cannot use them for the next ones. Work that
only ever holds a few large tensors can so take as much memory as if it held them all.
"""

import ctypes
import mmap
import pathlib
import platform

_STATISTICS = pathlib.Path("/proc/self/statm")
_M_MMAP_THRESHOLD = -3  # From glibc's malloc.h.
_SLACK = 1 << 27  # The bytes by which the process may grow between releases, which take time.


def release() -> None:
    """Gives back all that is free."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def map_large_blocks() -> None:
    """From now on, has each block of 1 MB or more go back to the system as soon as it is freed."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 1 << 20)


class Watch:
    """Releases memory for work that does not know how much it has freed."""

    def __init__(self) -> None:
        self._least = float("inf")  # The smallest size of the process since the last release.

    def release_if_grown(self) -> None:
        """Gives back all that is free, if the process has grown by much."""
        size = _resident_bytes()
        self._least = min(self._least, size)
        if size - self._least > _SLACK:
            release()
            self._least = _resident_bytes()


def _resident_bytes() -> int:
    return int(_STATISTICS.read_bytes().split()[1]) * mmap.PAGESIZE if _STATISTICS.exists() else 0
