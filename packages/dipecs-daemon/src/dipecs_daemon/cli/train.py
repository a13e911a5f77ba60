"""``dipecs learn --from``: teach a phone's model from a recording."""

from pathlib import Path

import click

from dipecs_daemon.cli.connection import Connection
from dipecs_daemon.cli.output import show
from dipecs_daemon.control.messages import AppUse, Study
from dipecs_daemon.errors import BadInput
from dipecs_daemon.formatting import printable
from dipecs_daemon.replay.recordings import LogClock, read_switches
from dipecs_spec import app_id

#: So many of the longest package names fit in a request.
_USES_A_REQUEST = 256


def head_start(daemon: Connection, as_json: bool, file: Path, clock: LogClock) -> None:
    usage = read_switches(file, clock)
    for problem in usage.problems:
        click.echo(printable(f"{file}: {problem}"), err=True)
    uses = tuple(AppUse(app_id(app), time_ms) for app, time_ms in usage.users[""])
    if not uses:
        raise BadInput(
            printable(f"{file} holds no switch of app; give what `adb logcat -b events -d` or")
            + " `adb shell dumpsys usagestats` prints, or a bug report"
        )
    step = _USES_A_REQUEST if daemon.socket() else len(uses)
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
