"""Running a desktop source against a tracker whose contents the test chooses."""

import contextlib

import trio

from dipecs_spec.host.processes import AppProcess, ProcessId
from dipecs_spec.protocols.sources import Unavailable
from tests.support.feeds import RecordingFeed, until


class KnownApps:
    def __init__(self, scope=None):
        self.scope = scope
        self._processes = {}

    def add(self, pid, app, **traits):
        identity = ProcessId(pid, 0)
        self._processes[pid] = AppProcess(id=identity, app=app, uid=0, executable=None, **traits)

    def find(self, pid):
        return self._processes.get(pid)

    def running(self, uid):
        return {process.app: [process] for process in self._processes.values()}

    def app_named(self, name, uid):
        return name.lower()


@contextlib.asynccontextmanager
async def listening(source):
    """Yields the feed of a ready source. If that gives up, the feed's ``failure`` says why."""
    feed = RecordingFeed()
    feed.failure = None

    async def run():
        try:
            await source.run(feed)
        except Unavailable as failure:
            feed.failure = failure

    async with trio.open_nursery() as nursery:
        nursery.start_soon(run)
        await until(lambda: feed.active or feed.failure)
        yield feed
        nursery.cancel_scope.cancel()


async def events(feed, count):
    """All events so far, once there are at least this many."""
    await until(lambda: len(feed.events) >= count)
    return feed.events
