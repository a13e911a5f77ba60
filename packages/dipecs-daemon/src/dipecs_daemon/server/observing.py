"""The operations that only look. No module that this one can reach is able to act."""

import os
from pathlib import Path
from typing import Protocol

import attrs
import trio

from dipecs_core.payoff import Ledger, Payoff
from dipecs_core.stores import Database, Query, RecordStore
from dipecs_daemon import __version__
from dipecs_daemon.config.schema import Config
from dipecs_daemon.control import messages
from dipecs_daemon.lifecycle.self_usage import CostMeter
from dipecs_daemon.paths import default_config
from dipecs_daemon.status_items import Trouble, Waiting
from dipecs_spec import Mode, Prediction, Situation, SourceStatus
from dipecs_spec.profiles import LaunchProfile

_MAX_DAMAGED = 100


@attrs.frozen(kw_only=True)
class Glance:
    """The part of a user's status that is held in memory."""

    sources: dict[str, SourceStatus]
    paused: bool
    focused: str | None
    running: tuple[str, ...]
    changes: int
    waiting: tuple[Waiting, ...]
    troubles: tuple[Trouble, ...]
    mode: Mode
    unrestored: tuple[str, ...]
    unrecorded_launches: int
    own_config_file: str | None


class Observable(Protocol):
    """All that an observer is shown of the runtime."""

    uid: int
    scope: int | None
    dry_run: bool
    config: Config
    config_file: Path | None
    database: Database
    records: RecordStore
    cost: CostMeter

    @property
    def is_live(self) -> bool: ...

    def glance(self, uid: int) -> Glance: ...

    def resolve(self, name: str, uid: int) -> messages.Resolved: ...

    def forecast(self, uid: int, length: int) -> tuple[Prediction, ...]: ...

    def phone_forecast(self, length: int) -> messages.Forecast: ...

    async def situation(self, uid: int) -> Situation: ...


async def observe(seen: Observable, request: messages.Request[object], uid: int) -> object:
    """A user sees their own history. Whoever runs the daemon sees everyone's records."""
    owner = None if uid == seen.uid else uid
    match request:
        case messages.GetStatus():
            return _status(seen, uid)
        case messages.Why():
            query = Query(
                owner=owner,
                app=None if request.app is None else seen.resolve(request.app, uid).app,
                since_ms=request.since_ms,
                until_ms=request.until_ms,
                outcomes=request.outcomes,
                limit=request.limit,
            )
            return messages.Decisions(tuple(seen.records.find(query)))
        case messages.Resolve():
            return seen.resolve(request.app, uid)
        case messages.Verify():
            return await _verify(seen.records, owner)
        case messages.Predict():
            return _forecast(seen, request, uid)
        case messages.GetSituation():
            return await seen.situation(uid)
        case messages.GetHistory():
            days = _payoff(seen, uid).history()
            return messages.History(days, seen.cost.history(), seen.records.outcomes(owner))
    raise TypeError(f"{request.op} is no observing operation")


def _forecast(seen: Observable, request: messages.Predict, uid: int) -> messages.Forecast:
    own = messages.Forecast(() if request.phone else seen.forecast(uid, request.count))
    if own.predictions or uid != seen.uid:
        return own
    phone = seen.phone_forecast(request.count)
    return phone if phone.predictions else own


def _payoff(seen: Observable, uid: int) -> Payoff:
    return Payoff(seen.database.table("payoffs", uid, Ledger), seen.config.warming)


def _status(seen: Observable, uid: int) -> messages.Status:
    glance = seen.glance(uid)
    return messages.Status(
        pid=os.getpid() if seen.is_live else None,
        version=__version__,
        mode=glance.mode,
        paused=glance.paused,
        dry_run=seen.dry_run,
        scope=seen.scope,
        config_file=str(seen.config_file or default_config()),
        sources=glance.sources,
        focused=glance.focused,
        running=glance.running,
        profiles=tuple(sorted(seen.database.table("profiles", uid, LaunchProfile))),
        changes=glance.changes,
        waiting=glance.waiting,
        payoff=_payoff(seen, uid).totals(),
        cost=seen.cost.now() if seen.is_live else None,
        troubles=glance.troubles,
        unrestored=glance.unrestored,
        unrecorded_launches=glance.unrecorded_launches,
        own_config_file=glance.own_config_file,
    )


async def _verify(records: RecordStore, owner: int | None) -> messages.Verification:
    checked = 0
    damaged: tuple[str, ...] = ()
    for step in records.audit(owner):
        checked += step.checked
        damaged = (damaged + step.damaged)[:_MAX_DAMAGED]
        await trio.lowlevel.checkpoint()
    return messages.Verification(checked, damaged)
