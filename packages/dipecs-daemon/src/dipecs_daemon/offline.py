"""Performs one request on the state folder of a daemon that is not running."""

import contextlib
import os
from pathlib import Path
from typing import Any, TypeVar

import trio

from dipecs_collector import AppTracker
from dipecs_core.stores import CorruptState, Database
from dipecs_daemon.config.schema import Config
from dipecs_daemon.control.messages import Actuation, Request
from dipecs_daemon.control.protocol import ControlError
from dipecs_daemon.errors import BadInput
from dipecs_daemon.lifecycle.health import HealthMonitor
from dipecs_daemon.paths import DaemonPaths
from dipecs_daemon.runtime import Runtime

R = TypeVar("R")

_REPAIR = "start dipecsd, which repairs it"


def perform_offline(
    places: DaemonPaths, config: Config, request: Request[R], config_file: Path | None = None
) -> R:
    uid = os.geteuid()
    with (
        contextlib.closing(_open(places, to_write=isinstance(request, Actuation))) as database,
        AppTracker(uid=uid or None) as tracker,
    ):

        async def perform() -> Any:
            runtime = Runtime(config, config_file, database, tracker, HealthMonitor())
            answer = await runtime.operations.perform(request, uid)  # type: ignore[arg-type]
            if isinstance(request, Actuation):
                await runtime.machine.scrubber.run_pending()
            return answer

        try:
            answer: R = trio.run(perform)
        except ControlError as error:
            if isinstance(error.__context__, CorruptState):
                raise ControlError(error.code, f"{error}; {_REPAIR}") from None
            raise
        return answer


def _open(places: DaemonPaths, *, to_write: bool) -> Database:
    """A request that only reads creates, migrates and changes nothing."""
    try:
        if to_write:
            places.create()
        return Database(places.database, read_only=not to_write)
    except CorruptState as error:
        raise BadInput(f"{places.database}: {error}; {_REPAIR}") from None
    except OSError as error:
        reason = error.strerror or error
        raise BadInput(f"cannot use the state folder {places.state_dir}: {reason}") from None
