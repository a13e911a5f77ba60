import pytest

from dipecs_daemon.config import Config, load_config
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
    ],
    ids=["bom", "crlf", "capitals", "dashes"],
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
        ('policy.mode = "yolo"', "observe, ask, auto, unattended at policy.mode"),
        ('memory.protected = "blender"', "expected a list at memory.protected"),
        ("window_secs = 0", "at window_secs"),
        ("window_secs = nan", "at window_secs"),
        ("window_secs = 1\nWindow_Secs = 2", "set twice"),
        ("\n\nwindow_secs =", "line 3"),
        ("a = " + "[" * 50_000, "not TOML"),
        ("#" * 2**21, "larger than 1 MiB"),
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
    ],
    ids=range(13),
)
def test_a_bad_config_names_the_cause(load, content, message):
    with pytest.raises(BadInput, match=message):
        load(content)
