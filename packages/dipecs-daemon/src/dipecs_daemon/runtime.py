"""All that a daemon holds: the stores, the process table, and a seat for each owner.

A command that finds no daemon builds one of these for itself, with no sources.
"""

import logging
import os
from collections.abc import Mapping
from pathlib import Path

import trio

from dipecs_action.leases import Leases
from dipecs_collector.tracker import AppTracker
from dipecs_core.bus import ActionBus, Envelope
from dipecs_core.stores.database import Database
from dipecs_core.stores.sqlite_records import SqliteRecords
from dipecs_daemon.clock import now_ms
from dipecs_daemon.config import Config, load_config
from dipecs_daemon.control.messages import Cost, Forecast
from dipecs_daemon.control.observing import Glance
from dipecs_daemon.cost import CostMeter
from dipecs_daemon.decider import Adviser, Decider
from dipecs_daemon.device_models import phone_habits
from dipecs_daemon.exclusions import Exclusions
from dipecs_daemon.habits import Habits, StoredModel
from dipecs_daemon.host import Host
from dipecs_daemon.local_host import LocalHost
from dipecs_daemon.seat import Listener, Recorded, Seat
from dipecs_daemon.supervisor import Supervisor
from dipecs_daemon.troubles import Troubles
from dipecs_spec.actions import Executor
from dipecs_spec.fields import Owner
from dipecs_spec.leases import Lease
from dipecs_spec.profiles import LaunchObservation, LaunchProfile
from dipecs_spec.situation import Prediction, Situation
from dipecs_spec.sources import SourceStatus

BUS_CAPACITY = 4096

log = logging.getLogger(__name__)


class Runtime:
    def __init__(
        self,
        config: Config,
        database: Database,
        tracker: AppTracker,
        *,
        config_file: Path | None = None,
        dry_run: bool = False,
        troubles: Troubles | None = None,
    ) -> None:
        self.uid = os.geteuid()
        self.config = config
        self.config_file = config_file
        self.database = database
        self.tracker = tracker
        self.scope = tracker.scope
        self.dry_run = dry_run
        self.troubles = troubles or Troubles()
        self.bus = ActionBus(BUS_CAPACITY)
        self.records = SqliteRecords(database, config.keep_records)
        self.leases = Leases(database.table("leases", self.uid, Lease), tracker)
        self.cost = CostMeter(database.table("costs", self.uid, Cost))
        self.exclusions = Exclusions(database)
        self.sources: list[Supervisor] = []
        self.fed_sources: dict[int, Mapping[str, SourceStatus]] = {}
        self.listeners: list[Listener] = [self.cost.save_now_and_then]
        self.plugin_actions: dict[str, Executor] = {}
        self.advisers: list[Adviser] = []
        #: Set, and replaced, each time the config changes.
        self.reconfigured = trio.Event()
        self.recorded: Recorded | None = None
        self.seats: dict[Owner, Seat] = {}
        #: The latest readings of the whole machine, for seats that are made later.
        self.machine_state: dict[type, Envelope] = {}
        self._local_hosts: dict[int, LocalHost] = {}
        self._tasks: trio.Nursery | None = None

    @property
    def is_live(self) -> bool:
        return self._tasks is not None

    def seat(self, owner: Owner) -> Seat:
        if owner not in self.seats:
            assert isinstance(owner, int), "a device's seat is made by add_seat"
            self.add_seat(owner, self._local_host(owner))
            for envelope in self.machine_state.values():
                self.seats[owner].accept(envelope)
        return self.seats[owner]

    def add_seat(self, owner: Owner, host: Host) -> Seat:
        habits = Habits(self.database.table("models", owner, StoredModel), now_ms())
        switches = self.database.table("switches", owner, bool)
        decider = Decider(
            owner,
            host,
            self.records,
            switches,
            self.config,
            dry_run=self.dry_run,
            advisers=self.advisers,
        )
        seat = Seat(owner, host, habits, decider, self.config, self.listeners, self.recorded)
        if owner != self.uid:
            decider.superior = self.seat(self.uid).decider
        self.seats[owner] = seat
        if self._tasks:
            self._tasks.start_soon(seat.run)
        return seat

    def seats_of(self, uid: int) -> list[Seat]:
        """A user's own seat. Whoever runs the daemon answers for all of them."""
        own = self.seat(uid)
        return list(self.seats.values()) if uid == self.uid else [own]

    def seat_everyone(self) -> None:
        """Also the users of whom something is stored, but who have done nothing since the start."""
        for owner in self.database.owners():
            if isinstance(owner, int):
                self.seat(owner)

    def seat_for(self, app: str, asker: int) -> Seat:
        """The asker's own, unless they run the daemon and it is someone else who runs the app."""
        own = self.seat(asker)
        if asker != self.uid or len(self.seats) == 1 or own.host.runs(app):
            return own
        return next((seat for seat in self.seats.values() if seat.host.runs(app)), own)

    def glance(self, uid: int) -> Glance:
        seat = self.seat(uid)
        own = {source.name: source.status() for source in self.sources}
        return Glance(
            sources=own | dict(self.fed_sources.get(uid, {})),
            paused=seat.decider.paused,
            focused=seat.situation().focused,
            running=tuple(sorted(self.tracker.running(uid))) if self.is_live else (),
            changes=len(self.leases.active(uid)),
            waiting=tuple(
                waiting
                for each in self.seats_of(uid)
                for waiting in each.decider.approvals.waiting(now_ms())
            ),
            troubles=self.troubles.latest(),
        )

    def forecast(self, uid: int, length: int) -> tuple[Prediction, ...]:
        return self.seat(uid).habits.forecast(now_ms(), length)

    def phone_forecast(self, length: int) -> Forecast:
        phone, habits = phone_habits(self.database, self.seats)
        return Forecast(habits.forecast(now_ms(), length), phone)

    async def situation(self, uid: int) -> Situation:
        seat = self.seat(uid)
        return await seat.decider.survey(seat.situation())

    def _local_host(self, uid: int) -> LocalHost:
        if uid not in self._local_hosts:
            self._local_hosts[uid] = LocalHost(
                uid,
                self.config,
                self.database,
                self.records,
                self.tracker,
                self.leases,
                self.plugin_actions,
            )
        return self._local_hosts[uid]

    def configure(self, config: Config) -> None:
        """Sources and the length of a window stay as they were at the start."""
        rules = (self.config.policy, self.config.memory.protected)
        if self._tasks and rules != (config.policy, config.memory.protected):
            # What the new rules still allow is made again at the next decision.
            for seat in self.seats.values():
                self._tasks.start_soon(seat.host.undo)
        self.config = config
        self.records.keep = config.keep_records
        for seat in self.seats.values():
            seat.host.configure(config)
            seat.decider.configure(config)
        self.reconfigured.set()
        self.reconfigured = trio.Event()

    def reload(self) -> None:
        """Read the config file again. Raises ``BadInput``, and changes nothing, if it is bad."""
        self.configure(load_config(self.config_file))
        log.info("the config was read again")

    def learn(self, seen: LaunchObservation) -> LaunchProfile:
        return self._local_host(seen.uid).learn(self.exclusions.visible(seen))

    def go_live(self, tasks: trio.Nursery) -> None:
        """From now on windows close and leases expire, in tasks of this nursery."""
        self._tasks = tasks
        for seat in self.seats.values():
            tasks.start_soon(seat.run)
        tasks.start_soon(self.leases.run)
        self.seat(self.uid)
