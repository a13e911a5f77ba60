"""Real plugin processes under a live daemon."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import types
from pathlib import Path

import pytest
import trio

from dipecs_daemon.control.messages import Approve, Reload
from dipecs_daemon.plugins import child
from dipecs_daemon.plugins.bridge import ACTION_SECS
from dipecs_daemon.plugins.lines import parse_line
from dipecs_daemon.plugins.manifest import PluginError, read_manifest
from dipecs_daemon.plugins.versions import Version, remove_abandoned
from dipecs_spec.codec import FormatError
from dipecs_spec.decisions.records import DecisionOutcome
from tests.support.daemon import foreground, notification, sleeper, wait_for
from tests.support.needs import need_programs, need_root
from tests.support.pagecache import evict, resident_fraction

EXAMPLE = Path(__file__).parents[3] / "docs/plugins/shell-warm"
ENABLED = 'plugins.enabled = ["demo"]\n'
PRELUDE = """
import json, os, sys
def say(**line): print(json.dumps(line), flush=True)
def heard(): return map(json.loads, sys.stdin)
"""
IDLE = "say(type='ready')\n{}\nsys.stdin.read()"


@pytest.fixture(autouse=True)
def copies(tmp_path, monkeypatch):
    """Where the plugins' copies go, here and in a daemon."""
    (folder := tmp_path / "copies").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def write(tmp_path):
    def write(code, capabilities=("source",), schema=True, more="", name="demo"):
        folder = tmp_path / "plugins" / name
        folder.mkdir(0o755, parents=True, exist_ok=True)
        (folder / "schema.json").write_text(json.dumps(schema))
        (folder / "plugin.toml").write_text(
            f"command = {[sys.executable, 'main.py']}\ncapabilities = {list(capabilities)}\n"
            f"output_schema = 'schema.json'\n{more}"
        )
        (folder / "main.py").write_text(PRELUDE + code)
        return folder

    return write


def focusing(app, pid_file=os.devnull):
    note = f"open({str(pid_file)!r}, 'w').write(str(os.getpid()))"
    return IDLE.format(f"{note}\nsay(type='event', event={foreground(app)})")


def state(daemon, name="demo"):
    return daemon.status().sources.get(f"plugin:{name}")


def advice(daemon, app):
    return [record for record in daemon.records(app=app) if record.trigger == "advice"]


def test_events_pass_the_air_gap_and_only_enabled_plugins_run(daemon, write):
    write(IDLE.format(f"say(type='event', event={notification('chat', 'zq7 a.pdf')})"))
    write(focusing("uninvited"), name="other")
    daemon.start(config=ENABLED)
    wait_for(lambda: "FileMention" in daemon.trace.read_text())
    assert (state(daemon).active, state(daemon, "other")) == (True, None)
    assert b"zq7" not in daemon.trace.read_bytes() + daemon.log.read_bytes() + daemon.stored_bytes()


def test_proposals_pass_the_policy(daemon, write):
    code = """
for window in heard():
    for action, target in [("KeepAlive", "invented"), ("ReleaseMemory", "undeclared")]:
        say(type="propose", action=action, target=target, confidence=1)
"""
    write(IDLE.format(code), ["backend"], more="may_propose = ['KeepAlive']")
    daemon.start(config=ENABLED)
    wait_for(lambda: state(daemon) and state(daemon).active)
    daemon.send(foreground("kate"))
    record = wait_for(lambda: advice(daemon, "invented"))[0]
    assert [verdict.reason for verdict in record.verdicts] == ["TargetNotInContext"]
    wait_for(lambda: state(daemon).dropped)
    assert advice(daemon, "undeclared") == []


def test_a_plugins_own_action_waits_for_approval_and_reports_evidence(daemon, write, tmp_path):
    code = f"""
say(type="propose", action="trim", target="sleep", confidence=1)
for line in heard():
    if line["type"] == "act":
        open({str(tmp_path / "acted")!r}, "w").write(line["action"] + " " + line["target"])
        say(type="result", id=line["id"], outcome="Done", evidence={{"freed_bytes": 4096}})
"""
    more = "may_propose = ['trim']\nprovides = { trim = 'Medium' }"
    write(IDLE.format(code), ["backend", "action"], more=more)
    daemon.start(config=ENABLED)
    [waiting] = wait_for(lambda: daemon.status().waiting)
    assert not (tmp_path / "acted").exists()
    [result] = daemon.call(Approve(id=waiting.id)).results
    assert (result.outcome, result.evidence.figures) == ("Done", (("freed_bytes", 4096),))
    assert (tmp_path / "acted").read_text() == "trim sleep"


def test_adding_editing_breaking_and_removing_need_no_restart(daemon, write, tmp_path):
    pid_file = tmp_path / "pid"

    def runs(app):
        wait_for(lambda: daemon.status().focused == app)
        return int(pid_file.read_text())

    daemon.start()
    daemon.config.write_text(ENABLED)
    daemon.call(Reload())
    write(focusing("first", pid_file))
    first = runs("first")
    write(focusing("second", pid_file))
    second = runs("second")
    wait_for(lambda: not Path(f"/proc/{first}").exists())

    folder = write("this is no Python")
    wait_for(lambda: "last good version" in (state(daemon).reason or ""))
    assert state(daemon).active
    daemon.send(foreground("between"))
    runs("between")
    os.kill(int(pid_file.read_text()), signal.SIGKILL)
    restarted = runs("second")
    assert (restarted != second, state(daemon).restarts > 0) == (True, True)

    shutil.rmtree(folder)
    wait_for(lambda: not Path(f"/proc/{restarted}").exists())
    daemon.config.write_text("")
    daemon.call(Reload())
    wait_for(lambda: state(daemon) is None)


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def test_a_flood_of_hanging_actions_and_bad_lines_holds_up_no_one_else(daemon, write, tmp_path):
    flood = f"""
for _ in range(40):
    say(type="propose", action="hang", target="sleep", confidence=1)
    say(type="nonsense")
    print("x" * 70_000, flush=True)
open({str(tmp_path / "flooded")!r}, "w").close()
"""
    own = "may_propose = ['hang']\nprovides = { hang = 'Low' }"
    write(IDLE.format(flood), ["backend", "action"], more=own)
    later = f"""
import time
while not os.path.exists({str(tmp_path / "flooded")!r}): time.sleep(0.05)
say(type="propose", action="KeepAlive", target="later", confidence=1)
"""
    write(IDLE.format(later), ["backend"], more="may_propose = ['KeepAlive']", name="other")
    daemon.start(config='plugins.enabled = ["demo", "other"]')
    wait_for(lambda: advice(daemon, "later"), 90)
    assert state(daemon).dropped > 80
    assert daemon.log.read_text().count("a line was refused") == 3


def test_a_plugins_loads_are_bounded_by_the_hourly_budget(daemon, write):
    code = """
for window in heard():
    if app := window["situation"].get("focused"):
        say(type="propose", action="PreWarmProcess", target=app, confidence=1)
"""
    write(IDLE.format(code), ["backend"], more="may_propose = ['PreWarmProcess']")
    daemon.start(config=ENABLED + "warming.hourly_budget_mb = 1")
    wait_for(lambda: state(daemon) and state(daemon).active)
    daemon.send(foreground("first"))
    [verdict] = wait_for(lambda: advice(daemon, "first"))[0].verdicts
    assert verdict.action.max_bytes == 2**20
    daemon.config.write_text(ENABLED + "warming.hourly_budget_mb = 0")
    daemon.call(Reload())
    daemon.send(foreground("second"))
    record = wait_for(lambda: advice(daemon, "second"))[0]
    assert (record.outcome, record.verdicts) == (DecisionOutcome.OVER_BUDGET, ())


def test_a_crash_behind_a_child_of_its_own_is_noticed_and_fails_the_action(daemon, write, tmp_path):
    pid_file = tmp_path / "pid"
    code = f"""
import subprocess
if not os.path.exists({str(pid_file)!r}):
    open({str(pid_file)!r}, "w").write(str(subprocess.Popen(["sleep", "600"]).pid))
    say(type="propose", action="trim", target="sleep", confidence=1)
    next(line for line in heard() if line["type"] == "act")
    os._exit(1)
"""
    more = "may_propose = ['trim']\nprovides = { trim = 'Low' }"
    write(IDLE.format(code), ["backend", "action"], more=more)
    daemon.start(config=ENABLED)
    wait_for(lambda: state(daemon) and state(daemon).restarts)
    wait_for(lambda: has_ended(pid_file.read_text()))
    [result] = wait_for(lambda: advice(daemon, "sleep"))[0].results
    assert (result.outcome, result.latency_us < ACTION_SECS * 10**6) == ("Failed", True)


def test_an_edit_that_crashes_once_ready_gives_way_to_the_last_good_one(daemon, write, copies):
    write(focusing("first"))
    daemon.start(config=ENABLED)
    wait_for(lambda: daemon.status().focused == "first")
    write(IDLE.format("os._exit(1)"))
    wait_for(lambda: "ended soon after" in (state(daemon).reason or ""))
    assert state(daemon).active
    assert len(list(copies.iterdir())) == 1


def test_a_stop_while_a_plugin_starts_leaves_nothing(daemon, write, copies, tmp_path):
    pid_file = tmp_path / "pid"
    write(f"import time\nopen({str(pid_file)!r}, 'w').write(str(os.getpid()))\ntime.sleep(600)")
    daemon.start(config=ENABLED)
    wait_for(lambda: pid_file.exists() and pid_file.read_text())
    assert daemon.stop() == 0
    assert (has_ended(pid_file.read_text()), list(copies.iterdir())) == (True, [])


def test_a_killed_daemon_takes_along_a_plugin_that_ignores_its_input(daemon, write, tmp_path):
    pid_file = tmp_path / "pid"
    write(f"""
import subprocess, time
helper = subprocess.Popen(["sleep", "120"])
open({str(pid_file)!r}, "w").write(f"{{os.getpid()}} {{helper.pid}}")
say(type="ready")
time.sleep(120)
""")
    daemon.start(config=ENABLED)
    wait_for(lambda: state(daemon) and state(daemon).active)
    pids = pid_file.read_text().split()
    assert [has_ended(pid) for pid in pids] == [False, False]
    os.kill(daemon.status().pid, signal.SIGKILL)
    wait_for(lambda: all(map(has_ended, pids)))


async def test_a_slow_schema_holds_up_neither_the_daemon_nor_a_stop(write, nursery):
    began, may_end, ended = threading.Event(), threading.Event(), threading.Event()

    def is_valid(_):
        began.set()
        may_end.wait(30)
        ended.set()

    version = Version(write(focusing("first")))
    version.schema = types.SimpleNamespace(is_valid=is_valid)
    running = child.Child(version, None, None)
    await running.start(nursery)
    assert await trio.to_thread.run_sync(began.wait, 30)
    await running.stop()
    assert not ended.is_set()
    may_end.set()
    version.close()


def test_a_manifest_reads_the_same_however_it_was_saved(tmp_path):
    clean = (
        "command = ['a']\ncapabilities = ['action']\noutput_schema = 's'\n"
        "may_propose = ['KeepAlive', 'trim']\nprovides = { trim = 'Low' }\n"
    )
    saved = (
        "\ufeffCommand = ['a']\r\n\r\nCAPABILITIES = ['Action']\r\noutput-schema = 's'\r\n"
        "may-propose = ['keep_alive', 'trim']\r\nProvides = { trim = 'low' }"
    )
    manifests = []
    for text in (clean, saved):
        (tmp_path / "plugin.toml").write_bytes(text.encode())
        manifests.append(read_manifest(tmp_path))
    assert manifests[0] == manifests[1]
    assert manifests[1].may_propose == {"KeepAlive", "trim"}


async def test_a_plugin_may_tidy_up_when_its_input_closes(write, nursery, tmp_path, monkeypatch):
    monkeypatch.setattr(child, "EXIT_SECS", 30)
    version = Version(write(IDLE.format("") + f"\nopen({str(tmp_path / 'tidy')!r}, 'w')"))
    running = child.Child(version, None, None)
    await running.start(nursery)
    await running.stop()
    version.close()
    assert (tmp_path / "tidy").exists()


def test_only_the_copies_of_a_killed_daemon_are_removed(write, copies):
    version = Version(write(""))
    (copies / "dipecs-plugin-left/demo").mkdir(parents=True)
    (copies / "dipecs-plugin-link").symlink_to(write(""))
    remove_abandoned()
    assert not (copies / "dipecs-plugin-left").exists()
    assert (version.folder / "main.py").exists()
    assert (copies / "dipecs-plugin-link/main.py").exists()
    version.close()


def test_root_refuses_a_link_that_others_could_replace(write, tmp_path):
    need_root()
    (shared := tmp_path / "shared").mkdir()
    shared.chmod(0o777)
    (shared / "demo").symlink_to(write(""))
    with pytest.raises(PluginError, match="others than root"):
        Version(shared / "demo")


async def test_a_plugin_that_never_reports_ready_is_stopped(write, nursery, monkeypatch):
    monkeypatch.setattr(child, "READY_SECS", 0.2)
    version = Version(write("import time; time.sleep(600)"))
    silent = child.Child(version, None, None)
    with trio.fail_after(30), pytest.raises(PluginError, match="to be ready"):
        await silent.start(nursery)
    assert silent.ended.is_set()
    version.close()


@pytest.mark.parametrize(
    ("line", "schema", "message"),
    [
        ({"type": "event", "event": foreground("a")}, {"required": ["x"]}, "output_schema"),
        ({"type": "event", "event": foreground("a")}, {"$ref": "other.json"}, "output_schema"),
        ({"type": "event", "event": {"zq7": {}}}, True, "one key out of"),
        ({"type": "result", "id": 1, "outcome": "Done"}, True, "capability action"),
        (["zq7"], True, "type must be"),
    ],
    ids=range(5),
)
def test_output_that_breaks_the_schema_or_the_manifest_is_refused(write, line, schema, message):
    version = Version(write("", schema=schema))
    with pytest.raises(FormatError, match=message) as caught:
        parse_line(json.dumps(line).encode(), version)
    assert "zq7" not in str(caught.value)
    version.close()


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"more": "may_prpose = []"}, "the nearest is may_propose"),
        ({"more": "may_propose = ['KeepAliv']"}, "the nearest is KeepAlive"),
        ({"more": "a." * 100_000 + "a = 1"}, "nested more than"),
        ({"more": "#" * 2**21}, "plugin.toml: it is larger than 1 MiB"),
        ({"schema": {"title": "x" * 2**20}}, "output_schema: it is larger than 1 MiB"),
        ({"schema": json.loads('{"not":' * 400 + "true" + "}" * 400)}, "nested too deeply"),
        ({"more": "may_propose = ['Kill']"}, "neither built in nor provided"),
        ({"more": "provides = { trim = 'Low' }"}, "capability action"),
        ({"capabilities": ["root"]}, "source, backend, action"),
        ({"schema": {"type": 5}}, "no JSON Schema"),
    ],
    ids=range(10),
)
def test_a_bad_manifest_names_the_cause(write, declared, message):
    with pytest.raises(PluginError, match=message):
        Version(write("", **declared))


@pytest.mark.parametrize("loose", [".", "main.py", ".."])
@pytest.mark.parametrize("how", ["mode", "owner"])
def test_root_refuses_what_others_can_write_to(write, loose, how):
    need_root()
    path = write("") / loose
    if how == "mode":
        path.chmod(0o775)
    else:
        os.chown(path, 65534, 65534)
    with pytest.raises(PluginError, match="others than root"):
        Version(write(""))


def test_the_example_warms_the_command_being_typed(daemon, tmp_path):
    need_programs("bash")
    shutil.copytree(EXAMPLE, tmp_path / "plugins/shell-warm", copy_function=shutil.copyfile)
    (tmp_path / "plugins/shell-warm").chmod(0o755)
    program = sleeper(tmp_path, "typed-tool")
    env = {"XDG_RUNTIME_DIR": str(tmp_path), "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    daemon.start(config='plugins.enabled = ["shell-warm"]', env=env)
    wait_for(lambda: state(daemon, "shell-warm") and state(daemon, "shell-warm").active)
    evict(program)
    typed = subprocess.run(
        ["bash", "--rcfile", EXAMPLE / "hook.bash", "-i"],
        input="typed-tool zq7\x15echo still works\n",  # Ctrl-U: the first command never runs
        env=env | {"HISTFILE": os.devnull},
        capture_output=True,
        text=True,
        start_new_session=True,
        timeout=60,
    )
    assert typed.stdout == "still works\n"
    wait_for(lambda: resident_fraction(program) > 0.9)
    assert b"zq7" not in daemon.log.read_bytes() + daemon.stored_bytes()
