"""Builds the stand-in app of ``memory_app.c`` and the files that it maps."""

import os
import subprocess
from pathlib import Path


def build(folder: Path) -> Path:
    """Static, so that no page of it is shared with a process outside the experiment."""
    program, source = folder / "memory_app", Path(__file__).with_suffix(".c")
    subprocess.run(["cc", "-O1", "-static", "-pthread", "-o", program, source], check=True)
    return program


def write_uncached(path: Path, size: int) -> Path:
    """The first process to read the file will be charged for its pages."""
    with path.open("wb") as file:
        file.write(b"\1" * size)
        file.flush()
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return path
