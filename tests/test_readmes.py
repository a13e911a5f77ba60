"""The examples in the READMEs run as they are written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.needs import need_programs
from tests.support.plain_user import NOBODY, public_folder

ROOT = Path(__file__).parents[1]


def blocks(path, language):
    return re.findall(rf"```{language}\n(.*?)```", path.read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "readme", sorted(ROOT.glob("packages/*/README.md")), ids=lambda p: p.parent.name
)
def test_a_layers_example_runs(readme, tmp_path):
    [example] = blocks(readme, "python")
    example = example.replace("/run/dipecs", str(tmp_path))  # not this machine's own daemon
    run = subprocess.run([sys.executable, "-c", example], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
    assert run.stdout


def test_the_example_that_wires_the_layers_prints_what_its_page_shows(tmp_path):
    page = ROOT / "docs/libraries.md"
    [example], [shown] = blocks(page, "python"), blocks(page, "text")
    command = [sys.executable, "-c", example]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (run.stderr, run.stdout) == ("", shown)


def test_a_plain_user_sees_the_warm_up():
    need_programs("setpriv", "unshare")
    demo = blocks(ROOT / "README.md", "sh")[1].replace(". .venv/bin/activate", "set -e")
    with public_folder() as home:
        os.chown(home, NOBODY, NOBODY)
        # Its own /run hides any system daemon. The capability lets it read an install under /root.
        command = [
            *("unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /run && exec "$@"', "-"),
            *("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"),
            *("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search", "sh", "-c", demo),
        ]
        env = {"HOME": str(home), "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"}
        run = subprocess.run(
            command, cwd=home, env=env, capture_output=True, text=True, timeout=300
        )
    assert run.returncode == 0, run.stderr
    assert re.search(r"Warmed demo.*read 10\d\.\d MiB from disk", run.stdout), run.stdout


def test_ci_runs_the_readmes_test_command():
    assert blocks(ROOT / "README.md", "sh")[2].strip() in (ROOT / ".ci/run").read_text()
