"""Follows a JSONL file of events, as ``tail -F`` would from the first row not yet read."""

import contextlib
import logging
import math
import os
import stat
import zlib
from pathlib import Path

import attrs
import trio

from dipecs_collector.event_file.rows import LineSplitter, deliver_row
from dipecs_collector.linux.clock import now_ms
from dipecs_collector.linux.inotify import Inotify, Mask
from dipecs_spec import Feed, FormatError, Table, Unavailable

logger = logging.getLogger(__name__)

_CHUNK_BYTES = 1 << 15
_REMEMBERED_BYTES = 4096
# The bus has no back-pressure, so a backlog goes in more slowly than its reader takes it out.
_ROWS_A_TURN = 16
_WARNINGS_A_MINUTE = 20
#: A writer is often in the middle of a line. Only a file unchanged this long gets a note.
_WRITING_MS = 2000
_KEY = "events_file"
_ABSENT = "waiting for the file to appear"
_UNFINISHED = "waiting for a newline (LF) to end the last line"
# Without MODIFY, so that writes to a folder's other files wake nobody.
_FOLDER = Mask.CREATE | Mask.MOVED_TO | Mask.MOVE_SELF | Mask.DELETE_SELF | Mask.ONLYDIR
_FILE = Mask.MODIFY | Mask.ATTRIB | Mask.MOVE_SELF


@attrs.frozen(kw_only=True)
class EventFilePosition:
    """Where to resume reading: the start of a line, with a checksum of the bytes before it.

    A device's number can change from boot to boot, so it is no part of the file's identity.
    """

    inode: int
    offset: int = 0
    line: int = 1
    checksum: int = 0


class _OpenFile:
    """One inode, and how far it has been read."""

    def __init__(self, path: Path, saved: EventFilePosition | None) -> None:
        self.fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        self._inode = os.fstat(self.fd).st_ino
        self._saved = saved if saved and saved.inode == self._inode else None
        self._move_to(EventFilePosition(inode=self._inode), b"")

    def _move_to(self, position: EventFilePosition, last_bytes: bytes) -> None:
        self.position = position
        self.splitter = LineSplitter(position.line)
        self._offset = position.offset
        self._last_bytes = last_bytes

    def _resume(self, saved: EventFilePosition) -> None:
        size = min(saved.offset, _REMEMBERED_BYTES)
        before = os.pread(self.fd, size, saved.offset - size)
        if (len(before), zlib.crc32(before)) == (size, saved.checksum):
            self._move_to(saved, before)

    def read(self) -> list[tuple[int, bytes]] | None:
        """The next lines, or None at the end.

        A file that was truncated and has grown again can have any size, so each read overlaps
        the last one, and the file starts over if those bytes are no longer there.
        """
        if self._saved:
            self._resume(self._saved)
            self._saved = None
        overlap = len(self._last_bytes)
        data = os.pread(self.fd, overlap + _CHUNK_BYTES, self._offset - overlap)
        if not data.startswith(self._last_bytes):
            self._move_to(EventFilePosition(inode=self._inode), b"")
            return []
        if len(data) == overlap:
            return None
        lines = self.splitter.feed(data[overlap:])
        if end := data.rfind(b"\n", overlap) + 1:
            self.position = EventFilePosition(
                inode=self._inode,
                offset=self._offset - overlap + end,
                line=self.splitter.number,
                checksum=zlib.crc32(data[:end][-_REMEMBERED_BYTES:]),
            )
        self._offset += len(data) - overlap
        self._last_bytes = data[-_REMEMBERED_BYTES:]
        return lines


class EventFileSource:
    """Emits each row's event, through truncation, rotation and absence of the file.

    It keeps its place in ``positions``, so that no row acts again after a restart.
    """

    name = "events"

    def __init__(self, path: Path | str, positions: Table[EventFilePosition] | None = None) -> None:
        self._path = Path(path).absolute()
        self._positions = {} if positions is None else positions
        self._position: EventFilePosition | None = None
        self._file: _OpenFile | None = None
        self._watches: set[int] = set()
        self._names: set[str] = set()
        self._minute_ends = -math.inf
        self._bad_this_minute = 0

    async def run(self, feed: Feed) -> None:
        try:
            with Inotify() as inotify:
                self._watches = set()
                while True:
                    # Watch first and read second: a write in between then leaves a change queued.
                    self._watch(inotify)
                    is_due = await self._catch_up(feed)
                    while not is_due:
                        is_due = any(each.name in self._names for each in await inotify.changes())
        except OSError as error:
            raise Unavailable(
                f"cannot follow the events file: {error.strerror}",
                "check that it is readable, and that fs.inotify limits are not used up",
                lasting=False,
            ) from None
        finally:
            self._close()

    def _watch(self, inotify: Inotify) -> None:
        """Watch the file being read, the one at the path, and the folders where one may appear."""
        watches = set()
        self._names = {""}
        for path in {self._path, Path(os.path.realpath(self._path))}:
            self._names.update(path.parts)
            for folder in path.parents:
                with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                    watches.add(inotify.watch(folder, _FOLDER))
                    break
        files = [self._path, *([Path(f"/proc/self/fd/{self._file.fd}")] if self._file else [])]
        for path in files:
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                watches.add(inotify.watch(path, _FILE))
        for watch in self._watches - watches:
            inotify.unwatch(watch)
        changed, self._watches = watches != self._watches, watches
        if changed:
            self._watch(inotify)  # A folder on the way may have appeared meanwhile.

    async def _catch_up(self, feed: Feed) -> bool:
        """Deliver what there is, and say whether another file is to be read next."""
        try:
            named = self._path.stat()
        except (FileNotFoundError, NotADirectoryError):
            named = None
        if named and not stat.S_ISREG(named.st_mode):
            raise Unavailable(
                "the events file is not a regular file",
                "give --events a file that rows are appended to",
                lasting=False,
            )
        if self._file is None:
            feed.ready(None if named else _ABSENT)
            try:
                self._file = _OpenFile(self._path, self._position or self._positions.get(_KEY))
            except (FileNotFoundError, NotADirectoryError):
                return False
            return True
        await self._read_to_the_end(self._file, feed)
        held = os.fstat(self._file.fd)
        was_saved_so = now_ms() - held.st_mtime * 1000 > _WRITING_MS
        unfinished = _UNFINISHED if was_saved_so and self._file.splitter.is_mid_line else None
        feed.ready(unfinished if named else _ABSENT)
        # After a rotation the writer goes on with the old file until it reopens the path,
        # so the old one is finished only once the new one has something in it.
        superseded = named and named.st_size and not os.path.samestat(named, held)
        if held.st_nlink and not superseded:
            return False
        await self._read_to_the_end(self._file, feed)
        await self._deliver(self._file.splitter.finish(), feed)
        # The inode's number is free now, and the next file may get it.
        self._save(EventFilePosition(inode=held.st_ino))
        self._close()
        return True

    async def _read_to_the_end(self, file: _OpenFile, feed: Feed) -> None:
        while (lines := await trio.to_thread.run_sync(file.read)) is not None:
            await self._deliver(lines, feed)
            self._save(file.position)

    def _save(self, position: EventFilePosition) -> None:
        if position != self._position:
            self._position = position
            with contextlib.suppress(OSError):  # On a full disk, the rows still count.
                self._positions[_KEY] = position

    async def _deliver(self, lines: list[tuple[int, bytes]], feed: Feed) -> None:
        for index, (number, line) in enumerate(lines, 1):
            if index % _ROWS_A_TURN == 0:
                # A stop in the middle of a chunk would leave no position that is right.
                await trio.lowlevel.cancel_shielded_checkpoint()
            if error := deliver_row(line, feed):
                self._warn(number, error)

    def _warn(self, number: int, error: FormatError) -> None:
        if (now := trio.current_time()) >= self._minute_ends:
            self._minute_ends, self._bad_this_minute = now + 60, 0
        self._bad_this_minute += 1
        if self._bad_this_minute <= _WARNINGS_A_MINUTE:
            logger.warning("events file, line %d: %s; the row is skipped", number, error)
        elif self._bad_this_minute == _WARNINGS_A_MINUTE + 1:
            logger.warning("events file: more bad rows; `dipecs status` counts them as dropped")

    def _close(self) -> None:
        if self._file:
            os.close(self._file.fd)
            self._file = None
