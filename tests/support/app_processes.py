"""Real programs, desktop entries and a running tracker, for tests of app identity."""

import contextlib
import os
import shutil
import signal
import subprocess

import trio

from dipecs_collector.processes.proc_source import ProcSource
from dipecs_collector.processes.tracker import AppTracker
from dipecs_spec.raw import AppExited, AppLaunched
from tests.support.feeds import RecordingFeed, until


class Machine:
    """A folder of programs and entries, which stands in for all that is installed."""

    def __init__(self, folder, monkeypatch):
        self.folder = folder
        self._children = []
        monkeypatch.setenv("XDG_DATA_DIRS", str(folder / "system"))
        monkeypatch.setenv("XDG_DATA_HOME", str(folder / "user"))
        monkeypatch.setenv("PATH", f"{folder}/bin:{os.environ['PATH']}")

    def _new(self, name):
        path = self.folder / (name if "/" in name else f"bin/{name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def program(self, name, copy_of="sleep"):
        return shutil.copy(shutil.which(copy_of), self._new(name))

    def script(self, name, text, interpreter="/bin/sh"):
        path = self._new(name)
        path.write_text(f"#!{interpreter}\n{text}\n")
        path.chmod(0o755)
        return path

    def entry(self, name, command, *lines, folder="system"):
        path = self._new(f"{folder}/applications/{name}.desktop")
        fields = "\n".join(("[Desktop Entry]", "Type=Application", f"Exec={command}", *lines))
        path.write_text(f"{fields}\n")
        return path

    def start(self, *command, **options):
        child = subprocess.Popen(command, process_group=0, stdin=subprocess.PIPE, **options)
        self._children.append(child)
        return child

    def stop(self, child):
        self._children.remove(child)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.communicate()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for child in list(self._children):
            self.stop(child)


def launch_log(tracker):
    """Return a function that lists the root of every launch seen from now on."""
    watch, roots = tracker.watch_launches(), []
    launches = watch.__enter__()

    def read(watch=watch):  # the default keeps the watch open
        while launches.statistics().current_buffer_used:
            roots.append(launches.receive_nowait())
        return roots

    return read


def start_profiler(nursery, profiler):
    """Run a profiler, and return a list that fills with its observations."""
    seen = []

    async def collect():
        async for observation in profiler.observations:
            seen.append(observation)

    nursery.start_soon(profiler.run)
    nursery.start_soon(collect)
    return seen


class Watch:
    def __init__(self, tracker):
        self.tracker = tracker
        self.feed = RecordingFeed()
        self.source_feed = RecordingFeed()
        self._roots = launch_log(tracker)

    @property
    def roots(self):
        return self._roots()

    @property
    def launched(self):
        return [event.package_name for event in self.feed.events if type(event) is AppLaunched]

    @property
    def exited(self):
        return [event.package_name for event in self.feed.events if type(event) is AppExited]


@contextlib.asynccontextmanager
async def watching(source_class=None):
    """Track this process's descendants, by scanning or with a source of events."""
    with AppTracker(scope=os.getpid()) as tracker:
        watch = Watch(tracker)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(ProcSource(tracker).run, watch.feed)
            if source_class:
                nursery.start_soon(source_class(tracker).run, watch.source_feed)
                await until(lambda: tracker.event_source)
            yield watch
            nursery.cancel_scope.cancel()


def sizes(tracker, uid=None):
    """The number of processes of each app."""
    apps = tracker.running(os.getuid() if uid is None else uid)
    return {app: len(processes) for app, processes in apps.items()}
