"""Follow the event file of the DiPECS Android app over adb, and drop duplicates of the log."""

import shlex
from collections import deque

import trio

from dipecs_collector.android.adb import Adb
from dipecs_collector.event_file.rows import LineSplitter, deliver_row
from dipecs_spec import Feed, raw

_AS_THE_APP = ("run-as", "com.dipecs.collector")
_FILE = "files/traces/actions.jsonl"
#: ``tail -f`` does not notice that the app has cleared its file, so the size is asked for.
CHECK_SECS = 60
_SAME_MS = 2000


async def collector_file_size(adb: Adb) -> int | None:
    """Return the size of the app's event file, or None without a debug build that wrote one."""
    size = (await adb(shlex.join([*_AS_THE_APP, "stat", "-c", "%s", _FILE]))).text.strip()
    return int(size) if size.isdecimal() else None


class CollectorAppReader:
    """Reads new rows of the app's event file, and resumes after a reconnection."""

    def __init__(self, adb: Adb) -> None:
        self._adb = adb
        self._offset: int | None = None
        self._splitter = LineSplitter()

    async def follow(self, feed: Feed) -> None:
        """Returns if the phone has never had such a file."""
        while True:
            size = await collector_file_size(self._adb)
            if size is None:
                if self._offset is None:
                    return
                # The app's data is cleared, or still encrypted after a reboot.
                await trio.sleep(CHECK_SECS)
                continue
            if self._offset is None:
                self._offset = size
            elif size < self._offset:
                self._offset, self._splitter = 0, LineSplitter()
            words = (*_AS_THE_APP, "tail", "-c", f"+{self._offset + 1}", "-f", _FILE)
            quiet_until = trio.current_time() + CHECK_SECS
            async with self._adb.follow(*words) as stream:
                while chunk := await _next_chunk(stream):
                    self._offset += len(chunk)
                    for _, line in self._splitter.feed(chunk):
                        deliver_row(line, feed)
                        await trio.lowlevel.checkpoint()
            await trio.sleep_until(quiet_until)


async def _next_chunk(stream: trio.abc.ReceiveStream) -> bytes:
    with trio.move_on_after(CHECK_SECS):
        return bytes(await stream.receive_some())
    return b""


class DuplicateFilter:
    """Detects events that both the log and the app report, which would count twice."""

    def __init__(self) -> None:
        self._recent: deque[tuple[object, tuple[object, ...], int]] = deque(maxlen=256)

    def is_duplicate(self, event: raw.RawEvent, source: object) -> bool:
        """Whether another source has reported this event. Each report matches only once."""
        what: tuple[object, ...]
        match event:
            case raw.AppTransition():
                what = (event.package_name, event.transition)
            case raw.ScreenState():
                what = (event.state,)
            case raw.NotificationPosted():
                what = (event.package_name,)
            case _:
                return False
        # A notification that came without its text must not silence one that has it.
        is_bare = isinstance(event, raw.NotificationPosted) and not (
            event.raw_title or event.raw_text or event.text_hint
        )
        for report in self._recent:
            other, same, time_ms = report
            if other != source and same == what and abs(event.timestamp_ms - time_ms) <= _SAME_MS:
                self._recent.remove(report)
                return True
        if not is_bare:
            self._recent.append((source, what, event.timestamp_ms))
        return False
