from typing import Any

# What these hold is declared in native/api.h and native/records.h, which mypy cannot read.
ffi: Any
lib: Any
