"""``dipecs ask``: a model proposes settings for a wish in words, and the user confirms them."""

import sys
import termios

import attrs
import click
import trio

from dipecs_agent.llm import LlmError
from dipecs_daemon.ask.conversation import MAX_WISH_CHARS, Proposal, propose
from dipecs_daemon.cli.config import with_editor
from dipecs_daemon.cli.models import llm_client
from dipecs_daemon.cli.output import show
from dipecs_daemon.editing.app_names import AppNames
from dipecs_daemon.editing.editor import Editor, Outcome
from dipecs_daemon.editing.summary import aftermath, summary
from dipecs_daemon.errors import BadInput, Failure
from dipecs_daemon.formatting import printable
from dipecs_spec import FormatError


@click.command()
@click.argument("words", metavar="WISH", nargs=-1, required=True)
@click.option("--yes", is_flag=True, help="Apply the change without asking.")
@with_editor
def ask(editor: Editor, as_json: bool, words: tuple[str, ...], yes: bool) -> None:
    """Change settings in words, as in "never touch Blender". Needs an [llm] table."""
    proposal = _proposal(editor, " ".join(words))
    change = proposal.change
    told = {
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
    objection = _objection(proposal, yes)
    if objection or not change.keys:
        outcome = Outcome(file=str(editor.path), applied=False, changes=tuple(change.keys))
        lines = [] if objection else ["The model proposes no change."]
    else:
        outcome = editor.apply(change)
        lines = aftermath(editor, outcome)
    show(as_json, attrs.asdict(outcome) | told, lines)
    if objection:
        raise Failure(f"nothing was changed: {objection}")


def _proposal(editor: Editor, wish: str) -> Proposal:
    wish = " ".join(wish.split())
    if not 0 < len(wish) <= MAX_WISH_CHARS:
        raise BadInput(f"say what you wish in 1 to {MAX_WISH_CHARS} characters")
    text = editor.read() or ""
    client = llm_client(editor.load())
    try:
        return trio.run(propose, client, wish, text, AppNames(editor).find)
    except LlmError as error:
        raise Failure(f"nothing was changed, since the model failed: {error.explained}") from None
    except FormatError as error:
        raise BadInput(f"nothing was changed in {editor.path}: {error}") from None


def _preview(editor: Editor, proposal: Proposal) -> list[str]:
    """The model's words come first, so that ours are the last before the question."""
    lines = [f"The model says: {proposal.note}"] if proposal.note else []
    lines += [f"Refused {refusal}." for refusal in proposal.refusals]
    if proposal.change.keys:
        lines += [*proposal.change.diff(editor.path), "", *summary(proposal.change)]
    return [*lines, *proposal.cautions]


def _objection(proposal: Proposal, yes: bool) -> str | None:
    if not proposal.change.keys:
        return "what the model proposed was refused" if proposal.refusals else None
    if yes:
        return None
    if not (sys.stdin and sys.stdin.isatty()):
        return "there is no terminal to confirm at; add --yes to apply it"
    # What was typed while the model thought is no answer to a diff that had not been shown.
    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    click.echo("Apply this? [y/N] ", nl=False, err=True)
    return None if sys.stdin.readline().strip().lower() in ("y", "yes") else "you declined"
