"""Check that the extension's C builds for 64-bit ARM without a warning, and would link on Android.

Needs Debian's ``gcc-aarch64-linux-gnu`` and ``libc6-dev-arm64-cross``. Nothing is run.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from tools.fuzz import NATIVE

#: Calls that bionic has too. Look a new one up in its libc.map.txt before adding it.
PORTABLE = """
    bsearch clock_gettime close closedir dirfd dlclose dlopen dlsym fcntl fdopendir free fstatat
    malloc memchr memcmp memcpy memmove memset mmap munmap openat pread qsort read readdir realloc
    rewinddir snprintf strcmp strcspn strlen strtoull syscall sysconf vsnprintf
"""
#: The source calls these only under ``__GLIBC__``.
GUARDED = ("malloc_trim", "mallopt")


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        library = Path(scratch, "native.so")
        flags = ["-O2", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-o", str(library)]
        subprocess.run(["aarch64-linux-gnu-gcc", *flags, *NATIVE.glob("*.c")], check=True)
        symbols = subprocess.check_output(["aarch64-linux-gnu-nm", "-Duj", library], text=True)
    calls = {symbol.partition("@")[0] for symbol in symbols.split() if symbol[0] != "_"}
    if unknown := calls - {*PORTABLE.split(), *GUARDED}:
        print(f"Not known to exist on Android: {', '.join(sorted(unknown))}", file=sys.stderr)
        return 1
    print(f"Built for aarch64; it makes {len(calls)} kinds of libc call.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
