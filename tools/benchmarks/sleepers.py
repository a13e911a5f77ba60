"""Many sleeping processes under one parent."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# Each child reads the parent's standard input, so all of them end when that closes, even if the
# benchmark is killed. A child's copy of `started` closes on exec.
_PARENT = """
import os, shutil, sys
cat = shutil.which("cat")
waiting, started = os.pipe()
children = [os.posix_spawn(cat, ["cat"], {}) for _ in range(int(sys.argv[1]))]
os.close(started)
os.read(waiting, 1)
print("ready", flush=True)
for child in children:
    os.waitpid(child, 0)
"""


@contextmanager
def sleepers(count: int) -> Iterator[int]:
    """Yield the pid of a process that has ``count`` sleeping children."""
    command = [sys.executable, "-IS", "-c", _PARENT, str(count)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        assert parent.stdout is not None
        if parent.stdout.readline() != b"ready\n":
            raise RuntimeError(f"could not start {count} processes; raise `ulimit -u`")
        yield parent.pid
