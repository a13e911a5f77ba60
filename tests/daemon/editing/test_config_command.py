import os
import signal
import stat
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dipecs_daemon.config.schema import parse_config
from dipecs_daemon.editing.change import Change
from dipecs_daemon.editing.document import edited, normalized_text
from dipecs_daemon.editing.editor import Editor
from dipecs_daemon.editing.snapshots import MAX_SNAPSHOTS
from dipecs_daemon.editing.values import FOLDERS_KEY, values_of
from dipecs_daemon.errors import Failure
from tests.support.daemon import wait_for
from tests.support.needs import need_root
from tests.support.plain_user import NOBODY, as_nobody, public_folder
from tests.support.settings import Settings

COMMENTED = """\
# Mine.
window_secs = 5  # short

[policy]
mode = "auto"  # for now
ignored_apps = [
    "zed",  # fragile
    "old",
]
"""
ASKING = COMMENTED.replace('"auto"', '"ask"')


@pytest.fixture
def settings(tmp_path):
    settings = Settings(tmp_path)
    settings.file.write_text(COMMENTED)
    return settings


@pytest.mark.parametrize(
    ("typed", "folders"),
    [
        ("{0}/Taxes, 2024", ["Taxes, 2024"]),
        ("{0}/Taxes, 2024, {0}/mail", ["Taxes, 2024", "mail"]),
        ("{0}/mail,{0}/not,made", ["mail", "not,made"]),
        ("mail,Taxes, 2024", ["mail", "Taxes, 2024"]),
        ("mail, Taxes", ["mail", "Taxes"]),
        ('["{0}/Taxes, 2024"]', ["Taxes, 2024"]),
    ],
)
def test_a_comma_in_a_folders_name_does_not_cut_it(settings, tmp_path, monkeypatch, typed, folders):
    monkeypatch.chdir(tmp_path)
    for name in ("Taxes, 2024", "Taxes", "mail"):
        (tmp_path / name).mkdir()
    settings.run("config", "set", "sources.exclude_folders", typed.format(tmp_path))
    assert settings.config.sources.exclude_folders == tuple(f"{tmp_path}/{f}" for f in folders)


@pytest.mark.parametrize(
    ("folder", "message"),
    [("Documents/*.pdf", "patterns"), ("documnets", "nearest is {}/Documents")],
)
def test_a_folder_that_would_match_nothing_is_refused(settings, tmp_path, folder, message):
    (tmp_path / "Documents").mkdir()
    folder, message = f"{tmp_path}/{folder}", message.format(tmp_path)
    assert message in settings.run("config", "set", FOLDERS_KEY, folder, status=2).stderr
    settings.file.write_text(f"{FOLDERS_KEY} = ['{folder}']")
    assert message in settings.run("config", "check", status=2).stderr


def test_a_reload_does_not_fail_for_a_folder_that_is_not_mounted(settings):
    settings.file.write_text(f"{FOLDERS_KEY} = ['/nonexistent/vault']")
    settings.run("config", "check", status=2)
    settings.run("config", "check", "--syntax-only")


def test_set_changes_the_value_and_nothing_else(settings):
    output = settings.run("config", "set", "policy.mode", "ask").stdout
    assert settings.file.read_text() == ASKING
    assert 'policy.mode = "ask" (was "auto")' in output


def test_a_new_key_does_not_part_a_table_from_its_comment():
    text = "# Mine.\n{}\n# What\n[policy]\nmode = 'ask'\n{}\n# How\n# long\n[memory]\n"
    result = edited(text.format("", ""), {"window_secs": 3, "policy.min_confidence": 1})
    assert result == text.format("window_secs = 3\n", "min_confidence = 1\n")


def test_an_item_that_stays_keeps_its_comment(settings):
    settings.run("config", "set", "policy.ignored_apps", "new,zed")
    assert settings.file.read_text() == COMMENTED.replace('"old"', '"new"')


@pytest.mark.parametrize(
    ("words", "key", "value"),
    [
        (["Policy.Mode", "ASK"], "policy.mode", "ask"),
        (['policy.mode="ask"'], "policy.mode", "ask"),
        (["window-secs", "=", "2.5"], "window_secs", 2.5),
        (["keep_records", "5"], "keep_records", 5),
        (["policy.warm_on_battery", "Off"], "policy.warm_on_battery", False),
        (["plugins.enabled", "b, a,"], "plugins.enabled", ["a", "b"]),
        (["memory.protected", '["a,b", "c"]'], "memory.protected", ["a,b", "c"]),
        (["plugins.enabled", "[a, b]"], "plugins.enabled", ["a", "b"]),
        (["policy.ignored_apps", ""], "policy.ignored_apps", []),
        (["policy.blocked_actions", "keep-alive"], "policy.blocked_actions", ["KeepAlive"]),
        (["sources.exclude_folders", "~/tax/"], "sources.exclude_folders", ["/home/u/tax"]),
        (["llm.provider", "claude", "llm.model", "4"], "llm.model", "4"),
    ],
)
def test_values_are_read_as_people_type_them(settings, words, key, value):
    settings.env["HOME"] = "/home/u"
    settings.run("config", "set", *words)
    assert values_of(settings.config)[key] == value


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["llm.modle", "m"], "the nearest is llm.model"),
        (["polcy.mode", "ask"], "the nearest is policy.mode"),
        (["mode", "ask"], "the nearest is policy.mode"),
        (["policy", "ask"], "is a table"),
        (["policy.mode"], "needs a value"),
        (["policy.mode", "yolo"], "observe, ask, auto, unattended"),
        (["window_secs", "nan"], "from 0.1 to 3600"),
        (["keep_records", "1,000"], "a whole number"),
        (["plugins.enabled", "[a"], "expected a list"),
        (["llm.model", 'm"\n[plugins]'], "on one line"),
        (["llm.provider", "claude"], "missing at llm.model"),
        (["policy.mode", "ask", "window_secs", "0"], "window_secs"),
    ],
)
def test_a_bad_setting_is_named_and_changes_nothing(settings, words, message):
    assert message in settings.run("config", "set", *words, status=2).stderr
    assert (settings.file.read_text(), settings.snapshots()) == (COMMENTED, [])


@given(
    st.sampled_from(
        [
            "",
            COMMENTED,
            COMMENTED.upper().rstrip(),
            "\ufeff" + COMMENTED.replace("\n", "\r\n"),
            'policy.mode = "ask"  # dotted\nmemory.lease_secs = 5\npolicy.max_risk = "Low"\n',
            'policy = { mode = "ask" }  # inline\n',
            "[memory]  # no end of line",
            'policy.mode = "ask"\n\n# below\n[memory]\nprotected = ["a"]  # one\n',
        ]
    ),
    st.fixed_dictionaries(
        {},
        optional={
            "policy.warm_on_battery": st.booleans(),
            "policy.mode": st.just("observe"),
            "memory.protected": st.sets(st.text().filter(str.isprintable)).map(sorted),
            "warming.hourly_budget_mb": st.integers(0, 9),
            "keep_records": st.integers(1, 9),
        },
    ),
)
def test_any_layout_keeps_its_comments_line_ends_and_other_values(text, values):
    result = edited(text, values)
    before, after = (values_of(parse_config(normalized_text(each))) for each in (text, result))
    assert after == before | values
    assert all(line.partition("#")[2] in result for line in text.splitlines())
    assert result.startswith("\ufeff") == text.startswith("\ufeff")
    assert result.count("\r\n") == (result.count("\n") if "\r\n" in text else 0)


def test_a_missing_file_is_created_private(settings, tmp_path):
    settings.file = tmp_path / "new/config.toml"
    settings.run("config", "set", "policy.mode", "ask")
    assert settings.config.policy.mode == "ask"
    assert stat.S_IMODE(settings.file.stat().st_mode) == 0o600


def test_the_link_the_mode_and_the_owner_stay(settings, tmp_path):
    need_root()
    real = settings.file.rename(tmp_path / "dotfile.toml")
    settings.file.symlink_to(real)
    real.chmod(0o640)
    os.chown(real, NOBODY, NOBODY)
    settings.run("config", "set", "policy.mode", "ask")
    assert (settings.file.is_symlink(), real.read_text()) == (True, ASKING)
    status = real.stat()
    assert (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid) == (0o640, NOBODY, NOBODY)


def test_a_read_only_file_is_not_replaced():
    with public_folder() as folder:
        file = folder / "config.toml"
        file.write_text(COMMENTED)
        file.chmod(0o444)
        for path in (folder, file):
            os.chown(path, NOBODY, NOBODY)

        def attempt():
            editor = Editor(folder / "state", file)
            with pytest.raises(Failure, match="Permission denied"):
                editor.apply(Change(COMMENTED, ASKING))
            return editor.snapshots.newest_first()

        assert as_nobody(attempt) == []
        assert file.read_text() == COMMENTED
        assert sorted(path.name for path in folder.iterdir()) == ["config.toml", "state"]


def test_only_a_regular_file_is_replaced(settings):
    settings.file.unlink()
    os.mkfifo(settings.file)
    assert "not a regular file" in settings.run("config", "set", "keep_records=5", status=2).stderr
    assert settings.file.is_fifo()


def test_show_prints_a_config_that_means_the_same(settings):
    shown = settings.run("config", "show").stdout
    assert parse_config(shown) == settings.config
    assert settings.json("config", "show")["config"] == tomllib.loads(shown)
    assert "lease_secs = 600" in shown


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("windw_secs = 1", "the nearest is window_secs"),
        ('[llm]\nprovider = "claude"\nmodel = "m"\napi_key_env = "NOT_SET_HERE"', "no API key"),
    ],
)
def test_check_fails_on_a_bad_file_and_on_an_unusable_model(settings, text, message):
    assert settings.json("config", "check")["ok"]
    settings.file.write_text(text)
    assert message in settings.json("config", "check", status=2)["error"]


def test_rollback_restores_the_bytes_and_can_be_rolled_back(settings):
    settings.run("config", "set", "policy.mode", "ask")
    settings.run("config", "set", "window_secs", "7")
    newest = settings.json("config", "history")["snapshots"][0]
    assert newest["changes"] == [{"key": "window_secs", "old": 7, "new": 5}]
    settings.run("config", "rollback", "1")
    assert settings.file.read_text() == COMMENTED
    settings.run("config", "rollback")
    assert settings.config.window_secs == 7
    settings.run("config", "rollback", "99", status=2)


def test_a_broken_file_can_be_repaired_and_is_kept_but_never_restored(settings):
    settings.file.write_text(COMMENTED.replace("auto", "yolo"))
    settings.run("config", "set", "policy.mode", "ask")
    assert "not valid" in settings.run("config", "rollback", status=2).stderr
    settings.run("config", "set", "policy.mode", "auto")
    settings.file.write_bytes(b"\xff\xfe[")
    settings.run("config", "rollback")
    assert settings.file.read_text() == ASKING
    assert next(settings.state.glob("*/3.toml")).read_bytes() == b"\xff\xfe["


def test_snapshots_are_few_and_private(settings):
    for number in range(1, MAX_SNAPSHOTS + 3):
        settings.run("config", "set", "keep_records", number)
    assert not settings.json("config", "set", "keep_records", number)["applied"]
    assert settings.snapshots() == list(range(MAX_SNAPSHOTS + 2, 2, -1))
    assert not any(path.stat().st_mode & 0o077 for path in settings.state.rglob("*"))


def test_a_running_daemon_has_its_own_file_changed_and_reloads_it(settings, daemon, tmp_path):
    daemon.start()
    answer = settings.json("config", "set", "policy.mode=ask", "window_secs=3", names_file=False)
    assert (answer["file"], answer["reloaded"]) == (str(daemon.config), True)
    assert (answer["needs_restart"], daemon.status().mode) == (["window_secs"], "ask")
    output = settings.run("config", "rollback", names_file=False).stdout
    assert "window_secs takes effect when dipecsd is restarted" in output
    assert daemon.status().mode == "auto"

    settings.file = tmp_path / "other.toml"
    assert "not this file" in settings.run("config", "set", "policy.mode", "observe").stdout
    assert daemon.status().mode == "auto"


def test_a_change_that_the_daemon_refuses_is_rolled_back(settings, daemon, tmp_path, monkeypatch):
    """One path names two files, as it can for a daemon with mounts of its own."""
    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    (elsewhere / "config.toml").touch()
    daemon.config = "/proc/self/cwd/config.toml"
    monkeypatch.chdir(elsewhere)
    daemon.start()
    (elsewhere / "config.toml").unlink()
    monkeypatch.chdir(tmp_path)
    assert "rolled back" in settings.run("config", "set", "policy.mode", "ask", status=1).stderr
    assert (settings.file.read_text(), settings.snapshots()) == (COMMENTED, [])


def test_a_change_that_the_daemon_hangs_on_is_rolled_back(settings, daemon, monkeypatch):
    daemon.start()
    editor = Editor(settings.state, settings.file)
    read = editor.read

    def read_as_the_daemon_hangs():
        daemon.process.send_signal(signal.SIGSTOP)
        wait_for(lambda: os.waitid(os.P_PID, daemon.process.pid, os.WSTOPPED | os.WNOWAIT))
        editor.timeout_secs = 0.2
        return read()

    monkeypatch.setattr(editor, "read", read_as_the_daemon_hangs)
    try:
        with pytest.raises(Failure, match=r"timed out.*rolled back"):
            editor.apply(Change(COMMENTED, ASKING))
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    assert (settings.file.read_text(), daemon.status().mode) == (COMMENTED, "auto")


def test_a_question_mark_is_accepted_only_in_a_real_folders_name(settings, tmp_path):
    (tmp_path / "Why?").mkdir()
    settings.run("config", "set", FOLDERS_KEY, f"{tmp_path}/Why?")
    settings.run("config", "check")
    assert "patterns" in settings.run("config", "set", FOLDERS_KEY, "/202?", status=2).stderr


def test_an_app_name_that_matches_nothing_is_pointed_out(settings):
    for words in (("set", "policy.ignored_apps", "firefx,sleep"), ("check",)):
        warnings = settings.run("config", *words).stderr
        assert "firefx" in warnings
        assert "sleep" not in warnings
