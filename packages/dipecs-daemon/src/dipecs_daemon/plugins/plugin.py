"""Runs one plugin as a source, in the newest version of its folder that starts."""

import logging
from pathlib import Path

import trio

from dipecs_daemon.plugins.bridge import Bridge
from dipecs_daemon.plugins.child import Child
from dipecs_daemon.plugins.lines import Event, Line, Propose, Result
from dipecs_daemon.plugins.manifest import PluginError
from dipecs_daemon.plugins.versions import Listing, Version, listing
from dipecs_spec import Executor, Feed, FormatError, Unavailable

#: How often the folder is checked for edits. Only a daemon with plugins pays for this.
POLL_SECS = 1.0
#: An edit is broken too if its process ends this soon after it was ready.
TRIAL_SECS = 5
_REFUSALS_LOGGED = 20

log = logging.getLogger(__name__)


class Plugin:
    def __init__(self, folder: Path, bridge: Bridge, actions: dict[str, Executor]) -> None:
        self.name = f"plugin:{folder.name}"
        self.bridge = bridge
        self._folder = folder
        self._actions = actions
        self._tried: Listing | None = None
        self._good: Version | None = None
        self._edit_problem: str | None = None
        self._previous: Version | None = None
        self._trial_ends = 0.0
        self._refusals: set[str] = set()

    @property
    def is_edited(self) -> bool:
        return listing(self._folder) != self._tried

    async def run(self, feed: Feed) -> None:
        """Raises when no version runs, so that the supervisor tries again after a while."""
        self._feed = feed
        try:
            async with trio.open_nursery() as nursery:
                while True:
                    if trio.current_time() > self._trial_ends:
                        self._keep(self._good)
                    if self.is_edited or self._good is None:
                        await self._try_folder(nursery)
                    child = self.bridge.child or await self._restart(nursery)
                    problem = self._edit_problem
                    feed.ready(problem and f"running the last good version; the edit: {problem}")
                    with trio.move_on_after(POLL_SECS):
                        await child.ended.wait()
                        if self._previous:
                            self._keep(self._previous)
                            self._edit_problem = "it ended soon after it was ready"
                        raise Unavailable("its process ended", lasting=False)
        finally:
            self._adopt(None)
            self.bridge.abandon_actions()

    def close(self) -> None:
        self._keep(None)

    def _keep(self, version: Version | None) -> None:
        """Keep only this version, and delete the copies of the others."""
        for other in {self._good, self._previous} - {version}:
            if other:
                other.close()
        self._good, self._previous = version, None

    async def _try_folder(self, nursery: trio.Nursery) -> None:
        """Start the folder's current version, and stop the old process once that is ready."""
        self._tried = listing(self._folder)
        if not self._tried:
            self.close()
            raise Unavailable("it has no folder", f"put it in {self._folder}", lasting=False)
        self._keep(self._good)
        self._refusals.clear()
        version = None
        try:
            version = await trio.to_thread.run_sync(Version, self._folder)
            child = await self._start(version, nursery)
        except BaseException as error:
            if version:
                version.close()
            if not isinstance(error, PluginError):
                raise
            self._edit_problem = str(error)
            return
        old_child = self.bridge.child
        self._good, self._previous, self._edit_problem = version, self._good, None
        self._trial_ends = trio.current_time() + TRIAL_SECS
        self._adopt(child)
        if old_child:
            await old_child.stop()

    async def _restart(self, nursery: trio.Nursery) -> Child:
        if self._good is None:
            raise Unavailable(self._edit_problem or "it cannot start", lasting=False)
        try:
            child = await self._start(self._good, nursery)
        except PluginError as error:
            raise Unavailable(str(error), lasting=False) from None
        self._adopt(child)
        return child

    async def _start(self, version: Version, nursery: trio.Nursery) -> Child:
        child = Child(version, self._on_line, self._on_bad_line)
        await child.start(nursery)
        return child

    def _adopt(self, child: Child | None) -> None:
        # By executor, not by name: a plugin of the same name may be taking this one's place.
        for name in [name for name, own in self._actions.items() if own == self.bridge.perform]:
            del self._actions[name]
        self.bridge.child = child
        for name in child.version.manifest.provides if child else ():
            self._actions[f"{self._folder.name}.{name}"] = self.bridge.perform

    def _on_line(self, child: Child, line: Line) -> None:
        if isinstance(line, Event):
            self._feed.emit(line.event)
        elif isinstance(line, Propose):
            if self.bridge.propose(line, child.version.manifest):
                self._feed.count(1)
            else:
                self._on_bad_line(FormatError("too many proposals wait already"))
        elif isinstance(line, Result):
            self.bridge.take_result(line)

    def _on_bad_line(self, error: FormatError) -> None:
        self._feed.lost(1)
        if str(error) not in self._refusals and len(self._refusals) < _REFUSALS_LOGGED:
            self._refusals.add(str(error))
            log.warning("%s: a line was refused: %s", self.name, error)
