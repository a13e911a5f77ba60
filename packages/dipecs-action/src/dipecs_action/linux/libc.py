"""The C library, for the calls that Python does not wrap."""

import ctypes
import sys

libc = ctypes.CDLL(None, use_errno=True)
libc.syscall.restype = ctypes.c_long
libc.mincore.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_char_p)
libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)

mmap64 = libc.mmap if sys.maxsize > 2**32 else libc.mmap64
mmap64.restype = ctypes.c_void_p
mmap64.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64)
MAP_FAILED = ctypes.c_void_p(-1).value
