"""Finds the API key."""

import os
import re
from pathlib import Path

from dipecs_agent.llm.errors import LlmSetupError

_MAX_KEY_CHARS = 8192


def read_key(name: str) -> str:
    """From the environment variable of that name, or else the systemd credential."""
    key = os.environ.get(name, "").strip() or _credential(name)
    if not key:
        raise LlmSetupError(
            f"no API key: set the variable {name}, or load a systemd credential of that name"
        )
    # An HTTP library would refuse it too, but with an error that quotes it.
    if len(key) > _MAX_KEY_CHARS or not re.fullmatch(r"[!-~]+", key):
        raise LlmSetupError(f"{name} does not hold an API key: expected one word of ASCII")
    return key


def _credential(name: str) -> str:
    folder = os.environ.get("CREDENTIALS_DIRECTORY")
    if not folder:
        return ""
    try:
        with Path(folder, name).open(encoding="latin-1") as file:
            return file.read(_MAX_KEY_CHARS + 2).strip()
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise LlmSetupError(f"cannot read the credential {name}: {error.strerror}") from None
