"""``dipecs ask`` and ``models``: change settings with a language model, and list the models."""

import sys
import termios

import attrs
import click
import trio

from dipecs_agent.llm import LlmClient, LlmError
from dipecs_daemon.ask.conversation import MAX_REQUEST_CHARS, Proposal, propose
from dipecs_daemon.cli.config import with_editor
from dipecs_daemon.cli.llm_client import llm_client, llm_settings
from dipecs_daemon.cli.output import show
from dipecs_daemon.editing.app_names import find_app
from dipecs_daemon.editing.editor import Editor, Outcome
from dipecs_daemon.editing.summary import outcome_lines, summary
from dipecs_daemon.errors import BadInput, Failure
from dipecs_daemon.formatting import printable
from dipecs_spec import FormatError


@click.command()
@click.argument("words", metavar="REQUEST", nargs=-1, required=True)
@click.option("--yes", is_flag=True, help="Apply the change without asking.")
@with_editor
def ask(editor: Editor, as_json: bool, words: tuple[str, ...], yes: bool) -> None:
    """Change settings in English, as in "never touch Blender".

    A language model proposes the change and you confirm it. Needs an [llm] table in the config.
    """
    proposal = _proposal(editor, " ".join(words))
    change = proposal.change
    details = {
        "sent": proposal.sent,
        "note": proposal.note,
        "refusals": proposal.refusals,
        "cautions": proposal.cautions,
        "summary": summary(change),
        "diff": change.diff(editor.path),
    }
    if not (as_json and yes):
        for line in _preview(editor, proposal):
            click.echo(printable(line), err=as_json)
    refusal = _reason_not_to_apply(proposal, yes)
    if refusal or not change.keys:
        outcome = Outcome(file=str(editor.path), applied=False, changes=tuple(change.keys))
        lines = [] if refusal else ["The model proposes no change."]
    else:
        outcome = editor.apply(change)
        lines = outcome_lines(editor, outcome)
    show(as_json, attrs.asdict(outcome) | details, lines)
    if refusal:
        raise Failure(f"nothing was changed: {refusal}")


def _proposal(editor: Editor, request: str) -> Proposal:
    request = " ".join(request.split())
    if not 0 < len(request) <= MAX_REQUEST_CHARS:
        raise BadInput(f"the request must have 1 to {MAX_REQUEST_CHARS} characters")
    text = editor.read() or ""
    client = llm_client(editor.load())
    try:
        return trio.run(propose, client, request, text, lambda name: find_app(editor, name))
    except LlmError as error:
        raise Failure(f"nothing was changed, since the model failed: {error.explained}") from None
    except FormatError as error:
        raise BadInput(f"nothing was changed in {editor.path}: {error}") from None


def _preview(editor: Editor, proposal: Proposal) -> list[str]:
    """Show the proposal. The model's untrusted note comes first, furthest from the prompt."""
    lines = [f"The model says: {proposal.note}"] if proposal.note else []
    lines += [f"Refused {refusal}." for refusal in proposal.refusals]
    if proposal.change.keys:
        lines += [*proposal.change.diff(editor.path), "", *summary(proposal.change)]
    return [*lines, *proposal.cautions]


def _reason_not_to_apply(proposal: Proposal, yes: bool) -> str | None:
    if not proposal.change.keys:
        return "what the model proposed was refused" if proposal.refusals else None
    if yes:
        return None
    if not (sys.stdin and sys.stdin.isatty()):
        return "there is no terminal to confirm at; add --yes to apply it"
    # Discard keys typed before the diff was shown, so that they cannot confirm it.
    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    click.echo("Apply this? [y/N] ", nl=False, err=True)
    return None if sys.stdin.readline().strip().lower() in ("y", "yes") else "you declined"


@click.command()
@with_editor
def models(editor: Editor, as_json: bool) -> None:
    """List the language models that the [llm] provider offers."""
    settings = llm_settings(editor.load())
    configured, problem = settings.model, None
    try:
        names = trio.run(LlmClient(settings).list_models)
    except LlmError as error:
        names, problem = [configured], error.explained
    # Ollama lists a model with its default tag, and Gemini takes a name with its prefix.
    spellings = {configured, f"{configured}:latest", configured.removeprefix("models/")}
    lines = [name + " (configured)" * (name in spellings) for name in names]
    if spellings.isdisjoint(names):
        lines.append(f"{configured} (configured, but not in the provider's list)")
    listing = {"provider": settings.provider, "configured": configured, "models": names}
    show(as_json, listing | {"error": problem}, lines)
    if problem:
        raise Failure(f"cannot list the models: {problem}")
