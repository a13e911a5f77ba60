"""Turns a wish in words into a proposed change, in a few steps with a model."""

import contextlib
from collections.abc import Callable

import attrs

from dipecs_agent.llm.client import LlmClient
from dipecs_agent.llm.errors import LlmError, LlmSetupError
from dipecs_agent.llm.keys import read_key
from dipecs_agent.llm.providers import DIALECTS, Message
from dipecs_daemon.config import Config
from dipecs_daemon.settings.change import Change
from dipecs_daemon.settings.limits import OPEN_KEYS
from dipecs_daemon.settings.placeholders import Placeholders, secrets_in_environment
from dipecs_daemon.settings.tools import ANSWER_SCHEMA, MAX_NOTE_CHARS, TOOLS, Draft, Refusal
from dipecs_daemon.settings.values import APP_KEYS, FOLDERS_KEY, values_of
from dipecs_spec.codec import to_json
from dipecs_spec.fields import app_id
from dipecs_spec.llm import LlmSettings

MAX_STEPS = 5
MAX_WISH_CHARS = 2000
_MAX_LISTED = 50

_INSTRUCTIONS = (
    "You change the settings of DiPECS, a service that preloads the apps that its user will open"
    " next and takes memory from the others. Turn the user's wish into tool calls, all in one"
    " answer. Make only the calls that the wish needs. Name an app as the user does. Copy a"
    " placeholder such as <path1> as it is. Where no tool fits, make no call and say so in the"
    " note; else leave the note empty. The tools:\n"
) + "\n".join(f"{name}: {tool.purpose}" for name, tool in TOOLS.items())


@attrs.frozen
class Proposal:
    """``note`` is the model's own text, and ``sent`` is the wish as the model saw it."""

    change: Change
    cautions: tuple[str, ...]
    refusals: tuple[str, ...]
    note: str
    sent: str


async def propose(
    client: LlmClient, wish: str, text: str, find_app: Callable[[str], str | None]
) -> Proposal:
    """A step in which a call is refused earns the model another. Raises ``LlmError``."""
    hidden = Placeholders([_api_key(client.settings), *secrets_in_environment()])
    draft = Draft(text, hidden, find_app)
    sent = hidden.masked(wish)
    settings = _shown(draft.change.config, hidden, client.settings.shows_app_ids)
    turns = [Message("user", f"The settings now: {settings}\nThe wish: {sent}")]
    refusals: list[str] = []
    for _ in range(MAX_STEPS):
        answer = await client.complete(_INSTRUCTIONS, turns, ANSWER_SCHEMA)
        refused = []
        for call in answer["calls"]:
            try:
                draft.call(TOOLS[call["tool"]], call["value"])
            except Refusal as refusal:
                refused.append(f"{call['tool']}: {refusal}")
        if not refused:
            note = hidden.restored(" ".join(answer["note"].split())[:MAX_NOTE_CHARS])
            return Proposal(draft.change, _once(draft.cautions), _once(refusals), note, sent)
        refusals += refused
        turns += [
            Message("assistant", to_json(answer | {"note": ""})),
            Message(
                "user",
                f"Refused: {to_json(refused)}\nYour other calls stand."
                " Correct these, or answer with no calls.",
            ),
        ]
    raise LlmError(f"its calls were still refused after {MAX_STEPS} steps ({refusals[-1]})")


def _api_key(settings: LlmSettings) -> str:
    """A word as short as some local servers' stand-in key would be found inside any text."""
    with contextlib.suppress(LlmSetupError):
        if name := settings.api_key_env or DIALECTS[settings.provider].key_name:
            return key if len(key := read_key(name)) >= 8 else ""
    return ""


def _shown(config: Config, hidden: Placeholders, shows_app_ids: bool) -> str:
    """The model sees the keys that it may change, and never the file."""
    values = values_of(config)
    values[FOLDERS_KEY] = [hidden.hide("path", each) for each in values[FOLDERS_KEY][:_MAX_LISTED]]
    for key in APP_KEYS:
        values[key] = [
            hidden.masked(app_id(app)) if shows_app_ids else hidden.hide("app", app)
            for app in values[key][:_MAX_LISTED]
        ]
    return to_json({key: values[key] for key in OPEN_KEYS})


def _once(lines: list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(lines))
