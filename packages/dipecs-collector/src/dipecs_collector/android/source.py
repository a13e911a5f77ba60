"""The ``adb`` source: follows a phone's event log across reconnections and reboots."""

import logging
import shlex
from collections.abc import Awaitable, Callable
from datetime import datetime

import attrs
import trio

from dipecs_collector.android import dumpsys
from dipecs_collector.android.adb import Adb
from dipecs_collector.android.facts import Posted, Resumed
from dipecs_collector.android.log_times import WallClock, Years
from dipecs_collector.android.logcat import Line, LineJoiner, read_fact, split_line
from dipecs_collector.android.translator import EventTranslator
from dipecs_collector.event_file.rows import LineSplitter
from dipecs_collector.linux.clock import now_ms
from dipecs_spec import Feed, FormatError, PhoneGone, Unavailable
from dipecs_spec.raw import NotificationPosted

#: A notification is logged when it is queued, and is in the dump about 200 ms later.
TEXT_DELAY_SECS = 0.5
LAST_RETRY_SECS = 60
_MAX_WAITING = 64
_REMEMBERED_LINES = 8192
#: The threads that write the log take their times a little before logd orders their entries.
_DISORDER_MS = 10_000
_LINES_A_TURN = 16
_FIRST_SDK_WITH_EPOCH = 24

log = logging.getLogger(__name__)


class Cursor:
    """Skips lines already seen, since logcat sends its whole buffer to each new reader.

    Time alone would not do: a phone's clock can step back, above all at a reboot.
    """

    def __init__(self) -> None:
        self._seen: dict[int, None] = {}
        self._boot_id: str | None = None
        self._last_ms = self._resume_ms = 0

    def rewind(self, boot_id: str) -> bool:
        """The buffer is about to be read from its start. Returns whether the boot is a new one."""
        is_new_boot, self._boot_id = boot_id != self._boot_id, boot_id
        if is_new_boot:
            self._last_ms = 0
        self._resume_ms = self._last_ms - _DISORDER_MS
        return is_new_boot

    def is_new(self, line: Line, time_ms: int) -> bool:
        if time_ms < self._resume_ms:
            return False
        self._resume_ms = 0
        if is_new := self.is_unseen(line):
            self._last_ms = time_ms
        return is_new

    def is_unseen(self, line: Line | str) -> bool:
        """Remember a line, and say whether it is new. Enough for a line that has no time."""
        if (digest := hash(line)) in self._seen:
            return False
        self._seen[digest] = None
        if len(self._seen) > _REMEMBERED_LINES:
            del self._seen[next(iter(self._seen))]
        return True


async def logcat_command(adb: Adb) -> list[str]:
    """Build the logcat command, with epoch timestamps on Android 7 and later."""
    sdk = (await adb("getprop ro.build.version.sdk")).text.strip()
    has_epoch = sdk.isdecimal() and int(sdk) >= _FIRST_SDK_WITH_EPOCH
    return ["logcat", "-b", "events", "-v", "threadtime", *(["-v", "epoch"] if has_epoch else [])]


@attrs.define
class EventLogSummary:
    """How many entries a phone's event log holds, and the app that was last resumed in it."""

    entries: int = 0
    malformed: int = 0
    last_app: str | None = None


async def summarize_event_log(adb: Adb) -> EventLogSummary:
    """Read the connected phone's event log once, to check that it can be understood."""
    summary, joiner = EventLogSummary(), LineJoiner()
    dump = await adb(shlex.join([*await logcat_command(adb), "-d"]))
    entries = (
        entry for each in enumerate(dump.text.split("\n")) for _, entry in joiner.feed(*each)
    )
    for line in filter(None, map(split_line, entries)):
        summary.entries += 1
        try:
            if isinstance(fact := read_fact(line), Resumed):
                summary.last_app = fact.package
        except FormatError:
            summary.malformed += 1
    return summary


class AdbSource:
    """Emits the events of a phone's log, each once.

    ``connected`` is called with the phone's identity on each connection, before any event. It
    returns a task, which starts once the buffered events have been emitted and runs until the
    connection ends.
    """

    name = "adb"

    def __init__(
        self, adb: Adb, connected: Callable[[str], Awaitable[Callable[[], Awaitable[None]]]]
    ) -> None:
        self._adb = adb
        self._connected = connected
        self._cursor = Cursor()
        self._translator = EventTranslator()
        self._waiting: dict[str, NotificationPosted] = {}
        self._posted = trio.Event()

    async def run(self, feed: Feed) -> None:
        try:
            async with self._adb.changes() as changes:
                await self._serve(changes, feed)
        except PhoneGone as error:
            raise Unavailable(str(error), lasting=False) from None
        raise Unavailable("the adb server has stopped", "see `adb devices`", lasting=False)

    async def _serve(self, changes: trio.abc.ReceiveStream, feed: Feed) -> None:
        """Returns if the adb server stops."""
        failures = 0
        is_up = await changes.receive_some()
        while is_up:
            began = trio.current_time()
            try:
                await self._connection(feed)
            except* PhoneGone as gone:
                # Not on a cancellation: the undo at a stop still needs the phone.
                self._adb.disconnect()
                feed.standby(_first_reason(gone))
            failures = 0 if trio.current_time() - began > LAST_RETRY_SECS else failures + 1
            # A phone that is starting is listed before its log can be read.
            with trio.move_on_after(min(failures**2 + 1, LAST_RETRY_SECS)):
                is_up = await changes.receive_some()
                failures = 0

    async def _connection(self, feed: Feed) -> None:
        adb = self._adb
        while_connected = await self._connected(await adb.connect())
        boot_id = (await adb("cat /proc/sys/kernel/random/boot_id")).text
        if self._cursor.rewind(boot_id):
            self._translator = EventTranslator()  # the last boot's processes log no death
        words = await logcat_command(adb)
        connected_ms = now_ms()
        battery = dumpsys.read_battery((await adb(dumpsys.BATTERY)).text)
        for fact in (battery, dumpsys.read_screen((await adb(dumpsys.POWER)).text)):
            if fact and (event := self._translator.event(fact, connected_ms)):
                feed.emit(event)
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._add_texts, feed)
                await self._follow([*words, "-d"], feed)
                self._cursor.rewind(boot_id)
                nursery.start_soon(while_connected)
                feed.ready()
                await self._follow(words, feed)
                raise PhoneGone("the phone's event log has ended; is it unplugged or restarting?")
        finally:
            self._emit_waiting(feed, {})

    async def _follow(self, words: list[str], feed: Feed) -> None:
        """Emit the events of one logcat run. A line that is cut off is read on reconnection."""
        splitter, joiner = LineSplitter(), LineJoiner()
        async with self._adb.follow(*words) as stream:
            async for chunk in stream:
                years = Years(None, datetime.now().replace(microsecond=0))
                for number, text in splitter.feed(bytes(chunk)):
                    if number % _LINES_A_TURN == 0:  # the bus has no back-pressure
                        await trio.lowlevel.checkpoint()
                    for _, entry in joiner.feed(number, text.decode(errors="replace")):
                        try:
                            self._take(entry, years, feed)
                        except FormatError as error:
                            feed.lost(1)
                            log.debug("the phone's event log: %s", error)

    def _take(self, text: str, years: Years, feed: Feed) -> None:
        if not (line := split_line(text)):
            if text.startswith("---") or not self._cursor.is_unseen(text):
                return
            raise FormatError("a line is in no known form")
        time_ms, is_wall = years.read(line)
        if is_wall:
            time_ms = WallClock(None).moment(time_ms)
        if not self._cursor.is_new(line, time_ms):
            return
        fact = read_fact(line)
        event = self._translator.event(fact, time_ms) if fact else None
        if event is None:
            feed.count(1)
        elif isinstance(fact, Posted) and isinstance(event, NotificationPosted):
            self._wait_for_text(fact.key, event, feed)
        else:
            feed.emit(event)

    def _wait_for_text(self, key: str, event: NotificationPosted, feed: Feed) -> None:
        """Hold a notification until its text is fetched. An earlier one with its key gets none."""
        if key in self._waiting:
            feed.emit(self._waiting.pop(key))
        elif len(self._waiting) == _MAX_WAITING:
            feed.emit(self._waiting.pop(next(iter(self._waiting))))
        self._waiting[key] = event
        self._posted.set()

    async def _add_texts(self, feed: Feed) -> None:
        while True:
            await self._posted.wait()
            self._posted = trio.Event()
            due = dict(self._waiting)
            await trio.sleep(TEXT_DELAY_SECS)
            texts = dumpsys.read_notifications((await self._adb(dumpsys.NOTIFICATIONS)).text)
            later = {key: new for key, new in self._waiting.items() if due.get(key) is not new}
            for key in later:
                del self._waiting[key]
            self._emit_waiting(feed, texts)
            self._waiting = later

    def _emit_waiting(self, feed: Feed, texts: dict[str, dumpsys.NotificationText]) -> None:
        for key, event in self._waiting.items():
            if text := texts.get(key):
                event = attrs.evolve(
                    event, raw_title=text.title, raw_text=text.text, has_picture=text.has_picture
                )
            feed.emit(event)
        self._waiting = {}


def _first_reason(error: BaseException) -> str:
    return _first_reason(error.exceptions[0]) if isinstance(error, ExceptionGroup) else str(error)
