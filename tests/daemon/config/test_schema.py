import itertools
import re
import subprocess
import sys
from pathlib import Path

import pytest

from dipecs_daemon.config.schema import Config, load_config
from dipecs_daemon.editing.change import KeyChange, needs_restart
from dipecs_daemon.editing.values import as_toml, values_of
from dipecs_daemon.errors import BadInput

CLEAN = 'window_secs = 5\n\n[policy]\nmode = "ask"\nblocked_actions = ["ReleaseMemory"]\n'


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "config.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config(path)

    return load


def test_every_key_has_a_default(load):
    assert load("") == Config()


@pytest.mark.parametrize(
    "variant",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.upper(),
        CLEAN.replace("_", "-"),
        CLEAN.replace("ReleaseMemory", "release_memory"),
        CLEAN + "# " + "org.kde.kate, " * 1000,
    ],
    ids=["bom", "crlf", "capitals", "dashes", "snake", "many dots"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(load, variant):
    config = load(variant)
    assert config == load(CLEAN)
    assert (config.window_secs, config.policy.mode) == (5, "ask")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("windw_secs = 1", "the nearest is window_secs"),
        ('mode = "ask"', "the nearest is policy.mode"),
        ("[polcy]", "the nearest is policy"),
        ('[llm]\nprovider = "claude"\nmodle = "m"', "the nearest is llm.model"),
        ('plugins.enabled = ["../up"]', "expected folder names"),
        ('policy.mode = "yolo"', "observe, ask, auto, unattended at policy.mode"),
        ('memory.protected = "blender"', "expected a list at memory.protected"),
        ("window_secs = 0", "at window_secs"),
        ("window_secs = nan", "at window_secs"),
        ("window_secs = 1\nWindow_Secs = 2", "set twice"),
        ("\n\nwindow_secs =", "line 3"),
        ("a = " + "[" * 50_000, "nested more than 32 deep"),
        ("a = " + "[" * 40 + "]" * 40, "nested more than 32 deep"),
        ("a." * 400_000 + "a = 1", "nested more than 32 deep"),
        ("x = {" + "'a' . " * 100_000 + "a = 1}", "nested more than 32 deep"),
        ("[" + '"a".' * 100_000 + "a]", "nested more than 32 deep"),
        ('[memory]\nMode = "ask"', r"policy.mode: put mode under \[policy\]"),
        ("[policy]\nwindow_secs = 1", "put window_secs above the first table"),
        ("[policy]\nIgnoredApps = []", "the nearest is policy.ignored_apps$"),
        ("[Source]\ndisabled = []", "the nearest is sources$"),
        ("[mode]", "the nearest is memory$"),
        ('policy.mode = "Obsrve"', r"the nearest is observe\) at policy.mode"),
        ('sources.disabled = ["notification"]', "the nearest is notifications"),
        ('policy.blocked_actions = ["release_mem"]', "the nearest is ReleaseMemory"),
        ('window_secs = "5"', "a number, not text at window_secs"),
        ("window_secs =\xa05", "line 1, column 14.*NO-BREAK SPACE"),
        ("[policy]\nmode = \u201cask\u201d", "line 2.*LEFT DOUBLE QUOTATION MARK"),
        ("[policy]\nmode = ask", 'line 2.*text in "quotes"'),
        ("My settings\nwindow_secs = 1", "line 1.*comments after #"),
        ("[policy]\n[policy]", "line 2.*once"),
        ("#" * 2**21, "larger than 1 MiB"),
        (CLEAN.encode("utf-16")[:-1], "save it as UTF-8"),
        ('sources.exclude_folders = ["Documents"]', "start with / or ~/"),
        ('sources.exclude_folders = ["~no-such-user/x"]', "start with / or ~/"),
    ],
    ids=itertools.count(),
)
def test_a_bad_config_names_the_cause(load, content, message):
    with pytest.raises(BadInput, match=message):
        load(content)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows_is_read(load, encoding):
    assert load(CLEAN.replace("\n", "\r\n").encode(encoding)) == load(CLEAN)


def test_the_manual_has_every_key_with_its_default(load):
    page = (Path(__file__).parents[3] / "docs/configuration.md").read_text()
    rows = re.findall(r"^\| `([a-z_.]+)` \| (.+?) \| (.+) \|$", page, re.MULTILINE)
    defaults = values_of(load('[llm]\nprovider = "claude"\nmodel = "m"'))
    expected = {k: "unset" if v is None else f"`{as_toml(v)}`" for k, v in defaults.items()}
    expected |= {"llm.provider": "required", "llm.model": "required"}
    assert {key: default for key, default, _ in rows} == expected
    for key, _, meaning in rows:
        assert meaning.endswith("Needs a restart.") == needs_restart(KeyChange(key, [], [])), key


def test_the_daemon_does_not_load_what_edits_the_config():
    code = "import sys, dipecs_daemon.startup; sys.exit('tomlkit' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
