"""Record every file that a command's processes open, through fanotify. Needs root."""

import os
import socket
from contextlib import ExitStack, suppress
from typing import Self

import trio

from dipecs_collector.files.marks import mark_disks
from dipecs_collector.files.path_filter import PathFilter
from dipecs_collector.linux import proc_connector, procfs
from dipecs_collector.linux.fanotify import OPEN, DescriptorGroup, Group, HandleGroup
from dipecs_collector.profiling.footprint import MAX_FILES
from dipecs_spec.protocols.sources import Unavailable

_MAX_DEPTH = 64


class OpenRecorder(ExitStack):
    """Enter it before the command starts. ``is_complete`` is false if any open may be missing."""

    def __init__(self, path_filter: PathFilter) -> None:
        super().__init__()
        self.paths: list[str] = []
        self.is_complete = False
        #: The command's processes, dead ones too.
        self.pids: set[int] = set()
        self._path_filter = path_filter
        self._names: dict[Group, set[tuple[bytes, bytes]]] = {}
        self._forks: socket.socket | None = None

    def __enter__(self) -> Self:
        with suppress(OSError):
            descriptors, handles = DescriptorGroup(), None
            self.callback(descriptors.close)
            with suppress(OSError):
                handles = HandleGroup()
                self.callback(handles.close)
            if mark_disks(self._path_filter, handles, descriptors):
                self.is_complete = True
                self._names = {group: set() for group in (descriptors, handles) if group}
                # An open is often read after its process is gone. Fork events identify it.
                with suppress(Unavailable):
                    self._forks = self.enter_context(
                        proc_connector.subscription([proc_connector.FORK])
                    )
        return self

    async def follow(self) -> None:
        async def follow_group(group: Group) -> None:
            while True:
                await group.wait()
                with trio.CancelScope(shield=True):
                    await self._drain(group)

        async with trio.open_nursery() as nursery:
            for group in self._names:
                nursery.start_soon(follow_group, group)

    async def finish(self) -> None:
        """Take the last events, and fill in ``paths``."""
        for group, names in self._names.items():
            await self._drain(group)
            folders = await trio.to_thread.run_sync(group.folder_paths, {f for f, _ in names})
            usual = {
                folder: self._path_filter.canonical_name(path) for folder, path in folders.items()
            }
            self.paths += (
                f"{usual[folder].rstrip('/')}/{os.fsdecode(name)}"
                for folder, name in names
                if folder in usual
            )

    async def _drain(self, group: Group) -> None:
        batch = await group.read()
        if self._forks:
            for _, parent, child in proc_connector.receive(self._forks)[0]:
                if parent in self.pids:
                    self.pids.add(child)
                elif parent != os.getpid():
                    self.pids.discard(child)  # the pid has been reused
        names = self._names[group]
        for pid, file_events in batch.by_pid.items():
            if len(names) < MAX_FILES and self._is_ours(pid):
                names.update((folder, name) for mask, folder, name in file_events if mask & OPEN)
        self.is_complete &= not batch.lost and len(names) < MAX_FILES

    def _is_ours(self, pid: int) -> bool:
        with suppress(OSError):
            for _ in range(_MAX_DEPTH):
                if pid in self.pids:
                    return True
                pid = procfs.status(pid).parent
        return False
