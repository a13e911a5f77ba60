"""Skips that name what is missing. In CI, which installs everything, they fail instead."""

import os
import shutil

import pytest


def need(present, what):
    """For something that ``.ci/run`` provides."""
    if present:
        return
    if os.environ.get("DIPECS_NO_SKIPS"):
        pytest.fail(f"needs {what}")
    pytest.skip(f"needs {what}")


def need_programs(*names):
    for name in names:
        need(shutil.which(name), name)


def need_root():
    need(os.geteuid() == 0, "root")
