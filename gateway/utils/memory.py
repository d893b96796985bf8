"""Returns memory that the process no longer uses to the operating system."""

import ctypes
import gc
import sys

_M_ARENA_MAX = -8  # the mallopt parameter of glibc
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # only glibc has it


def use_single_malloc_arena() -> None:
    """Call it before threads start. Each one's own arena would keep free memory that cannot be trimmed."""
    if sys.platform == "linux":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def release_unused_memory() -> None:
    """Full collections are rare, and `free` keeps every page below the last allocation of a heap."""
    gc.collect()
    if _malloc_trim:
        _malloc_trim(ctypes.c_size_t(0))
