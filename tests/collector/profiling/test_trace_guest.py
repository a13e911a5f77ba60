"""The launch tracer under a second kernel's verifier, which may lack the newer tracepoints."""

import os
import subprocess

import pytest

from dipecs_collector.profiling.trace import Kind, loaded_tracer
from tests.collector.profiling import test_trace

pytestmark = pytest.mark.guest

test_nothing_is_left = test_trace.test_nothing_is_left_in_the_kernel_after_a_launch


def test_opens_listings_and_probes_are_traced():
    with loaded_tracer() as tracer, tracer.trace(0) as trace:
        trace.add(os.getpid(), only_children=True)
        subprocess.run(
            ["sh", "-c", "read x </etc/group; echo /usr/*; ! test -e /etc/none"], check=True
        )
        uses = {(use.kind, use.path) for use in trace.uses()}
    assert {(Kind.FILE, "/etc/group"), (Kind.FOLDER, "/usr"), (Kind.PROBE, "/etc/none")} <= uses
