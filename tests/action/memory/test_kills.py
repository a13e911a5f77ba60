"""Real out-of-memory kills, beside a run with no DiPECS."""

import os
from pathlib import Path

import pytest

from tests.support.needs import need_programs, need_root
from tools.benchmarks.memory_kills import CASES, SESSIONS, desktops


@pytest.fixture(scope="module")
def arms():
    need_root()
    need_programs("cc")
    if not (Path("/sys/fs/cgroup/memory").is_dir() or "DIPECS_GUEST" in os.environ):
        pytest.skip("needs the memory controller of cgroup v1, or python -m tools.guest")
    with desktops() as both:
        yield both


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.title)
def test_nothing_dies_that_the_kernel_alone_spares(arms, case):
    alone, helped = (desktop.run(case, SESSIONS["systemd"]) for desktop in arms)
    assert helped.dead == {"hog"} <= alone.dead
    assert helped.changed == ({case.typed} if case.typed_score else set())
    assert ("editor" in alone.dead) == (case.typed == "editor"), "what a typed keep gains"
