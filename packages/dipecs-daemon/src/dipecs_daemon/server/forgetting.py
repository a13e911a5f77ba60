"""``dipecs forget``: erases an app or a user's whole history, and nothing of anyone else's."""

import trio

from dipecs_daemon.control.messages import Forgotten
from dipecs_daemon.pipeline.phone_models import absent_phones
from dipecs_daemon.runtime import Runtime
from dipecs_spec import Owner


async def forget(runtime: Runtime, app: str | None, uid: int) -> Forgotten:
    """The state file is rewritten only if it holds an app's name that has to go."""
    database, is_admin = runtime.database, uid == runtime.uid
    if is_admin:
        runtime.seat_everyone()
    seats = runtime.seats_of(uid)
    phones = dict(absent_phones(database, runtime.seats)) if is_admin else {}
    owners: list[Owner] = [*(seat.owner for seat in seats), *phones]

    async def erase() -> None:
        await runtime.undo(uid)  # the journal and the decisions under way name apps too
        for seat in seats:
            seat.forget(app)
        for model in phones.values():
            model.forget(app)
        for owner in owners:
            for _ in runtime.records.forget(owner, app):
                await trio.lowlevel.checkpoint()

    known = runtime.known_apps(uid).union(*(model.apps for model in phones.values()))
    was_known = bool(known if app is None else app in known)
    was_known = was_known or await _is_on_record(runtime, owners, app)
    if was_known or runtime.scrub.is_pending:
        async with runtime.scrub.erasing():
            await erase()
    elif app is None:
        await erase()
    # A corrupt file cannot be edited, and holds every user's data.
    if is_admin and (was_known or app is None):
        database.delete_damaged_copies()
    return Forgotten(app, was_known, database.damaged_copies())


async def _is_on_record(runtime: Runtime, owners: list[Owner], app: str | None) -> bool:
    if runtime.database.has_unfinished_repair():
        return True  # the records are not all here yet
    for owner in owners:
        for is_mentioned in runtime.records.mentions(owner, app):
            if is_mentioned:
                return True
            await trio.lowlevel.checkpoint()
    return False
