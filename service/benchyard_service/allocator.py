"""Has glibc keep freed memory for the next request.

By default it hands each large array back to the kernel, and a comparison then spends a tenth of its time faulting the
same pages in again.
"""

import ctypes
import os
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8
"""As in malloc.h."""
_SETTINGS = {
    _TRIM_THRESHOLD: 128 << 20,
    _MMAP_THRESHOLD: 32 << 20,
    # Otherwise each thread would keep that much.
    _ARENA_MAX: 1,
}


def keep_freed_memory() -> None:
    """Does nothing where the operator has tuned the allocator."""
    is_tuned = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not is_tuned:
        for parameter, value in _SETTINGS.items():
            ctypes.CDLL(None).mallopt(parameter, value)
