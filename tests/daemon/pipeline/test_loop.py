"""The whole loop, with a real daemon, real programs and the real page cache."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from dipecs_daemon.control.messages import Keep, Predict
from tests.support.daemon import dipecs, foreground, notification, oom_score, sleeper, wait_for
from tests.support.desktop import notification_bus, x11_desktop
from tests.support.needs import need_programs
from tests.support.pagecache import cold_file, evict, resident_fraction

SECRET = "zq7 payslip"

_READER = """
#include <stdlib.h>
#include <unistd.h>
static const volatile char ballast[8 << 20] __attribute__((section(".rodata"))) = {1};
int main(int argc, char **argv) {
    int sum = 0;
    for (unsigned at = 0; at < sizeof ballast; at += 4096) sum += ballast[at];
    sleep(atoi(argv[1]));
    return sum - 1;
}
"""


@pytest.fixture
def program(tmp_path):
    """It reads 8 MiB of itself as it starts."""
    need_programs("cc")
    path = tmp_path / "chatty"
    subprocess.run(["cc", "-w", "-xc", "-", "-o", path], input=_READER.encode(), check=True)
    return path


def logged(daemon, text):
    return wait_for(lambda: text in daemon.log.read_text())


def results(daemon, action_type):
    found = (result for window in daemon.windows() for result in window["results"])
    return [result for result in found if result["action_type"] == action_type]


@pytest.mark.parametrize("disabled", [[], ["ebpf"], ["ebpf", "proc_events", "fanotify"]], ids=str)
def test_a_notification_warms_the_app_that_was_seen_to_run(daemon, program, tmp_path, disabled):
    recording = tmp_path / "golden.jsonl"
    # With no budget for predictions, only the notification can bring the pages back.
    config = f"sources.disabled = {disabled}\nwarming.hourly_budget_mb = 0"
    daemon.start("--record", recording, config=config)
    pid = daemon.launch(program, "600", SECRET)
    wait_for(lambda: "chatty" in daemon.status().profiles)
    os.kill(pid, signal.SIGTERM)
    logged(daemon, "AppExited chatty")
    evict(program)

    daemon.send(notification("chatty", f"Here is the file {SECRET}.pdf", title=SECRET))

    wait_for(lambda: resident_fraction(program) > 0.95)
    assert daemon.stop() == 0
    [warmed] = results(daemon, "PreWarmProcess")
    assert warmed["outcome"] == "Done"
    assert warmed["evidence"]["Loaded"]["read_bytes"] >= 8 << 20
    written = b"".join(path.read_bytes() for path in (daemon.trace, daemon.log, recording))
    assert b"zq7" not in written + daemon.stored_bytes()
    verified = dipecs("replay", recording, "--json", "--config", daemon.config)
    assert (verified.returncode, verified.stderr) == (0, "")
    assert json.loads(verified.stdout.splitlines()[-1])["summary"]["traces"] == len(
        daemon.windows()
    )


def test_no_personal_data_reaches_a_file(daemon, data, tmp_path):
    rows = list(map(json.loads, (data / "text/pii_presidio.jsonl").read_text().splitlines()))
    daemon.start("--record", tmp_path / "golden.jsonl")
    for text in (row["text"] for row in rows):
        event = notification("chat", text, text, channel_id=text, group_key=text, category=text)
        daemon.send(event, {"ScreenState": {"timestamp_ms": 1, "state": text}})
    wait_for(lambda: daemon.status().sources["events"].events == len(rows))
    assert daemon.stop() == 0
    files = (daemon.trace, daemon.log, tmp_path / "golden.jsonl")
    written = b"".join(path.read_bytes() for path in files) + daemon.stored_bytes()
    assert b"chat" in written
    values = {span["value"] for row in rows for span in row["spans"] if len(span["value"]) > 11}
    forms = {form for value in values for form in (value, json.dumps(value)[1:-1])}
    assert [form for form in forms if form.encode() in written] == []


def test_a_recording_holds_private_text_only_on_request(daemon, tmp_path):
    recording = tmp_path / "golden.jsonl"
    daemon.start("--record", recording, "--record-private-text")
    daemon.send(notification("chat", SECRET))
    wait_for(lambda: SECRET in recording.read_text())
    assert SECRET not in daemon.trace.read_text()
    assert recording.stat().st_mode & 0o777 == 0o600


def test_a_file_event_prefetches_that_file(daemon, tmp_path):
    document = cold_file(tmp_path / "zq7.pdf", 4 << 20)
    daemon.start(config="window_secs = 0.2")
    access = {"pid": 1, "uid": 0, "file_path": str(document), "access_type": "OpenRead"}
    daemon.send({"FileSystemAccess": {"timestamp_ms": 1, **access}})
    wait_for(lambda: results(daemon, "PrefetchFile"))
    assert resident_fraction(document) == 1
    assert "zq7" not in daemon.trace.read_text() + daemon.log.read_text()


def test_a_dry_run_decides_and_records_but_changes_nothing(daemon, tmp_path):
    daemon.start("--dry-run")
    pids = [daemon.launch(sleeper(tmp_path, name)) for name in ("alpha", "beta")]
    before = list(map(oom_score, pids))
    daemon.send(foreground("alpha"))
    assert wait_for(lambda: results(daemon, "KeepAlive"))[0]["outcome"] == "Simulated"
    assert daemon.call(Keep(app="beta")).outcome == "simulated"
    assert list(map(oom_score, pids)) == before


def test_a_process_outside_the_scope_is_not_touched(daemon, tmp_path):
    with subprocess.Popen([sleeper(tmp_path, "stranger"), "600"]) as stranger:
        try:
            daemon.start()
            daemon.launch(sleeper(tmp_path, "alpha"))
            before = oom_score(stranger.pid)
            assert daemon.status().running == ("alpha",)
            assert daemon.cli("release", "stranger").returncode == 1
            daemon.call(Keep(app="alpha"))
            assert oom_score(stranger.pid) == before
        finally:
            stranger.kill()


def test_switches_teach_a_model_that_outlives_the_daemon(daemon):
    daemon.start()
    daemon.send(*(foreground(app, 10**12 + n * 60_000) for n, app in enumerate("abc" * 30)))
    wait_for(lambda: daemon.status().sources["events"].events == 90)
    daemon.stop()
    [stopped] = json.loads(daemon.cli("predict", "-n", "1", "--json").stdout)["predictions"]
    assert stopped["app"] == "a"
    daemon.start()
    daemon.send({"NoSuchEvent": {}})
    wait_for(lambda: "line 91" in daemon.log.read_text())
    assert daemon.status().sources["events"].events == 0  # no old row acts again
    [restarted] = daemon.call(Predict(count=1)).predictions
    assert restarted.probability == pytest.approx(stopped["probability"], abs=0.002)


def test_a_real_notification_and_a_real_window_reach_the_pipeline(daemon):
    with notification_bus() as bus, x11_desktop() as desktop:
        daemon.start(env=bus.env | desktop.env)
        sources = wait_for(lambda: (s := daemon.status().sources)["focus"].active and s)
        assert sources["notifications"].active
        bus.notify_send("--app-name=chatty", SECRET, "sent you a file")
        [warmed] = wait_for(lambda: results(daemon, "PreWarmProcess"))
        assert warmed["target"] == "chatty"
    wait_for(lambda: not daemon.status().sources["notifications"].active)
    wait_for(lambda: not daemon.status().sources["focus"].active)
    assert daemon.stop() == 0
    assert b"zq7" not in daemon.trace.read_bytes() + daemon.log.read_bytes() + daemon.stored_bytes()


def test_the_focus_command_stands_in_for_a_desktop(daemon):
    daemon.start()
    assert daemon.cli("focus", "kate").returncode == 0
    wait_for(lambda: daemon.status().focused == "kate")


def test_the_focus_command_takes_a_window_class_for_its_app(daemon, tmp_path):
    (tmp_path / "applications").mkdir()
    (tmp_path / "applications/org.x.Editor.desktop").write_text(
        "[Desktop Entry]\nType=Application\nExec=ed\nStartupWMClass=My Editor\n"
    )
    daemon.start(env={"XDG_DATA_DIRS": str(tmp_path)})
    assert daemon.cli("focus", "My Editor").returncode == 0
    assert wait_for(lambda: daemon.status().focused) == "org.x.Editor"


def test_an_idle_daemon_makes_no_decision_and_writes_nothing(daemon):
    daemon.start(config='window_secs = 0.1\nsources.disabled = ["pressure"]')
    wait_for(daemon.records)
    io = Path(f"/proc/{daemon.process.pid}/io")

    def written():
        return daemon.stored_bytes(), daemon.trace.read_text(), io.read_text().split()[11]

    wait_for(daemon.windows)
    before = written()
    with pytest.raises(subprocess.TimeoutExpired):
        daemon.process.wait(4)  # past the first recheck
    assert written() == before
