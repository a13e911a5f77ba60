"""The executor, beside real processes that use, ignore or abandon what it reads."""

import os
import subprocess
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

import attrs
import pytest
import trio

from dipecs_action import Disks, LaunchActivity, LaunchReader, Warmer
from dipecs_action.linux.user_files import UserFiles
from dipecs_action.prefetch import disk_speed, read_ahead, read_queue
from dipecs_action.prefetch.disk_speed import HARD_DISK, SATA_SSD
from dipecs_action.prefetch.read_ahead import FIRST_BYTES
from dipecs_spec.decisions.actions import Outcome
from dipecs_spec.decisions.intents import ActionType, DecisionRoute
from dipecs_spec.host.memory import Resources
from dipecs_spec.host.processes import AppProcess, parse_stat
from dipecs_spec.profiles import LaunchProfile
from tests.action.prefetch.test_warmer import OneApp, entry, prewarm
from tests.support.authorize import authorized
from tests.support.feeds import until
from tests.support.filesystems import compressible, loop_mount
from tests.support.pagecache import cold_file, resident_fraction, resident_pages
from tests.support.plain_user import NOBODY, as_nobody, public_folder

MIB = 1 << 20
PAGE = os.sysconf("SC_PAGE_SIZE")
LAUNCH = authorized(ActionType.PRE_WARM_PROCESS, "app", DecisionRoute.LAUNCH)


@attrs.define(slots=False)
class App:
    """A resolver for one app, whose processes run each line that they are sent."""

    learned: LaunchProfile
    uid: int = attrs.field(factory=os.geteuid)
    available_bytes: int = 8 << 30
    disks: Disks = attrs.Factory(Disks)
    processes: list = attrs.Factory(list)
    stack: ExitStack = attrs.Factory(ExitStack)

    def __attrs_post_init__(self):
        self.launches = LaunchActivity(self)
        self.reader = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stack.close()

    def start(self):
        pipe = subprocess.PIPE
        process = self.stack.enter_context(subprocess.Popen("sh", stdin=pipe, stdout=pipe))
        stat = parse_stat(Path(f"/proc/{process.pid}/stat").read_bytes())
        root = AppProcess(id=stat.id, app="app", uid=self.uid, executable=None)
        self.processes.append((process, root))
        self.launches.began(root)

    def use(self, path, mebibytes):
        """A process's counters include those of the children that it has waited for."""
        process, _ = self.processes[-1]
        process.stdin.write(f"head -c {mebibytes}M {path} >/dev/null\n".encode())
        process.stdin.flush()

    def exit(self):
        self.processes[-1][0].communicate()

    def profile(self, app):
        return self.learned

    def running(self):
        return {"app": [root for process, root in self.processes if process.poll() is None]}

    async def read_ahead(self, meanwhile=trio.lowlevel.checkpoint):
        memory = Resources(16 << 30, self.available_bytes, 0, 0)
        self.reader = self.reader or LaunchReader(self, self.launches, self.disks, lambda: memory)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(meanwhile)
            return await self.reader.read_ahead(LAUNCH)


def profile_of(*paths, **more):
    return LaunchProfile(files=tuple(map(entry, paths)), **more)


def cached_bytes(path):
    return len(resident_pages(path)) * PAGE


def behave_as(speed, monkeypatch):
    monkeypatch.setattr(disk_speed, "guess_speed", lambda *_: speed)
    monkeypatch.setattr(Disks, "measured", lambda *_: None)


@pytest.fixture(params=[HARD_DISK, SATA_SSD], ids=["rotating", "flash"])
def either_disk(request, monkeypatch):
    behave_as(request.param, monkeypatch)


@pytest.fixture
def submitted(monkeypatch):
    pieces, submit = [], read_queue.ReadQueue.submit

    def noted(queue, piece):
        pieces.append(piece)
        submit(queue, piece)

    monkeypatch.setattr(read_queue.ReadQueue, "submit", noted)
    return pieces


def test_an_app_that_uses_its_profile_gets_all_of_it(tmp_path, either_disk):
    file = cold_file(tmp_path / "library", 2 * FIRST_BYTES)

    async def use_the_start():
        await until(lambda: cached_bytes(file) >= FIRST_BYTES)
        assert app.launches.reading() == ["app"]
        app.use(file, 16)

    descriptors = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    with App(profile_of(file)) as app:
        effect = trio.run(app.read_ahead, use_the_start)
    assert (effect.outcome, effect.detail, effect.evidence.files) == (Outcome.DONE, None, 1)
    assert resident_fraction(file) > 0.99
    assert effect.evidence.read_bytes == pytest.approx(2 * FIRST_BYTES, abs=MIB)
    assert len(os.listdir("/proc/self/fd")) == descriptors  # noqa: PTH208


def test_an_app_that_reads_other_files_costs_a_bounded_read_and_no_credit(tmp_path, either_disk):
    file = cold_file(tmp_path / "library", 3 * FIRST_BYTES)
    other = cold_file(tmp_path / "other", 16 * MIB)
    with App(profile_of(file)) as app:
        app.use(other, 16)
        effect = trio.run(app.read_ahead)
    assert effect.detail == "the app needed no more"
    assert cached_bytes(file) < 2 * FIRST_BYTES
    assert effect.evidence.saved_ms == 0
    assert effect.evidence.wasted_bytes > 0.9 * effect.evidence.read_bytes


def test_an_interpreters_start_does_not_unlock_the_rest_and_waste_makes_it_cautious(tmp_path):
    file = cold_file(tmp_path / "data", 8 * FIRST_BYTES)
    script = "import asyncio, ssl, sys; print(flush=True); sys.stdin.read()"
    reads = []
    with App(profile_of(Path(sys.executable).resolve(), file)) as app:
        process, _ = app.processes[-1]
        process.stdin.write(f"exec {sys.executable} -Sc '{script}'\n".encode())
        process.stdin.flush()
        process.stdout.readline()
        for _ in range(2):
            reads.append(trio.run(app.read_ahead).evidence.read_bytes)
    assert reads[0] < 2 * FIRST_BYTES
    assert reads[1] < reads[0] / 2


def test_reading_stops_when_the_app_exits(tmp_path, either_disk):
    file = cold_file(tmp_path / "library", 3 * FIRST_BYTES)

    async def exit_early():
        await until(lambda: cached_bytes(file) > MIB)
        app.exit()

    with App(profile_of(file)) as app:
        assert trio.run(app.read_ahead, exit_early).detail == "the app exited"
    assert cached_bytes(file) < 2 * FIRST_BYTES


def test_a_start_beside_a_running_instance_loads_only_if_it_reads_much_itself(tmp_path):
    file, other = (cold_file(tmp_path / name, 8 * MIB) for name in ("library", "other"))
    with App(profile_of(file)) as app:
        trio.run(trio.sleep, 0.03)  # start times are counted in ticks
        app.start()
        effect = trio.run(app.read_ahead)
        assert effect.outcome is Outcome.NOTHING_TO_DO
        assert cached_bytes(file) <= PAGE
        app.use(other, 8)
        assert trio.run(app.read_ahead).outcome is Outcome.DONE
    assert resident_fraction(file) > 0.99


def test_with_little_memory_it_stays_just_ahead_of_the_app(tmp_path, either_disk):
    file = cold_file(tmp_path / "library", 64 * MIB)

    async def use_some():
        await until(lambda: cached_bytes(file) >= 8 * MIB)
        await trio.sleep(0.3)
        assert cached_bytes(file) < 12 * MIB
        app.use(file, 6)
        await until(lambda: cached_bytes(file) >= 12 * MIB)

    with App(profile_of(file), available_bytes=16 * MIB) as app:
        trio.run(app.read_ahead, use_some)
    assert cached_bytes(file) < 32 * MIB


def test_a_plain_user_tells_a_warm_app_from_a_cold_one(submitted):
    with public_folder() as folder:
        file = cold_file(folder / "library", 4 * MIB)

        def launch():
            with App(profile_of(file)) as app:
                return trio.run(app.read_ahead), len(submitted)

        assert as_nobody(launch)[0].outcome is Outcome.DONE
        assert resident_fraction(file) > 0.99
        effect, reads = as_nobody(launch)
    assert (effect.outcome, effect.detail, reads) == (Outcome.NOTHING_TO_DO, "already in memory", 0)


def test_root_reads_nothing_that_the_user_may_not(either_disk):
    with public_folder() as folder:
        public, secret = (cold_file(folder / name, MIB) for name in ("public", "secret"))
        secret.chmod(0o600)
        with App(profile_of(secret, public), uid=NOBODY) as app:
            effect = trio.run(app.read_ahead)
        assert (resident_fraction(public), resident_fraction(secret)) == (1, 0)
    assert effect.evidence.files == 1


@pytest.mark.parametrize("speed", [HARD_DISK, SATA_SSD], ids=["rotating", "flash"])
def test_the_disk_decides_the_order(tmp_path, monkeypatch, submitted, speed):
    behave_as(speed, monkeypatch)
    file = entry(cold_file(tmp_path / "library", 3 * MIB))
    ranked = attrs.evolve(file, first_use=((0, 5), (MIB, 9), (2 * MIB, 0)))
    with App(LaunchProfile(files=(ranked,))) as app:
        trio.run(app.read_ahead)
    if speed.rotates:
        addresses = [piece.address for piece in submitted]
        assert addresses == sorted(set(addresses))
    else:
        assert [piece.offset // MIB for piece in submitted] == [2, 0, 1]


def test_two_apps_take_turns_on_a_rotating_disk(tmp_path, monkeypatch, submitted):
    behave_as(HARD_DISK, monkeypatch)
    first, second = (cold_file(tmp_path / name, 24 * MIB) for name in "ab")
    with App(profile_of(first)) as one, App(profile_of(second), disks=one.disks) as other:
        trio.run(one.read_ahead, other.read_ahead)
    assert len(submitted) == 48
    assert len({piece.path for piece in submitted[:24]}) == 1


def test_a_disk_that_stops_answering_is_given_up(tmp_path, monkeypatch):
    answers = threading.Event()
    monkeypatch.setattr(read_ahead, "MAX_LAUNCH_SECS", 0.2)
    monkeypatch.setattr(UserFiles, "real_path", lambda *_: answers.wait(30) and "/")
    with App(profile_of(cold_file(tmp_path / "library", MIB))) as app:
        effect = trio.run(app.read_ahead)
    answers.set()
    assert (effect.outcome, effect.detail) == (Outcome.FAILED, "the disk does not answer")


def test_vanished_and_replaced_files_are_not_read(tmp_path):
    gone, replaced = (cold_file(tmp_path / name, 2 * MIB) for name in "ab")
    profile = profile_of(gone, replaced)
    cold_file(tmp_path / "new", 3 * MIB).rename(replaced)
    gone.unlink()
    with App(profile) as app:
        assert trio.run(app.read_ahead).outcome is Outcome.NOTHING_TO_DO
    assert not resident_pages(replaced)


@pytest.mark.parametrize("at_launch", [True, False])
def test_folders_and_probed_paths_are_loaded(tmp_path, either_disk, at_launch):
    source = tmp_path / "source"
    for name in ("listed", "probed/deep"):
        (source / name).mkdir(parents=True)
        (source / name / "file").touch()
    cold_file(source / "library", MIB)

    def reads_of_a_launch():
        script = (
            "import os, resource; blocks = lambda: resource.getrusage(0).ru_inblock; b = blocks();"
            f"os.listdir({listed!r}); os.path.exists({probed!r}); print(blocks() - b)"
        )
        return int(subprocess.check_output([sys.executable, "-c", script]))

    with loop_mount("ext4", source) as mount:
        listed, probed = f"{mount.point}/listed", f"{mount.point}/probed/deep/missing"
        profile = profile_of(mount.point / "library", folders=(listed,), probes=(probed,))
        assert reads_of_a_launch()
        mount.go_cold()
        if at_launch:
            with App(profile) as app:
                trio.run(app.read_ahead)
        else:
            prewarm(Warmer(OneApp(profile)))
        assert not reads_of_a_launch()


@pytest.mark.parametrize("kind", ["btrfs", "squashfs"])
def test_byte_limits_hold_where_files_are_compressed(kind):
    with public_folder() as folder:
        (folder / "source").mkdir()
        (folder / "source/library").write_bytes(compressible(3 * FIRST_BYTES))
        with loop_mount(kind, folder / "source") as mount:
            file = mount.point / "library"

            def warm_up():
                return prewarm(Warmer(OneApp(profile_of(file))), max_bytes=8 * MIB)

            for run in (warm_up, lambda: as_nobody(warm_up)):
                assert run().evidence.read_bytes == pytest.approx(8 * MIB, rel=0.1)
                assert cached_bytes(file) == pytest.approx(8 * MIB, rel=0.1)
                mount.go_cold()
            with App(profile_of(file)) as app:
                effect = trio.run(app.read_ahead)
            assert cached_bytes(file) == pytest.approx(effect.evidence.read_bytes, rel=0.1)
            assert cached_bytes(file) < 2 * FIRST_BYTES
