"""The two files that a daemon can append to: window lines and golden traces."""

import logging
import os
from pathlib import Path

from dipecs_core import DecidedWindow
from dipecs_daemon.errors import BadInput
from dipecs_spec import (
    DecisionRecord,
    ExecutedAction,
    GoldenTrace,
    WindowLine,
    to_json,
)

log = logging.getLogger(__name__)


class TraceFile:
    """A file of JSON lines. It is opened for each line, so that it can be rotated."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._append("")
        except OSError as error:
            raise BadInput(f"cannot write to {path}: {error.strerror}") from None

    def write(self, line: WindowLine | GoldenTrace) -> None:
        try:
            self._append(to_json(line) + "\n")
        except OSError as error:
            log.warning("a trace line could not be written: %s", error.strerror)

    def _append(self, text: str) -> None:
        with open(self._path, "a", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(text)


def write_traces(window: DecidedWindow, lines: TraceFile | None, golden: TraceFile | None) -> None:
    """Append a window to the files of ``--trace-output`` and ``--record``."""
    context, record = window.context, window.record
    if lines and record.decision:
        lines.write(WindowLine(context, record.decision, record.verdicts, record.results))
    if golden and record.decision:
        golden.write(
            GoldenTrace(
                trace_id=context.window_id,
                window_start_ms=context.window_start_ms,
                window_end_ms=context.window_end_ms,
                raw_events=window.raw_events,
                source_tiers=tuple(event.source_tier for event in context.events),
                expected_sanitized=context.events,
                expected_intents=record.decision,
                expected_actions=_executed(record),
                situation=record.situation,
                gate=record.gate,
            )
        )


def _executed(record: DecisionRecord) -> tuple[ExecutedAction, ...]:
    """In the order of the verdicts. Results come in the order in which actions end."""
    results = {(result.action_type, result.target): result for result in record.results}
    approved = (verdict.action for verdict in record.verdicts if verdict.approved)
    return tuple(
        ExecutedAction(
            action_type=action.action_type,
            target=action.target,
            executed_at_ms=record.time_ms,
            success=result.success if result else False,
            error_reason=result.error if result else "cancelled",
        )
        for action in approved
        for result in [results.get((action.action_type, action.target))]
    )
