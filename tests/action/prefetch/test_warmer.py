import ctypes
import os
import shutil
import subprocess
import threading
from pathlib import Path

import attrs
import pytest
import trio

from dipecs_action.linux import page_cache
from dipecs_action.linux.page_cache import probe
from dipecs_action.prefetch import launch_cost, loader, survey
from dipecs_action.prefetch import warmer as warm
from dipecs_action.prefetch.warmer import Warmer
from dipecs_spec.decisions.actions import Outcome
from dipecs_spec.decisions.intents import ActionType, DecisionRoute
from dipecs_spec.profiles import FileRanges, LaunchProfile
from tests.support.authorize import authorized
from tests.support.feeds import until
from tests.support.needs import need, need_programs, need_root
from tests.support.pagecache import cold_file, evict, resident_fraction, resident_pages
from tests.support.plain_user import NOBODY, as_nobody, public_folder

MIB = 1 << 20
PAGE = os.sysconf("SC_PAGE_SIZE")


@pytest.fixture(autouse=True)
def patient_surveys(monkeypatch):
    """On a busy machine a survey would run out of time, and leave the app out."""
    monkeypatch.setattr(survey, "SURVEY_SECS", 60)


@attrs.frozen
class OneApp:
    learned: LaunchProfile | None = None
    file: Path | None = None
    uid: int = attrs.field(factory=os.geteuid)

    def profile(self, app):
        return self.learned if app == "app" else None

    def running(self):
        return {}

    def path(self, handle):
        return str(self.file) if handle == "handle" else None

    def hot_files(self, app):
        return ["handle"]


def entry(path, *ranges):
    status = path.stat()
    return FileRanges(
        path=str(path),
        size=status.st_size,
        mtime_ns=status.st_mtime_ns,
        inode=status.st_ino,
        ranges=ranges or ((0, status.st_size),),
    )


def warmer(*files, executable=None, **more):
    return Warmer(OneApp(LaunchProfile(files=files, executable=executable), **more))


def prewarm(warmer, app="app", **limits):
    return trio.run(warmer.prewarm, authorized(ActionType.PRE_WARM_PROCESS, app, **limits))


def prefetch(path, handle="handle"):
    action = authorized(ActionType.PREFETCH_FILE, handle)
    return trio.run(Warmer(OneApp(file=path)).prefetch, action)


def pages(*ranges):
    return {page for at, length in ranges for page in range(at // PAGE, (at + length) // PAGE)}


def test_exactly_the_profiles_ranges_become_resident(tmp_path):
    file = cold_file(tmp_path / "library", 24 * MIB)
    ranges = ((0, 16 * PAGE), (2 * MIB, 9 * MIB), (20 * MIB, PAGE))
    effect = prewarm(warmer(entry(file, *ranges)))
    wanted = len(pages(*ranges)) * PAGE
    assert resident_pages(file) == pages(*ranges)
    assert effect.outcome is Outcome.DONE
    assert effect.evidence.resident_before_bytes == 0
    assert effect.evidence.resident_after_bytes == effect.evidence.requested_bytes == wanted
    assert wanted <= effect.evidence.read_bytes < wanted + MIB


def test_a_warm_app_is_nothing_to_do(tmp_path):
    subject = warmer(entry(cold_file(tmp_path / "library", MIB)))
    prewarm(subject)
    effect = prewarm(subject)
    assert effect.outcome is Outcome.NOTHING_TO_DO
    assert (effect.evidence.read_bytes, effect.evidence.resident_before_bytes) == (0, MIB)


def test_no_target_never_means_everything(tmp_path):
    file = cold_file(tmp_path / "library", MIB)
    assert prewarm(warmer(entry(file)), app=None).outcome is Outcome.FAILED
    assert prewarm(warmer(entry(file)), app="stranger").outcome is Outcome.FAILED
    assert prefetch(file, handle=None).outcome is Outcome.NOTHING_TO_DO
    assert prefetch(file, handle="stranger").outcome is Outcome.FAILED
    assert not resident_pages(file)


@pytest.mark.parametrize("limit", [0, 3 * MIB + 5])
def test_loading_stops_at_the_byte_limit(tmp_path, limit):
    file = cold_file(tmp_path / "library", 12 * MIB)
    effect = prewarm(warmer(entry(file)), max_bytes=limit)
    assert limit - MIB < len(resident_pages(file)) * PAGE <= limit
    assert "limit" in effect.detail


def test_reads_go_in_disk_order_at_idle_priority(tmp_path, monkeypatch):
    need_programs("ionice")
    files = [cold_file(tmp_path / name, 2 * PAGE) for name in "abc"]
    places = {file.stat().st_ino: place for file, place in zip(files, (9, 1, 5), strict=True)}
    monkeypatch.setattr(loader, "disk_address", lambda fd: lambda _: places[os.fstat(fd).st_ino])
    seen, threads, preadv = [], [], os.preadv

    def priority(thread):
        return subprocess.check_output(["ionice", "-p", str(thread)], text=True).strip()

    def spy(fd, *arguments):
        threads.append(threading.get_native_id())
        seen.append((places[os.fstat(fd).st_ino], priority(threads[0])))
        return preadv(fd, *arguments)

    monkeypatch.setattr(os, "preadv", spy)
    prewarm(warmer(*map(entry, files)))
    assert seen == [(1, "idle"), (5, "idle"), (9, "idle")]
    assert priority(threads[0]) != "idle"


def test_files_that_are_gone_replaced_or_not_regular_are_skipped(tmp_path):
    names = ("good", "gone", "replaced", "fifo", "link", "folder")
    good, gone, replaced, fifo, link, folder = (cold_file(tmp_path / n, 2 * MIB) for n in names)
    entries = [entry(tmp_path / name) for name in names]
    secret = cold_file(tmp_path / "secret", 2 * MIB)
    os.utime(secret, ns=(0, link.stat().st_mtime_ns))
    cold_file(tmp_path / "new", 3 * MIB).rename(replaced)
    for path in (gone, fifo, link, folder):
        path.unlink()
    os.mkfifo(fifo)
    link.symlink_to(secret)
    folder.mkdir()
    odd = [attrs.evolve(entries[0], path=path) for path in ("/dev/zero", "good", "/a\0b/c", "")]
    effect = prewarm(warmer(*entries, *odd))
    assert (effect.evidence.files, effect.evidence.skipped_files) == (1, 9)
    assert resident_fraction(good) == 1
    assert not resident_pages(secret) and not resident_pages(replaced)


def test_a_profile_with_no_usable_file_fails_without_naming_one(tmp_path):
    file = cold_file(tmp_path / "private-name", PAGE)
    subject = warmer(entry(file))
    file.unlink()
    effect = prewarm(subject)
    assert effect.outcome is Outcome.FAILED
    assert "private-name" not in repr(effect)


def test_truncated_files_and_absurd_ranges_are_capped(tmp_path, monkeypatch):
    monkeypatch.setattr(loader, "MAX_FILE_BYTES", 2 * MIB)
    cut, huge = cold_file(tmp_path / "cut", 4 * MIB), cold_file(tmp_path / "huge", 4 * MIB)
    subject = warmer(entry(cut), entry(huge, (-5, 2**62), (2**62, -1)))
    os.truncate(cut, MIB)
    assert prewarm(subject).evidence.requested_bytes == 3 * MIB
    assert (resident_fraction(cut), resident_fraction(huge)) == (1, 0.5)


def test_a_settings_file_that_the_app_rewrote_is_still_loaded(tmp_path):
    settings = cold_file(tmp_path / "settings", PAGE)
    subject = warmer(entry(settings))
    cold_file(tmp_path / "new", 3 * PAGE).rename(settings)
    prewarm(subject)
    assert resident_fraction(settings) == 1


def test_prefetch_loads_a_file_whole_and_only_the_ends_of_a_large_one(tmp_path, monkeypatch):
    for name, value in (("WHOLE_FILE_BYTES", 6), ("HEAD_BYTES", 2), ("TAIL_BYTES", 1)):
        monkeypatch.setattr(warm, name, value * MIB)
    small, large = cold_file(tmp_path / "small", 6 * MIB), cold_file(tmp_path / "large", 8 * MIB)
    assert prefetch(small).outcome is prefetch(large).outcome is Outcome.DONE
    assert resident_fraction(small) == 1
    assert resident_pages(large) == pages((0, 2 * MIB), (7 * MIB, MIB))


@pytest.fixture
def program(tmp_path):
    """Linked to a private library, which needs another. Running it would leave a mark."""
    need_programs("cc")
    (tmp_path / "inner.c").write_text("const char inner[1 << 20] = {1};")
    (tmp_path / "outer.c").write_text("extern char inner[]; int outer(void) { return *inner; }")
    (tmp_path / "main.c").write_text(
        f'#include <stdio.h>\nint outer(); int main() {{ fopen("{tmp_path}/ran", "w"); outer(); }}'
    )
    for command in (
        "cc -shared -fPIC inner.c -o libinner.so.1",
        "ln -s libinner.so.1 libinner.so",
        "cc -shared -fPIC outer.c -o libouter.so -L. -linner -Wl,-rpath,$ORIGIN",
        "cc main.c -o program -L. -louter -Wl,-rpath,$ORIGIN",
    ):
        subprocess.run(command.split(), cwd=tmp_path, check=True)
    evict(tmp_path / "program", tmp_path / "libinner.so.1")
    return tmp_path / "program"


def test_without_a_profile_the_libraries_are_loaded_and_nothing_is_run(program):
    effect = prewarm(warmer(executable=str(program)))
    assert effect.outcome is Outcome.DONE
    assert effect.evidence.files >= 5  # with the C library and the loader
    assert resident_fraction(program.with_name("libinner.so.1")) > 0.9
    assert not program.with_name("ran").exists()


def test_after_an_upgrade_the_new_executables_libraries_stand_in(program):
    stale = attrs.evolve(entry(program), mtime_ns=1, inode=1, ranges=((0, 1),))
    prewarm(warmer(stale, executable=str(program)))
    assert resident_fraction(program.with_name("libinner.so.1")) > 0.9


@pytest.mark.parametrize("has_profile", [True, False])
def test_an_upgraded_app_is_not_taken_for_warm(program, has_profile):
    app = cold_file(program.with_name("app"), 2 * MIB)
    subject = warmer(*[entry(app)] * has_profile, executable=str(app))
    trio.run(subject.survey, ["app"])
    program.replace(app)
    [cost] = trio.run(subject.survey, ["app"])
    assert cost.missing_bytes > MIB // 2


def test_warming_leaves_the_access_time_alone(tmp_path):
    file = cold_file(tmp_path / "mailbox", MIB)
    os.utime(file, ns=(1, file.stat().st_mtime_ns))
    subject = warmer(entry(file))
    trio.run(subject.survey, ["app"])
    assert prewarm(subject).outcome is Outcome.DONE
    assert file.stat().st_atime_ns == 1


def test_a_page_that_arrives_during_the_probe_was_not_cached(tmp_path, monkeypatch):
    monkeypatch.setattr(page_cache, "_RWF_NOWAIT", 0)  # as on a disk that answers at once
    with cold_file(tmp_path / "library", MIB).open("rb") as file:
        assert [page_cache.probe(file.fileno(), 0) for _ in range(2)] == [False, False]
        os.pread(file.fileno(), 1, 0)
        assert page_cache.probe(file.fileno(), 0)


def test_root_follows_no_link_that_the_apps_user_cannot_reach():
    with public_folder() as folder:
        (folder / "closed").mkdir(mode=0o700)
        (folder / "closed/link").symlink_to(folder)
        file = cold_file(folder / "open", MIB)
        file.chmod(0o644)
        assert not prewarm(warmer(entry(folder / "closed/link/open"), uid=NOBODY)).evidence.files


@pytest.mark.parametrize("line", ["#!{} -x", "#!/usr/bin/env -S A=1 {} -x"])
def test_a_script_brings_its_interpreter(program, line):
    script = program.with_name("script")
    script.write_text(line.format(program) + "\n" * 100_000)
    evict(script)
    prewarm(warmer(executable=str(script)))
    assert resident_fraction(script) == 1
    assert resident_fraction(program.with_name("libinner.so.1")) > 0.9


def test_a_damaged_executable_is_loaded_as_it_is(tmp_path):
    file = tmp_path / "damaged"
    file.write_bytes(Path(shutil.which("sh")).read_bytes()[:100] + b"\xff" * MIB)
    evict(file)
    assert prewarm(warmer(executable=str(file))).outcome is Outcome.DONE
    assert resident_fraction(file) == 1


def test_root_opens_only_what_the_apps_user_may_read():
    with public_folder() as folder:
        (folder / "closed").mkdir(mode=0o700)
        names = ("open", "roots", "root-groups", "closed/inside")
        files = [cold_file(folder / name, MIB) for name in names]
        for file, mode in zip(files, (0o644, 0o600, 0o640, 0o644), strict=True):
            file.chmod(mode)
        effect = prewarm(warmer(*map(entry, files), uid=NOBODY))
        assert list(map(resident_fraction, files)) == [1, 0, 0, 0]
        assert effect.evidence.read_bytes == pytest.approx(MIB, rel=0.05)
        # The thread is root again afterwards.
        assert prewarm(warmer(*map(entry, files))).evidence.files == 4


def test_a_plain_user_warms_roots_files_and_measures_it():
    with public_folder() as folder:
        file = cold_file(folder / "library", 16 * MIB)
        file.chmod(0o644)
        wanted = entry(file, (0, 8 * MIB))

        def session():
            subject = warmer(wanted)
            [cold] = trio.run(subject.survey, ["app"])
            effects = prewarm(subject, max_bytes=3 * MIB), prewarm(subject), prewarm(subject)
            return cold, effects, trio.run(subject.survey, ["app"])[0]

        cold, (limited, rest, again), warmed = as_nobody(session)
        assert resident_pages(file) == pages((0, 8 * MIB))
    assert (cold.missing_bytes, warmed.missing_bytes) == (8 * MIB, 0)
    assert 2 * MIB < limited.evidence.read_bytes <= 3 * MIB + 4 * PAGE
    assert rest.outcome is Outcome.DONE
    assert rest.evidence.read_bytes == pytest.approx(5 * MIB, rel=0.05)
    assert rest.evidence.resident_before_bytes is rest.evidence.resident_after_bytes is None
    assert again.outcome is Outcome.NOTHING_TO_DO


def drop(path, offset=0):
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), offset, 0, os.POSIX_FADV_DONTNEED)


def test_a_plain_user_sees_an_eviction_at_once():
    with public_folder() as folder:
        large, small = cold_file(folder / "large", 16 * MIB), cold_file(folder / "small", PAGE)

        def session():
            subject, shares = warmer(entry(large), entry(small)), []
            prewarm(subject)
            drop(small)  # a miss must not make the whole answer last
            for offset in (16 * MIB, 15 * MIB, 0):
                drop(large, offset)
                [cost] = trio.run(subject.survey, ["app"])
                shares.append(cost.missing_bytes / cost.profile_bytes)
            return shares

        whole, most, none = as_nobody(session)
    assert whole < 0.01 and 0.02 < most < 0.15 and none == 1


def test_probes_leave_no_page_behind_and_ask_the_disk_once(monkeypatch):
    with public_folder() as folder:
        files = [cold_file(folder / name, PAGE) for name in "abc"]

        def session():
            subject, asked = warmer(*map(entry, files)), []
            monkeypatch.setattr(launch_cost, "_SAMPLES", 3)
            monkeypatch.setattr(launch_cost, "probe", lambda *at: asked.append(1) or probe(*at))

            async def look():
                return [(await subject.survey(["app"]))[0].missing_bytes for _ in range(3)]

            return trio.run(look), len(asked)

        assert as_nobody(session) == ([3 * PAGE] * 3, 3)
        assert not any(map(resident_pages, files))


def test_a_file_that_is_gone_does_not_count_as_warm(tmp_path):
    gone, cold = cold_file(tmp_path / "gone", 4 * MIB), cold_file(tmp_path / "cold", MIB)
    subject = warmer(entry(gone), entry(cold))
    gone.unlink()
    [cost] = trio.run(subject.survey, ["app"])
    assert cost.missing_bytes == cost.profile_bytes == MIB


def test_root_tells_a_user_the_residency_of_their_own_files_alone():
    with public_folder() as folder:
        shared, own = cold_file(folder / "shared", 2 * MIB), cold_file(folder / "own", MIB)
        os.chown(own, NOBODY, NOBODY)

        def look():
            return trio.run(warmer(entry(shared), entry(own), uid=NOBODY).survey, ["app"])[0]

        cold = look()
        assert (cold.missing_bytes, cold.unseen_bytes) == (3 * MIB, 2 * MIB)
        shared.read_bytes()
        assert look() == cold
        own.read_bytes()
        assert look().missing_bytes == 2 * MIB
        evidence = prewarm(warmer(entry(shared), uid=NOBODY)).evidence
        assert evidence.resident_before_bytes is evidence.resident_after_bytes is None
        assert prewarm(warmer(entry(own), uid=NOBODY)).evidence.resident_before_bytes == MIB


def test_a_load_knows_what_it_read_also_where_residency_is_hidden():
    with public_folder() as folder:
        file = cold_file(folder / "library", 8 * MIB)

        def session():
            prewarm(warmer(entry(file, (0, 5 * MIB // 2))))
            subject = warmer(entry(file))
            prewarm(subject)
            return subject.fetched.files

        [hidden] = as_nobody(session)
        evict(file)
        [visible] = session()
    assert (visible.ranges, visible.cached_bytes) == (((5 * MIB // 2, 11 * MIB // 2),), 0)
    assert (hidden.ranges, hidden.cached_bytes) == (((2 * MIB, 6 * MIB),), MIB // 2)


def test_a_dead_fuse_mount_is_never_touched(tmp_path):
    need_root()
    need(Path("/dev/fuse").exists(), "/dev/fuse")
    dead = tmp_path / "dead"
    dead.mkdir()
    (tmp_path / "link").symlink_to(dead)
    good = entry(cold_file(tmp_path / "good", MIB))
    stuck = [attrs.evolve(good, path=f"{tmp_path}/{name}/a/b") for name in ("dead", "link")]
    libc = ctypes.CDLL(None)
    # Nobody reads this descriptor, so every call on the mount waits until it is closed.
    with Path("/dev/fuse").open("r+b", buffering=0) as device:
        options = f"fd={device.fileno()},rootmode=40000,user_id=0,group_id=0".encode()
        need(libc.mount(b"dead", bytes(dead), b"fuse", 0, options) == 0, "the right to mount")

        async def act():
            with trio.fail_after(20):
                action = authorized(ActionType.PRE_WARM_PROCESS, "app")
                return await warmer(*stuck, good).prewarm(action)

        try:
            evidence = trio.run(act).evidence
        finally:
            libc.umount2(bytes(dead), 2)
    assert (evidence.files, evidence.skipped_files) == (1, 2)


async def test_cancelling_returns_at_once_and_a_stuck_disk_piles_up_no_threads(
    tmp_path, monkeypatch
):
    file = cold_file(tmp_path / "library", 24 * MIB)
    subject, stuck, answer = warmer(entry(file)), [], threading.Event()
    monkeypatch.setattr(os, "preadv", lambda *_: (stuck.append(1), answer.wait(60)))
    try:
        async with trio.open_nursery() as nursery:
            for _ in range(6):
                nursery.start_soon(subject.prewarm, authorized(ActionType.PRE_WARM_PROCESS, "app"))
            await until(lambda: len(stuck) == 2)
            nursery.cancel_scope.cancel()
        with trio.move_on_after(0.1):
            await subject.prewarm(authorized(ActionType.PRE_WARM_PROCESS, "app"))
        assert len(stuck) == 2
    finally:
        answer.set()
    await until(lambda: not subject._loading.borrowed_tokens)
    assert resident_fraction(file) < 0.7


@pytest.mark.parametrize(
    ("route", "launched", "outcome"),
    [
        ("LocalEvaluator", "other", "Cancelled"),
        ("LocalEvaluator", "app", "Done"),
        ("RuleBased", "other", "Done"),
    ],
)
async def test_a_predicted_load_is_preempted_by_another_apps_launch(
    tmp_path, monkeypatch, route, launched, outcome
):
    subject, read = warmer(entry(cold_file(tmp_path / "library", 48 * MIB))), os.preadv

    def launch_meanwhile(*arguments):
        trio.from_thread.run_sync(subject.preempt, launched)
        return read(*arguments)

    monkeypatch.setattr(os, "preadv", launch_meanwhile)
    effect = await subject.prewarm(
        authorized(ActionType.PRE_WARM_PROCESS, "app", DecisionRoute(route))
    )
    assert effect.outcome == outcome
    assert effect.evidence.read_bytes > 0
    assert (effect.evidence.read_bytes < 16 * MIB) == (outcome == "Cancelled")


def test_the_survey_tells_what_is_missing_without_loading_it(tmp_path):
    cold, hot = cold_file(tmp_path / "cold", 3 * MIB), cold_file(tmp_path / "hot", MIB)
    hot.read_bytes()
    subject = warmer(entry(cold), entry(hot))
    [cost] = trio.run(subject.survey, ["stranger", "app"])
    assert (cost.app, cost.profile_bytes, cost.missing_bytes) == ("app", 4 * MIB, 3 * MIB)
    assert cost.wait_ms > 0 and cost.hot_files == ("handle",) and not cost.is_running
    assert not resident_pages(cold)
    prewarm(subject)
    [cost] = trio.run(subject.survey, ["app"])
    assert cost.missing_bytes == cost.wait_ms == 0


def test_the_survey_of_a_large_profile_is_close_from_a_sample(tmp_path):
    file = cold_file(tmp_path / "library", 800 * PAGE)
    ranges = [(2 * n * PAGE, PAGE) for n in range(400)]
    prewarm(warmer(entry(file, *ranges[:100])))
    [cost] = trio.run(warmer(entry(file, *ranges)).survey, ["app"])
    assert cost.missing_bytes == pytest.approx(300 * PAGE, rel=0.05)


async def test_an_excluded_dependency_is_not_loaded(tmp_path):
    shell = cold_file(tmp_path / "shell", MIB)
    (script := tmp_path / "script").write_text(f"#!{shell}\n")
    for excluded, resident in (((str(shell),), 0), ((), 1)):
        profile = LaunchProfile(executable=str(script), excluded=excluded)
        await Warmer(OneApp(profile)).prewarm(authorized(ActionType.PRE_WARM_PROCESS, "app"))
        assert resident_fraction(shell) == resident


@pytest.mark.parametrize("replaced", [False, True])
def test_a_profile_that_is_mostly_gone_is_not_called_warm(tmp_path, replaced):
    small, large, new = (tmp_path / name for name in ("small", "large", "new"))
    small.write_bytes(b"x" * PAGE)
    large.write_bytes(b"x" * 2 * MIB)
    new.write_bytes(b"y" * 3 * MIB)
    app = warmer(entry(small), entry(large))
    assert prewarm(app).detail == "already in memory"
    new.rename(large) if replaced else large.unlink()
    effect = prewarm(app)
    assert effect.outcome is Outcome.FAILED
    assert effect.detail.startswith("most of its bytes are missing, replaced")
