"""The stat line, as the kernel writes it."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from dipecs_spec.host.processes import parse_stat


@pytest.mark.parametrize("name", [b"(sd-pam)", b"a b) (c", b"a\n) Z 1", b"caf\xc3"])
def test_no_name_shifts_the_other_fields(tmp_path, name):
    program = shutil.copy(shutil.which("cat"), tmp_path / os.fsdecode(name))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([program], process_group=0, bufsize=0, **pipes) as child:
        child.stdin.write(b"x")
        child.stdout.read(1)
        file = Path(f"/proc/{child.pid}/stat")
        stat = parse_stat(file.read_bytes())
        child.kill()
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        zombie = parse_stat(file.read_bytes())
    assert (stat.id.pid, stat.name, stat.parent) == (child.pid, name, os.getpid())
    assert (stat.group, stat.session) == (child.pid, os.getsid(0))
    assert (stat.has_executed, stat.is_exiting, stat.has_ended) == (True, False, False)
    assert (zombie.is_exiting, zombie.has_ended) == (True, True)


@pytest.mark.parametrize("line", [b"", b"10 (app) S 1"])
def test_a_short_line_is_a_process_that_has_gone(line):
    with pytest.raises(ProcessLookupError):
        parse_stat(line)
