"""``dipecs learn``: record a command's launch profile, or train a phone's model from a log."""

import functools
import shlex
from pathlib import Path

import click
import trio

from dipecs_collector import MAX_COMMAND_SECS, record_command
from dipecs_daemon.cli.connection import Connection
from dipecs_daemon.cli.log_clock import with_log_clock
from dipecs_daemon.cli.options import complete_app, with_daemon
from dipecs_daemon.cli.output import show, warn
from dipecs_daemon.control.messages import AppUse, Resolve, Study
from dipecs_daemon.errors import BadInput, Failure
from dipecs_daemon.formatting import printable
from dipecs_daemon.replay.recordings import LogClock, read_switches
from dipecs_spec import MAX_APP_ID_CHARS, app_id, unstructure

#: This many of the longest package names fit in one request.
_USES_PER_REQUEST = 256


@click.command()
@click.argument("app", required=False, shell_complete=complete_app)
@click.argument("command", nargs=-1, metavar="-- COMMAND...")
@click.option(
    "--from",
    "recording",
    type=click.Path(path_type=Path, readable=False),
    help="Train a phone's model on this recording instead.",
)
@with_log_clock
@with_daemon
def learn(
    daemon: Connection,
    as_json: bool,
    app: str | None,
    command: tuple[str, ...],
    recording: Path | None,
    clock: LogClock,
) -> None:
    """Run COMMAND and record its reads as APP's launch profile.

    Recording ends when the command does, at Ctrl-C, or after a minute, which leaves it running.
    """
    if recording and app is None:
        _train_from(daemon, as_json, recording, clock)
        return
    if recording or app is None or not command:
        raise BadInput("give APP -- COMMAND..., or --from FILE")
    if not app_id(app).strip() or len(app) > MAX_APP_ID_CHARS:
        raise BadInput(f"APP must be a name of 1 to {MAX_APP_ID_CHARS} characters")
    app = daemon.call(Resolve(app=app)).app
    click.echo(f"Recording {app} until it exits, Ctrl-C or {MAX_COMMAND_SECS:.0f} s.", err=True)
    record = functools.partial(
        record_command,
        app,
        command,
        exclude=daemon.config.sources.excluded,
        stdout_to_stderr=as_json,
    )
    try:
        recorded = trio.run(record)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or "it has no name"
        raise BadInput(f"cannot run {printable(command[0])}: {reason}") from None
    seen = recorded.observation
    if not seen.files:
        raise Failure("the command used no file on a local disk, so there is nothing to learn")
    learned = daemon.learn(seen)
    lines = [
        f"{app}: {learned.files} files, {learned.bytes / 2**20:.1f} MiB"
        f" (launches seen: {learned.launches})."
        f" Load them with `dipecs warm {shlex.quote(app)}`."
    ]
    if recorded.status is None and not recorded.was_interrupted:
        lines.append("The command is still running.")
    elif recorded.status and not recorded.was_interrupted:
        lines.append(f"The command ended with status {recorded.status}, so this may be partial.")
    answer = {
        "app": app,
        **unstructure(learned),
        "read_bytes": seen.read_bytes,
        "saw_every_open": seen.saw_every_open,
        "exit_status": recorded.status,
    }
    show(as_json, answer, lines)


def _train_from(daemon: Connection, as_json: bool, file: Path, clock: LogClock) -> None:
    usage = read_switches(file, clock)
    for problem in usage.problems:
        warn(f"{file}: {problem}")
    uses = tuple(AppUse(app_id(app), time_ms) for app, time_ms in usage.users[""])
    if not uses:
        raise BadInput(
            printable(f"{file} holds no app switch; give what `adb logcat -b events -d` or")
            + " `adb shell dumpsys usagestats` prints, or a bug report"
        )
    step = _USES_PER_REQUEST if daemon.socket() else len(uses)
    learned = 0
    for start in range(0, len(uses), step):
        studied = daemon.call(Study(uses=uses[start : start + step]))
        learned += studied.learned
    apps = len({use.app for use in uses})
    whose = f"the model of {studied.phone}" if studied.phone else "your model"
    answer = {"phone": studied.phone, "events": len(uses), "apps": apps}
    answer |= {"skipped": usage.skipped, "invalid": usage.invalid, "learned": learned}
    line = f"Taught {whose} {len(uses)} uses of {apps} apps (bad lines: {usage.invalid})."
    if known := len(uses) - learned:
        line = f"Taught {whose} {learned} uses; {known} are from a period it had learned."
    show(as_json, answer, [line])
