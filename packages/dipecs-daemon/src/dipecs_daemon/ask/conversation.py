"""Turns a wish in words into a proposed change, in a few steps with a model."""

import functools
import os
import re
from collections.abc import Callable

import attrs

from dipecs_agent.llm import ChatMessage, LlmClient, LlmError
from dipecs_daemon.ask.file_names import FileNames
from dipecs_daemon.ask.limits import OPEN_KEYS
from dipecs_daemon.ask.placeholders import PLACEHOLDER, Placeholders
from dipecs_daemon.ask.tools import ANSWER_SCHEMA, MAX_NOTE_CHARS, TOOLS, Draft, Refusal
from dipecs_daemon.config.schema import Config
from dipecs_daemon.editing.change import Change
from dipecs_daemon.editing.values import APP_KEYS, FOLDERS_KEY, values_of
from dipecs_daemon.errors import BadInput
from dipecs_spec import to_json

MAX_STEPS = 5
MAX_WISH_CHARS = 2000
MAX_NAMES = 24
_MAX_LISTED = 50
#: An id of any other form may hold a path or a sentence.
_PLAIN_ID = re.compile(r"[\w.+-]{1,64}")

_INSTRUCTIONS = (
    "You change the settings of DiPECS, a service that preloads the apps that its user will open"
    " next and takes memory from the others. Turn the user's wish into tool calls, all in one"
    " answer. Make only the calls that the wish needs. A placeholder such as <name1> stands for"
    " words that you may not see. Give it to a tool as it is, as the app, file or folder. Where no"
    " tool fits, make no call and say so in the note; else leave the note empty. The tools:\n"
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
    """A refused call earns the model another step. Raises ``LlmError``, ``BadInput``."""
    hidden, files, find_app = Placeholders(), FileNames(), functools.cache(find_app)
    draft = Draft(text, hidden, find_app, files)
    sent = hidden.masked(wish, files.find)
    names = hidden.of_kind("name")
    if not re.search(r"\w", PLACEHOLDER.sub("", sent)):
        raise BadInput('no word of that wish may be sent; say it in English, as in "never touch X"')
    if len(names) > MAX_NAMES:
        raise BadInput(f"a wish may hold {MAX_NAMES} names at most; say it in parts")
    send_ids = client.settings.send_app_ids
    lines = [f"The settings now: {_shown(draft.change.config, hidden, send_ids)}"]
    for placeholder, name in names.items():
        lines.append(
            f"{placeholder} is {_described(name, find_app(name), files, hidden, send_ids)}."
        )
    turns = [ChatMessage("user", "\n".join([*lines, f"The wish: {sent}"]))]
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
            ChatMessage("assistant", to_json(answer | {"note": ""})),
            ChatMessage(
                "user",
                f"Refused: {to_json(refused)}\nYour other calls stand."
                " Correct these, or answer with no calls.",
            ),
        ]
    raise LlmError(f"its calls were still refused after {MAX_STEPS} steps ({refusals[-1]})")


def _described(
    name: str, app: str | None, files: FileNames, hidden: Placeholders, send_app_ids: bool
) -> str:
    """What kind of thing a name is, so that the model can choose the tool."""
    kinds = [f"the app {_app_shown(app, hidden, send_app_ids)}"] if app else []
    kinds += sorted({"a folder" if os.path.isdir(each) else "a file" for each in files.find(name)})  # noqa: PTH112
    return " or ".join(kinds) or ("a path" if "/" in name else "an unknown name, or other words")


def _app_shown(app: str, hidden: Placeholders, send_app_ids: bool) -> str:
    return app if send_app_ids and _PLAIN_ID.fullmatch(app) else hidden.hide("app", app)


def _shown(config: Config, hidden: Placeholders, send_app_ids: bool) -> str:
    """The model sees the keys that it may change, and never the file."""
    values = values_of(config)
    values[FOLDERS_KEY] = [hidden.hide("path", each) for each in values[FOLDERS_KEY][:_MAX_LISTED]]
    for key in APP_KEYS:
        values[key] = [_app_shown(app, hidden, send_app_ids) for app in values[key][:_MAX_LISTED]]
    return to_json({key: values[key] for key in OPEN_KEYS})


def _once(lines: list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(lines))
