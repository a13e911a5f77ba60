"""Compile the extension. Run as a script, it builds into the source tree."""

import os
import shutil
import tempfile
from pathlib import Path

import cffi

NATIVE = Path(__file__).resolve().parent


def compile_extension(folder: Path) -> Path:
    builder = cffi.FFI()
    builder.cdef((NATIVE / "records.h").read_text() + (NATIVE / "api.h").read_text())
    builder.set_source(
        "dipecs_collector._native",
        "\n".join(f'#include "{source.name}"' for source in sorted(NATIVE.glob("*.c"))),
        include_dirs=[str(NATIVE)],
        extra_compile_args=["-O2", "-g0"],
    )
    return Path(builder.compile(tmpdir=str(folder)))


if __name__ == "__main__":
    package = NATIVE.parent / "src" / "dipecs_collector"
    with tempfile.TemporaryDirectory() as scratch:
        built = compile_extension(Path(scratch))
        os.replace(shutil.copy(built, package / "new.so"), package / built.name)
