"""The file monitor against the kernel, watching a process that the tests drive."""

import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import trio

from dipecs_collector.files import FanotifyMonitor
from dipecs_collector.linux.path_filter import PathFilter
from dipecs_spec.host.processes import AppProcess, ProcessId
from dipecs_spec.protocols.sources import Unavailable
from dipecs_spec.vocabulary import FsAccessType
from tests.support.feeds import RecordingFeed, until
from tests.support.needs import need, need_programs, need_root
from tests.support.plain_user import NOBODY, as_nobody, public_folder

QUEUE_EVENTS = 16384
PROGRAM = """
import os, sys
for line in sys.stdin:
    exec(line)
    print(flush=True)
"""


class App:
    """One process that runs the statements it is given. It is also its own tracker."""

    scope = 1
    users = (0,)

    def __init__(self, process):
        self.process = process

    def do(self, statement):
        print(statement, file=self.process.stdin, flush=True)
        assert self.process.stdout.readline()

    def read(self, *paths):
        self.do(f"[open(path).close() for path in {list(map(str, paths))!r}]")

    def find(self, pid):
        process = AppProcess(id=ProcessId(pid, 0), app="viewer", uid=0, executable=None)
        return process if pid in (self.process.pid, os.getpid()) else None

    async def users_changed(self, known):
        await until(lambda: set(self.users) != known, 600)


def create(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("content")
    return path


def furnish(home):
    create(home / "Documents/deep/a.pdf")
    (home / "Downloads").mkdir()
    create(home / "share/mime/globs2").write_text("50:application/pdf:*.pdf")
    create(home / "share/applications/org.demo.Reader.desktop")
    create(home / ".config/mimeapps.list").write_text(
        "[Default Applications]\napplication/pdf=org.demo.Reader.desktop"
    )
    return {
        "HOME": str(home),
        "XDG_CONFIG_HOME": f"{home}/.config",
        "XDG_DATA_DIRS": f"{home}/share",
    }


@pytest.fixture
def home(tmp_path, monkeypatch):
    need(PathFilter(()).mounts.holder(str(tmp_path)).is_disk, "a TMPDIR on a disk")
    for name, value in furnish(tmp_path).items():
        monkeypatch.setenv(name, value)
    return tmp_path


@pytest.fixture
def app(home):
    need_root()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-Sc", PROGRAM], text=True, cwd=home, **pipes) as child:
        app = App(child)
        app.do("pass")
        yield app


async def watch(nursery, app, **options):
    feed = RecordingFeed()
    nursery.start_soon(FanotifyMonitor(app, **options).run, feed)
    await until(lambda: feed.active)
    assert feed.note is None
    return feed


def paths(feed):
    return [Path(event.file_path) for event in feed.events]


async def test_only_an_apps_opens_of_personal_files_are_emitted(nursery, home, app):
    unemitted = [create(home / name) for name in (".cache/a.png", ".a.png", "a.c", "a")]
    unseen = [create(home / name) for name in ("private/a.pdf", "own.pdf", "strangers.pdf")]
    wanted = create(home / os.fsdecode(b"caf\xe9\n.PDF"))
    feed = await watch(nursery, app, exclude=[home / "private"])
    unseen[1].read_text()
    await trio.run_process(["cat", unseen[2]], capture_stdout=True)
    app.read(unseen[0], *unemitted, "/proc/self/stat", "/dev/null", wanted, wanted)
    [event] = await until(lambda: feed.events)
    assert (event.file_path, event.access_type) == (str(wanted), FsAccessType.OPEN_READ)
    assert (event.package_name, event.pid, feed.owners) == ("viewer", app.process.pid, [0])


def marked_inodes():
    lines = []
    for info in Path("/proc/self/fdinfo").iterdir():
        with contextlib.suppress(OSError):
            lines += re.findall(r"^fanotify (?!flags:).*", info.read_text(), re.MULTILINE)
    assert all(line.startswith("fanotify ino:") for line in lines)  # no mount or file system
    return {int(line.split()[1][4:], 16) for line in lines if " mask:0 " not in line}


async def test_only_personal_folders_are_marked(nursery, home, app):
    for name in (".cache/a", "project/Makefile", "project/src/a.c", "private/a"):
        create(home / name)
    await watch(nursery, app, exclude=[home / "private"])
    expected = "", "Documents", "Documents/deep", "Downloads", "share", "share/mime"
    assert marked_inodes() == {
        (home / name).stat().st_ino for name in (*expected, "share/applications")
    }


async def test_the_folders_of_a_user_who_comes_later_are_watched(nursery, home, app):
    app.users = ()
    feed = await watch(nursery, app)
    assert not marked_inodes()
    app.users = (0,)
    await until(lambda: app.read(home / "Documents/deep/a.pdf") or feed.events)


async def test_a_download_is_reported_once_it_is_finished_with_its_handler(nursery, home, app):
    os.utime(create(home / "Downloads/old.pdf"), (0, 0))
    feed = await watch(nursery, app)
    app.do("os.rename('Downloads/old.pdf', 'Downloads/renamed.pdf')")
    app.do("open('Downloads/b.pdf', 'w').close()")
    app.do("with open('Downloads/b.pdf.part', 'w') as file: file.write('12345')")
    app.read(marker := home / "Documents/deep/a.pdf")
    await until(lambda: feed.events)
    assert paths(feed) == [marker]
    app.do("os.rename('Downloads/b.pdf.part', 'Downloads/b.pdf')")
    [event] = await until(lambda: feed.events[1:])
    assert (event.file_path, event.access_type) == (f"{home}/Downloads/b.pdf", FsAccessType.CREATE)
    assert (event.opens_with, event.bytes_transferred) == ("org.demo.Reader", 5)


async def test_without_a_scope_a_download_counts_after_its_program_has_ended(nursery, home, app):
    app.scope = None
    feed = await watch(nursery, app)
    await trio.run_process(["cp", home / "Documents/deep/a.pdf", home / "Downloads"])
    [event] = await until(lambda: [e for e in feed.events if e.file_path.startswith(str(home))])
    assert (event.access_type, event.package_name) == (FsAccessType.CREATE, None)


async def test_a_flood_gives_few_events_and_its_overflow_is_counted(nursery, home, app):
    # Links cost no inodes, and the kernel does not merge events with different names.
    count = QUEUE_EVENTS + 500
    app.do(f"[os.link('Documents/deep/a.pdf', f'{{n}}.txt') for n in range({count})]")
    feed = await watch(nursery, app)
    app.do(f"[os.close(os.open(f'{{n}}.txt', 0)) for n in range({count})]")
    await until(lambda: feed.losses and feed.events)
    assert len(feed.events) <= 10


MOUNTS = """
import subprocess, sys, trio
from tests.collector.files.test_monitor import *

async def main(image, point):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-Sc", PROGRAM], text=True, **pipes) as child:
        async with trio.open_nursery() as nursery:
            feed = await watch(nursery, app := App(child))
            subprocess.run(["mount", "-o", "loop", image, point], check=True)
            document = create(Path(point, "a.pdf"))
            await until(lambda: app.read(document) or feed.events)
            assert paths(feed) == [document]
            app.read(document)
            subprocess.run(["umount", point], check=True)
            nursery.cancel_scope.cancel()

trio.run(main, *sys.argv[1:])
"""


def test_a_new_mount_is_followed_and_can_be_unmounted_at_once(home, pytestconfig):
    need_root()
    need_programs("mkfs.ext4", "unshare", "mount")
    if not Path("/dev/loop-control").exists():
        pytest.skip("needs loop devices")
    (home / "a stick").mkdir()
    subprocess.run(["mkfs.ext4", "-q", home / "image", "4M"], check=True)
    command = ["unshare", "--mount", sys.executable, "-c", MOUNTS, home / "image", home / "a stick"]
    subprocess.run(command, check=True, cwd=pytestconfig.rootpath, timeout=120)


async def use_folders(home):
    """Returns the note and the events of a monitor without privilege."""
    os.environ.update(furnish(home))
    secret = create(home / "Documents/private/a.pdf")
    feed = RecordingFeed()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(FanotifyMonitor(App(None), exclude=[secret.parent]).run, feed)
        await until(lambda: feed.active)
        secret.read_text()
        create(home / "Downloads/b.pdf.crdownload").rename(home / "Downloads/b.pdf")
        (home / "Documents/deep/a.pdf").read_text()
        await until(lambda: len(feed.events) == 2)
        (home / "Downloads/b.pdf").read_text()  # as the prefetch would
        later = create(home / "Documents/new/c.odt")
        await until(lambda: later.read_text() and later in paths(feed))
        nursery.cancel_scope.cancel()
    return feed.note, feed.events


def test_a_plain_user_sees_their_downloads_and_documents_through_inotify():
    with public_folder() as home:
        os.chown(home, NOBODY, NOBODY)
        note, events = as_nobody(lambda: trio.run(use_folders, home))
    assert "inotify" in note
    assert [(e.file_path, e.access_type, e.opens_with, e.uid) for e in events] == [
        (f"{home}/Downloads/b.pdf", FsAccessType.CREATE, "org.demo.Reader", NOBODY),
        (f"{home}/Documents/deep/a.pdf", FsAccessType.OPEN_READ, None, NOBODY),
        (f"{home}/Documents/new/c.odt", FsAccessType.OPEN_READ, None, NOBODY),
    ]


def test_a_plain_user_without_those_folders_learns_why_nothing_is_watched():
    def run():
        os.environ.update(HOME="/nonexistent", XDG_CONFIG_HOME="/nonexistent")
        with pytest.raises(Unavailable) as caught:
            trio.run(FanotifyMonitor(App(None)).run, RecordingFeed())
        return caught.value.remedy

    assert "CAP_SYS_ADMIN" in as_nobody(run)
