"""A real daemon fills the real page cache when its user arrives."""

import contextlib
import os
import signal
import subprocess
import time

import pytest

from dipecs_daemon.control import messages
from dipecs_daemon.views.why import explain
from dipecs_spec.raw import ScreenState
from dipecs_spec.vocabulary import ScreenMode
from tests.support.daemon import Scope, scoped_daemon, wait_for
from tests.support.needs import need_programs
from tests.support.pagecache import evict, resident_fraction
from tests.support.plain_user import public_folder
from tests.support.users import ONE, OTHER, call_as
from tools.benchmarks.cgroups import memory_group, unified_group
from tools.benchmarks.modelled_disk import Model, modelled_disk

APPS = ("alpha", "beta", "gamma", "delta", "omega")
#: The stalls of whatever else runs on this machine would restart the rechecks.
CONFIG = 'sources.disabled = ["pressure"]\n'

_APP = """
#include <unistd.h>
asm(".section .rodata; ballast: .fill 2 << 20, 1, 1; .text");
extern const volatile char ballast[2 << 20];
int main(void) {
    for (unsigned at = 0; at < sizeof ballast; at += 4096) ballast[at];
    pause();
}
"""


@pytest.fixture(scope="module")
def learned():
    """A stopped daemon. One user has launched five apps, after another launched a sixth."""
    need_programs("cc")
    with (
        public_folder() as folder,
        unified_group() as group,
        scoped_daemon(folder, own_pressure=False) as daemon,
    ):
        # In a cgroup of its own, the stalls of whatever else runs on this machine do not count.
        (group.path / "cgroup.procs").write_text(str(daemon.scope.pid))
        daemon.start(config=CONFIG)
        (folder / "bin").mkdir()
        programs = [folder / "bin" / name for name in ("earlier", *APPS)]
        pids = []
        for program, user in zip(programs, [OTHER] + [ONE] * len(APPS), strict=True):
            subprocess.run(["cc", "-w", "-xc", "-", "-o", program], input=_APP.encode(), check=True)
            os.utime(program, (1e9, 1e9))  # mkfs keeps whole seconds only
            pids.append(daemon.launch(program, user=user))
            wait_for(lambda: program.name in call_as(user, daemon, messages.GetStatus()).profiles)  # noqa: B023
        for pid in pids:
            os.kill(pid, signal.SIGTERM)
        wait_for(lambda: "AppExited omega" in daemon.log.read_text())
        daemon.stop()
        yield daemon, programs[1:], programs[0]


@pytest.fixture
def cold(learned):
    daemon, programs, others = learned
    evict(*programs, others)
    yield learned
    daemon.stop()


def wait_until_warm(programs):
    wait_for(lambda: all(resident_fraction(each) > 0.95 for each in programs), 90)


def stays_cold(programs):
    time.sleep(4)  # past the first recheck
    return not any(map(resident_fraction, programs))


def screen(daemon, state):
    event = ScreenState(timestamp_ms=time.time_ns() // 10**6, state=state)
    call_as(ONE, daemon, messages.FeedEvents(events=(event,)))


def explained(daemon, user, words):
    def sentences():
        records = call_as(user, daemon, messages.Why(limit=20)).decisions
        return " ".join(sentence for record in records for sentence in explain(record))

    return wait_for(lambda: words in sentences())


def test_a_start_warms_all_apps_of_the_latest_user_and_a_login_those_of_another(cold):
    daemon, programs, others = cold
    assert stays_cold(programs)  # with no DiPECS
    daemon.start(config=CONFIG)
    wait_until_warm(programs)
    assert explained(daemon, ONE, "DiPECS had just started, so spare memory")
    assert not resident_fraction(others)
    call_as(OTHER, daemon, messages.FeedEvents(events=(), logged_in=True))
    wait_until_warm([others])
    assert explained(daemon, OTHER, "You had just logged in")


@pytest.mark.parametrize(
    ("leave", "arrive", "words"),
    [
        (ScreenMode.KEYGUARD_SHOWN, ScreenMode.KEYGUARD_HIDDEN, "just unlocked"),
        (ScreenMode.NON_INTERACTIVE, ScreenMode.INTERACTIVE, "just woken up"),
    ],
)
def test_what_went_cold_in_an_absence_is_loaded_at_its_end(cold, leave, arrive, words):
    daemon, programs, _ = cold
    daemon.start(config=CONFIG)
    wait_until_warm(programs)
    assert explained(daemon, ONE, "just started")
    screen(daemon, leave)
    time.sleep(0.5)
    evict(*programs)
    assert stays_cold(programs)
    screen(daemon, arrive)
    wait_until_warm(programs)
    assert explained(daemon, ONE, words)


def test_what_goes_cold_while_the_user_is_here_is_loaded_again(cold):
    daemon, programs, _ = cold
    daemon.start(config=CONFIG)
    wait_until_warm(programs)
    evict(*programs)
    wait_until_warm(programs)


@pytest.mark.parametrize(
    "setting",
    ["warming.predict = false", "policy.min_confidence = 0.99", "warming.hourly_budget_mb = 0"],
)
def test_a_stricter_setting_holds(cold, setting):
    daemon, programs, _ = cold
    daemon.start(config=CONFIG + setting)
    assert stays_cold(programs)


def test_in_little_memory_only_some_apps_are_loaded(cold, monkeypatch):
    daemon, programs, _ = cold
    with memory_group(14) as memory, unified_group() as own, contextlib.closing(Scope()) as scope:
        scope.start("true")  # once it answers, its own memory has been charged elsewhere
        for group in (memory, own):
            (group.path / "cgroup.procs").write_text(str(scope.pid))
        monkeypatch.setattr(daemon, "scope", scope)
        daemon.start(config=CONFIG + "warming.hourly_budget_mb = 1000")
        wait_for(lambda: any(resident_fraction(each) > 0.95 for each in programs), 90)
        time.sleep(7)  # two rechecks
        assert sum(resident_fraction(each) > 0.5 for each in programs) < len(programs)
        assert explained(daemon, ONE, "left no room")
        daemon.stop()


@pytest.fixture
def slow_disk(learned, tmp_path):
    """The programs on a disk that takes a second for each."""
    need_programs("mkfs.ext4")
    daemon, programs, _ = learned
    image, folder = tmp_path / "image", programs[0].parent
    subprocess.run(["mkfs.ext4", "-q", "-b4096", "-d", folder, image, "32M"], check=True)
    with modelled_disk(image, Model(2e6, seek_secs=0.005, stroke_secs=0.003)) as disk:
        subprocess.run(["mount", "-o", "ro", disk.device, folder], check=True)
        try:
            yield disk
        finally:
            daemon.stop()
            subprocess.run(["umount", "--lazy", folder], check=True)


def served_during(disk, work):
    before = disk.work()
    work()
    return (disk.work() - before).read_bytes


def start_filling(daemon, disk):
    before = disk.work()
    daemon.start(config=CONFIG)
    wait_for(lambda: (disk.work() - before).read_bytes > 1 << 20, 90)


def test_a_fill_gives_way_to_a_launch_and_then_goes_on(learned, slow_disk):
    daemon, programs, _ = learned
    last = programs[0]  # used longest ago

    def launch():
        pid = daemon.scope.start(last, user=ONE)
        wait_for(lambda: resident_fraction(last) > 0.95)
        os.kill(pid, signal.SIGKILL)

    alone = served_during(slow_disk, launch)
    evict(last)
    start_filling(daemon, slow_disk)
    assert served_during(slow_disk, launch) < alone + (3 << 20)  # one app's reads were in flight
    assert explained(daemon, ONE, "gave way to a launch")
    wait_until_warm(programs)


def test_a_fill_waits_for_another_reader(learned, slow_disk):
    daemon, programs, other = learned
    script = 'while dd if="$0" of=/dev/null iflag=direct bs=1M status=none; do :; done'
    with subprocess.Popen(["sh", "-c", script, other]) as reader:
        try:
            daemon.start(config=CONFIG)
            assert stays_cold(programs)
        finally:
            reader.terminate()
    wait_until_warm(programs)
