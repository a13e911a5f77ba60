"""``dipecs forget``: erases an app or a user's whole history, and nothing of anyone else's."""

import attrs
import trio

from dipecs_core.stores import Database, RecordStore
from dipecs_daemon.control.messages import Forgotten
from dipecs_daemon.lifecycle.scrub import Scrubber
from dipecs_daemon.pipeline.phone_models import stored_model
from dipecs_daemon.pipeline.registry import Pipelines
from dipecs_spec import Owner


@attrs.frozen
class Eraser:
    _pipelines: Pipelines
    _database: Database
    _records: RecordStore
    _scrub: Scrubber

    async def forget(self, app: str | None, uid: int) -> Forgotten:
        """The state file is rewritten only if it holds an app's name that has to go."""
        is_admin = uid == self._pipelines.uid
        if is_admin:
            self._pipelines.load_all_users()
        pipelines = self._pipelines.controlled_by(uid)
        phones = self._pipelines.absent_phones() if is_admin else []
        phone_models = [stored_model(self._database, phone) for phone in phones]
        owners: list[Owner] = [*(pipeline.owner for pipeline in pipelines), *phones]

        async def erase() -> None:
            await self._pipelines.undo(uid)  # the journal and the decisions under way name apps too
            for pipeline in pipelines:
                pipeline.forget(app)
            for model in phone_models:
                model.forget(app)
            for owner in owners:
                for _ in self._records.forget(owner, app):
                    await trio.lowlevel.checkpoint()

        known = self._pipelines.known_apps(uid).union(*(model.apps for model in phone_models))
        was_known = bool(known if app is None else app in known)
        was_known = was_known or await self._is_on_record(owners, app)
        if was_known or self._scrub.is_pending:
            async with self._scrub.erasing() if is_admin else self._scrub.erasing_for(uid):
                await erase()
        elif app is None:
            await erase()
        # A corrupt file cannot be edited, and holds every user's data.
        if is_admin and (was_known or app is None):
            self._database.delete_damaged_copies()
        return Forgotten(app, was_known, self._database.damaged_copies())

    async def _is_on_record(self, owners: list[Owner], app: str | None) -> bool:
        if self._database.has_unfinished_repair():
            return True  # the records are not all here yet
        for owner in owners:
            for is_mentioned in self._records.mentions(owner, app):
                if is_mentioned:
                    return True
                await trio.lowlevel.checkpoint()
        return False
