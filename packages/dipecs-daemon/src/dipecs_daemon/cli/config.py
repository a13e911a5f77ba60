"""``dipecs config``: show, check, set and roll back the settings."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from dipecs_daemon.cli.options import config_option, json_option, state_dir_option
from dipecs_daemon.cli.output import columns, show, warn
from dipecs_daemon.editing.change import Change
from dipecs_daemon.editing.document import edited
from dipecs_daemon.editing.editor import Editor
from dipecs_daemon.editing.folders import is_missing, nearest_folder
from dipecs_daemon.editing.snapshots import Snapshot
from dipecs_daemon.editing.summary import outcome_lines
from dipecs_daemon.editing.values import (
    APP_KEYS,
    FOLDERS_KEY,
    as_toml,
    parse_assignments,
    values_of,
)
from dipecs_daemon.errors import BadInput, Failure
from dipecs_daemon.formatting import local_time, printable
from dipecs_spec import FormatError


def with_editor(command: Callable[..., None]) -> Callable[..., None]:
    """Like ``with_daemon``, but pass an ``editor``, which works even if the config is invalid."""

    @state_dir_option
    @config_option
    @json_option
    @functools.wraps(command)
    def run(state_dir: Path | None, config_file: Path | None, **arguments: Any) -> None:
        try:
            command(editor=Editor(state_dir, config_file), **arguments)
        except (BadInput, Failure) as error:
            raise type(error)(printable(error.message)) from None

    return run


@click.group()
def config() -> None:
    """Show, check, set and roll back the settings."""


@config.command("show")
@with_editor
def show_settings(editor: Editor, as_json: bool) -> None:
    """Print every setting as TOML, with the defaults filled in."""
    settings: dict[str, Any] = {}
    lines = [f"# {editor.path}"]
    if editor.is_on_system_daemon:
        lines.append(
            "# The system's config applies where it is stricter, and to keys not set here."
        )
    for key, value in values_of(editor.load()).items():
        table, _, name = key.rpartition(".")
        if value is None:
            continue
        if table and table not in settings:
            settings[table] = {}
            lines += ["", f"[{table}]"]
        (settings[table] if table else settings)[name] = value
        lines.append(f"{name} = {as_toml(value)}")
    show(as_json, {"file": str(editor.path), "config": settings}, lines)


@config.command()
@click.option("--syntax-only", is_flag=True, help="Accept excluded folders that do not exist now.")
@with_editor
def check(editor: Editor, as_json: bool, syntax_only: bool) -> None:
    """Check the config file.

    Exits with 2 if it is invalid, excludes a missing folder, or has an unusable [llm] table.
    """
    answer = {"file": str(editor.path), "ok": True, "error": None}
    try:
        if (settings := editor.load()).llm:
            from dipecs_daemon.cli.llm_client import llm_client  # loads trio

            llm_client(settings)
        missing = [] if syntax_only else list(filter(is_missing, settings.sources.exclude_folders))
        if missing:
            raise BadInput(f"{editor.path}: {'; '.join(map(_matches_nothing, missing))}")
    except BadInput as error:
        show(as_json, answer | {"ok": False, "error": error.message}, [])
        raise
    for key, names in values_of(settings).items():
        if key in APP_KEYS and names and not syntax_only:
            _app_ids(editor, key, names)
    verdict = "is valid" if editor.path.exists() else "does not exist, so the defaults apply"
    show(as_json, answer, [f"{editor.path} {verdict}."])


def _app_ids(editor: Editor, key: str, names: Any) -> list[str]:
    """Resolve names to ids. One that matches nothing stays, as the app may be installed later."""
    from dipecs_daemon.editing.app_names import find_app  # loads every layer

    ids = {name: find_app(editor, name) for name in names}
    for name, app in ids.items():
        if app is None:
            warn(f"{key} has {name}, which names no single installed or known app")
    return list(dict.fromkeys(app or name for name, app in ids.items()))


def _matches_nothing(folder: str) -> str:
    near = nearest_folder(folder)
    problem = f"{FOLDERS_KEY} has {folder}, which does not exist and so excludes nothing now"
    if "?" in folder:
        return f"{problem} (patterns are not expanded)"
    return problem + (f" (the nearest is {near})" if near else "")


@config.command("set")
@click.argument("words", metavar="KEY VALUE [KEY VALUE]...", nargs=-1, required=True)
@with_editor
def set_keys(editor: Editor, as_json: bool, words: tuple[str, ...]) -> None:
    """Set keys, as in: policy.mode ask memory.protected blender,gimp"""
    try:
        values = parse_assignments(words)
    except FormatError as error:
        raise BadInput(str(error)) from None
    for key in values.keys() & APP_KEYS:
        values[key] = _app_ids(editor, key, values[key])
    before = editor.read()
    try:
        change = Change(before, edited(before or "", values))
    except FormatError as error:
        advice = "; one command can set several keys" * ("key is missing" in str(error))
        raise BadInput(f"{editor.path} would not be valid: {error}{advice}") from None
    # A missing folder may be on an unmounted disk, so only a likely misspelling is refused.
    for folder in filter(is_missing, values.get(FOLDERS_KEY, ())):
        if nearest_folder(folder) or "?" in folder:
            raise BadInput(f"{_matches_nothing(folder)}; if it is meant, create it first")
        warn(_matches_nothing(folder))
    _apply(editor, as_json, change)


@config.command()
@with_editor
def history(editor: Editor, as_json: bool) -> None:
    """List earlier versions of the config, newest first.

    Each line shows what rolling back to that snapshot would change.
    """
    now = editor.read()
    entries, rows = [], []
    for snapshot in _snapshots(editor):
        entry: dict[str, object] = {"number": snapshot.number, "saved_ms": snapshot.saved_ms}
        try:
            change = Change(now, snapshot.text)
        except FormatError as error:
            entries.append(entry | {"changes": [], "error": str(error)})
            effect = f"not valid: {error}"
        else:
            entries.append(entry | {"changes": tuple(change.keys), "error": None})
            effect = "; ".join(f"{each.key} = {as_toml(each.new)}" for each in change.keys)
            effect = effect or ("valid" if change.repairs_file else "the same settings as now")
        rows.append((str(snapshot.number), local_time(snapshot.saved_ms), effect))
    lines = columns(rows) or [f"There is no snapshot of {editor.path}."]
    show(as_json, {"file": str(editor.path), "snapshots": entries}, lines)


@config.command()
@click.argument("number", type=int, required=False)
@with_editor
def rollback(editor: Editor, as_json: bool, number: int | None) -> None:
    """Restore snapshot NUMBER, or the newest. This too can be rolled back."""
    snapshot = next((each for each in _snapshots(editor) if number in (None, each.number)), None)
    if snapshot is None:
        raise BadInput(f"there is no such snapshot of {editor.path}; see dipecs config history")
    try:
        change = Change(editor.read(), snapshot.text)
    except FormatError as error:
        raise BadInput(f"snapshot {snapshot.number} is not valid: {error}") from None
    _apply(editor, as_json, change)


def _snapshots(editor: Editor) -> list[Snapshot]:
    try:
        return editor.snapshots.newest_first()
    except OSError as error:
        raise BadInput(f"cannot read the snapshots in {error.filename}: {error.strerror}") from None


def _apply(editor: Editor, as_json: bool, change: Change) -> None:
    outcome = editor.apply(change)
    changed = change.diff(editor.path) if change.repairs_file else map(str, change.keys)
    show(as_json, outcome, [*changed, *outcome_lines(editor, outcome)])
