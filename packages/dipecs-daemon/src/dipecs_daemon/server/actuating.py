"""The operations that change something. Each is confined to its caller's seats."""

import sys

import attrs

from dipecs_core import Envelope
from dipecs_daemon.config.user_file import MAX_FOLDERS
from dipecs_daemon.control import messages
from dipecs_daemon.control.protocol import ControlError, ErrorCode
from dipecs_daemon.errors import BadInput
from dipecs_daemon.formatting import DENIALS
from dipecs_daemon.pipeline.phone_models import phone_habits
from dipecs_daemon.runtime import Runtime
from dipecs_daemon.server.forgetting import forget
from dipecs_spec import (
    ActionType,
    DecisionRecord,
    DenialReason,
    FormatError,
    SuggestedAction,
    app_id,
    from_json,
    raw,
)
from dipecs_spec.profiles import LaunchObservation
from dipecs_spec.vocabulary import SourceTier

MAX_UPLOAD_CHARS = 4 * 2**20

#: What a user's desktop may report, and the source that it counts for.
_FED_BY = {
    raw.AppTransition: "focus",
    raw.NotificationPosted: "notifications",
    raw.NotificationInteraction: "notifications",
    raw.ScreenState: "screen",
}


class Actuator:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        #: Each user's one upload under way: its name, and its text so far.
        self._uploads: dict[int, tuple[str, str]] = {}

    async def actuate(self, request: messages.Actuation[object], uid: int) -> object:
        match request:
            case messages.Warm():
                return await self._command(ActionType.PRE_WARM_PROCESS, request.app, uid)
            case messages.Keep():
                return await self._command(ActionType.KEEP_ALIVE, request.app, uid)
            case messages.Release():
                kind = ActionType.RELEASE_MEMORY
                return await self._command(kind, request.app, uid, request.max_bytes)
            case messages.Approve():
                return await self._approve(request.id, uid)
            case messages.Pause():
                return await self._pause(uid)
            case messages.Resume():
                return self._save_pause(False, 0, uid)
            case messages.Undo():
                return await self._undo(uid)
            case messages.Forget():
                app = None if request.app is None else self._runtime.resolve(request.app, uid).app
                return await forget(self._runtime, app, uid)
            case messages.Reload():
                return self._reload(uid)
            case messages.FeedEvents():
                return self._feed(request, uid)
            case messages.Study():
                return self._study(request, uid)
            case messages.Learn():
                return self._learn(request, uid)
        raise TypeError(f"{request.op} is no actuating operation")

    async def _command(
        self, kind: ActionType, name: str, uid: int, max_bytes: int | None = None
    ) -> DecisionRecord:
        app = self._runtime.resolve(name, uid).app
        seat = self._runtime.seat_for(app, uid)
        seat.refresh_config(at_once=True)
        decider = seat.decider
        return _unless_denied(
            await decider.command(SuggestedAction(kind, app, max_bytes=max_bytes))
        )

    async def _approve(self, approval_id: str, uid: int) -> DecisionRecord:
        if self._runtime.seat(uid).decider.paused:  # which would use the approval up for nothing
            raise ControlError(ErrorCode.DENIED, DENIALS[DenialReason.PAUSED])
        for seat in self._runtime.seats_of(uid):
            if record := await seat.decider.approve(approval_id, seat.situation):
                return _unless_denied(record)
        raise ControlError(ErrorCode.NOT_FOUND, "no such action waits; it may have expired")

    async def _pause(self, uid: int) -> messages.Switched:
        """It is saved last, since a full disk must not stand in the way of the undo."""
        self._runtime.seat(uid).decider.is_held = True
        return self._save_pause(True, (await self._undo(uid)).undone, uid)

    def _save_pause(self, paused: bool, undone: int, uid: int) -> messages.Switched:
        decider = self._runtime.seat(uid).decider
        try:
            decider.set_paused(paused)
        except OSError as error:
            state = "paused" if paused else "resumed"
            message = f"{state}, but only until the daemon restarts: {error}"
            raise ControlError(ErrorCode.STORAGE, message) from None
        return messages.Switched(decider.paused, undone, self._runtime.unrestored(uid))

    async def _undo(self, uid: int) -> messages.Switched:
        undone = await self._runtime.undo(uid)
        paused = self._runtime.seat(uid).decider.paused
        return messages.Switched(paused, undone, self._runtime.unrestored(uid))

    def _reload(self, uid: int) -> messages.Reloaded:
        if uid != self._runtime.uid:
            raise ControlError(ErrorCode.DENIED, "only the daemon's own user may reload it")
        try:
            self._runtime.reload()
        except BadInput as error:
            raise ControlError(ErrorCode.INVALID_ARGS, error.message) from None
        return messages.Reloaded(self._runtime.config.policy.mode)

    def _feed(self, request: messages.FeedEvents, uid: int) -> messages.Accepted:
        if len(request.events) > messages.MAX_FED_EVENTS:
            raise ControlError(ErrorCode.INVALID_ARGS, f"{messages.MAX_FED_EVENTS} events at most")
        if not request.sources.keys() <= set(_FED_BY.values()):
            raise ControlError(ErrorCode.INVALID_ARGS, "only desktop sources can be reported")
        for event in request.events:
            if type(event) not in _FED_BY:
                raise ControlError(ErrorCode.INVALID_ARGS, "only desktop events can be fed")
            if isinstance(event, raw.NotificationPosted) and (event.raw_title or event.raw_text):
                raise ControlError(ErrorCode.INVALID_ARGS, "send a notification's hints, not text")
        self._take_settings(request, uid)
        if request.sources:
            self._runtime.fed_sources[uid] = request.sources
        for event in request.events:
            source = _FED_BY[type(event)]
            self._runtime.bus.push_raw_event(Envelope(event, source, SourceTier.PUBLIC_API, uid))
        return messages.Accepted(len(request.events))

    def _take_settings(self, request: messages.FeedEvents, uid: int) -> None:
        folders, own = request.exclude_folders, request.own_config
        if folders is None and own is None:
            return
        if folders and len(folders) > MAX_FOLDERS:
            raise ControlError(ErrorCode.INVALID_ARGS, f"{MAX_FOLDERS} folders at most")
        user_config = self._runtime.user_config(uid)
        try:
            if folders is not None:
                user_config.report_folders(folders)
            if own:
                user_config.report_file(own.file, own.settings)
        except FormatError as error:
            raise ControlError(ErrorCode.INVALID_ARGS, str(error)) from None
        finally:
            self._runtime.seat(uid).refresh_config(at_once=True)

    def _study(self, request: messages.Study, uid: int) -> messages.Studied:
        phone: str | None
        if sys.platform == "android":
            phone, habits = None, self._runtime.seat(uid).habits
        elif uid == self._runtime.uid:
            phone, habits = phone_habits(self._runtime.database, self._runtime.seats)
        else:
            raise ControlError(ErrorCode.DENIED, "a phone's model is the daemon's own user's")
        learned = habits.study((app_id(use.app), use.timestamp_ms) for use in request.uses)
        habits.save()
        return messages.Studied(phone, learned)

    def _learn(self, request: messages.Learn, uid: int) -> messages.Learned:
        """The paths can be taken on trust, since they are opened with the caller's rights."""
        upload, text = self._uploads.pop(uid, ("", ""))
        text = (text if upload == request.upload else "") + request.part
        if len(text) > MAX_UPLOAD_CHARS:
            raise ControlError(ErrorCode.TOO_LARGE, "a recorded launch is 4 MiB at most")
        if not request.is_last:
            self._uploads[uid] = (request.upload, text)
            return messages.Learned(0, 0, 0)
        try:
            seen = from_json(text, LaunchObservation)
        except FormatError as error:
            raise ControlError(ErrorCode.INVALID_ARGS, f"the launch: {error}") from None
        app = self._runtime.resolve(seen.app, uid).app
        profile = self._runtime.learn(attrs.evolve(seen, app=app, uid=uid))
        size = sum(length for file in profile.files for _, length in file.ranges)
        return messages.Learned(len(profile.files), size, profile.launches)


def _unless_denied(record: DecisionRecord) -> DecisionRecord:
    for verdict in record.verdicts:
        if verdict.reason:
            raise ControlError(ErrorCode.DENIED, DENIALS[verdict.reason], record)
    return record
