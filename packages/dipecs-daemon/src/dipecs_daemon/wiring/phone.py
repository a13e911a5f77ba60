"""Gives a phone its seat, and sends the events of all its sources there."""

from collections.abc import Awaitable, Callable
from pathlib import Path

import trio

from dipecs_action.android import CollectorBridge
from dipecs_collector import EventFileSource
from dipecs_collector.android import Adb, AdbSource, CollectorAppReader, DuplicateFilter
from dipecs_daemon.hosts.android import PhoneHost
from dipecs_daemon.pipeline.phone_models import UNNAMED_PHONE, adopt_head_start
from dipecs_daemon.runtime import Runtime
from dipecs_spec import BucketLease, Feed, Owner, Source
from dipecs_spec.raw import RawEvent


class Phone:
    """``serial`` is None without adb, and empty for whichever phone is attached."""

    def __init__(
        self, serial: str | None, bridge: CollectorBridge | None, events_file: Path | None
    ) -> None:
        self._has_shell = serial is not None
        self._adb = Adb(serial)
        self._bridge = bridge
        self._events_file = events_file
        self._rows = CollectorAppReader(self._adb)
        self._echoes = DuplicateFilter()
        self._seat: tuple[str, PhoneHost] | None = None
        self._seated = trio.Event()

    def attach(self, runtime: Runtime) -> list[Source]:
        """Through adb, the seat is made when the phone first says who it is."""
        self._runtime = runtime
        sources: list[Source] = []
        if self._has_shell:
            self._log = _ForThePhone(AdbSource(self._adb, self._connected), self)
            sources.append(self._log)
        else:
            self._host(UNNAMED_PHONE)
        if self._events_file:
            sources.append(_ForThePhone(EventFileSource(self._events_file), self, self._seated))
        return sources

    def deliver(self, event: RawEvent, feed: Feed, teller: object) -> None:
        assert self._seat
        owner, host = self._seat
        if self._echoes.is_duplicate(event, teller):
            feed.count(1)
        else:
            host.apps.note(event)
            feed.emit(event, owner)

    def _host(self, owner: str) -> PhoneHost:
        if self._seat is None:
            runtime = self._runtime
            host = PhoneHost(
                self._adb,
                self._bridge,
                runtime.database.table("leases", owner, BucketLease),
                runtime.config,
                has_shell=self._has_shell,
                dry_run=runtime.dry_run,
            )
            adopt_head_start(runtime.database, owner)
            runtime.add_seat(owner, host)
            self._seat = owner, host
            self._seated.set()
        return self._seat[1]

    async def _connected(self, identity: str) -> Callable[[], Awaitable[None]]:
        host = self._host(f"adb:{identity}")
        await host.apps.load()

        async def while_connected() -> None:
            async with trio.open_nursery() as nursery:
                if not self._runtime.dry_run:
                    nursery.start_soon(host.buckets.restore_all)
                if not self._events_file:
                    nursery.start_soon(self._rows.follow, _PhoneFeed(self._log.feed, self))

        return while_connected


class _ForThePhone:
    def __init__(self, source: Source, phone: Phone, after: trio.Event | None = None) -> None:
        self.name = source.name
        self._source = source
        self._phone = phone
        self._after = after

    async def run(self, feed: Feed) -> None:
        self.feed = feed
        if self._after is not None and not self._after.is_set():
            feed.standby("it waits for the phone, whose events these are")
            await self._after.wait()
        await self._source.run(_PhoneFeed(feed, self._phone))


class _PhoneFeed:
    """Whatever owner a source names, the event is the phone's."""

    def __init__(self, feed: Feed, phone: Phone) -> None:
        self._feed = feed
        self._phone = phone

    def emit(self, event: RawEvent, owner: Owner | None = None) -> None:
        self._phone.deliver(event, self._feed, self)

    def ready(self, note: str | None = None, remedy: str | None = None) -> None:
        self._feed.ready(note, remedy)

    def standby(self, reason: str) -> None:
        self._feed.standby(reason)

    def count(self, records: int) -> None:
        self._feed.count(records)

    def lost(self, records: int) -> None:
        self._feed.lost(records)
