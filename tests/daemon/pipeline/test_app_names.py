"""Every command, and the config, takes a name for the same app."""

import json

import pytest

from dipecs_daemon.pipeline.app_names import apps_called
from tests.support.daemon import dipecs, sleeper

KNOWN = {"org.mozilla.firefox", "backup.py", "my-app", "Mail", "mail", "org.a.Maps", "org.b.Maps"}


@pytest.mark.parametrize(
    ("name", "apps"),
    [
        ("Firefox", ["org.mozilla.firefox"]),
        ("ORG.MOZILLA.FIREFOX", ["org.mozilla.firefox"]),
        ("backup", ["backup.py"]),
        ("My App", ["my-app"]),
        ("Mail", ["Mail"]),
        ("MAIL", ["Mail", "mail"]),
        ("maps", ["org.a.Maps", "org.b.Maps"]),
        ("Writer", ["office"]),
        ("fire", []),
    ],
)
def test_a_name_means_the_apps_that_it_spells(name, apps):
    assert apps_called(name, KNOWN, {"Writer": "office"}.get) == apps


@pytest.fixture
def env(tmp_path):
    """Two desktop entries that run one program, as LibreOffice's do."""
    program, entries = sleeper(tmp_path, "soffice"), tmp_path / "share/applications"
    entries.mkdir(parents=True, exist_ok=True)
    for name, argument in (("start", ""), ("writer", " 600")):
        (entries / f"office-{name}.desktop").write_text(
            f"[Desktop Entry]\nType=Application\nName=Office {name}\nExec={program}{argument}\n"
        )
    return {"XDG_DATA_DIRS": str(entries.parent)}


@pytest.mark.parametrize("is_running", [False, True])
def test_each_command_takes_an_entrys_name_for_its_app(daemon, env, tmp_path, is_running):
    def run(*arguments):
        return json.loads(daemon.cli(arguments[0], "--json", *arguments[1:], env=env).stdout)

    (tmp_path / "data").write_bytes(bytes(8 << 20))
    if is_running:
        daemon.start(env=env)
    learned = run("learn", "Office writer", "--", "sha256sum", tmp_path / "data")
    assert learned["app"] == "office-start"
    [result] = run("warm", "office-writer")["results"]
    assert result["target"] == "office-start"
    assert result["evidence"]["Loaded"]["requested_bytes"] >= 8 << 20
    assert run("why", "soffice")["decisions"][0]["results"][0]["target"] == "office-start"
    places = ("--state-dir", daemon.state, "--config", daemon.config)
    dipecs("config", "set", *places, "policy.ignored_apps", "office-writer", env=env, check=True)
    assert '"office-start"' in daemon.config.read_text()
    assert run("forget", "office-writer") == {"app": "office-start"}


def test_a_name_in_a_config_that_was_written_by_hand_holds_for_its_app(daemon, env):
    daemon.config.write_text('policy.ignored_apps = ["Office Writer"]')
    assert "policy.ignored_apps lists" in daemon.cli("warm", "office-start", env=env).stderr


def test_a_name_that_two_apps_share_is_refused_with_both(daemon):
    for app in ("org.a.Maps", "org.b.Maps"):
        daemon.cli("learn", app, "--", "cat", "/etc/passwd", check=True)
    for command in ("warm", "why", "forget"):
        run = daemon.cli(command, "maps")
        assert (run.returncode, "org.a.Maps or org.b.Maps" in run.stderr) == (2, True)
