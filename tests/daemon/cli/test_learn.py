import json
import sys

import pytest

from tests.support.daemon import dipecs
from tests.support.pagecache import cold_file, evict, resident_fraction

MIB = 1 << 20
OPENER = "import sys, time; fs = [open(p, 'rb') for p in sys.argv[1:]]; [f.read() for f in fs]; print('hello'); time.sleep(0.3)"  # noqa: E501


def test_learn_then_warm_loads_what_launches_share_and_drops_a_document(tmp_path):
    state = ("--state-dir", tmp_path / "state")
    data, letter = cold_file(tmp_path / "data", 3 * MIB), cold_file(tmp_path / "letter", MIB)
    for launches, files in enumerate(([data, letter], [data], [data]), 1):
        command = sys.executable, "-S", "-c", OPENER, *files
        result = dipecs("learn", *state, "--json", "editor", "--", *command)
        assert json.loads(result.stdout)["launches"] == launches
        assert "hello" in result.stderr
    evict(data, letter)
    assert dipecs("warm", *state, "editor").returncode == 0
    assert (resident_fraction(data), resident_fraction(letter)) == (1, 0)


def test_an_instant_command_that_fails_is_still_learned_and_said_to_have_failed(tmp_path):
    result = dipecs("learn", "--state-dir", tmp_path, "a b", "--", "sh", "-c", "exit 3")
    assert result.returncode == 0
    assert "launches seen: 1" in result.stdout and "status 3" in result.stdout
    assert "`dipecs warm 'a b'`" in result.stdout


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        (["app", "--", "/no/such/program"], "cannot run"),
        (["", "--", "true"], "APP must"),
        (["app"], "give APP"),
    ],
)
def test_bad_usage_gets_one_message(tmp_path, words, problem):
    result = dipecs("learn", "--state-dir", tmp_path, *words)
    assert result.returncode == 2
    assert problem in result.stderr and "Traceback" not in result.stderr
