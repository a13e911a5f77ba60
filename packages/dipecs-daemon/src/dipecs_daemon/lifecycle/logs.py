"""Sets up logging so that exceptions cannot leak private text."""

import logging
import logging.handlers
import traceback
from pathlib import Path
from typing import Any

_MAX_LOG_BYTES = 2**20


class _Formatter(logging.Formatter):
    """Logs an exception's class and frames but not its message, which may quote a path."""

    def formatException(self, ei: Any) -> str:
        return "\n".join(_describe(ei[1]))


def _describe(error: BaseException) -> list[str]:
    lines = [line.rstrip() for line in traceback.format_tb(error.__traceback__)]
    lines.append(type(error).__name__)
    if isinstance(error, OSError) and error.errno:
        lines[-1] += f" (errno {error.errno})"
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            lines += _describe(member)
    return lines


def set_up_logging(*, verbose: bool, file: Path | None = None) -> None:
    """Log to standard error, or to a file that is rotated at 1 MiB."""
    handler: logging.Handler = (
        logging.handlers.RotatingFileHandler(file, maxBytes=_MAX_LOG_BYTES, backupCount=1)
        if file
        else logging.StreamHandler()
    )
    handler.setFormatter(_Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.raiseExceptions = False  # a full disk must not print the record's exception
    # Only our own loggers: libraries log what they send and receive.
    for layer in ("core", "collector", "action", "agent", "daemon"):
        logging.getLogger(f"dipecs_{layer}").setLevel(logging.DEBUG if verbose else logging.INFO)
