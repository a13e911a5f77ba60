from typing import Any

from cffi import FFI

ffi: FFI
lib: Any  # declared in native/api.h and native/records.h
