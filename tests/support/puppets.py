"""Child processes that do as they are told, and the check for eBPF."""

import functools
import subprocess
import sys
import time
from contextlib import contextmanager

from dipecs_collector.linux import bpf
from dipecs_spec.protocols.sources import Unavailable
from tests.support.needs import need

_OBEY = """
import ctypes, mmap, os, sys, threading, time
libc = ctypes.CDLL(None)
answer = None
while line := sys.stdin.readline():
    exec(line)
    print(answer, flush=True)
"""


class Puppet(subprocess.Popen):
    def tell(self, line):
        self.stdin.write(line + "\n")
        self.stdin.flush()

    def do(self, line):
        """Run a line of Python, and return the text of the variable ``answer``."""
        self.tell(line)
        answer = self.stdout.readline()
        assert answer, "the puppet died"
        return answer.strip()


@contextmanager
def puppet():
    command = [sys.executable, "-IS", "-c", _OBEY]
    with Puppet(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        try:
            child.do("pass")
            yield child
        finally:
            child.kill()


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return value


@functools.cache
def _why_no_bpf():
    try:
        with bpf.attached("tasks"):
            return None
    except Unavailable as why:
        return why.reason


def need_bpf():
    need(_why_no_bpf() is None, f"eBPF ({_why_no_bpf()})")
