"""All that a daemon holds: the stores, the process table, and a seat for each owner.

A command that finds no daemon builds one of these for itself, with no sources.
"""

import functools
import logging
import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import trio

from dipecs_action import LeaseTable
from dipecs_collector import AppTracker
from dipecs_core import ActionBus, Envelope
from dipecs_core.stores import Database, RecordStore
from dipecs_daemon.clock import now_ms
from dipecs_daemon.config.restrictions import restricted
from dipecs_daemon.config.schema import Config, load_config
from dipecs_daemon.config.user_file import UserConfig
from dipecs_daemon.control.messages import Forecast, Resolved
from dipecs_daemon.control.protocol import ControlError, ErrorCode
from dipecs_daemon.hosts.base import Host
from dipecs_daemon.hosts.linux import LocalHost
from dipecs_daemon.lifecycle.health import HealthMonitor
from dipecs_daemon.lifecycle.scrub import Scrubber
from dipecs_daemon.lifecycle.self_usage import CostMeter
from dipecs_daemon.lifecycle.supervisor import Supervisor
from dipecs_daemon.pipeline.app_names import apps_called
from dipecs_daemon.pipeline.decider import Adviser, Decider
from dipecs_daemon.pipeline.model_store import ModelStore, StoredModel
from dipecs_daemon.pipeline.owner import Listener, OwnerPipeline, Recorded
from dipecs_daemon.pipeline.phone_models import phone_habits
from dipecs_daemon.server.observing import Glance
from dipecs_daemon.status_items import Cost, Trouble, TroubleKind
from dipecs_spec import (
    AppProcess,
    BucketLease,
    Executor,
    Lease,
    Owner,
    Prediction,
    Situation,
    SourceStatus,
    app_id,
)
from dipecs_spec.profiles import LaunchObservation, LaunchProfile

BUS_CAPACITY = 4096
_NO_FEEDER = SourceStatus(
    active=False,
    events=0,
    dropped=0,
    reason="the system daemon cannot see your desktop session",
    remedy="run dipecsd in your session; it sends the session's events to the system daemon",
)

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
        troubles: HealthMonitor | None = None,
    ) -> None:
        self.uid = os.geteuid()
        self.config = config
        self.config_file = config_file
        self.database = database
        self.tracker = tracker
        self.scope = tracker.scope
        self.dry_run = dry_run
        self.troubles = troubles or HealthMonitor()
        self.bus = ActionBus(BUS_CAPACITY)
        self.records = RecordStore(database, config.keep_records)
        self.leases = LeaseTable(database.table("leases", self.uid, Lease), tracker)
        self.cost = CostMeter(database.table("costs", self.uid, Cost))
        self.scrub = Scrubber(database, self.uid)
        self.unrecorded_launches: Counter[int] = Counter()
        self.sources: list[Supervisor] = []
        self.fed_sources: dict[int, Mapping[str, SourceStatus]] = {}
        self.listeners: list[Listener] = [self.cost.save_if_due]
        self.plugin_actions: dict[str, Executor] = {}
        self.advisers: list[Adviser] = []
        #: Set, and replaced, each time the config changes.
        self.reconfigured = trio.Event()
        self.recorded: Recorded | None = None
        self.seats: dict[Owner, OwnerPipeline] = {}
        #: The latest readings of the whole machine, for seats that are made later.
        self.machine_state: dict[type, Envelope] = {}
        self._local_hosts: dict[int, LocalHost] = {}
        self._user_configs: dict[int, UserConfig] = {}
        self._tasks: trio.Nursery | None = None

    @property
    def is_live(self) -> bool:
        return self._tasks is not None

    def seat(self, owner: Owner) -> OwnerPipeline:
        if owner not in self.seats:
            assert isinstance(owner, int), "a device's seat is made by add_seat"
            self.add_seat(owner, self._local_host(owner))
            for envelope in self.machine_state.values():
                self.seats[owner].accept(envelope)
        return self.seats[owner]

    def add_seat(self, owner: Owner, host: Host) -> OwnerPipeline:
        habits = ModelStore(self.database.table("models", owner, StoredModel), now_ms())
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
        current = functools.partial(self._config_of, owner)
        seat = OwnerPipeline(
            owner, host, habits, decider, current, self.config, self.listeners, self.recorded
        )
        if owner != self.uid:
            decider.superior = self.seat(self.uid).decider
        self.seats[owner] = seat
        seat.refresh_config(at_once=True)
        if self._tasks:
            self._tasks.start_soon(seat.run)
        return seat

    def seats_of(self, uid: int) -> list[OwnerPipeline]:
        """A user's own seat. Whoever runs the daemon answers for all of them."""
        own = self.seat(uid)
        return list(self.seats.values()) if uid == self.uid else [own]

    def seat_everyone(self) -> None:
        """Also the users of whom something is stored, but who have done nothing since the start."""
        for owner in self.database.owners():
            if isinstance(owner, int):
                self.seat(owner)

    def seat_for(self, app: str, asker: int) -> OwnerPipeline:
        """The asker's own, unless they run the daemon and it is someone else who runs the app."""
        own = self.seat(asker)
        if asker != self.uid or len(self.seats) == 1 or own.host.runs(app):
            return own
        return next((seat for seat in self.seats.values() if seat.host.runs(app)), own)

    def known_apps(self, uid: int) -> set[str]:
        """The apps that a user's seats have learned, or that run."""
        return set().union(*(self._apps_of(seat.owner) for seat in self.seats_of(uid)))

    def resolve(self, name: str, uid: int) -> Resolved:
        """The app that a user means by a name. Raises ``ControlError`` if that is unclear."""
        if not (name := app_id(name)).strip():
            raise ControlError(ErrorCode.INVALID_ARGS, "the app's name is empty")
        if uid == self.uid:
            self.seat_everyone()
        known = self.known_apps(uid)
        if any(isinstance(s.owner, str) and s.host.knows(name) for s in self.seats_of(uid)):
            known.add(name)
        apps = apps_called(name, known, lambda name: self.tracker.installed_app(name, uid))
        if len(apps) > 1:
            message = f"{name} can mean {' or '.join(apps)}; give the whole id"
            raise ControlError(ErrorCode.INVALID_ARGS, message)
        is_known = bool(apps or self.tracker.executable_of(name, uid))
        return Resolved(apps[0] if apps else name, is_known)

    def user_config(self, uid: int) -> UserConfig:
        if uid not in self._user_configs:
            self._user_configs[uid] = UserConfig(uid, self.database)
        return self._user_configs[uid]

    def _apps_of(self, owner: Owner) -> set[str]:
        seat = self.seats[owner]
        running = self.tracker.running(owner) if isinstance(owner, int) else ()
        profiles = self.database.table("profiles", owner, LaunchProfile)
        return {*seat.habits.apps, *running, *profiles}

    def _config_of(self, owner: Owner) -> Config:
        """The daemon's config, tightened by the user's own, with the ids of the apps it names."""
        config = self.config
        if isinstance(owner, int) and (owner != self.uid or owner in self._user_configs):
            config = self.user_config(owner).apply_to(config)
        self.records.limits[owner] = config.keep_records
        lists = {
            "policy.ignored_apps": config.policy.ignored_apps,
            "memory.protected": config.memory.protected,
        }
        if not any(lists.values()):
            return config
        known = self._apps_of(owner)

        def installed(name: str) -> str | None:
            return self.tracker.installed_app(name, owner) if isinstance(owner, int) else None

        ids = {
            key: [app for name in names for app in apps_called(name, known, installed)]
            for key, names in lists.items()
        }
        return restricted(config, ids)

    async def undo(self, uid: int) -> int:
        """End a user's decisions and changes; for the daemon's own user, everyone's."""
        undone = 0
        for seat in self.seats_of(uid):
            await seat.decider.stop()
            seat.rest()
            undone += await seat.host.undo()
        if uid == self.uid:
            undone += self.leases.undo()  # of users who have no seat
        return undone

    def unrestored(self, uid: int) -> tuple[str, ...]:
        lines = [line for seat in self.seats_of(uid) for line in seat.host.unrestored()]
        if uid == self.uid:
            for phone in self.database.owners() - self.seats.keys():
                if isinstance(phone, str):
                    lines += (
                        f"The standby bucket of {package} on {phone} is still forced."
                        " Run dipecsd --adb, or open the app."
                        for package in self.database.table("leases", phone, BucketLease)
                    )
        return tuple(lines)

    def _sources_of(self, uid: int) -> dict[str, SourceStatus]:
        if uid == self.uid:
            own = {source.name: source.status() for source in self.sources}
        else:
            own = {source.name: source.status(uid) for source in self.sources}
            own |= dict.fromkeys(own.keys() & {"notifications", "screen", "focus"}, _NO_FEEDER)
        return own | dict(self.fed_sources.get(uid, {}))

    def glance(self, uid: int) -> Glance:
        seat = self.seat(uid)
        seat.refresh_config()
        own_config = None if uid == self.uid else self.user_config(uid)
        troubles = self.troubles.latest()
        if own_config and own_config.problem:
            message = f"{own_config.problem}; DiPECS leaves your apps alone until that is mended"
            troubles += (Trouble(TroubleKind.CONFIG, now_ms(), message, is_ongoing=True),)
        return Glance(
            sources=self._sources_of(uid),
            mode=seat.config.policy.mode,
            unrestored=self.unrestored(uid),
            unrecorded_launches=self.unrecorded_launches[uid],
            own_config_file=own_config.path if own_config else None,
            paused=seat.decider.paused,
            focused=seat.situation().focused,
            running=tuple(sorted(self.tracker.running(uid))) if self.is_live else (),
            changes=len(self.leases.active(uid)),
            waiting=tuple(
                waiting
                for each in self.seats_of(uid)
                for waiting in each.decider.approvals.waiting(now_ms())
            ),
            troubles=troubles,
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
                self.scrub,
            )
        return self._local_hosts[uid]

    def configure(self, config: Config) -> None:
        """Sources and the length of a window stay as they were at the start."""
        self.config = config
        self.records.keep = config.keep_records
        if config.sources.exclude_folders:
            self.seat_everyone()  # their stored paths go too
        for seat in list(self.seats.values()):
            seat.refresh_config(at_once=True)
        self.reconfigured.set()
        self.reconfigured = trio.Event()

    def reload(self) -> None:
        """Read the config file again. Raises ``BadInput``, and changes nothing, if it is bad."""
        self.configure(load_config(self.config_file))
        log.info("the config was read again")

    def learn(self, seen: LaunchObservation) -> LaunchProfile:
        self.seat(seen.uid).refresh_config()
        if self._wishes_unknown(seen.uid):
            return LaunchProfile()
        return self._local_host(seen.uid).learn(seen)

    def note_launch(self, root: AppProcess) -> None:
        if host := self._local_hosts.get(root.uid):
            host.note_launch(root)

    def was_warmed(self, root: AppProcess) -> bool:
        host = self._local_hosts.get(root.uid)
        return host is not None and host.was_warmed(root.app)

    def hides(self, owner: Owner, path: str) -> bool:
        """Whether a file event must be dropped."""
        self.seat(owner).refresh_config()
        return isinstance(owner, int) and (
            self._wishes_unknown(owner) or self._local_host(owner).is_excluded(path)
        )

    def _wishes_unknown(self, uid: int) -> bool:
        """A broken config file may exclude any folder."""
        return uid != self.uid and self.user_config(uid).problem is not None

    def go_live(self, tasks: trio.Nursery) -> None:
        """From now on windows close and leases expire, in tasks of this nursery."""
        self._tasks = tasks
        for seat in self.seats.values():
            tasks.start_soon(seat.run)
        tasks.start_soon(self.leases.run)
        tasks.start_soon(self.scrub.run)
        self.seat(self.uid)
        self.configure(self.config)
