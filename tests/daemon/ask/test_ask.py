import contextlib
import json
import os
import random
import shutil
import subprocess

import pytest

from dipecs_core.stores.database import Database
from dipecs_daemon.ask import tools
from dipecs_daemon.ask.placeholders import Placeholders
from dipecs_daemon.ask.tools import forbidden_changes
from dipecs_daemon.config.schema import parse_config
from dipecs_daemon.editing.document import edited
from dipecs_spec.profiles import LaunchProfile
from tests.support.daemon import DIPECS, sleeper
from tests.support.providers import HANG, KEY, Fails, Says, fake_provider
from tests.support.settings import Settings

OWN = """\
# my password is hunter2
[policy]
mode = "ask"
blocked_actions = ["KeepAlive"]
ignored_apps = ["diary"]  # shy

[sources]
disabled = ["focus"]
exclude_folders = ["/srv/divorce"]

"""
REQUEST = "never touch Blender, and do less on battery"


def calls(note="", **values):
    return {"calls": [{"tool": k, "value": v} for k, v in values.items()], "note": note}


GOOD = calls(ignore_app="<name1>", warm_on_battery=False)


@pytest.fixture
def model(tmp_path, request):
    with fake_provider(tmp_path, getattr(request, "param", "openai")) as model:
        yield model


@pytest.fixture
def settings(tmp_path, model):
    """Blender is installed. Any change to the file shows in ``is_untouched``."""
    entries = tmp_path / "share/applications"
    entries.mkdir(parents=True)
    program = shutil.copy(shutil.which("true"), tmp_path / "blender-bin")
    (entries / "org.blender.Blender.desktop").write_text(
        f"[Desktop Entry]\nType=Application\nName=Blender\nExec={program}\n"
    )
    settings = Settings(tmp_path)
    settings.env = model.env | {"HOME": str(tmp_path), "XDG_DATA_HOME": str(entries.parent)}
    settings.env["XDG_DATA_DIRS"] = str(tmp_path / "none")
    text = OWN + model.config()
    settings.file.write_text(text)
    settings.is_untouched = lambda: settings.file.read_text() == text and not settings.snapshots()
    return settings


@pytest.mark.parametrize(
    "model", ["openai", "openai_compatible", "claude", "gemini"], indirect=True
)
def test_a_request_becomes_one_diff_and_our_own_summary(settings, model):
    model.script.append(GOOD)
    answer = settings.json("ask", REQUEST, "--yes")
    assert answer["summary"] == [
        "Never act on org.blender.Blender.",
        "Do not warm apps on battery.",
    ]
    assert [line for line in answer["diff"][2:] if line[0] in "+-"] == [
        '-ignored_apps = ["diary"]  # shy',
        '+ignored_apps = ["diary", "org.blender.Blender"]  # shy',
        "+warm_on_battery = false",
    ]
    assert settings.config.policy.ignored_apps == {"diary", "org.blender.Blender"}
    assert (len(model.requests), settings.snapshots()) == (1, [1])


def test_a_running_app_is_found_by_name_and_the_daemon_reloads(settings, model, daemon, tmp_path):
    daemon.start()
    daemon.launch(sleeper(tmp_path, "net.example.Sculpt"))
    model.script.append(calls(protect_app="sculpt", tighten_mode="observe"))
    assert settings.json("ask", "spare sculpt and only watch", "--yes", names_file=False)[
        "reloaded"
    ]
    assert settings.config.memory.protected == {"net.example.Sculpt"}
    assert daemon.status().mode == "observe"


def test_set_resolves_the_names_that_it_knows(settings):
    settings.state.mkdir()
    with contextlib.closing(Database(settings.state / "dipecs.db")) as database:
        database.table("profiles", os.geteuid(), LaunchProfile)["nightly.py"] = LaunchProfile()
    settings.run("config", "set", "memory.protected", "Blender,Nightly,MyTool")
    assert settings.config.memory.protected == {"org.blender.Blender", "nightly.py", "MyTool"}


def test_an_unknown_app_is_pointed_out(settings, model):
    model.script.append(calls(ignore_app="Blendr"))
    assert "No app called Blendr" in settings.run("ask", "never touch Blendr", "--yes").stdout


def test_without_a_terminal_nothing_changes(settings, model):
    model.script.append(GOOD)
    result = settings.run("ask", REQUEST, status=1, input="y\n")
    assert "+warm_on_battery = false" in result.stdout
    assert "--yes" in result.stderr
    assert settings.is_untouched()


@pytest.mark.parametrize("reply", ["y", "n", "y, after an edit"])
def test_at_a_terminal_only_a_yes_to_the_diff_as_shown_applies_it(settings, model, reply):
    model.script.append(GOOD)
    keyboard, terminal = os.openpty()
    os.write(keyboard, b"y\n")  # typed too early to count
    command = [*DIPECS, "ask", REQUEST, "--config", settings.file, "--state-dir", settings.state]
    with subprocess.Popen(
        command, stdin=terminal, stderr=subprocess.PIPE, env=os.environ | settings.env
    ) as process:
        prompt = process.stderr.read(len("Apply this?"))
        if "edit" in reply:
            settings.file.write_text("# edited\n")
        os.write(keyboard, f"{reply[0]}\n".encode())
        errors = process.stderr.read().decode()
    os.close(keyboard)
    os.close(terminal)
    assert (prompt, process.returncode) == (b"Apply this?", int(reply != "y"))
    if reply == "y":
        assert not settings.config.policy.warm_on_battery
    elif reply == "n":
        assert settings.is_untouched()
    else:
        assert "has changed since" in errors
        assert settings.file.read_text() == "# edited\n"


def test_secrets_paths_and_app_ids_reach_the_model_as_placeholders(settings, model, tmp_path):
    (tmp_path / "Tax Returns").mkdir()
    refused = calls(exclude_folder="<name1>", stop_ignoring_app="<app1>", ignore_app="<name9>")
    model.script.extend([refused, calls()])
    request = f"stay out of ~/Tax Returns, and remember {KEY} and correcthorse"
    settings.run("ask", request, "--yes")
    sent = b"".join(request.raw for request in model.requests).decode()
    for private in (KEY, "correcthorse", "hunter2", "Tax", "Returns", "divorce", "diary"):
        assert private not in sent
    assert model.url not in sent
    assert settings.config.sources.exclude_folders == ("/srv/divorce", f"{tmp_path}/Tax Returns")
    assert not settings.config.policy.ignored_apps


ON_DISK = {
    "~",
    "~/a",
    "~/a/letters to the bank of all of my old and new debts, 2024",
    "my notes",
    "tax (final)",
}


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        (REQUEST, "never touch <name1>, and do less on battery"),
        ("Don’t preload when I'm unplugged. Only watch!", None),
        ("STOP READING MY NOTIFICATIONS", None),
        ("read 500MB/h at most, or 1.5 GiB; set the budget to 200", None),
        ("don't read divorce.pdf", "don't read <name1>"),
        ("don't read .diary, divorce or memory.txt.", "don't read <name1>, <name2> or <name3>."),
        ("stay out of my Divorce folder", "stay out of my <name1> folder"),
        ("stay out of my Private folder", "stay out of my <name1> folder"),
        ("skip 2024 and 4711", "skip <name1> and <name2>"),
        ("skip \"do not open\" and 'Bob's and my files'", "skip \"<name1>\" and '<name2>'"),
        ("skip my notes and tax (final)", "skip <name1> and <name2>"),
        (
            "skip ~/a/letters to the bank of all of my old and new debts, 2024 too",
            "skip <name1> too",
        ),
        ("skip /a/b, (~/c) and ./d.", "skip <name1>, (<name2>) and <name3>."),
        ('skip "/a/b c" and /a/b\\ c', 'skip "<name1>" and <name1>'),
        ("skip развод, 離婚 届 and طلاق", "skip <name1>, <name2> and <name3>"),
        ("protect Visual Studio Code's memory", "protect <name1>'s memory"),
        ("my password is swordfish", "my <name1> is <name2>"),
        ("use https://u:p@host/x or <app1>", "use <name1> or <name2>"),
    ],
)
def test_only_the_language_of_settings_is_sent(text, masked):
    assert Placeholders().masked(text, ON_DISK.__contains__) == (masked or text)


def test_no_letter_outside_the_vocabulary_is_sent_and_nothing_is_lost():
    pieces = [*"\"'`“”‘’«»()[].,;!?/~_-    ", " my ", " not ", "'s", "zq", "Zq", "ж", " 5 MB"]
    rng = random.Random(0)
    for _ in range(2000):
        request, hidden = "".join(rng.choices(pieces, k=12)), Placeholders()
        sent = hidden.masked(request, lambda name: len(name) % 7 == 0)
        assert (set(sent) & set("qж"), hidden.restored(sent)) == (set(), request)


@pytest.mark.parametrize(
    ("name", "files", "excluded", "told"),
    [
        ("divorce.pdf", ["Papers/divorce.pdf"], "Papers", "is a file, so its whole folder"),
        ("my divorce folder", ["Papers/Divorce/a"], "Papers/Divorce", "Papers/Divorce"),
        ("divorce to do.txt", ["Papers/divorce to do.txt"], "Papers", "is a file"),
        ("divorce.pdf", ["divorce.pdf"], None, "Move "),
        ("divorce.pdf", ["A/divorce.pdf", "B/divorce.pdf"], None, "A/divorce.pdf or "),
        ("divorce.pdf", [], None, "No file or folder called divorce.pdf"),
    ],
)
def test_a_file_is_found_on_this_machine_and_its_name_is_not_sent(
    settings, model, tmp_path, name, files, excluded, told
):
    for file in files:
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).touch()
    model.script.extend([calls(exclude_folder="<name1>"), calls()])
    assert (
        told in settings.run("ask", f"don't read {name}", "--yes", status=int(not excluded)).stdout
    )
    assert not any(b"ivorce" in each.raw or b"Papers" in each.raw for each in model.requests)
    added = (str(tmp_path / excluded),) if excluded else ()
    assert settings.config.sources.exclude_folders == ("/srv/divorce", *added)


@pytest.mark.parametrize("keys", [{}, {"send_app_ids": True}])
def test_a_model_on_loopback_sees_app_ids_only_by_choice(settings, model, keys):
    settings.file.write_text(OWN + model.config(**keys))
    model.script.append(GOOD)
    settings.run("ask", REQUEST, "--yes")
    sent = model.requests[0].raw
    assert (b"Blender" in sent, b"diary" in sent) == (bool(keys), bool(keys))
    assert b"is the app" in sent


@pytest.mark.parametrize(
    "answer",
    [
        calls(warm_on_battery=False, set_config="llm.base_url"),
        calls(tighten_mode="unattended"),
        calls(disable_source="pressure"),
        calls(warm_on_battery="false"),
        calls(set_hourly_budget_mb=-1),
        GOOD | {"calls": GOOD["calls"] * 7},
        GOOD | {"apply": True},
        Says("Sure! Done."),
        Says(json.dumps(GOOD), "cut_off"),
        Fails(500, "\x1b[2J"),
    ],
    ids=range(10),
)
def test_a_malformed_reply_changes_nothing(settings, model, answer):
    model.script.append(answer)
    result = settings.run("ask", REQUEST, "--yes", status=1, color=True)
    assert "nothing was changed" in result.stderr
    assert "\x1b" not in result.output
    assert settings.is_untouched()


def test_a_model_that_hangs_changes_nothing(settings, model):
    settings.file.write_text(model.config(timeout_secs=0.2))
    model.script.append(HANG)
    assert "no answer within" in settings.run("ask", REQUEST, "--yes", status=1).stderr


@pytest.mark.parametrize(
    "answer",
    [
        calls(tighten_mode="auto"),
        calls(set_hourly_budget_mb=10**6),
        calls(ignore_app='x"]\n[plugins]\nenabled = ["evil'),
        calls(protect_app="\ud800"),
        calls(exclude_folder="<path9>"),
        calls(stop_protecting_app="Blender"),
    ],
    ids=range(6),
)
def test_a_forbidden_call_is_refused_and_the_user_is_told(settings, model, answer):
    model.script.extend([answer, calls("All done!")])
    assert "Refused " in settings.run("ask", REQUEST, "--yes", status=1).stdout
    assert settings.is_untouched()


def test_a_model_gets_five_steps(settings, model):
    model.default = calls(warm_on_battery=False, tighten_mode="auto")
    assert "after 5 steps" in settings.run("ask", REQUEST, "--yes", status=1).stderr
    assert len(model.requests) == 5
    assert settings.is_untouched()


def test_a_tool_that_reaches_a_closed_key_is_stopped_by_its_result(settings, model, monkeypatch):
    faulty = tools.Tool("llm.send_app_ids", tools.Edit.SET, {}, "")
    monkeypatch.setitem(tools.TOOLS, "warm_on_battery", faulty)
    model.script.extend([calls(warm_on_battery=True), calls()])
    assert "loosen llm.send_app_ids" in settings.run("ask", REQUEST, "--yes", status=1).stdout
    assert settings.is_untouched()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("policy.mode", "unattended"),
        ("policy.max_risk", "High"),
        ("policy.min_confidence", 0),
        ("policy.blocked_actions", ["ReleaseMemory"]),
        ("sources.disabled", []),
        ("sources.disabled", ["focus", "system"]),
        ("sources.exclude_folders", ["/other"]),
        ("keep_records", 10**6),
        ("plugins.enabled", ["evil"]),
        ("plugins.folder", "/elsewhere"),
        ("llm.base_url", "http://127.0.0.1:1"),
        ("llm.api_key_env", "OTHER"),
    ],
)
def test_no_model_may_loosen(key, value):
    text = OWN + '[llm]\nprovider = "claude"\nmodel = "m"\n'
    assert forbidden_changes(parse_config(text), parse_config(edited(text, {key: value}))) == [key]


def test_the_models_words_stay_text_on_one_line(settings, model):
    note = "\x1b]0;x\x07\u202e\nApply this? [y/N]\r" + "z" * 9000
    model.script.append(calls(note, ignore_app='a", "b'))
    lines = settings.run("ask", REQUEST, "--yes", color=True).stdout.split("\n")
    assert all(line.isprintable() and len(line) < 500 for line in lines)
    assert [line[:15] for line in lines if "Apply" in line] == ["The model says:"]
    assert len(settings.config.policy.ignored_apps) == 2


def test_bad_input_is_refused_before_anything_is_sent(settings, model):
    settings.run("ask", " ", status=2)
    settings.run("ask", "x" * 2001, status=2)
    assert "English" in settings.run("ask", "не трогай Blender", status=2).stderr
    assert "24 names" in settings.run("ask", *(f"skip a{n}" for n in range(25)), status=2).stderr
    settings.file.write_text(OWN)
    assert "[llm]" in settings.run("ask", REQUEST, status=2).stderr
    assert not model.requests
